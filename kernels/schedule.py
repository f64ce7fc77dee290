"""Plans how a prefix tree passes through a cache of limited size, each node exactly once.

The tree is walked depth first, and each batch takes as much of that walk as it can hold, so a batch
may span many items or end in the middle of one. Every continuation adds a token to each batch, and
when it ends the walk goes on in its place. Sequences are only ever copied or removed whole, which
is the one way that recurrent and sliding-window caches also get right.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rmtui.kernels.prefix_tree import Node

Tiling = Literal["split", "whole", "apart"]
"""A tile may be split between batches, must be whole in one, or must be alone in one."""


@dataclass(frozen=True)
class Limits:
    cells: int
    """The cache's size: at least the longest request."""
    sequences: int
    """At least log2 of the number of requests, plus 2."""
    batch: int
    rows: int
    """Of logits, in a batch. With none, hidden states are read, each at the end of a sequence."""
    writers: int
    tiles: int | None = None
    """A batch that completes a request takes no more than these, so results arrive steadily."""
    branching: bool = True
    """A token may belong to several sequences, so that it can share a batch with its branches."""
    tiling: Tiling = "split"


class Piece(NamedTuple):
    """A node's cells from `start` to `end`, which are appended to all of `sequences`."""

    node: Node
    start: int
    end: int
    sequences: list[int]


class Fork(NamedTuple):
    source: int
    target: int


class Release(NamedTuple):
    sequence: int


@dataclass
class Batch:
    first: list[Fork | Release] = field(default_factory=list)
    """What is done to the cache before the pieces are evaluated."""
    pieces: list[Piece] = field(default_factory=list)


def schedule(
    root: Node,
    limits: Limits,
    reads: Callable[[Node], Sequence[int]],
    goes_on: Callable[[Node], bool],
) -> Iterator[Batch]:
    """`reads` gives the cells of a node at which something is read, in order.

    `goes_on` is asked before each token of a continuation, once the batch before is done.
    """
    planner = _Planner(root, limits, reads)
    while (batch := planner.next_batch(goes_on)).pieces:
        yield batch
    assert planner.is_done


def in_order(root: Node) -> Iterator[Node]:
    """As `schedule` reaches them."""
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(_children(node))


def _children(node: Node) -> list[Node]:
    """The bushiest goes last and takes over its parent's sequence, so that the sequences held at
    once grow only with the logarithm of the number of leaves."""
    last = max(reversed(node.children), key=lambda child: child.leaves, default=None)
    return sorted(node.children, key=lambda child: child is last)


@dataclass(eq=False)
class _Held:
    """Cells in the cache. While others wait to follow them, a sequence ends here."""

    parent: _Held | None
    cells: int
    sequence: int | None
    piece: Piece | None = None
    """While it is in the batch that is being planned."""
    is_read: bool = False
    waiting: int = 0
    followers: int = 0


class _Next(NamedTuple):
    """What is left of a node, with all below it."""

    after: _Held
    node: Node
    start: int = 0


