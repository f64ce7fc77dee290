"""What the engine can be asked: run a sequence, and read something out."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

Floats = NDArray[np.float32]

_timing = threading.Lock()


@dataclass(frozen=True)
class Picture:
    """An image, known by `key`, whose pixels are read only when needed."""

    key: str
    size: tuple[int, int]
    load: Callable[[], Image] = field(compare=False)


@dataclass(frozen=True)
class Tile:
    """What the vision tower encodes in one pass: a whole image or a piece of one.

    `chunk` says which of the image chunks that mtmd makes of `pixels()` is meant.
    """

    key: str
    n_tokens: int
    pixels: Callable[[], Image] = field(compare=False)
    chunk: int = -1


Unit = int | Tile
"""A token id or a tile."""


def tiles_in(units: Iterable[Unit]) -> list[Tile]:
    return [unit for unit in units if type(unit) is Tile]


def count_tokens(units: Sequence[Unit]) -> int:
    return len(units) + sum(tile.n_tokens - 1 for tile in tiles_in(units))


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    endless: bool = False
    """Write `max_tokens` whatever comes, as a timing needs."""
    top_k: int = 0
    repetition_penalty: float = 1.0
    watched: tuple[int, ...] = ()
    """Tokens whose log-probabilities are kept at each step, before any penalty or temperature."""


@dataclass(frozen=True)
class Request:
    """A sequence that ends in a token, and what to read from it.

    Each of `targets` is (index, token): the log-probability that `token` follows `units[index]`.
    `sampling` asks for a continuation. `hidden` asks for the last token's final hidden state, in
    place of both, and with it `states` asks for those at these indices too.
    """

    units: tuple[Unit, ...]
    targets: tuple[tuple[int, int], ...] = ()
    hidden: bool = False
    sampling: Sampling | None = None
    states: tuple[int, ...] = ()

    @cached_property
    def length(self) -> int:
        """The context that the request needs."""
        return count_tokens(self.units) + (self.sampling.max_tokens if self.sampling else 0)


@dataclass
class Output:
    logprobs: list[float] = field(default_factory=list)
    hidden: Floats | None = None
    written: list[int] = field(default_factory=list)
    finished: bool = True
    """False when the continuation ran out of tokens."""
    states: dict[int, Floats] = field(default_factory=dict)
    """By index."""
    watched: list[dict[int, float]] = field(default_factory=list)
    """By step, then by token."""


@dataclass(frozen=True)
class Failure:
    """Stands in for the output of a request that has none."""

    reason: str
    too_long: bool = False


@dataclass
class Counters:
    images_requested: int = 0
    images_encoded: int = 0
    images_cached: int = 0
    tokens_requested: int = 0
    tokens_evaluated: int = 0
    tokens_generated: int = 0
    engine_seconds: float = 0.0
    passes: int = 0

    def __post_init__(self) -> None:
        self._calls, self._since = 0, 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Around a call into an engine. Time in which two calls overlap counts once."""
        self._count_calls(1)
        try:
            yield
        finally:
            self._count_calls(-1)

    def _count_calls(self, change: int) -> None:
        with _timing:
            now = time.perf_counter()
            self.engine_seconds += now - self._since if self._calls else 0
            self._calls, self._since = self._calls + change, now
