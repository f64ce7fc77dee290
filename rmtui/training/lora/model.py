"""The checkpoint with its adapter, its head and its images' features."""

import inspect
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from rmtui.bundle import HEAD, PROJECTOR, Bundle
from rmtui.items import digest
from rmtui.kernels.layouts import layout_for
from rmtui.kernels.requests import Request, Tile
from rmtui.models.verify.reference import Origin
from rmtui.models.verify.source_model import source_head
from rmtui.places import cache_folder
from rmtui.scorers.head_reading import WeightedOutputs
from rmtui.scorers.spec import Setup
from rmtui.store.disk_cache import DiskCache
from rmtui.training.lora.job import FROZEN_SHARE, LoraOptions
from rmtui.training.packing import Pack, PackedModel, is_recurrent, pack
from rmtui.training.torch_models import (
    TorchDevice,
    add_adapter,
    load_adapter,
    load_model,
    save_adapter,
)

CACHE_BYTES = 10_000_000_000
NEW_HEAD = "value_head.safetensors"
"""`export` finds a head of this name beside an adapter."""


class Features:
    """The frozen vision tower's features for each tile, computed once and cached on disk."""

    def __init__(self, model: Any, source: Path, bundle: Bundle, device: TorchDevice) -> None:
        self._encode, self._device = model.base_model.get_image_features, device
        self._processor = AutoImageProcessor.from_pretrained(
            source, trust_remote_code=False, backend="pil"
        )
        manifest = bundle.manifest
        self._key = digest([manifest.files[PROJECTOR], manifest.vision, device.bfloat16])
        self._cache = DiskCache(cache_folder() / "features.sqlite", CACHE_BYTES)

    def reserve(self, tiles: Collection[Tile]) -> tuple[int, float, int]:
        """Sizes the cache for them. Returns how many are new, and their seconds and bytes."""
        new = [tile for tile in tiles if not self._cache.has(f"{self._key}:{tile.key}")]
        if not tiles:
            return 0, 0, 0
        trial, began = next(iter(new or tiles)), time.perf_counter()
        size = self.of(trial).nbytes
        seconds = time.perf_counter() - began
        needed, left = (sum(t.n_tokens for t in some) / trial.n_tokens for some in (tiles, new))
        # A cache too small for one training's tiles would lose them all again in every epoch.
        self._cache = DiskCache(self._cache.path, max(CACHE_BYTES, round(2 * size * needed)))
        return len(new), seconds * left, round(size * left)

    def of(self, tile: Tile) -> Any:
        """By level, row, column and width. Levels after the first are added to early layers."""
        key = f"{self._key}:{tile.key}"
        if not (data := self._cache.get(key)):
            self._cache.put(key, data := safetensors.torch.save({"states": self._compute(tile)}))
        return safetensors.torch.load(data)["states"]

    def _compute(self, tile: Tile) -> Any:
        # The family's layout has cut and sized the tile already.
        uncut = {"do_image_splitting": False}
        options = {name: value for name, value in uncut.items() if hasattr(self._processor, name)}
        inputs = self._processor([tile.pixels()], do_resize=False, return_tensors="pt", **options)
        taken = inspect.signature(self._encode).parameters
        given = {name: inputs[name].to(self._device.name) for name in inputs if name in taken}
        with torch.no_grad(), self._device.autocast():
            output = self._encode(**given, return_dict=True)
        levels = [output.pooler_output, *(output.get("deepstack_features") or ())]
        states = torch.stack([level[0] for level in levels])
        rows = 1
        if "image_grid_thw" in given:
            rows = int(given["image_grid_thw"][0, 1]) // self._processor.merge_size
        kept = torch.bfloat16 if self._device.bfloat16 else torch.float32
        return states.unflatten(1, (rows, -1)).to("cpu", kept).contiguous()


