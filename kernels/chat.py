"""A conversation of text and pictures, turned into the sequence that the model reads."""

from __future__ import annotations

import json
import re
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

from PIL.Image import Image, Resampling

from rmtui.bundle import TEMPLATE, TOOL_CALLS, BosPolicy, Bundle
from rmtui.errors import InputError
from rmtui.kernels.devices import helper_count
from rmtui.kernels.layouts import ProcessorLayout, layout_for, unasked_native
from rmtui.kernels.requests import Picture, Tile, Unit, count_tokens, tiles_in
from rmtui.kernels.seams import CUT, MARKS, SEAM, STEP_END, with_reply, with_separators
from rmtui.kernels.template import ChatTemplate, Fields, Part, omissions
from rmtui.kernels.tokenizer import load_tokenizer


@dataclass(frozen=True)
class Turn:
    role: str
    parts: Sequence[str | Picture]
    fields: Fields = field(default_factory=dict)
    """Tool calls, reasoning and the like, as templates expect them."""


@dataclass(frozen=True)
class Prompt:
    units: tuple[Unit, ...]
    text: str
    """For people to read. Each tile is written as its number of tokens."""
    omitted: tuple[str, ...] = ()
    """The kinds of part that the template left out."""
    step_ends: tuple[int, ...] = ()
    """The index of the last unit of each step's separator."""

    @property
    def image_tokens(self) -> int:
        return count_tokens(tiles_in(self.units))


@dataclass(frozen=True)
class Ending:
    """Ends a sequence at the token where a reward head is read."""

    eos: str = ""
    """OpenRLHF cuts the text's final newlines, and adds this token if it is not there."""
    padding: int | None = None
    """A sequence classifier of transformers reads the last token that is not this one."""

    def closed(self, text: str) -> str:
        if not self.eos:
            return text
        text = text.rstrip("\n")
        return text if text.endswith(self.eos) else f"{text} {self.eos}"

    def length(self, units: Sequence[Unit]) -> int:
        """How many of them the model needs."""
        count = len(units)
        while count > 1 and units[count - 1] == self.padding:
            count -= 1
        return count


class _Cutting:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.tiles: dict[int, Image] = {}


def joined(parts: Iterable[Any]) -> list[Any]:
    """The parts, with neighbouring strings as one."""
    found: list[Any] = []
    for is_text, group in groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        found += ["".join(run)] if is_text else run
    return [part for part in found if part != ""]


def _at_marks(part: str | Unit) -> Sequence[str | Unit]:
    return MARKS.split(part) if isinstance(part, str) else [part]


def any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"


