"""The ways to lay a model out in memory, from which `Placement` chooses."""

from collections.abc import Iterator
from dataclasses import replace

from rmtui.kernels.memory import (
    BATCH,
    MAX_OUTPUTS,
    WRITERS,
    Fit,
    Need,
    Sent,
    Shape,
    Tower,
    writer_cells,
)

_GPU_BATCHES = (8192, 4096, 2048, 1024, BATCH)
_SMALL_BATCHES = (BATCH, 256, 128)
_HOST_WRITING = 8192
"""Room for continuations, which are only fast when many are decoded together."""


def _context(need: Need, room: int, batch: int) -> Fit:
    least = need.tile if need.whole_tiles else 0
    cells = max(min(need.cells, need.longest + room), need.longest, least, batch)
    return Fit(-(-cells // BATCH) * BATCH, max(batch, least))


def host_plans(need: Need) -> list[Fit]:
    """From the fastest to the smallest."""
    roomy = _context(need, _HOST_WRITING if need.writers else BATCH, BATCH)
    return [roomy, *(_context(need, 0, batch) for batch in _SMALL_BATCHES)]


def gpu_contexts(need: Need) -> Iterator[Fit]:
    """Each size of batch and cache, with each place for the tower. No weight is sent yet."""
    rooms = [writer_cells(need) * (WRITERS >> n) for n in range(6)] if need.writers else [0]
    batches = [batch for batch in _GPU_BATCHES if batch < 2 * need.cells]
    contexts = [_context(need, max(room, batch), batch) for batch in batches for room in rooms]
    contexts += host_plans(need)[1:]
    towers: list[Tower] = ["stays"]
    if need.tile:
        towers += ["host"] if need.tower_stays else ["visits", "host"]
    for tower in towers:
        for context in dict.fromkeys(contexts):
            yield replace(context, sent=Sent(), tower=tower, cache_on_gpu=True)
        yield replace(contexts[-1], sent=Sent(), tower=tower, cache_on_gpu=False)


def sendings(shape: Shape, need: Need, most_layers: int | None = None) -> list[Sent]:
    """From the least to the most. `most_layers` stay whole, with the output layer as one."""
    layers = shape.layers
    # A judge reads a few rows of the output layer, and a head none, so that layer goes first.
    if need.writers or need.outputs > MAX_OUTPUTS:
        steps = [*(Sent(n) for n in range(layers + 1)), Sent(layers, True)]
    else:
        steps = [Sent(), *(Sent(n, True) for n in range(layers + 1))]
    first = max(0, layers + 1 - most_layers) if most_layers else 0
    return [*steps[first:], Sent(layers, True, True)]
