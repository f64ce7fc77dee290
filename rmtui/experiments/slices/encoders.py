"""Scorers whose one reading is a model's encoding of a prompt that is one text or one image.

They load native code, so they are imported in a worker.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from rmtui.errors import InputError
from rmtui.events import Note
from rmtui.items import Image, Item, Message, Reading, Result
from rmtui.kernels.prefix_tree import common_length
from rmtui.kernels.requests import Failure, Floats, Output, Request, Tile, tiles_in
from rmtui.kernels.tile_feed import BadTileError, EarlyPixels, TileFeed
from rmtui.kernels.two_tower import TwoTowerBackend
from rmtui.scorers.causal import CausalPlan, CausalScorer
from rmtui.scorers.planned import ItemPlan
from rmtui.scorers.two_tower import TwoTowerScorer

_READ = 24
"""Tokens of a text, at most. Each one that is read takes a sequence of the batch."""


def _result(item: Item, vectors: Sequence[Floats] | Floats) -> Result:
    """The mean of their directions, since some tokens' vectors are far longer than the others."""
    mean = np.mean(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12), axis=0)
    return Result(item.row, readings=(Reading(0, outputs=tuple(mean.tolist())),))


class CausalEncoder(CausalScorer):
    """A text's last hidden states, and an image's tiles, which the run has left in the cache."""

    def plan(self, item: Item) -> CausalPlan:
        units = self.render(item.prompt).units
        request = Request(units)
        if not item.images:
            start = common_length([units, self.render([Message("user", ("\u2042",))]).units])
            step = (len(units) - start) // _READ + 1
            states = range(min(start, len(units) - 1), len(units), step)
            request = Request(units, hidden=True, states=tuple(states))
        return ItemPlan(item.row, [request], lambda o: _result(item, list(o[0].states.values())))

    def run(self, requests: Sequence[Request]) -> Iterator[tuple[int, Output | Failure] | Note]:
        """A batch is all texts or all images."""
        if all(request.hidden for request in requests):
            yield from super().run(requests)
        else:
            yield from enumerate(self._embed(tiles_in(request.units)) for request in requests)

    def _embed(self, tiles: Sequence[Tile]) -> Output | Failure:
        engine = self.engine
        feed = TileFeed(tiles, engine.projector, engine.tile_cache, engine.counters, EarlyPixels())
        with closing(feed):
            try:
                tokens = np.concatenate([feed.take(tile).embeddings for tile in tiles])
            except BadTileError as error:
                return Failure(error.problem or "The vision tower's output is not a number.")
        return Output(states=dict(enumerate(tokens)))


@dataclass(frozen=True)
class _Input:
    content: Tile | tuple[int, ...]
    length: int = 0


class TwoTowerEncoder(TwoTowerScorer):
    def plan(self, item: Item) -> ItemPlan[Any, Any]:
        part = item.prompt[0].content[0]
        content = self._tile(part) if isinstance(part, Image) else self._beginning(part)
        return ItemPlan(item.row, [_Input(content)], lambda vectors: _result(item, vectors))

    def _beginning(self, text: str) -> tuple[int, ...]:
        while len(ids := self._encode(text)) > self.setup.token_limit and text:
            text = text[: len(text) * 3 // 4]
        return ids

    def run(self, requests: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        for index, request in enumerate(requests):
            try:
                yield index, cast("TwoTowerBackend", self.backend).embed(request.content)
            except InputError as error:
                yield index, Failure(str(error))
