"""Plans how a prefix tree passes through a cache of limited size, each node exactly once.

Small subtrees go together in a wave. A node whose subtree is too large for a wave stays in the
cache while its children take turns. Sequences are only ever copied or removed whole, which is the
one way that recurrent and sliding-window caches also get right.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rmtui.kernels.prefix_tree import Node


@dataclass(frozen=True)
class Fork:
    source: int
    target: int


@dataclass(frozen=True)
class Evaluate:
    """Append each node to all its sequences, together and in this order. All write, or none."""

    nodes: Sequence[tuple[Node, Sequence[int]]]


@dataclass(frozen=True)
class Release:
    sequence: int


Step = Fork | Evaluate | Release


@dataclass(frozen=True)
class Limits:
    cells: int
    """The cache's size: at least the longest request."""
    sequences: int
    """At least log2 of the number of requests, plus 2."""
    wave_cells: int
    wave_tiles: int
    """A wave is kept this small so that results arrive steadily."""
    branching: bool = True
    """A token may belong to several sequences, so that a subtree of text takes one batch."""
    inline_tiles: bool = False
    """A tile's rows go into a batch as tokens do."""

    def joins(self, node: Node) -> bool:
        return self.branching and node.only_forks(self.inline_tiles)


def schedule(root: Node, limits: Limits) -> Iterator[Step]:
    """A chain of nodes, such as an image's tiles and their markers, comes as one step."""
    chain: list[tuple[Node, Sequence[int]]] = []
    for step in _Planner(limits).descend(root, 0, limits.cells):
        if isinstance(step, Evaluate):
            chain += step.nodes
            if len(step.nodes) == 1 and limits.joins(step.nodes[0][0]):
                continue
        if chain:
            yield Evaluate(chain)
            chain = []
        if not isinstance(step, Evaluate):
            yield step


class _Planner:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.free = list(range(limits.sequences - 1, 0, -1))

    def descend(self, node: Node, sequence: int, room: int) -> Iterator[Step]:
        """Evaluate all below `node`, which `sequence` holds, then release that sequence."""
        while True:
            large: list[Node] = []
            wave: list[Node] = []
            for child in node.children:
                if child.children and not self.fits([child], room):
                    large.append(child)
                    continue
                if wave and not self.fits([*wave, child], room):
                    yield from self.wave(wave, sequence)
                    wave = []
                wave.append(child)
            yield from self.wave(wave, sequence)
            if not large:
                break
            # The bushiest child goes last and takes over its parent's sequence, so that the
            # sequences held at once grow only with the logarithm of the number of leaves.
            node = max(large, key=lambda child: child.leaves)
            for child in large:
                if child is not node:
                    branch = self.free.pop()
                    yield Fork(sequence, branch)
                    yield Evaluate([(child, [branch])])
                    yield from self.descend(child, branch, room - child.cells)
            yield Evaluate([(node, [sequence])])
            room -= node.cells
        yield self.release(sequence)

    def fits(self, nodes: Sequence[Node], room: int) -> bool:
        return (
            sum(node.total_cells for node in nodes) <= min(room, self.limits.wave_cells)
            and sum(node.total_tiles for node in nodes) <= self.limits.wave_tiles
            and sum(node.leaves for node in nodes) <= len(self.free)
        )

    def wave(self, nodes: Sequence[Node], parent: int) -> Iterator[Step]:
        level = [(node, self.free.pop()) for node in nodes]
        yield from (Fork(parent, sequence) for _, sequence in level)
        writers: list[tuple[Node, int]] = []
        while level:
            writers += [entry for entry in level if entry[0].writes]
            together: list[tuple[Node, Sequence[int]]] = []
            ends: list[tuple[Node, int]] = []
            for top, sequence in level:
                if not top.writes:
                    below, last = self.reach(top)
                    sequences = [sequence, *(self.free.pop() for _ in last[1:])]
                    yield from (Fork(sequence, branch) for branch in sequences[1:])
                    together += [(node, [sequences[n] for n in own]) for node, own in below.items()]
                    ends += zip(last, sequences, strict=True)
            if together:
                yield Evaluate(together)
            level = []
            for node, sequence in ends:
                if not node.children:
                    yield self.release(sequence)
                for index, child in enumerate(node.children):
                    branch = self.free.pop() if index else sequence
                    if index:
                        yield Fork(sequence, branch)
                    level.append((child, branch))
        if writers:
            yield Evaluate([(node, [sequence]) for node, sequence in writers])
            yield from (self.release(sequence) for _, sequence in writers)

    def reach(self, top: Node) -> tuple[dict[Node, list[int]], list[Node]]:
        """The nodes that share a batch with `top`, each with the ends below it; and those ends."""
        below: dict[Node, list[int]] = {}
        ends: list[Node] = []
        waiting: list[list[Node]] = [[top]]
        while waiting:
            path = waiting.pop()
            node = path[-1]
            below[node] = []
            if self.limits.joins(node):
                waiting += [[*path, child] for child in reversed(node.children)]
            else:
                for ancestor in path:
                    below[ancestor].append(len(ends))
                ends.append(node)
        return below, ends

    def release(self, sequence: int) -> Release:
        self.free.append(sequence)
        return Release(sequence)
