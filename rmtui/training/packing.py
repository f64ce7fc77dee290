"""Evaluates a prefix tree in torch, with gradients, computing what requests share once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rmtui.kernels.prefix_tree import Node, build_tree
from rmtui.kernels.requests import Request, Tile
from rmtui.training.torch_models import TorchDevice

Grid = tuple[int, int]
"""The rows and columns of a tile's tokens."""
_PACK_CELLS = {"cpu": 256, "gpu": 2048}
"""Attention costs the square of a pack's length, which only a GPU's larger batches make up for."""
_PLAIN_CELLS = 512
"""Up to here, a CPU's plain attention in bfloat16 is quicker than its fused one, and small."""
_RECURRENT = "linear_attention"


@dataclass
class Pack:
    """A prefix tree as one sequence, so that what requests share is computed once.

    A node's cells are followed by those of all that is below it.
    """

    tokens: list[int] = field(default_factory=list)
    """By cell, with 0 for an image's."""
    tiles: list[tuple[int, Tile]] = field(default_factory=list)
    """Each with its first cell."""
    positions: list[tuple[int, int, int]] = field(default_factory=list)
    """By cell: in time, height and width. The three differ only in a tile that has a grid."""
    reach: list[int] = field(default_factory=list)
    """By cell, the first later one that is on another branch."""
    cells: list[list[int]] = field(default_factory=list)
    """By request, the last cell of each of its units."""

    def read(self, requests: Sequence[Request]) -> list[int]:
        """The cell before each target, or at the end of a request that has none."""
        wanted = zip(self.cells, requests, strict=True)
        return [cells[n] for cells, request in wanted for n, _ in request.targets or [(-1, 0)]]

    def visible(self, *, whole_tiles: bool, window: int | None = None) -> NDArray[np.bool_]:
        """Whether the cell of each line sees that of each column."""
        index = np.arange(len(self.tokens))
        seen: NDArray[np.bool_] = (index[:, None] >= index) & (index[:, None] < self.reach)
        for start, tile in self.tiles if whole_tiles else ():
            seen[start : start + tile.n_tokens, start : start + tile.n_tokens] = True
        if window:
            time = np.array(self.positions)[:, 0]
            seen &= time[:, None] - window < time
        return seen


def count_cells(requests: Sequence[Request]) -> int:
    return build_tree(dict(enumerate(requests))).total_cells


def pack(requests: Sequence[Request], grids: Mapping[Tile, Grid]) -> Pack:
    """A tile without a grid takes one position for each token, as text does."""
    root = build_tree(dict(enumerate(requests)))
    packed, starts = Pack(cells=[[] for _ in requests]), dict[Node, int]({root: 0})
    for node in root.walk():
        first, start, tile = len(packed.tokens), starts[node], node.tile
        if tile and tile in grids:
            offsets = [(0, *place) for place in np.ndindex(grids[tile])]
        else:
            offsets = [(n, n, n) for n in range(node.cells)]
        packed.positions += [(start + t, start + h, start + w) for t, h, w in offsets]
        packed.reach += [first + node.total_cells] * node.cells
        packed.tokens += [u for u in node.units if isinstance(u, int)] or [0] * node.cells
        if tile:
            packed.tiles.append((first, tile))
        end = len(packed.tokens)
        for request in node.requests:
            packed.cells[request] += range(end - len(node.units), end)
        following = start + max(offsets[-1]) + 1 if offsets else start
        starts |= dict.fromkeys(node.children, following)
    return packed


def pack_cells(device: TorchDevice) -> int:
    """How long a pack may grow by taking further requests."""
    return _PACK_CELLS["cpu" if device.kind == "cpu" else "gpu"]


def is_recurrent(config: Any) -> bool:
    """No mask keeps a recurrent layer's branches apart, so its sequences cannot share a pack."""
    return _RECURRENT in (getattr(config, "layer_types", None) or ())


class PackedModel(ABC):
    """With `whole_tiles`, all tokens of a tile see each other."""

    def __init__(self, model: Any, device: TorchDevice, *, whole_tiles: bool = False) -> None:
        self._device, self._whole_tiles = device, whole_tiles
        self.config, self.decoder = model.config.get_text_config(), model.get_decoder()

    def fit_in_memory(self, cells: int) -> bool:
        """Turns activation checkpointing on if a pack of that length needs it, and says so."""
        config = self.config
        if self._device.kind == "cpu" and self._device.bfloat16 and cells <= _PLAIN_CELLS:
            self.decoder.set_attn_implementation("eager")
        kept = config.num_hidden_layers * (10 * config.hidden_size + 4 * config.intermediate_size)
        if short := cells * kept * self._device.weights.itemsize > self._device.free_bytes() / 2:
            self.decoder.activation_checkpointing_enable({"use_reentrant": False})
            self.decoder.train()
        return bool(short)

    @abstractmethod
    def logits(self, requests: Sequence[Request]) -> Any:
        """Only for the targets, since logits are much of a small model's work."""

    def logprobs(self, requests: Sequence[Request]) -> list[Any]:
        """For each request, those of its targets."""
        tokens = [token for request in requests for _, token in request.targets]
        wanted = torch.tensor(tokens, device=self._device.name)
        losses = torch.nn.functional.cross_entropy(self.logits(requests), wanted, reduction="none")
        return list((-losses).cpu().split([len(request.targets) for request in requests]))

    def mask(self, packed: Pack) -> Any:
        """One mask, or one for each type of layer."""

        def within(window: int | None) -> Any:
            seen = torch.from_numpy(packed.visible(whole_tiles=self._whole_tiles, window=window))
            added = torch.where(seen.to(self._device.name), 0.0, -torch.inf)
            return added.to(self._device.weights)[None, None]

        window = getattr(self.config, "sliding_window", None)
        if types := set(getattr(self.config, "layer_types", None) or ()):
            masks = {
                name: within(window if name == "sliding_attention" else None) for name in types
            }
            return masks | {_RECURRENT: None}
        return within(window)
