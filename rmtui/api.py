"""What the command line does, as Python functions. `rmtui` itself offers each of them."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rmtui.analysis.rules.registry import rules_named
from rmtui.data.dataset import Dataset
from rmtui.data.plan import ReadOptions
from rmtui.data.python_rows import PythonRows
from rmtui.data.reading import load_dataset
from rmtui.errors import InputError
from rmtui.events import Event, to_end, warn
from rmtui.experiments.jury.analysis import Method
from rmtui.experiments.jury.making import make_jury
from rmtui.experiments.jury.report import JuryReport
from rmtui.experiments.overview import render_report
from rmtui.experiments.sweep import running
from rmtui.experiments.sweep.building import build_sweep
from rmtui.experiments.sweep.models import Entry
from rmtui.experiments.sweep.plan import SweepPlan
from rmtui.experiments.sweep.report import Sweep
from rmtui.exporters.options import ExportOptions
from rmtui.pages.writing import format_for, render, split_plot
from rmtui.places import extracted_images_folder
from rmtui.reports import REPORT_FORMATS
from rmtui.reports.building import build_report
from rmtui.reports.comparing import compare_runs
from rmtui.reports.comparison import Comparison
from rmtui.reports.report import Report
from rmtui.reports.stores import open_store
from rmtui.runs import evaluation
from rmtui.runs.importing import storing
from rmtui.runs.loaded import LoadedScorer, open_scorer
from rmtui.runs.registration import function_scorer
from rmtui.runs.rewards import RewardFunction, reward_function
from rmtui.runs.saving import save_result
from rmtui.runs.selection import Selection
from rmtui.scorers.function import Batched, Function, Sample
from rmtui.scorers.protocol import Scorer
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.database import Store
from rmtui.store.runs import list_runs

__all__ = [
    "Batched",
    "Comparison",
    "Dataset",
    "JuryReport",
    "LoadedScorer",
    "Report",
    "RewardFunction",
    "Sample",
    "ScorerSpec",
    "Sweep",
    "compare",
    "evaluate",
    "from_rows",
    "import_results",
    "jury",
    "load",
    "open_scorer",
    "report",
    "reward_function",
    "sweep",
    "write",
]

Place = str | os.PathLike[str]
Listener = Callable[[Event], object]


def _paths(places: Place | Sequence[Place]) -> list[Path]:
    several = [places] if isinstance(places, str | os.PathLike) else places
    return [Path(place).expanduser() for place in several]


def _check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise InputError(f"limit is {limit}. Give 1 or more, or None for every row.")


def _dataset(data: Dataset | Place | Sequence[Place]) -> Dataset:
    dataset = data if isinstance(data, Dataset) else load(data)
    for note in dataset.notes if dataset is not data else ():
        warnings.warn(note, stacklevel=3)
    return dataset


def load(
    data: Place | Sequence[Place],
    *,
    columns: Mapping[str, str] | None = None,
    format: str | None = None,
    labels: Mapping[Any, str] | None = None,
    image_root: Place | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Read files or folders as one data set. Its `plan` and `notes` say how they were read."""
    root = None if image_root is None else _paths(image_root)[0]
    options = ReadOptions(columns or {}, labels or {}, format, root, encoding)
    return load_dataset(_paths(data), options, image_folder=extracted_images_folder())


def from_rows(rows: Iterable[Mapping[str, Any]], *, name: str = "rows") -> Dataset:
    """A data set from dictionaries in the plain format. Image paths start at the current folder."""
    reader = PythonRows(name, extracted_images_folder())
    dataset = Dataset((reader.item(number, row) for number, row in enumerate(rows)), name=name)
    if not len(dataset):
        raise InputError("There are no rows. Give at least one.")
    dataset.notes += reader.notes.lines()
    return dataset


def _scorer(
    store: Store,
    dataset: Dataset,
    model: Place | ScorerSpec | Function,
    name: str | None,
    seed: int,
) -> Scorer | ScorerSpec:
    if isinstance(model, str | os.PathLike):
        return ScorerSpec(os.fspath(model), seed=seed)
    if isinstance(model, ScorerSpec):
        return model
    if not (isinstance(model, Batched) or callable(model)):
        raise InputError(f"{model!r:.60} is no model. Give a bundle's path, or a function.")
    return function_scorer(store, dataset, model, name)


