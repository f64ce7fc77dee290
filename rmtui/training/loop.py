"""The training loop of `train --lora` and `optimize`: what it needs, its steps and checkpoints."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from rmtui import FROZEN
from rmtui.bundle import MANIFEST, Bundle
from rmtui.errors import EngineError, InputError
from rmtui.events import Event, Note
from rmtui.exporters.checkpoint import read_json
from rmtui.exporters.source import holds_adapter, locate_offline
from rmtui.files import check_output, write_whole
from rmtui.identity import differences, require_same
from rmtui.kernels.worker import WorkerDiedError

SETTINGS = "rmtui-training.json"
_PREFIX = "checkpoint-"


def require_extra(command: str) -> None:
    if missing := [n for n in ("torch", "transformers", "peft") if not find_spec(n)]:
        binary = " The binary cannot have it, so install rmtui with Python." if FROZEN else ""
        raise InputError(
            f"`{command}` needs the extra `train`, for {', '.join(missing)}.{binary}\n"
            "  pip install '.[train]'  # in rmtui's source"
        )


def go_offline() -> None:
    """A worker calls this before it imports transformers, which reads the variables once."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


def offline_checkpoint(source: str) -> Path:
    """The folder of a checkpoint that is on this machine. Nothing is fetched."""
    given = Path(source).expanduser()
    folder = locate_offline(source)
    if folder and not holds_adapter(folder):
        return folder.resolve()
    if (given / MANIFEST).is_file():
        raise InputError(
            f"{source} is a bundle, and gradients need the checkpoint that it was exported from. "
            f"Give {Bundle.open(given).manifest.source} in its place."
        )
    if holds_adapter(folder or given):
        raise InputError(
            f"{source} holds a LoRA adapter. Give its base model, or merge the two with PEFT's "
            "`merge_and_unload` and give the result."
        )
    raise InputError(
        f"{source} is neither a Hugging Face checkpoint folder nor a name in the hub's cache, and "
        f"training never uses the network. If it is on the hub, `hf download {source}` fetches it."
    )


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def _steps(self) -> list[int]:
        names = (path.name.removeprefix(_PREFIX) for path in self.folder.glob(f"{_PREFIX}*"))
        return sorted(int(name) for name in names if name.isdecimal())

    def path(self, step: int) -> Path:
        return self.folder / f"{_PREFIX}{step}"

    @property
    def step(self) -> int | None:
        """The step of the newest checkpoint."""
        return max(self._steps(), default=None)

    @property
    def newest(self) -> Path | None:
        return None if self.step is None else self.path(self.step)

    @contextmanager
    def saving(self, step: int) -> Iterator[Path]:
        """Yields an empty folder. If the block ends well, it replaces the earlier checkpoints."""
        draft = self.folder / ".saving"
        shutil.rmtree(draft, ignore_errors=True)  # of a training that was killed
        draft.mkdir(parents=True)
        yield draft
        for path in filter(Path.is_file, draft.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        draft.rename(self.path(step))
        self.remove(but=step)

    def remove(self, but: int | None = None) -> None:
        for step in set(self._steps()) - {but}:
            # Renamed first, so that a kill cannot leave half of a checkpoint under its name.
            shutil.rmtree(gone := self.folder / ".removing", ignore_errors=True)
            shutil.rmtree(self.path(step).rename(gone))


@contextmanager
def open_checkpoints(
    folder: Path, settings: Mapping[str, Any], *, force: bool = False
) -> Iterator[Checkpoints]:
    """`settings` hold all that decides the weights. Only `force` discards those of others."""
    refusal = "is needed for the checkpoints, and holds other files. Move it, or choose a new name."
    check_output(folder, refusal, lambda found: (found / SETTINGS).is_file(), folder=True)
    checkpoints, stated = Checkpoints(folder), json.dumps(settings, indent=2)
    if not (folder / SETTINGS).exists():
        write_whole(folder / SETTINGS, stated.encode())
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another training is writing {folder}. Wait for it to end.") from None
    with held:
        earlier = read_json(folder / SETTINGS)
        if checkpoints.step and not force:
            remedy = "Go back to what it was started with, or add --force to start again."
            require_same(earlier, settings, f"The training in {folder} cannot go on", remedy)
        if differences(earlier, settings):
            checkpoints.remove()
            write_whole(folder / SETTINGS, stated.encode())
        yield checkpoints


class Trainable(Protocol):
    """What one kind of training does in a step. `step` counts the updates made so far."""

    max_steps: int
    """Known after `start`. `update` lowers it to stop early."""
    save_seconds: float

    def start(self, step: int, checkpoint: Path | None) -> Iterator[Event]:
        """Loads the model and the optimiser, from the checkpoint if there is one."""

    def progress(self, step: int) -> Iterator[Event]: ...

    def forward(self, step: int) -> None:
        """Runs the model on the step's batch, and raises if its numbers are not finite."""

    def should_evaluate(self, step: int) -> bool: ...

    def evaluate(self, step: int) -> Iterator[Event]: ...

    def save(self, step: int, folder: Path) -> None: ...

    def update(self, step: int) -> None: ...


def train(model: Trainable, checkpoints: Checkpoints) -> Iterator[Event]:
    """Goes on from the newest checkpoint. Closing it loses only the steps since the last one."""
    first = checkpoints.step or 0
    if first:
        yield Note(f"Resuming after step {first:,}.")
    try:
        yield from model.start(first, checkpoints.newest)
        saved = time.monotonic()
        for step in count(first):
            yield from model.progress(step)
            # Weights are saved after this and before the update, when they are known to be good.
            model.forward(step)
            last = step == model.max_steps
            if evaluated := step > first and (last or model.should_evaluate(step)):
                yield from model.evaluate(step)
            due = step > first and time.monotonic() - saved > model.save_seconds
            if evaluated or due or checkpoints.step is None:
                with checkpoints.saving(step) as folder:
                    model.save(step, folder)
                saved = time.monotonic()
            if last:
                return
            model.update(step)
    except WorkerDiedError as error:
        advice = f"{what_is_kept(checkpoints)} The same command resumes."
        raise EngineError(f"{error}\n{advice}") from error


def what_is_kept(checkpoints: Checkpoints) -> str:
    if checkpoints.newest is None:
        return "There is no checkpoint yet."
    return f"The last good checkpoint is kept in {checkpoints.newest}."
