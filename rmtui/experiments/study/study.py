"""A study from start to end, with trained heads or with stored runs as its models."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rmtui.analysis.bradley_terry import FittedHead, choose_stop, fit, fit_folds
from rmtui.bundle import MANIFEST
from rmtui.data.dataset import Dataset
from rmtui.errors import InputError
from rmtui.events import Event, Progress
from rmtui.experiments.probes.variants import from_column, reworded
from rmtui.experiments.study.experiment import ExperimentSettings, run_experiment
from rmtui.experiments.study.fine_tuning import PolicyOptions, fine_tune
from rmtui.experiments.study.panel import (
    Model,
    Scores,
    StudyColumns,
    categories_of,
    find_column,
    make_panel,
    writers_of,
)
from rmtui.experiments.study.report import StudyReport
from rmtui.exporters.staging import staged
from rmtui.items import Item, digest
from rmtui.pages.wording import counted
from rmtui.places import models_folder
from rmtui.runs.caveats import caveats
from rmtui.runs.stored_scorer import spec_of
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.database import Store
from rmtui.store.joining import Sameness, counterparts, shared_items
from rmtui.store.loading import StoredRun
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run, find_runs
from rmtui.training.examples import (
    Backbone,
    Examples,
    HeadOptions,
    gather,
    labelled_items,
    open_backbone,
)
from rmtui.training.head import training_record, write_bundle
from rmtui.training.policy.plan import distinct_prompts

FLIP_SHARES = tuple(step / 20 for step in range(10))
FEWEST_MODELS = 4
"""With two proxies for each gold, every correlation would be 1 or -1."""


def _paraphrased(items: Sequence[Item], column: str | None) -> list[Item]:
    name = find_column(items, column, "paraphrase")
    texts = from_column(items, name) if name else {}
    return [variant for item in items if (variant := reworded(item, texts.get(item.row, "")))]


def _kept_head(
    backbone: Backbone, head: FittedHead, share: float, record: dict[str, object]
) -> Path:
    mark = digest([backbone.about.identity, record])[:8]
    folder = models_folder() / f"study-{100 * share:.0f}-flipped-{mark}"
    if not (folder / MANIFEST).exists():
        with staged(folder) as draft:
            write_bundle(draft, folder.name, backbone.setup.bundle, head, record)
    return folder


def train_models(
    dataset: Dataset,
    spec: ScorerSpec,
    options: HeadOptions,
    columns: StudyColumns,
    *,
    bundles: bool = False,
) -> Generator[Event, None, tuple[Examples, list[Model]]]:
    """Every prompt is scored by heads that have not seen it, so no data is spent on training.

    With `bundles`, a head that has seen all prompts is also kept for each model, to score new text.
    """
    kind, seed = options.head, options.seed
    items, unranked = labelled_items(dataset, options)
    # A wrong column is found before any model time is spent.
    categories_of(items, columns.category)
    writers_of(items, columns.writer)
    variants = _paraphrased(items, columns.paraphrase)
    with open_backbone(spec, dataset.name, items) as backbone:
        examples = yield from gather(backbone, items, unranked, options)
        others = {}
        if variants:
            others = (yield from backbone.read(variants, "Hidden states, paraphrased")).found
    states, models = examples.states, []
    for index, share in enumerate(FLIP_SHARES):
        yield Progress("Fitting heads", index, len(FLIP_SHARES))
        noisy = examples.data.flipped(share, np.random.default_rng([seed, index]))
        # One stopping place for all folds keeps a model's scores on one scale.
        stop = choose_stop(noisy, kind, seed)
        heads = list(fit_folds(noisy, examples.folds, kind, seed, stop))
        scores = (examples.held_out(heads, each) for each in (states, others))
        model = Model(f"{share:.0%} flipped", next(scores), next(scores))
        if bundles:
            head = fit(noisy, kind, seed, stop)
            record = training_record(dataset, backbone, examples, head, options)
            folder = _kept_head(backbone, head, share, record | {"flipped": share})
            model = replace(model, spec=replace(spec, model=str(folder)))
        models.append(model)
    yield Progress("Fitting heads", len(FLIP_SHARES), len(FLIP_SHARES))
    return examples, models


@dataclass(frozen=True)
class StudyOptions:
    settings: ExperimentSettings
    columns: StudyColumns
    responses: int | None = None
    policy: PolicyOptions | None = None


def study_heads(
    store: Store, dataset: Dataset, spec: ScorerSpec, heads: HeadOptions, options: StudyOptions
) -> Generator[Event, None, StudyReport]:
    most = max((len(item.responses) for item in dataset), default=0)
    if (wanted := max(options.responses or 0, options.settings.n or 0)) > most:
        raise InputError(
            f"No prompt of {dataset.name} has {wanted} responses; the most is {most}. "
            "Lower --responses or --n."
        )
    if options.policy:
        options.policy.check()
        distinct_prompts(dataset, no_images=spec.no_images)
    examples, models = yield from train_models(
        dataset, spec, heads, options.columns, bundles=bool(options.policy)
    )
    subject = f"{heads.head} heads on {Path(spec.model).name}, from {dataset.name}"
    prompts = Dataset(examples.items, name=dataset.name)
    report = yield from _study(store, subject, prompts, models, examples.notes, options)
    return replace(report, failed=examples.failed)


def _study(
    store: Store,
    subject: str,
    prompts: Dataset,
    models: Sequence[Model],
    notes: Sequence[str],
    options: StudyOptions,
) -> Generator[Event, None, StudyReport]:
    settings, items = options.settings, list(prompts)
    panel = make_panel(items, models, options.columns, options.responses, settings.seed, notes)
    report = StudyReport(subject, (yield from run_experiment(panel, settings)))
    if not options.policy:
        return report
    specs = [model.spec for model in models if model.spec]
    tuned = yield from fine_tune(store, prompts, panel, specs, options.policy)
    return replace(report, fine_tuned=tuned)


def _reward(run: Run) -> ScorerSpec:
    spec = spec_of(run)
    if spec is None or spec.refine or run.kind == "judge":
        raise InputError(
            f"--policy needs models that give each new response a score of its own, and the run "
            f"{run.name!r} is of a judge, a jury, an import or --refine. Leave it out."
        )
    return spec


def study_runs(
    store: Store,
    names: Sequence[str],
    paraphrased: Sequence[str],
    options: StudyOptions,
    *,
    reviews: bool = False,
) -> Generator[Event, None, StudyReport]:
    """On the items that all runs have scored and label alike. Only a policy loads models."""
    if len(names) < FEWEST_MODELS:
        raise InputError(
            f"A study needs {FEWEST_MODELS} runs or more, of different models on the same data. "
            "To train the models instead, give DATA and --model."
        )
    if paraphrased and len(paraphrased) != len(names):
        raise InputError("Give one --paraphrase-run for each RUN, in the same order.")
    runs, reworded = find_runs(store, names, distinct=True), find_runs(store, paraphrased)
    specs = [_reward(run) if options.policy else None for run in runs]
    if options.policy:
        options.policy.check()
    with store.read() as connection:
        runs = with_reviews(connection, runs, reviews)
        # Data without labels contradicts none.
        labelled = all((StoredRun(connection, run).columns.credit >= 0).any() for run in runs)
        shared = shared_items(connection, runs, "label" if labelled else "content")

        def scores_of(run: Run, by: Sameness) -> Scores:
            found = counterparts(connection, runs[0], run, by)
            return {row: other.scores for row, other in found.items() if other.scores}

        scores = [scores_of(run, "content") for run in runs]
        others = [scores_of(run, "responses") for run in reworded] or [{} for _ in runs]
        rows = [row for row in shared.rows[0] if all(row in by_row for by_row in scores)]
        items = StoredRun(connection, runs[0]).items(rows)
    notes = shared.warnings()
    if not items:
        raise InputError(
            f"These runs have scored no item in common. {''.join(f'{note} ' for note in notes)}"
            "Run the models on the same data."
        )
    for run, by_row in zip(reworded, others, strict=False):
        if by_row.keys().isdisjoint(rows):
            raise InputError(
                f"The run {run.name!r} has none of the responses of {runs[0].name!r} in the same "
                "row. Its data must be a copy of that run's, with only the prompts reworded."
            )
    if (lost := max(run.selected for run in runs) - len(items) - shared.relabelled) > 0:
        notes.append(f"Left out: {counted(lost, 'prompt')} that not every run has scored.")
    notes += caveats([*runs, *reworded])
    models = list(map(Model, (run.name for run in runs), scores, others, specs))
    prompts = Dataset(items, name=runs[0].data)
    subject = "Runs: " + ", ".join(run.name for run in runs)
    return (yield from _study(store, subject, prompts, models, notes, options))
