"""Reads the messages back from a text that a chat template wrote.

Trainers send such text, and a scorer needs the messages: its recipe may rate them, cut them into
steps or end them in another token, and a response's control tokens must stay text. The template's
own words are learnt by rendering marks. A reading counts only if it renders as the text again.
"""

import os
import re
import secrets
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from rmtui.bundle import MANIFEST, TEMPLATE, TOKENIZER, Bundle
from rmtui.errors import InputError
from rmtui.exporters.checkpoint import Checkpoint, read_json
from rmtui.kernels.chat import any_of
from rmtui.kernels.template import ChatTemplate, Part
from rmtui.kernels.tokenizer import load_tokenizer
from rmtui.kernels.worker import isolated

Turns = list[tuple[str, str]]
"""Each is a role and its text."""

_MARK, _DATE = (secrets.token_hex(8) for _ in range(2))
_ROUNDS = ("user", "assistant", "user", "assistant")


@dataclass(frozen=True)
class _Frame:
    """What a template writes around the messages' texts."""

    opening: str
    after_system: str | None
    after_user: str
    after_assistant: str
    before_last: str
    """In place of `after_user`. Qwen3 has an empty think block there."""
    ending: str
    generation_prompt: str

    def readings(self, text: str, answered: bool) -> Iterator[Turns]:
        """They are only candidates."""
        ending = self.ending if answered else self.generation_prompt
        text, lead = text.removeprefix(self.opening).removesuffix(ending), Turns()
        if self.after_system is not None:
            system, _, text = text.partition(self.after_system)
            lead.append(("system", system))
        # A simple template parts its turns with what any text may hold, such as a line break.
        for *rounds, last in (text.split(self.after_assistant), [text]):
            turns = list(lead)
            for earlier in rounds:
                turns += zip(_ROUNDS[:2], earlier.partition(self.after_user)[::2], strict=True)
            if not answered:
                yield [*turns, ("user", last)]
                continue
            for between in (self.before_last, self.after_user):
                yield [*turns, *zip(_ROUNDS[:2], last.partition(between)[::2], strict=True)]