class Chat:
    """`arrange` is the projector's, and is called only where mtmd cuts the images.

    `template` stands in for the bundle's. With a `separator`, the turns mark where steps end.
    """

    def __init__(
        self,
        bundle: Bundle,
        arrange: Callable[[Picture], Sequence[Unit]] | None = None,
        *,
        image_size: int | None = None,
        pixel_budget: Mapping[str, int] | None = None,
        bos: BosPolicy | None = None,
        variables: Mapping[str, Any] | None = None,
        template: str | None = None,
        separator: str = "",
        ending: Ending | None = None,
    ) -> None:
        self._ending = ending or Ending()
        manifest, self._separator = bundle.manifest, separator
        if not (template or bundle.has(TEMPLATE)):
            raise InputError(
                f"{bundle.folder} has no chat template, as is usual for a base model. It can serve "
                "as a --reference; to prompt it, export it with --chat-template FILE --force."
            )
        source = template or bundle.path(TEMPLATE).read_text("utf-8")
        self._template = ChatTemplate(source, manifest.special_tokens)
        self._variables = variables or {}
        self.tokenizer = load_tokenizer(bundle)
        self._bos, self._bos_text = bos or manifest.bos, manifest.special_tokens.get("bos_token")
        if self._bos == "add" and not self._bos_text:
            raise InputError(f'{bundle.folder} has no BOS token to add. Use bos = "template".')
        budget = dict(pixel_budget or {})
        layout = layout_for(manifest.vision and manifest.vision | budget, image_size)
        self._sizing = f"{image_size}{budget or ''}"  # for the keys of tiles, which are cached
        self._image_size, self._placeholder = image_size, layout.placeholder
        self._layout = layout if isinstance(layout, ProcessorLayout) else None
        self._refusal = unasked_native(manifest.vision)
        if self._layout:
            self._template.check_takes_parts(self._variables)
        self._arrange_natively = lru_cache(maxsize=64)(arrange) if arrange else None
        self._cutting = lru_cache(maxsize=2 * helper_count())(lambda _: _Cutting())
        self._finding = threading.Lock()
        self._control = re.compile(f"({any_of(self.tokenizer.specials)})")
        # A control token in the user's text is broken up by a nonce until the template's own
        # control tokens have been found, and is then tokenised as the text that it is.
        self._nonce = secrets.token_hex(8)
        reserved = any_of([*self.tokenizer.specials, self._placeholder])
        self._reserved = re.compile(f"(?={reserved}).", re.DOTALL)

    def render(
        self,
        turns: Sequence[Turn],
        *,
        reply: str | None = None,
        end: str = "",
        tools: Sequence[str] = (),
    ) -> Prompt:
        """The conversation; with `reply`, followed by the assistant's turn, begun with that text.

        `reply` and `end` come from a recipe or a manifest, and may hold control tokens.
        """
        messages = [
            {"role": self._escape(t.role), "content": self._content(t), **self._escaped(t.fields)}
            for t in turns
        ]
        offered = [self._escaped(json.loads(tool)) for tool in tools]
        write = partial(self._write, generation_prompt=reply is not None)
        text = write(messages, offered).partition(CUT)[0]
        if reply:
            text = with_reply(text, reply)
        if self._bos != "template" and self._bos_text:
            text = self._bos_text * (self._bos == "add") + text.removeprefix(self._bos_text)
        if self._separator:
            steps = sum(part == STEP_END for turn in turns for part in turn.parts)
            text = with_separators(text, self._separator, steps)
        pictures = [part for turn in turns for part in turn.parts if isinstance(part, Picture)]
        first, *rest = (self._ending.closed(text) + end).split(self._placeholder)
        if len(rest) != len(pictures):
            raise InputError(
                f"The chat template shows {len(rest)} of the item's {len(pictures)} images. "
                "Put the images in a user message, or export with another --chat-template."
            )
        if TOOL_CALLS in (omitted := omissions(write, messages, offered)):
            raise InputError(
                "The chat template leaves out tool calls, so every call would score the same. "
                "Export with a --chat-template that writes them, or use a chat model --as rating."
            )
        parts: list[str | Unit] = [first]
        for picture, after in zip(pictures, rest, strict=True):
            parts += [*self._arrange(picture), after]
        return replace(self._prompt(joined(parts)), omitted=omitted)

    def _write(
        self, messages: Sequence[Fields], tools: Sequence[Fields], *, generation_prompt: bool
    ) -> str:
        variables = {**self._variables, "tools": tools} if tools else self._variables
        return self._template.render(messages, generation_prompt, **variables)

    def _escape(self, text: str) -> str:
        return self._reserved.sub(rf"\g<0>{self._nonce}", text)

    def _escaped(self, value: Any) -> Any:
        """JSON with every text in it escaped."""
        if isinstance(value, dict):
            return {self._escape(key): self._escaped(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._escaped, value))
        return self._escape(value) if isinstance(value, str) else value

    def _content(self, turn: Turn) -> str | list[Part]:
        parts = [self._escape(p) if isinstance(p, str) else p for p in joined(turn.parts)]
        if self._layout is None:
            return "".join(p if isinstance(p, str) else self._placeholder for p in parts)
        return [
            Part(type="text", text=part) if isinstance(part, str) else Part(type="image")
            for part in parts or [""]
        ]

    def _arrange(self, picture: Picture) -> Sequence[str | Unit]:
        if self._refusal:
            raise InputError(self._refusal)
        if self._layout is None:
            assert self._arrange_natively is not None
            return self._arrange_natively(self._shrunk(picture))
        parts: list[str | Unit] = []
        index = 0
        for part in self._layout.arrange(picture.size):
            if isinstance(part, str):
                parts.append(part)
            else:
                key = f"{picture.key}/{self._sizing}/{index}"
                parts.append(Tile(key, part, partial(self._tile, picture, index)))
                index += 1
        return parts

    def _shrunk(self, picture: Picture) -> Picture:
        edge = self._image_size
        if edge is None:
            return picture

        def load() -> Image:
            image = picture.load().copy()
            image.thumbnail((edge, edge), Resampling.LANCZOS)
            return image

        return replace(picture, key=f"{picture.key}/{edge}", load=load)

    def _tile(self, picture: Picture, index: int) -> Image:
        """Any thread may call this. A picture is cut once, and each tile is kept until taken."""
        assert self._layout is not None
        with self._finding:
            cutting = self._cutting(picture)
        with cutting.lock:
            if index not in cutting.tiles:
                cutting.tiles = dict(enumerate(self._layout.cut(picture.load())))
            return cutting.tiles.pop(index)

    def _prompt(self, parts: Sequence[str | Unit]) -> Prompt:
        units: list[Unit] = []
        shown, ends = [], []
        for part in (p for each in parts for p in _at_marks(each)):
            if part in (SEAM, STEP_END):
                ends += [len(units) - 1] if part == STEP_END else []
            elif isinstance(part, str):
                pieces = [
                    self.tokenizer.specials[piece] if index % 2 else piece.replace(self._nonce, "")
                    for index, piece in enumerate(self._control.split(part))
                ]
                units += self.tokenizer.encode([piece for piece in pieces if piece != ""])
                shown.append(part.replace(self._nonce, ""))
            elif isinstance(part, Tile):
                units.append(part)
                shown.append(f"[{part.n_tokens} image tokens]")
            else:
                units.append(part)
                shown.append(self.tokenizer.decode([part]))
        text, length = "".join(shown), self._ending.length(units)
        if unread := [unit for unit in units[length:] if isinstance(unit, int)]:
            text = text.removesuffix(self.tokenizer.decode(unread))
        return Prompt(tuple(units[:length]), text, step_ends=tuple(ends))
