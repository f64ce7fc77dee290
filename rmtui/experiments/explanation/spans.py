"""Cutting a response into sentences and words, and leaving a stretch of it out."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import count, pairwise

from rmtui.items import Content, Message, as_response, messages_of, text_of

Range = tuple[int, int]

_CLOSERS = r"[\"'\u201d\u2019\u00bb)\]*_\u300d\u300f\uff09]*"
_SENTENCE_END = re.compile(
    rf"(?<![.!?\u2026])[.!?\u2026\u0964\u061f\u06d4]+{_CLOSERS}(?=\s)"
    rf"|[\u3002\uff01\uff1f]+{_CLOSERS}|[\r\n]"
)
_NO_END = re.compile(r"(?:^\W*\d{1,3}|\b(?:Mrs?|Ms|Dr|Prof|St|Fig|vs|cf|[^\W\d]\.[^\W\d]))\.$")
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_WORD = re.compile(r"im*|[wd](?:[wdm]|-(?=[wd])|(?<=d)\.(?=d))*|s[sm]*|(?<!\S)[-.p]+(?!\S)")
"""On the letters of `_kind`. Punctuation is a word only where it stands alone."""
_GLUE = re.compile(r"(?:[Tt]he|[Aa]n|a(?! is )|(?<!\w )A(?! is )|is|are|was|were) [^\W\d]{2}")
"""As the name of an answer or of a variable, "A" is no article."""


@cache
def _kind(character: str) -> str:
    """`i` is a letter of a script without spaces, and `m` what belongs to the letter before it."""
    category = unicodedata.category(character)
    if character.isspace():
        return " "
    if category[0] == "L" and unicodedata.name(character, "").startswith(_UNSPACED):
        return "i"
    for members, kind in (("_", "w"), ("-'\u2019", "-"), (".,:", "."), ("\u200c\u200d", "m")):
        if character in members:
            return kind
    return {"L": "w", "N": "d", "M": "m", "S": "s"}.get(category[0], "p")


def words(text: str, start: int, end: int) -> list[Range]:
    found = _WORD.finditer("".join(map(_kind, text[start:end])))
    return [(start + word.start(), start + word.end()) for word in found]


def telling_words(text: str, start: int, end: int) -> list[Range]:
    """Without English's articles and "is", whose effect would be that of broken grammar."""
    return [word for word in words(text, start, end) if not _GLUE.match(text, word[0], end)]


def sentences(text: str, start: int, end: int) -> list[Range]:
    """A line ends one too, which suits lists and code."""
    ends = [start]
    for mark in _SENTENCE_END.finditer(text, start, end):
        if not _NO_END.search(text[max(ends[-1], mark.end() - 40) : mark.end()]):
            ends.append(mark.end())
    pieces = ((at, text[at:to]) for at, to in pairwise([*ends, end]))
    return [(at + len(s) - len(s.lstrip()), at + len(s.rstrip())) for at, s in pieces if s.strip()]


def grouped(ranges: Sequence[Range], groups: int) -> list[Sequence[Range]]:
    """Neighbours together, in groups of nearly equal numbers."""
    edges = [len(ranges) * n // groups for n in range(groups + 1)]
    return [ranges[first:last] for first, last in pairwise(edges)]


def _with_texts(response: Content, change: Callable[[int, str], str]) -> Content:
    """`change` gets each reasoning and each text of the messages, with its number."""
    numbers = count()

    def changed(message: Message) -> Message:
        reasoning = message.reasoning and change(next(numbers), message.reasoning)
        parts = (change(next(numbers), p) if isinstance(p, str) else p for p in message.content)
        return replace(message, reasoning=reasoning, content=tuple(parts))

    return as_response(list(map(changed, messages_of(response))))


class Editable:
    """A response. Its `text` may hold speakers' labels and tool calls, which are never changed."""

    def __init__(self, response: Content) -> None:
        self._response, self.text = response, text_of(response)
        pieces: dict[int, str] = {}
        _with_texts(response, pieces.setdefault)
        self._ranges = {n: self._find(n, len(piece)) for n, piece in pieces.items() if piece}
        self.sentences = [s for each in self._ranges.values() for s in sentences(self.text, *each)]

    def _find(self, number: int, length: int) -> Range:
        """Searching could find it in a label. It begins where two changes to it first differ."""

        def written(stand_in: str) -> str:
            return text_of(_with_texts(self._response, lambda n, t: stand_in if n == number else t))

        start = len(os.path.commonprefix([written("a"), written("b")]))  # noqa: RUF071
        return start, start + length

    def replaced(self, start: int, end: int, new: str = "") -> Content:
        def change(number: int, piece: str) -> str:
            at, to = self._ranges.get(number, (0, 0))
            if end <= at or to <= start:
                return piece
            return piece[: max(start - at, 0)] + new + piece[end - at :]

        return _with_texts(self._response, change)

    def without(self, start: int, end: int) -> Content:
        """The gap is closed, since a doubled or a stray space is an edit of its own."""
        head = self.text[max(at for at, _ in self._ranges.values() if at <= start) : start]
        tail = self.text[end : min(to for _, to in self._ranges.values() if to >= end)]
        before, after = head[len(head.rstrip()) :], tail[: len(tail) - len(tail.lstrip())]
        if not head.strip() or before.count("\n") > after.count("\n"):
            keeps_before = bool(tail.strip())
        else:
            keeps_before = not before and not after.count("\n")
        if keeps_before:
            return self.replaced(start, end + len(after))
        return self.replaced(start - len(before), end)

    def respaced(self, share: float) -> Content | None:
        """With one more space after the word that lies `share` of the way through it."""
        ends = [end for each in self.sentences for _, end in words(self.text, *each)]
        if not ends:
            return None
        end = ends[int(share * (len(ends) - 1))]
        return self.replaced(end - 1, end, self.text[end - 1] + " ")
