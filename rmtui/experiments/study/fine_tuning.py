"""Trains a policy against each model of a study, and has every model score every policy."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise
from statistics import fmean

import numpy as np

from rmtui.analysis.best_of_n import Floats
from rmtui.analysis.intervals import Mean, mean_of
from rmtui.data.dataset import Dataset
from rmtui.errors import InputError
from rmtui.events import Event, Note, Progress, relayed
from rmtui.experiments.study.analysis import (
    Prediction,
    accuracy,
    agreement,
    drop_ratio,
    mean_known,
    summary,
)
from rmtui.experiments.study.experiment import by_name
from rmtui.experiments.study.panel import Panel
from rmtui.items import Item, Sample, digest
from rmtui.pages.wording import counted
from rmtui.runs.caveats import caveats
from rmtui.runs.evaluation import evaluate
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.database import Store
from rmtui.store.loading import StoredRun
from rmtui.store.rollouts import load_samples
from rmtui.store.runs import find_run
from rmtui.training.loop import offline_checkpoint, require_extra
from rmtui.training.policy.optimise import OptimisationJob, answered, optimise
from rmtui.training.policy.plan import PolicyConfig


@dataclass(frozen=True)
class TunedPolicy:
    """`gain` is in the reward of the model that it was trained against."""

    model: str
    run: str
    steps: int
    kl: float
    gain: Mean


@dataclass(frozen=True)
class FineTuned:
    """`gains` and `ndr` are by gold, then by proxy, on `prompts` that no policy was trained on."""

    policy: str
    prompts: int
    policies: Sequence[TunedPolicy]
    gains: Mapping[str, Mapping[str, float | None]]
    ndr: Mapping[str, Mapping[str, float | None]]
    predictions: Mapping[str, Prediction | None]
    """Of NDR from accuracy, by the responses that accuracy is measured on."""
    notes: Sequence[str]


@dataclass(frozen=True)
class PolicyOptions:
    source: str
    config: PolicyConfig

    def check(self) -> None:
        """Before any model time is spent."""
        require_extra("rmtui study --policy")
        offline_checkpoint(self.source)


def _retitled(title: str, event: Event) -> Event | None:
    if isinstance(event, Progress):
        return replace(event, stage=f"{title}: {event.stage}")
    return event if isinstance(event, Note) and event.warning else None


def fine_tune(
    store: Store,
    prompts: Dataset,
    panel: Panel,
    specs: Sequence[ScorerSpec],
    options: PolicyOptions,
) -> Generator[Event, None, FineTuned]:
    """`specs` are the panel's models. Every optimisation and scoring is a run, and resumes."""
    config = replace(options.config, every=options.config.steps)
    mark = digest([options.source, asdict(config), prompts.hash, [s.model for s in specs]])[:6]
    yield Note(f"Training {len(specs)} policies of {counted(config.steps, 'step')}, in turn.")
    runs, firsts, lasts = [], list[Sample](), []
    for model, spec in zip(panel.names, specs, strict=True):
        job = OptimisationJob(options.source, spec, spec, config)
        events = optimise(store, prompts, job, f"{model}-policy-{mark}")
        runs.append(find_run(store, (yield from relayed(events, partial(_retitled, model)))))
        with store.read() as connection:
            samples = load_samples(connection, runs[-1].run_id)
        firsts = firsts or [sample for sample in samples if not sample.step]
        lasts.append([sample for sample in samples if sample.step == samples[-1].step])

    items, spans = _gathered(prompts, [firsts, *lasts])
    written, scores = Dataset(items, name=f"{prompts.name} (policies)"), []
    for model, spec in zip(panel.names, specs, strict=True):
        events = evaluate(store, written, spec, f"{model}-as-gold-{mark}")
        runs.append(find_run(store, (yield from relayed(events, partial(_retitled, model)))))
        with store.read() as connection:
            scores.append(StoredRun(connection, runs[-1]).scores)
    kept = [item for item in items if all(item.row in by_row for by_row in scores)]
    notes = list(dict.fromkeys(caveats(runs)))
    if len(kept) < 2:
        raise InputError(
            "Fewer than two held-out prompts were scored by every model. "
            f"{''.join(f'{note} ' for note in notes)}Raise --held-out, or lower --max-new-tokens."
        )
    table = np.array([[by_row[item.row] for item in kept] for by_row in scores], float)
    # [gold, policy, prompt], where the first policy is the one before training
    means = np.stack([table[..., span].mean(axis=-1) for span in spans], axis=1)
    gains, rows_kept = means[:, 1:] - means[:, :1], [item.row for item in kept]
    ndr, policies = drop_ratio(gains), []
    for n, model in enumerate(panel.names):
        kl, gain = fmean(sample.kl for sample in lasts[n]), mean_of(gains[n, n], rows_kept)
        policies.append(TunedPolicy(model, runs[n].name, lasts[n][0].step, kl, gain))
        if gain.low is None or not gain.low > 0:
            ndr[n] = np.nan
            notes.append(f"{model} is no gold: its own policy gained nothing clear.")
    tests = {"the data": panel.scores, "the first policy's responses": table[..., spans[0]]}
    predictions = {
        name: summary(agreement(mean_known(accuracy(tested)), ndr)[:, None])
        for name, tested in tests.items()
    }

    def named(table: Floats) -> dict[str, dict[str, float | None]]:
        return {gold: by_name(panel.names, table[n]) for n, gold in enumerate(panel.names)}

    return FineTuned(
        options.source, len(kept), policies, named(gains.mean(-1)), named(ndr), predictions, notes
    )


def _gathered(
    prompts: Dataset, policies: Sequence[Sequence[Sample]]
) -> tuple[list[Item], list[slice]]:
    """An item for each held-out prompt, and where each policy's responses stand in all of them."""
    rows = sorted(set.intersection(*({sample.row for sample in samples} for samples in policies)))
    every = list(chain.from_iterable(policies))
    items = [answered(prompts[row], [s for s in every if s.row == row]) for row in rows]
    sizes = (1 + max(sample.draw for sample in samples) for samples in policies)
    return items, [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
