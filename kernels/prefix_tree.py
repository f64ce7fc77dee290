"""Merges requests into a tree in which each shared prefix is one node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rmtui.kernels.requests import Request, Tile, Unit, count_tokens


@dataclass(eq=False)
class Node:
    """A run of tokens, a single tile, or the room for one request's continuation."""

    units: tuple[Unit, ...]
    start: int
    """The index of the first unit in its sequences."""
    requests: list[int]
    """The requests that pass through here or end here."""
    cells: int
    """The cache cells that this node takes."""
    writes: bool = False
    children: list[Node] = field(default_factory=list)
    total_cells: int = 0
    leaves: int = 0

    @property
    def tile(self) -> Tile | None:
        return self.units[0] if self.units and isinstance(self.units[0], Tile) else None

    @property
    def end(self) -> int:
        return self.start + len(self.units)

    def walk(self) -> Iterator[Node]:
        """Parents before children, without recursion: a tree can be thousands of nodes deep."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += node.children


def common_length(sequences: Sequence[Sequence[Unit]], start: int = 0) -> int:
    """How many units all the sequences share, given that they share the first `start`."""
    first, end = sequences[0], min(map(len, sequences))
    for other in sequences[1:]:
        if first[start:end] != other[start:end]:
            end = next(index for index in range(start, end) if first[index] != other[index])
    return end


def build_tree(requests: Mapping[int, Request]) -> Node:
    """The root has no units. Children keep the order of the requests."""
    root = Node((), 0, list(requests), 0)
    for node in root.walk():
        if not node.writes:
            node.children = _children(node, requests)
    for node in reversed(list(root.walk())):
        node.total_cells = node.cells + sum(child.total_cells for child in node.children)
        node.leaves = sum(child.leaves for child in node.children) or 1
    return root


def _children(node: Node, requests: Mapping[int, Request]) -> list[Node]:
    children, start = [], node.end
    branches: dict[Unit, list[int]] = {}
    for index in node.requests:
        request = requests[index]
        if len(request.units) > start:
            branches.setdefault(request.units[start], []).append(index)
        elif request.sampling:
            children.append(Node((), start, [index], request.sampling.max_tokens, writes=True))
    for first, members in branches.items():
        sequences = [requests[index].units for index in members]
        end = start + 1
        if isinstance(first, int):
            shared = common_length(sequences, start)
            while end < shared and isinstance(sequences[0][end], int):
                end += 1
        units = sequences[0][start:end]
        children.append(Node(units, start, members, count_tokens(units)))
    return children