class _Planner:
    def __init__(self, root: Node, limits: Limits, reads: Callable[[Node], Sequence[int]]) -> None:
        self.limits, self.reads = limits, reads
        self.cells, self.sequences = limits.cells, list(range(limits.sequences - 1, 0, -1))
        """Those that are free."""
        top = _Held(None, 0, 0, waiting=len(root.children))
        self.walk = [_Next(top, child) for child in reversed(_children(root))]
        self.aside: list[_Next] = []
        """Subtrees that the walk has passed because they must wait. Their room is set aside."""
        self.writers: dict[_Held, Piece] = {}
        self.batch, self.fresh = Batch(), list[_Held]()
        self.tokens = self.rows = self.tiles = 0
        self.completes = self.closed = False

    @property
    def is_done(self) -> bool:
        return not (self.walk or self.aside or self.writers)

    def next_batch(self, goes_on: Callable[[Node], bool]) -> Batch:
        self.batch = Batch()
        while not (self.batch.pieces or self.is_done):
            before = len(self.walk), len(self.aside), len(self.writers)
            self._plan(goes_on)
            if before == (len(self.walk), len(self.aside), len(self.writers)) and not self.fresh:
                break
        return self.batch

    def _plan(self, goes_on: Callable[[Node], bool]) -> None:
        for held in self.fresh:
            held.piece = None
            if not held.waiting and held not in self.writers:
                self._release(held)
        for held, step in list(self.writers.items()):
            if not goes_on(step.node):
                del self.writers[held]
                self._release(held)
        going, self.fresh = list(self.writers.items()), []
        self.tokens = self.rows = len(going)
        self.tiles, self.completes, self.closed = 0, False, False
        self._take_aside()
        while self.walk and (self._take(self.walk, True) or self._set_aside()):
            pass
        for held, step in () if self.closed else going:
            self.batch.pieces.append(step)
            self.writers[held] = step._replace(start=step.end, end=step.end + 1)

    def _take_aside(self) -> None:
        ready, self.aside = self.aside[::-1], []
        while ready:
            if not self._take(ready, False):
                self.aside.append(ready.pop())

    def _set_aside(self) -> bool:
        entry = self.walk[-1]
        cells, sequences = self._room()
        fits = entry.node.total_cells <= cells and entry.node.leaves <= sequences
        if fits and entry.after.piece and not self.limits.branching:
            self.aside.append(self.walk.pop())
            return True
        return False

    def _room(self) -> tuple[int, int]:
        """The cells and sequences that the walk may take."""
        cells = sum(entry.node.total_cells - entry.start for entry in self.aside)
        sequences = sum(entry.node.leaves for entry in self.aside)
        return self.cells - cells, len(self.sequences) - sequences

    def _take(self, stack: list[_Next], is_walk: bool) -> bool:
        """Puts the beginning of the stack's top into the batch, if there is room for any."""
        after, node, start = stack[-1]
        cells, sequences = self._room() if is_walk else (self.cells, len(self.sequences))
        inherits = after.waiting == 1 and not (after.piece and after.is_read)
        if not inherits and (sequences < 1 or (after.piece and not self.limits.branching)):
            return False
        if (end := self._end(node, start, cells)) == start:
            return False
        stack.pop()
        held = _Held(after, end - start, self._follow(after, inherits))
        assert held.sequence is not None
        held.piece = Piece(node, start, start + 1 if node.writes else end, [held.sequence])
        self.cells -= held.cells
        self.fresh.append(held)
        if node.writes:  # from the next batch on: its first token is drawn with its prefix
            self.writers[held] = held.piece
            return True
        self._add(held, held.piece)
        following = [_Next(held, node, end)]
        if end == node.cells:
            following = [_Next(held, child) for child in reversed(_children(node))]
        held.waiting = len(following)
        stack += following
        return True

    def _end(self, node: Node, start: int, cells: int) -> int:
        """How far into the node the batch can go."""
        limits = self.limits
        if node.writes:
            places = min(limits.writers, limits.batch, limits.rows)
            return node.cells if len(self.writers) < places and node.cells <= cells else start
        apart = node.tile and limits.tiling == "apart"
        if self.closed or (apart and self.batch.pieces):
            return start
        end = min(node.cells, start + min(cells, limits.batch - (0 if apart else self.tokens)))
        if node.tile:
            enough = self.completes and limits.tiles is not None and self.tiles >= limits.tiles
            return start if enough or (limits.tiling != "split" and end < node.cells) else end
        reads = self.reads(node)
        first = bisect_left(reads, start)
        if not limits.rows:
            return min(end, reads[first] + 1) if first < len(reads) else end
        surplus = first + limits.rows - self.rows
        return min(end, reads[surplus]) if surplus < len(reads) else end

    def _follow(self, after: _Held, inherits: bool) -> int:
        """A sequence that ends at `after`."""
        source = after.sequence
        assert source is not None
        after.waiting -= 1
        after.followers += 1
        if inherits:
            after.sequence = None
            return source
        # The copy is made before the batch, so it takes part in what the batch adds to its source.
        self.batch.first.append(Fork(source, target := self.sequences.pop()))
        ancestor: _Held | None = after
        while ancestor and ancestor.piece:
            ancestor.piece.sequences.append(target)
            ancestor = ancestor.parent
        return target

    def _add(self, held: _Held, piece: Piece) -> None:
        node, reads = piece.node, self.reads(piece.node)
        count = bisect_left(reads, piece.end) - bisect_left(reads, piece.start)
        held.is_read = bool(count) and not self.limits.rows
        self.batch.pieces.append(piece)
        self.tokens += held.cells
        self.rows += count
        self.tiles += bool(node.tile)
        self.completes |= not node.children and piece.end == node.cells
        self.closed = bool(node.tile) and self.limits.tiling == "apart"

    def _release(self, held: _Held) -> None:
        if held.sequence is None:
            return
        self.batch.first.append(Release(held.sequence))
        self.sequences.append(held.sequence)
        held.sequence = None
        while held.parent and held.sequence is None and not held.followers:
            self.cells += held.cells
            held = held.parent
            held.followers -= 1