class TemplateReader:
    """`name` says whose template it is. With `takes_plain`, a prompt may do without it."""

    def __init__(
        self,
        name: str,
        source: str | None,
        named_tokens: Mapping[str, str],
        controls: Iterable[str],
        takes_plain: bool,
    ) -> None:
        self._name, self._bos = name, named_tokens.get("bos_token", "")
        self._pad = named_tokens.get("pad_token") or named_tokens.get("eos_token", "")
        self._template = ChatTemplate(source or "", named_tokens)
        self._takes_plain, self._as_parts = takes_plain, False
        self._as_parts = _MARK not in self._probe(["user"])
        self._date = "(?!)"
        if around := re.search(f"(?s)(.{{1,12}}){_DATE}(.)", self._probe(["user"])):
            self._date = f"(?<={re.escape(around[1])}).{{1,40}}?(?={re.escape(around[2])})"
        # Without a system message first, so that one which the template adds is not read as given.
        self._frames: list[_Frame] = list(filter(None, map(self._frame, [(), ("system",)])))
        self._turn_end = ""
        for frame in self._frames[:1]:
            shared = os.path.commonprefix([frame.ending, frame.after_assistant])  # noqa: RUF071
            self._turn_end = shared.strip() or frame.ending.strip()
        known = any_of(filter(None, {*controls, *named_tokens.values(), self._turn_end}))
        self._control, self._stop = re.compile(known), re.compile(rf"(?:{known})\s?\Z")

    @cached_property
    def is_lossless(self) -> bool:
        """Many templates trim a response, and some make a system message part of the question."""
        turns = [("system", _MARK), ("user", "?"), ("assistant", f"\n {_MARK}</think> {_MARK} \n")]
        turns = turns if self._render(turns, True) else turns[1:]
        with suppress(InputError):
            return self._read(self._render(turns, True), answered=True) == turns
        return False

    def conversation(self, text: str) -> Turns:
        """From a whole conversation, whose last turn is the response."""
        ending = self._frames[0].ending if self._frames else ""
        if not text.endswith(ending):  # a policy stops before the line break that follows its turn
            text += ending.removeprefix(ending.rstrip())
        turns = self._read(text, answered=True)
        if self._turn_end and self._turn_end in turns[-1][1]:
            raise InputError(
                f"The response holds {self._turn_end}, so it cannot be told from several turns. "
                "Send its messages to /score."
            )
        return turns

    def rollout(self, prompt: str, query: str) -> Turns:
        """From a prompt, and from its tokens and those that a policy added, decoded together."""
        prompt, sent, query = self._unpadded(prompt, ends=False), query, self._unpadded(query)
        spellings = (prompt, unicodedata.normalize("NFC", prompt))  # as Qwen's tokenizer has it
        if not (head := next(filter(query.startswith, spellings), "")):
            ending = self._frames[0].ending if self._frames else ""
            if (
                self._pad
                and sent.endswith(self._pad)
                and not query.rstrip().endswith(ending.rstrip())
            ):
                query += ending
            return self.conversation(query)
        response = self._stop.sub("", query[len(head) :])
        try:
            turns = self._read(prompt, answered=False)
        except InputError:
            if not self._takes_plain or self._control.search(prompt):
                raise
            return [("user", prompt), ("assistant", response)]
        # After "Assistant:" the policy writes the space that the template otherwise would.
        gap = self._frames[0].before_last.removeprefix(self._frames[0].generation_prompt)
        return [*turns, ("assistant", response.removeprefix(gap if gap.isspace() else ""))]

    def _unpadded(self, text: str, *, ends: bool = True) -> str:
        """Older versions of OpenRLHF decode whole rows of a padded batch."""
        start, end, pad = 0, len(text), self._pad
        while pad and text.startswith(pad, start):
            start += len(pad)
        while pad and ends and text.endswith(pad, start, end):
            end -= len(pad)
        return text[start:end]

    def _read(self, text: str, answered: bool) -> Turns:
        text = text.removeprefix(self._bos)  # as verl does
        # Llama 3.2's template prints the client's date.
        spellings = [text, re.sub(self._date, _DATE, text, count=1)]
        for frame, spelt in product(self._frames, spellings):
            for turns in frame.readings(spelt, answered):
                if self._render(turns, answered) == spelt and self._is_plain(turns, answered):
                    return turns
        raise InputError(
            f"The text is not what the chat template of {self._name} writes for turns of plain "
            "text. It may have another template or none, be cut short, or hold images or tools. "
            "For OpenRLHF, start the server with --policy DIR. Otherwise send messages to /score."
        )

    def _is_plain(self, turns: Turns, answered: bool) -> bool:
        """A control token in a prompt stands for an image, or for a turn of another kind. An empty
        question is what a vision model's template makes of a string."""
        asked = [words for _, words in turns[: -1 if answered else None]]
        is_dated = any(_DATE in words for _, words in turns)
        return bool(asked[-1].strip()) and not (is_dated or any(map(self._control.search, asked)))

    def _render(self, turns: Sequence[tuple[str, str]], answered: bool) -> str:
        """Empty if the template refuses them."""
        messages = [
            {"role": role, "content": [Part(type="text", text=words)] if self._as_parts else words}
            for role, words in turns
        ]
        with suppress(InputError):
            text = self._template.render(messages, not answered, strftime_now=lambda _: _DATE)
            return text.removeprefix(self._bos)
        return ""

    def _probe(self, roles: Sequence[str]) -> str:
        return self._render([(role, _MARK) for role in roles], roles[-1] == "assistant")

    def _frame(self, lead: tuple[str, ...]) -> _Frame | None:
        opening, *words = self._probe((*lead, *_ROUNDS)).split(_MARK)
        if len(words) != len(lead) + len(_ROUNDS) or not all(words[:-1]):
            return None
        user, assistant, last, ending = words[len(lead) :]
        asking = self._probe((*lead, "user")).rpartition(_MARK)[2]
        return _Frame(opening, words[0] if lead else None, user, assistant, last, ending, asking)


def _gguf_controls(bundle: Bundle) -> list[str]:
    return list(load_tokenizer(bundle).specials)


def _controls(tokenizer: Path) -> list[str]:
    added = read_json(tokenizer).get("added_tokens", ())
    return [token["content"] for token in added if token["special"]]


def template_reader(folder: Path, *, is_policy: bool = False) -> TemplateReader:
    """Of a bundle or a Hugging Face checkpoint.

    Only a policy's own tokens can tell a prompt that had no template from one that had another.
    """
    if not (folder / MANIFEST).is_file():
        found = Checkpoint(folder)
        source, named = found.chat_template, found.special_tokens
        return TemplateReader(folder.name, source, named, _controls(folder / TOKENIZER), is_policy)
    bundle = Bundle.open(folder)
    source = bundle.path(TEMPLATE).read_text("utf-8") if bundle.has(TEMPLATE) else None
    has_file = bundle.has(TOKENIZER)
    controls = _controls(bundle.path(TOKENIZER)) if has_file else isolated(_gguf_controls, bundle)
    return TemplateReader(folder.name, source, bundle.manifest.special_tokens, controls, is_policy)
