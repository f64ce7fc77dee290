"""Sentences and words index a response's text exactly, and leaving one out closes the gap."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtui.experiments.explanation.spans import Editable, sentences, telling_words, words
from rmtui.items import Image, Message, ToolCall, as_response, messages_of, text_of


def cut(split, text):
    return "|".join(text[start:end] for start, end in split(text, 0, len(text)))


@pytest.mark.parametrize(
    "expected",
    [
        'Dr. Who paid $3.50, e.g. in coins.| "Why?"| no idea',
        "1. Mix.|\r\n2. Bake!|\n\n- **Serve.**| Eat",
        "猫がいる。|「本当？」|是的",  # noqa: RUF001
        "def f(x):|\n    return x.y",
    ],
)
def test_sentences(expected):
    assert cut(sentences, expected.replace("|", "")).split("|") == [
        each.strip() for each in expected.split("|")
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's a well-known (3.5, 1,000) fact.", "It's|a|well-known|3.5|1,000|fact"),
        ("黒い猫とGPU。", "黒|い|猫|と|GPU"),
        ("नमस्ते cafe\u0301 한국어", "नमस्ते|cafe\u0301|한국어"),
        ("a_b = f(x) - 1 👩\u200d🔬", "a_b|=|f|x|-|1|👩\u200d🔬"),
    ],
)
def test_words(text, expected):
    assert cut(words, text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A cat is not on the mat, as an ant is.", "cat|not|on|mat|as|ant|is"),
        ("A is right: choose A over B if a = 1", "A|right|choose|A|over|B|if|a|=|1"),
    ],
)
def test_articles_are_not_left_out_alone(text, expected):
    assert cut(telling_words, text) == expected


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("A [red] car.", "A car."),
        ("A red [car].", "A red."),
        ("[A] red car.", "red car."),
        ("See ([a] car).", "See (car)."),
        ("One.\n\n[Two.] Three.", "One.\n\nThree."),
        ("One. [Two.]\n\nThree.", "One.\n\nThree."),
        ("if x:\n    [y]\nz", "if x:\nz"),
        ("One.\n[Two.]", "One."),
        ("黒[い]猫", "黒猫"),
    ],
)
def test_the_gap_is_closed(marked, expected):
    text = marked.replace("[", "").replace("]", "")
    assert Editable((text,)).without(marked.index("["), marked.index("]") - 1) == (expected,)


def test_only_what_the_messages_say_is_left_out():
    call, image = ToolCall("look", '{"at": "Tool"}'), Image("a.png", "hash")
    first = Message("assistant", ("Assistant here.",), "Reasoning. Done.", (call,))
    messages = [first, Message("tool", ("Tool", image, " said so."))]
    response = Editable(as_response(messages))
    said = ["Reasoning.", "Done.", "Assistant here.", "Tool", "said so."]
    assert [response.text[start:end] for start, end in response.sentences] == said
    start = response.sentences[2][0]
    assert messages_of(response.without(start, start + len("Assistant")))[0].content == ("here.",)
    assert messages_of(response.without(response.sentences[1][0], response.sentences[3][1])) == (
        Message("assistant", ("",), "Reasoning.", (call,)),
        Message("tool", ("", image, " said so.")),
    )


@settings(max_examples=60, deadline=None)
@given(st.text(st.characters() | st.sampled_from(" .\n。")))
def test_any_text_is_covered_and_loses_only_the_span(text):
    response = Editable((text,))
    kept = "".join(text[start:end] for start, end in response.sentences)
    assert "".join(kept.split()) == "".join(text.split())
    for sentence in response.sentences:
        for start, end in (sentence, *words(text, *sentence)):
            rest = text_of(response.without(start, end))
            assert "".join(rest.split()) == "".join((text[:start] + text[end:]).split())
