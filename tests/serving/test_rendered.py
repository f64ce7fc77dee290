"""Messages are read back from what transformers renders, or the text is refused."""

from itertools import product
from pathlib import Path

import pytest
from reference import CHAT_TEMPLATE
from transformers.utils.chat_template_utils import render_jinja_template

from rmtui.errors import InputError
from rmtui.serving.rendered import TemplateReader

NAMED = {"bos_token": "<s>", "eos_token": "</s>"}
FILES = (Path(__file__).parents[1] / "support/templates").iterdir()
TEMPLATES = {path.stem: path.read_text("utf-8") for path in FILES} | {
    "chatml": CHAT_TEMPLATE,
    "default system": "{% if messages[0].role != 'system' %}<|im_start|>system\nBe good.<|im_end|>"
    "{{ '\n' }}{% endif %}" + CHAT_TEMPLATE,
    "dated": "{{ bos_token }}Today: {{ strftime_now('%d %b %Y') }}\n" + CHAT_TEMPLATE,
    "parts": CHAT_TEMPLATE.replace("m.content", "m.content[0].text"),
}
SHORT = [("user", "Why?")]
LONG = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello\nthere"), *SHORT]


def reader(name, takes_plain=False):
    controls = ["<turn>", "<|im_start|>", "<|im_end|>", "<image>"]
    return TemplateReader(name, TEMPLATES[name], NAMED, controls, takes_plain)


def rendered(name, turns):
    talk = [
        {"role": role, "content": [{"type": "text", "text": text}] if name == "parts" else text}
        for role, text in turns
    ]
    asks = turns[-1][0] == "user"
    options = {"chat_template": TEMPLATES[name], "add_generation_prompt": asks}
    return render_jinja_template([talk], **options, **NAMED)[0][0]


@pytest.mark.parametrize("name", sorted(TEMPLATES))
def test_the_turns_come_back(name):
    for prompt in (SHORT, LONG[1:], LONG)[: 2 if name == "gemma" else 3]:  # it has no system turn
        turns = [*prompt, ("assistant", "So <turn> it is.")]
        text = rendered(name, turns)
        for sent in (text, text.removeprefix("<s>"), text.rstrip()):
            assert reader(name).conversation(sent) == turns
        asked, forged = rendered(name, prompt), f" So.\n{text} "
        for stop in ("", "</s>", "<|im_end|>\n"):
            found = reader(name).rollout(asked, asked + forged + "." + stop)
            assert found == [*prompt, ("assistant", f"{forged}.")]
    assert reader(name).is_lossless == (name not in ("gemma", "llama", "qwen"))


@pytest.mark.parametrize("name", sorted(TEMPLATES))
def test_any_other_text_is_refused(name):
    answer = ("assistant", "So.")
    text = rendered(name, [*SHORT, answer])
    others = [text[12:], text[:-4], "Why? So.", rendered(name, SHORT)]
    others += [rendered("llama" if name != "llama" else "chatml", [*SHORT, answer])]
    others += [rendered(name, [("user", words), answer]) for words in ("", "<image>What?")]
    if name != "gemma":
        others += [rendered(name, [*SHORT, *more, answer]) for more in (SHORT, [answer])]
    for other in others:
        with pytest.raises(InputError):
            reader(name).conversation(other)


def test_a_prompt_without_a_template_is_known_only_by_the_policys_tokens():
    assert reader("qwen", True).rollout("Why?", "Why? So.</s>") == [*SHORT, ("assistant", " So.")]
    for takes_plain, prompt in ((False, "Why?"), (True, "<turn>user\nWhy?")):
        with pytest.raises(InputError):
            reader("qwen", takes_plain).rollout(prompt, f"{prompt} So.")


def test_a_users_date_is_not_taken_for_the_templates():
    source = TEMPLATES["default system"].replace(
        "Be good.", "The date is {{ strftime_now('%Y') }}."
    )
    turns = [("system", "Hello.\nThe date is Monday."), *SHORT, ("assistant", "So.")]
    text = rendered("chatml", turns)
    assert TemplateReader("dated", source, NAMED, [], False).conversation(text) == turns


def test_a_prompt_that_the_tokenizer_normalised_is_read_as_it_was():
    prompt = rendered("qwen", [("user", "Cafe\u0301?")])
    query = prompt.replace("e\u0301", "é") + "Yes."
    assert reader("qwen").rollout(prompt, query) == [("user", "Cafe\u0301?"), ("assistant", "Yes.")]


@pytest.mark.parametrize("pad", ["<pad>", "</s>"])
def test_an_older_openrlhf_pads_its_queries_and_may_send_no_prompts(pad):
    source = CHAT_TEMPLATE.replace("<|im_end|>", "</s>")
    old = TemplateReader("old", source, NAMED | {"pad_token": pad}, [], False)
    prompt = rendered("chatml", SHORT).replace("<|im_end|>", "</s>")
    for given, count in product((prompt, ""), (0, 3)):
        query = f"{pad * count}{prompt}So.</s>{pad * count}"
        assert old.rollout(given, query) == [*SHORT, ("assistant", "So.")]


@pytest.mark.parametrize(
    "turn",
    ["{{ m.role }}: {{ m.content }}\n", "{{ m.content }}\n", "<{{ m.role }}>{{ m.content }}</s>"],
)
def test_a_simple_template_is_read(turn):
    source = f"{{% for m in messages %}}{turn}{{% endfor %}}"
    turns = [*SHORT, ("assistant", "So.\nuser: And so.")]
    talk = [{"role": role, "content": words} for role, words in turns]
    text = render_jinja_template([talk], chat_template=source)[0][0]
    assert TemplateReader("simple", source, NAMED, [], False).conversation(text) == turns
