"""The supervised trainer of a LoRA adapter. It lives in a worker process."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

import torch
from torch.nn.functional import logsigmoid

from rmtui.data.images import open_image
from rmtui.errors import AllocationError, InputError
from rmtui.events import Note
from rmtui.items import Image, Item, Result
from rmtui.kernels.memory import gigabytes
from rmtui.kernels.requests import Request, Tile
from rmtui.training.lora.examples import (
    MARGIN_SHARE,
    Example,
    ModelInput,
    Preprocessor,
    count_epochs,
    examples_of,
    make_batches,
)
from rmtui.training.lora.job import Estimate, ItemCheck, NotFiniteError, TrainingJob
from rmtui.training.lora.model import AdaptedModel
from rmtui.training.packing import count_cells, is_recurrent, pack_cells
from rmtui.training.torch_models import choose_torch_device, load_config, make_optimizer

RATE_BY_WIDTH = 0.3
"""Wider models need smaller steps. This gives the usual 1.5e-4 at a width of 2,048."""
WARMUP_RATIO = 0.1
_SAMPLED_BATCHES = 16


def _requests(inputs: Sequence[ModelInput]) -> list[Request]:
    return [request for each in inputs for request in each.requests]


class LoraTrainer:
    """Call `check_items`, then `prepare`. A step is `gradient`, then `update`."""

    def __init__(self, job: TrainingJob) -> None:
        self._job, self._options, setup = job, job.options, job.setup
        self._device, self._note = choose_torch_device(setup.spec.device)
        self._max_cells = pack_cells(self._device)
        scale = set(setup.recipe.values)
        graded = all(item.gold and scale.issuperset(item.gold) for item in job.items)
        self._preprocessor = Preprocessor(setup, job.options.critique_column, graded=graded)
        self._recurrent = is_recurrent(load_config(job.source))
        self._examples: list[Example] = []
        self._tiles: dict[Tile, None] = {}
        self._readable_images: set[Image] = set()
        self._longest: tuple[int, Example] | None = None

    def device_note(self) -> Note:
        return self._note

    def check_items(self) -> Iterator[ItemCheck]:
        for item in self._job.items:
            try:
                yield self._check(item)
            except InputError as error:
                yield ItemCheck(Result(item.row, "failed", detail=str(error)))

    def _check(self, item: Item) -> ItemCheck:
        setup = self._job.setup
        for image in set(item.images) - self._readable_images:
            open_image(image)
            self._readable_images.add(image)
        examples = examples_of(item, setup.recipe, self._options.seed)
        inputs = [
            (each, example) for example in examples for each in self._preprocessor.tokenize(example)
        ]
        requests = _requests([each for each, _ in inputs])
        if (tokens := max(request.length for request in requests)) > setup.token_limit:
            detail = f"It needs {tokens:,} tokens, and the limit is {setup.token_limit:,}."
            return ItemCheck(Result(item.row, "too_long", detail=detail))
        self._examples += examples
        self._tiles |= {u: None for r in requests for u in r.units if isinstance(u, Tile)}
        for each, example in inputs:
            if (cells := self._count([each])) > (self._longest or (0,))[0]:
                self._longest = cells, example
        omitted = frozenset(kind for each, _ in inputs for kind in each.omitted)
        return ItemCheck(Result(item.row), any(each.has_critique for each, _ in inputs), omitted)

    def _count(self, inputs: Sequence[ModelInput]) -> int:
        """How many tokens the model evaluates for these inputs, once prefixes are shared."""
        requests = _requests(inputs)
        return sum(r.length for r in requests) if self._recurrent else count_cells(requests)

    def prepare(self, done: int, checkpoint: Path | None) -> Estimate:
        """Loads the model as it was after `done` steps, and times a trial step."""
        job, device = self._job, self._device
        weights = job.setup.bundle.manifest.parameters * device.weights.itemsize
        if weights > (free := device.free_bytes()):
            raise InputError(
                f"The model's weights take {gigabytes(weights)} on {device}, and "
                f"{gigabytes(free)} are free. Free some memory, or train a smaller model."
            )
        self._batches = make_batches(self._examples, self._options)
        self._model = AdaptedModel(job.source, job.setup, self._options, device)
        self._rate = self._options.learning_rate or RATE_BY_WIDTH / self._model.config.hidden_size
        self._optimizer = make_optimizer(self._model.parameters, self._rate)
        if checkpoint:
            self._model.load(checkpoint, self._optimizer)
        return self._estimate(done)

    def _estimate(self, done: int) -> Estimate:
        assert self._longest
        (cells, longest), left = self._longest, self._batches[done:]
        recomputes = self._model.fit_in_memory(max(cells, self._max_cells))
        features = self._model.features
        tiles, seconds, disk_bytes = features.reserve(self._tiles) if features else (0,) * 3
        self._backward([longest])  # which also warms up, and so makes the timing fair
        self._model.features_of(_requests([t for _, some in self._packs(left[0]) for t in some]))
        began = time.perf_counter()
        self._backward(left[0])
        per_token = (time.perf_counter() - began) / self._cells(left[0])
        sample = left[:: math.ceil(len(left) / _SAMPLED_BATCHES)]
        tokens = round(fmean(map(self._cells, sample)) * len(left))
        moments = 2 * sum(parameter.nbytes for parameter in self._model.parameters)
        return Estimate(
            device=str(self._device),
            comparisons=len(self._examples),
            epochs=count_epochs(len(self._examples), self._options),
            steps=len(self._batches),
            learning_rate=self._rate,
            tokens=tokens,
            training_seconds=per_token * tokens,
            tiles_to_encode=tiles,
            encoding_seconds=seconds,
            disk_bytes=disk_bytes,
            memory_bytes=self._device.peak_bytes() + (0 if done else moments),
            recomputes=recomputes,
            longest={"row": longest.item.row, "tokens": cells},
        )

    def encode_images(self) -> Iterator[tuple[int, int]]:
        """Yields how many tiles are done, and of how many."""
        if features := self._model.features:
            for done, tile in enumerate(self._tiles, 1):
                features.of(tile)
                yield done, len(self._tiles)

    def _packs(self, batch: Sequence[Example]) -> list[tuple[list[int], list[ModelInput]]]:
        """The inputs that go through the model together, with their rows."""
        packs: list[tuple[list[int], list[ModelInput]]] = []
        for example in batch:
            for each in self._preprocessor.tokenize(example):
                if not packs or self._count([*packs[-1][1], each]) > self._max_cells:
                    packs.append(([], []))
                packs[-1][0].append(example.item.row)
                packs[-1][1].append(each)
        return packs

    def _cells(self, batch: Sequence[Example]) -> int:
        return sum(self._count(inputs) for _, inputs in self._packs(batch))

    def _backward(self, batch: Sequence[Example]) -> tuple[float, list[int]]:
        """The mean loss, and the rows whose loss is not finite."""
        self._optimizer.zero_grad()
        total, bad_rows = 0.0, []
        for rows, inputs in self._packs(batch):
            try:
                losses = self._losses(inputs)
                # A short last batch counts for less, so that every example weighs the same.
                (losses.sum() / self._options.batch_size).backward()
            except torch.OutOfMemoryError as error:
                raise AllocationError(
                    f"{self._device.description} ran out of memory at row {rows[-1]}. Free some, "
                    "or lower --max-tokens or --image-size."
                ) from error
            total += losses.sum().item()
            bad_rows += [row for row, loss in zip(rows, losses, strict=True) if not loss.isfinite()]
        return total / len(batch), bad_rows

    def _losses(self, inputs: Sequence[ModelInput]) -> torch.Tensor:
        if not inputs[0].weights:
            rewards = self._model.rewards(_requests(inputs))
            return -logsigmoid(rewards[::2] - rewards[1::2])
        read, losses = iter(self._model.logprobs(_requests(inputs))), []
        for each in inputs:
            orders = list(islice(read, len(each.requests)))
            loss = -torch.cat(orders) @ torch.tensor(each.weights)
            if each.has_margin:
                # A run's verdict is this mean, in which a bias for a position cancels.
                margin = torch.stack([logprobs[0] - logprobs[-1] for logprobs in orders]).mean()
                loss = loss - MARGIN_SHARE * logsigmoid(margin)
            losses.append(loss)
        return torch.stack(losses)

    def gradient(self, step: int) -> float:
        """The batch's loss. Raises if it or the gradient is not finite."""
        batch = self._batches[step]
        loss, bad_rows = self._backward(batch)
        norm = torch.nn.utils.clip_grad_norm_(self._model.parameters, 1.0)
        if bad_rows or not norm.isfinite():
            rows = ", ".join(map(str, sorted(set(bad_rows or (each.item.row for each in batch)))))
            what = "loss" if bad_rows else "gradient"
            raise NotFiniteError(f"the {what} is not finite on rows {rows}")
        return loss

    def update(self, step: int) -> None:
        """The rate rises for the first tenth of the steps, and then falls evenly to nothing."""
        total = len(self._batches)
        rising = math.ceil(WARMUP_RATIO * total)
        share = min((step + 1) / rising, (total - step) / (total - rising + 1))
        self._optimizer.param_groups[0]["lr"] = self._rate * share
        self._optimizer.step()

    def save(self, folder: Path, resumable: bool) -> None:
        self._model.save(folder, self._optimizer if resumable else None)
