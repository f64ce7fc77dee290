"""Drives the worker that holds a `LoraTrainer` through the training loop."""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import msgspec

from rmtui.errors import EngineError, InputError
from rmtui.events import Event, Note, Progress
from rmtui.kernels.worker import Worker
from rmtui.pages.wording import counted
from rmtui.runs.caveats import omissions_of
from rmtui.training.examples import refusal_notes
from rmtui.training.loop import Checkpoints, go_offline, train, what_is_kept
from rmtui.training.lora.examples import stated_critique
from rmtui.training.lora.job import Estimate, LoraOptions, NotFiniteError, TrainingJob

if TYPE_CHECKING:
    from rmtui.training.lora.trainer import LoraTrainer

_STATE = "history.json"


@dataclass
class TrainerState:
    """What has happened so far. Each checkpoint holds a copy."""

    rows: list[int] = field(default_factory=list)
    """The rows that are trained on."""
    failed: int = 0
    critiques: int = 0
    notes: list[str] = field(default_factory=list)
    device: str = ""
    learning_rate: float = 0.0
    epochs: int = 0
    losses: list[float] = field(default_factory=list)
    finished: bool = False

    def settings(self, options: LoraOptions) -> dict[str, Any]:
        """The options, with what was chosen for those that were left open."""
        return asdict(options) | {"learning_rate": self.learning_rate, "epochs": self.epochs}


def load_state(checkpoints: Checkpoints) -> TrainerState:
    if checkpoints.newest is None:
        return TrainerState()
    path = checkpoints.newest / _STATE
    try:
        return msgspec.json.decode(path.read_bytes(), type=TrainerState)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete its folder to retrain.") from error


def _open_trainer(job: TrainingJob) -> "LoraTrainer":
    """Runs in the worker, which alone imports torch."""
    go_offline()
    from rmtui.training.lora.trainer import LoraTrainer

    return LoraTrainer(job)


def estimate_training(job: TrainingJob) -> Generator[Event, None, Estimate]:
    with Worker(_open_trainer, job) as worker:
        return (yield from _prepare(worker, job, TrainerState(), None))


def fit_adapter(job: TrainingJob, checkpoints: Checkpoints) -> Generator[Event, None, TrainerState]:
    """Goes on from the newest checkpoint. The last one is the adapter."""
    state = load_state(checkpoints)
    if state.finished:
        yield Note(f"The adapter in {checkpoints.folder} is trained already.")
        return state
    if state.losses:  # it keeps the epochs and the rate that it began with, whatever the defaults
        job = replace(job, options=LoraOptions(**state.settings(job.options)))
    try:
        with Worker(_open_trainer, job) as worker:
            yield from train(_Steps(worker, job, state), checkpoints)
    except NotFiniteError as error:
        raise EngineError(f"{_cause(error, state)} {what_is_kept(checkpoints)}") from None
    return state


def _prepare(
    worker: "LoraTrainer", job: TrainingJob, state: TrainerState, checkpoint: Path | None
) -> Generator[Event, None, Estimate]:
    yield worker.device_note()
    results, omitted, state.critiques = [], Counter[str](), 0
    for check in worker.check_items():
        results.append(check.result)
        omitted.update(check.omitted)
        state.critiques += check.has_critique
        yield Progress("Preparing", len(results), len(job.items))
    state.rows = [result.row for result in results if result.status == "ok"]
    state.failed = sum(result.status == "failed" for result in results)
    state.notes = refusal_notes(results)
    if not state.rows:
        raise InputError(f"No training item can be used. {' '.join(state.notes)}")
    if omitted:
        state.notes.append(omissions_of("In training, the model", omitted))
    state.notes += _critique_notes(job, state)
    yield from (Note(note, warning=True) for note in state.notes)
    estimate: Estimate = worker.prepare(len(state.losses), checkpoint)
    state.device, state.learning_rate = estimate.device, estimate.learning_rate
    state.epochs = estimate.epochs
    return estimate


def _critique_notes(job: TrainingJob, state: TrainerState) -> Iterator[str]:
    rows, column = set(state.rows), job.options.critique_column
    stated = sum(bool(stated_critique(item, column)) for item in job.items if item.row in rows)
    if unused := stated - state.critiques:
        why = {
            "head": "a head writes nothing",
            "rating": "a rater needs one for each response",
            "judge": "they may not hold for both orders (see docs/train.md)",
        }[job.setup.recipe.kind]
        yield f"The critiques of {counted(unused, 'item')} were not learnt from: {why}."
    if job.setup.recipe.generate and (bare := len(rows) - state.critiques):
        yield f"Without a critique, {counted(bare, 'item')} taught it to write the verdict alone."


class _Steps:
    """The `Trainable` of a supervised training. It reports the mean loss after each epoch."""

    max_steps = 0
    save_seconds: float = 60

    def __init__(self, worker: "LoraTrainer", job: TrainingJob, state: TrainerState) -> None:
        self._worker, self._job, self._state = worker, job, state

    def start(self, step: int, checkpoint: Path | None) -> Iterator[Event]:
        estimate = yield from _prepare(self._worker, self._job, self._state, checkpoint)
        self.max_steps, self._examples = estimate.steps, estimate.comparisons
        self._epochs, self._per_epoch = estimate.epochs, estimate.steps // estimate.epochs
        yield from map(Note, estimate.sentences())
        for done, total in self._worker.encode_images() if estimate.tiles_to_encode else ():
            yield Progress("Encoding images", done, total)

    def progress(self, step: int) -> Iterator[Event]:
        options, (epochs, steps) = self._job.options, divmod(step, self._per_epoch)
        done = epochs * self._examples + steps * options.batch_size
        yield Progress("Training", done, self._epochs * self._examples)

    def forward(self, step: int) -> None:
        # The final weights are checked on the last batch again.
        self._loss: float = self._worker.gradient(min(step, self.max_steps - 1))

    def should_evaluate(self, step: int) -> bool:
        return step % self._per_epoch == 0

    def evaluate(self, step: int) -> Iterator[Event]:
        mean = fmean(self._state.losses[-self._per_epoch :])
        yield Note(f"Epoch {step // self._per_epoch}: mean loss {mean:.3f}.")

    def save(self, step: int, folder: Path) -> None:
        self._state.finished = step == self.max_steps
        self._worker.save(folder, not self._state.finished)
        (folder / _STATE).write_bytes(msgspec.json.encode(self._state))

    def update(self, step: int) -> None:
        self._worker.update(step)
        self._state.losses.append(self._loss)


def _cause(error: NotFiniteError, state: TrainerState) -> str:
    if not state.losses:
        return (
            f"Training stopped before its first step: {error}. The checkpoint's weights hold NaN "
            f"or overflow on {state.device}. Try another checkpoint or --device."
        )
    return (
        f"Training stopped after step {len(state.losses):,}: {error}, and the loss before was "
        f"{state.losses[-1]:.3g}. The usual cause is too high a rate: start again with --force "
        f"and a --learning-rate below {state.learning_rate:.2g}."
    )