def evaluate(
    data: Dataset | Place | Sequence[Place],
    model: Place | ScorerSpec | Function,
    *,
    name: str | None = None,
    limit: int | None = None,
    precision: float | None = None,
    seed: int = 0,
    rules: str | None = None,
    db: Place | None = None,
    on_event: Listener | None = None,
) -> Report:
    """`rmtui run`, for a bundle, a baseline or `function(prompt, response) -> score`."""
    _check_limit(limit)
    if precision is not None and not 0.1 <= precision <= 50:
        raise InputError(f"precision is {precision}. Give it in points, from 0.1 to 50.")
    if rules is not None:
        rules_named(rules)  # before any model time is spent
    store = open_store(db)
    dataset = _dataset(data)
    scorer = _scorer(store, dataset, model, name, seed)
    selection = Selection(limit, seed=seed, precision=precision)
    events = evaluation.evaluate(store, dataset, scorer, name, selection)
    return build_report(store, to_end(events, on_event or warn), rules)


def import_results(
    results: Place | Sequence[Place],
    *,
    name: str | None = None,
    model: str | None = None,
    data: Dataset | Place | None = None,
    columns: Mapping[str, str] | None = None,
    labels: Mapping[Any, str] | None = None,
    db: Place | None = None,
) -> Report:
    """`rmtui import`."""
    store = open_store(db)
    dataset = data if data is None or isinstance(data, Dataset) else load(data)
    options = ReadOptions(columns or {}, labels or {})
    events = storing.import_results(
        store, _paths(results), name, model=model, data=dataset, options=options
    )
    return build_report(store, to_end(events, warn))


def report(
    run: str = "latest",
    *,
    rules: str | None = None,
    harnesses: bool = False,
    reviews: bool = False,
    db: Place | None = None,
) -> Report:
    """`rmtui report`."""
    return build_report(open_store(db), run, rules, harnesses=harnesses, reviews=reviews)


def compare(
    *runs: str | Report, rules: str | None = None, reviews: bool = False, db: Place | None = None
) -> Comparison:
    """`rmtui compare`: each run against the first."""
    names = [run if isinstance(run, str) else run.run.name for run in runs]
    return compare_runs(open_store(db), names, rules, reviews=reviews)


def jury(
    *runs: str | Report,
    name: str,
    by: str = "standardised",
    complete: bool = False,
    folds: int = 5,
    seed: int = 0,
    rules: str | None = None,
    reviews: bool = False,
    db: Place | None = None,
) -> JuryReport:
    """`rmtui jury`: stores the combination of the runs as the run `name`."""
    names = [run if isinstance(run, str) else run.run.name for run in runs]
    method = Method(by, folds, seed)
    return make_jury(
        open_store(db), names, name, method, rules=rules, complete=complete, reviews=reviews
    )


def sweep(
    data: Dataset | Place | Sequence[Dataset | Place] = (),
    models: Place | ScorerSpec | Sequence[Place | ScorerSpec] = (),
    *,
    recipes: Place | Sequence[Place] = (),
    name: str | None = None,
    limit: int | None = None,
    quant: str | None = None,
    chat_template: Place | None = None,
    reviews: bool = False,
    db: Place | None = None,
    on_event: Listener | None = None,
    **options: Any,
) -> Sweep:
    """`rmtui sweep`, with the options of `ScorerSpec`. Each of `data` is a data set of its own.

    A model that is a `ScorerSpec` has its own options. `name` alone gives a stored sweep.
    """
    _check_limit(limit)
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".toml":
        raise InputError(
            f"A sweep file is for the command line. Run `rmtui sweep {data} --name NAME`, and "
            "then rmtui.sweep(name=NAME) returns its table."
        )
    if name and data == models == ():
        return build_sweep(open_store(db), name, reviews=reviews)
    if "recipe" in options:
        raise InputError("A sweep takes its recipes as a list. Give recipes=[...].")
    each = [models] if isinstance(models, str | os.PathLike | ScorerSpec) else models
    plan = SweepPlan(
        [Entry.of(model) if isinstance(model, ScorerSpec) else os.fspath(model) for model in each],
        list(map(str, _paths(recipes))),
        ScorerSpec.of("", options),
        limit,
        ExportOptions(quant, chat_template=Path(chat_template) if chat_template else None),
    )
    several = [data] if isinstance(data, Dataset | str | os.PathLike) else data
    store, datasets = open_store(db), list(map(_dataset, several))
    name = to_end(running.sweep(store, datasets, plan, name), on_event or warn)
    return build_sweep(store, name, reviews=reviews)


def write(
    result: Report | Comparison | JuryReport | Sweep,
    out: Place,
    *,
    format: str | None = None,
    db: Place | None = None,
) -> None:
    """`--out`: in `format`, or else in that of the file's suffix."""
    store, (path, plot) = open_store(db), split_plot(Path(out))
    if not isinstance(result, Report):
        content = render(result, format_for(format, path) + plot)
    elif any(run.run_id == result.run.run_id for run in list_runs(store)):
        content = render_report(store, result, format_for(format, path, REPORT_FORMATS) + plot)
    else:
        raise InputError(f"{store.path} does not hold {result.run.name!r}. Give its store as db.")
    save_result(content, path, store)
