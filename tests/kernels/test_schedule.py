"""The prefix tree and its schedule, on a simulated cache."""

import math
import random
from collections import Counter
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from rmtui.kernels.prefix_tree import build_tree
from rmtui.kernels.requests import Request, Sampling, Tile
from rmtui.kernels.schedule import Fork, Limits, in_order, schedule

TILES = [Tile(name, 3, lambda: None) for name in "ab"]
REQUESTS = st.lists(
    st.builds(
        Request,
        st.lists(st.sampled_from([0, 1, 2, *TILES]), max_size=12).map(lambda units: (*units, 0)),
        sampling=st.none() | st.builds(Sampling, st.integers(1, 5)),
    ),
    min_size=1,
    max_size=40,
)


def simulate(requests, limits, length=lambda node: node.cells):
    """Returns the batches, having checked the limits and what each cell saw."""
    root, written = build_tree(dict(enumerate(requests))), Counter()
    before = {root: []}
    for node in root.walk():
        own = [(node, cell) for cell in range(node.cells)]
        before |= dict.fromkeys(node.children, before[node] + own)

    def reads(node):
        """Every 2, and each request's end."""
        ends = any(len(requests[n].units) == node.end for n in node.requests)
        return [n for n, u in enumerate(node.units) if u == 2 or (ends and n == node.cells - 1)]

    def goes_on(node):
        assert before[node][-1] in done
        return written[node] + 1 < length(node)

    held, done, batches = {0: []}, set(), []
    for batch in schedule(root, limits, reads, goes_on):
        for step in batch.first:
            if isinstance(step, Fork):
                assert step.target not in held
                held[step.target] = list(held[step.source])
            else:
                del held[step.sequence]
        begun, rows = {n: list(cells) for n, cells in held.items()}, []
        for node, start, end, sequences in batch.pieces:
            assert limits.branching or len(sequences) == 1
            cells = [(node, cell) for cell in range(end)]
            for sequence in sequences:
                # llama.cpp shares a token only between sequences that began the batch alike.
                assert begun[sequence] == begun[sequences[0]]
                assert held[sequence] == before[node] + cells[:start]
                held[sequence] += cells[start:]
            assert done.isdisjoint(cells[start:])
            done.update(cells[start:])
            written[node] += node.writes
            read = [start] if node.writes else [n for n in reads(node) if start <= n < end]
            rows += [(node, cell, sequences[0]) for cell in read]
            if node.tile and limits.tiling != "split":
                assert (start, end) == (0, node.cells)
                assert limits.tiling == "whole" or len(batch.pieces) == 1
        if limits.rows:
            assert len(rows) <= limits.rows
        else:  # a hidden state is read at a sequence's last token in the batch
            assert all(held[sequence][-1] == (node, cell) for node, cell, sequence in rows)
        assert sum(piece.end - piece.start for piece in batch.pieces) <= limits.batch
        assert all(0 <= sequence < limits.sequences for sequence in held)
        assert len({cell for cells in held.values() for cell in cells}) <= limits.cells
        batches.append(batch)
    assert len(done) == sum(length(n) - 1 if n.writes else n.cells for n in root.walk())
    return batches


@settings(max_examples=150, derandomize=True, deadline=None)
@given(REQUESTS, st.integers(0, 60), st.integers(0, 20), st.integers(3, 80), st.integers(0, 9))
def test_each_prefix_is_evaluated_once_within_the_limits(requests, room, spare, batch, rows):
    if not rows:
        requests = [Request(request.units) for request in requests]
    cells = room + max(request.length for request in requests)
    sequences = math.ceil(math.log2(len(requests))) + 2 + spare
    for kind in product((None, 1), (True, False), ("split", "whole", "apart")):
        simulate(requests, Limits(cells, sequences, batch, rows, 6, *kind))


def test_a_tree_deeper_than_the_recursion_limit():
    requests = [Request((*[1] * depth, 0)) for depth in range(1100)]
    root = build_tree(dict(enumerate(requests)))
    batches = schedule(root, Limits(1100, 13, 8, 8, 1), lambda _: [], None)
    cells = sum(piece.end - piece.start for batch in batches for piece in batch.pieces)
    assert cells == 1099 + 1100 == sum(node.cells for node in in_order(root))


def test_branches_are_decoded_together():
    requests = [Request((7, 7, 7, branch, 0)) for branch in range(16)]
    for branching, sizes in ((True, [17]), (False, [1, 16])):
        batches = simulate(requests, Limits(100, 32, 100, 32, 1, branching=branching))
        assert [len(batch.pieces) for batch in batches] == sizes


def test_every_batch_but_the_last_is_full_of_tiles_and_text():
    tiles = [Tile(str(n), 40 + n, None) for n in range(24)]
    requests = [Request((7, tile, 8, *[order] * 50)) for tile in tiles for order in (0, 1)]
    batches = simulate(requests, Limits(400, 32, 200, 32, 1))
    sizes = [sum(piece.end - piece.start for piece in batch.pieces) for batch in batches]
    assert set(sizes[:-1]) == {200}
    assert len(simulate(requests, Limits(400, 32, 200, 32, 1, tiling="apart"))) > 2 * 24


def test_a_finished_votes_place_goes_to_the_next():
    draw = random.Random(0)
    votes = [
        Request((7, n, *[1] * 30), sampling=Sampling(200)) for n in range(100) for _ in "12345"
    ]
    lengths = [min(200, 2 + int(draw.expovariate(1 / 40))) for _ in votes]
    limits = Limits(4000, 32, 512, 32, writers=16)
    batches = simulate(votes, limits, lambda node: lengths[node.requests[0]])
    writing = [sum(piece.node.writes for piece in batch.pieces) for batch in batches]
    assert max(writing) == 16
    assert sum(writing) / len(writing) > 0.85 * 16