class AdaptedModel(PackedModel):
    def __init__(
        self, source: Path, setup: Setup, options: LoraOptions, device: TorchDevice
    ) -> None:
        model, leftovers = load_model(source, device)
        vision = setup.bundle.manifest.vision
        super().__init__(model, device, whole_tiles=layout_for(vision).tiling == "whole")
        self._output = model.get_output_embeddings()
        self.features = Features(model, source, setup.bundle, device) if vision else None
        torch.manual_seed(options.seed)
        self._adapted, self.parameters = add_adapter(model, options.rank, FROZEN_SHARE)
        self._new_head = None
        if setup.recipe.kind == "head" and setup.bundle.has(HEAD):
            # The checkpoint's own head stays as it is, and the layers below it learn.
            self._source_head = source_head(Origin(source), leftovers, None)
            self._combination = WeightedOutputs(setup).weights
        elif setup.recipe.kind == "head":
            width = self.config.hidden_size
            self._new_head = torch.nn.Parameter(torch.randn(1, width) / width)
            self.parameters.append(self._new_head)

    def features_of(self, requests: Sequence[Request]) -> dict[Tile, Any]:
        tiles = {unit for request in requests for unit in request.units if isinstance(unit, Tile)}
        return {tile: self.features.of(tile) for tile in tiles} if self.features else {}

    def _states(self, requests: Sequence[Request]) -> Any:
        if is_recurrent(self.config) and len(requests) > 1:
            return torch.cat([self._states([request]) for request in requests])
        features = self.features_of(requests)
        grids = {tile: tuple(f.shape[1:3]) for tile, f in features.items() if self._has_grids}
        packed = pack(requests, grids)
        with self._device.autocast():
            states = self.decoder(**self._inputs(packed, features)).last_hidden_state[0]
        return states[packed.read(requests)]

    def logits(self, requests: Sequence[Request]) -> Any:
        logits = self._output(self._states(requests).to(self._output.weight.dtype)).float()
        cap = getattr(self.config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits

    @property
    def _has_grids(self) -> bool:
        return "mrope_section" in (self.config.rope_parameters or {})

    def _inputs(self, packed: Pack, features: Mapping[Tile, Any]) -> dict[str, Any]:
        place = self._device.name
        embedded = self.decoder.get_input_embeddings()(torch.tensor([packed.tokens], device=place))
        if self._device.kind == "cpu":  # where it costs little to add up the layers precisely
            embedded = embedded.float()
        positions = torch.tensor(packed.positions, device=place).T[:, None]
        inputs = {"position_ids": positions if self._has_grids else positions[0]}
        if packed.tiles:
            pictured = torch.zeros(embedded.shape[:2], dtype=torch.bool, device=place)
            for start, tile in packed.tiles:
                pictured[0, start : start + tile.n_tokens] = True
            levels = [features[tile].flatten(1, 2) for _, tile in packed.tiles]
            first, *deeper = torch.cat(levels, dim=1).to(embedded)
            embedded = embedded.masked_scatter(pictured[..., None], first)
            if deeper:
                inputs |= {"visual_pos_masks": pictured, "deepstack_visual_embeds": deeper}
        mask = self.mask(packed)
        return inputs | {"inputs_embeds": embedded, "attention_mask": mask, "use_cache": False}

    def rewards(self, requests: Sequence[Request]) -> Any:
        states = self._states(requests).float().cpu()
        if self._new_head is not None:
            return states @ self._new_head[0]
        return self._source_head(states) @ torch.tensor(self._combination, dtype=torch.float32)

    def save(self, folder: Path, optimizer: Any | None) -> None:
        save_adapter(folder, self._adapted, optimizer)
        if self._new_head is not None:
            safetensors.torch.save_file({"v_head.weight": self._new_head.data}, folder / NEW_HEAD)

    def load(self, folder: Path, optimizer: Any) -> None:
        load_adapter(folder, self._adapted, optimizer)
        if self._new_head is not None:
            self._new_head.data = safetensors.torch.load_file(folder / NEW_HEAD)["v_head.weight"]
