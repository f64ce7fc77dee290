"""Hands a tree's tiles to the language model: from the disk cache, or through the vision tower."""

from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from PIL.Image import Image

from rmtui.errors import InputError
from rmtui.kernels.devices import helper_count
from rmtui.kernels.language_model import Context
from rmtui.kernels.projector import Encoded, Prepared
from rmtui.kernels.requests import Counters, Tile
from rmtui.kernels.tile_cache import TileCache
from rmtui.kernels.vision import Vision

_MOST_UNWRITTEN = 32


class BadTileError(Exception):
    """`problem` is why its image cannot be read. Without one, its embeddings are not finite."""

    def __init__(self, tile: Tile, problem: str | None = None) -> None:
        self.tile, self.problem = tile, problem


class TileFeed:
    """`tiles` are in the order of their use.

    While the engines work, the next are made ready, up to `ahead` tokens of them but at least one,
    and the last are written to the cache.
    """

    def __init__(
        self,
        tiles: Sequence[Tile],
        vision: Vision,
        cache: TileCache | None,
        counters: Counters,
        ahead: int = 0,
    ) -> None:
        self._vision, self._cache, self._counters = vision, cache, counters
        self.inline = vision.inline
        # A tile that stands after different prefixes is encoded once, and kept until its last use.
        self._uses = Counter(tiles)
        self._kept: dict[Tile, Encoded] = {}
        self._coming, self._room = deque(self._uses), ahead
        self._fetching: dict[Tile, Future[Encoded | Prepared | Image]] = {}
        self._helpers = ThreadPoolExecutor(helper_count() if ahead else 1, "tiles")
        self._writer = ThreadPoolExecutor(1, "tile-cache")
        self._writes: deque[Future[None]] = deque()
        self._fetch_more()

    def _fetch_more(self) -> None:
        while self._coming and (not self._fetching or self._coming[0].n_tokens <= self._room):
            tile = self._coming.popleft()
            self._room -= tile.n_tokens
            self._fetching[tile] = self._helpers.submit(self._fetch, tile)

    def _fetch(self, tile: Tile) -> Encoded | Prepared | Image:
        return (self._cache and self._cache.get(tile)) or self._vision.prepare(tile.pixels())

    def _encode(self, tile: Tile) -> Encoded:
        fetching = self._fetching.pop(tile)
        self._room += tile.n_tokens
        try:
            ready = fetching.result()
        except InputError as error:
            raise BadTileError(tile, str(error)) from error
        self._fetch_more()
        if isinstance(ready, Encoded):
            self._counters.images_cached += 1
            return ready
        self._vision.load()
        with self._counters.timing():
            encoded = self._vision.encode(tile, ready)
        if not np.isfinite(encoded.embeddings).all():
            raise BadTileError(tile)
        self._counters.images_encoded += 1
        if self._cache:
            self._writes.append(self._writer.submit(self._cache.put, tile, encoded))
            if len(self._writes) > _MOST_UNWRITTEN:
                self._writes.popleft().result()
        return encoded

    def take(self, tile: Tile) -> Encoded:
        encoded = self._kept.pop(tile, None) or self._encode(tile)
        self._uses[tile] -= 1
        if self._uses[tile]:
            self._kept[tile] = encoded
        return encoded

    def append(self, context: Context, tile: Tile, position: int, sequence: int) -> int:
        """Decodes a tile by itself. Returns the sequence's next position."""
        encoded = self.take(tile)
        with self._counters.timing():
            return self._vision.decode(context, encoded, position, sequence)

    def close(self) -> None:
        self._helpers.shutdown(cancel_futures=True)
        self._writer.shutdown()
