"""Puts a data set and a run into the store, or finds the run that is being resumed."""

import math
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from rmtui import __version__
from rmtui.data.dataset import Dataset
from rmtui.errors import InputError
from rmtui.identity import Identity, differences, require_same
from rmtui.items import digest
from rmtui.runs.locating import remember_models
from rmtui.runs.selection import Selection
from rmtui.scorers.function import Function, FunctionScorer
from rmtui.scorers.protocol import ScorerInfo
from rmtui.settings import RunSettings
from rmtui.store.database import Connection, Store
from rmtui.store.items import image_paths, save_images, save_items, stored_rows
from rmtui.store.journal import Journal
from rmtui.store.loading import StoredRun
from rmtui.store.runs import (
    Run,
    create_run,
    hold_run,
    list_runs,
    read_runs,
    relink_data,
    select_rows,
    set_status,
    update_run,
)

_ITEMS_PER_WRITE = 5000
_CHECKED_ITEMS = 8
_TOLERANCE = 1e-5
"""Above float32's noise between batches."""


def default_name(
    store: Store, dataset: Dataset, about: ScorerInfo, selection: Selection, ending: str = ""
) -> str:
    """The same command gives the same name, and so resumes; anything else gets another.

    Runs that differ only in their arithmetic or their rules are told apart by those words.
    """
    identity = dict(about.identity)
    arithmetic = identity.pop("arithmetic", None)
    words = [about.model.removeprefix("baseline:"), about.kind, dataset.name]
    stem = re.sub(r"[^\w.]+", "-", "-".join(words)).strip("-")
    stem += f"-{digest([identity, dataset.hash])[:6]}"

    def named(with_arithmetic: bool, with_rules: bool) -> str:
        parts = (f"-{arithmetic}" * with_arithmetic, selection.suffix)
        return "".join([stem, *parts, f"-{dataset.rules}" * with_rules, ending])

    names = [named(*flags) for flags in product((False, True), repeat=2)]
    with store.read() as connection:
        taken = {run.name: run for run in read_runs(connection, names)}
    for run in (taken[name] for name in names if name in taken):
        if run.rules == dataset.rules and not differences(run.identity, about.identity):
            return run.name
    if usual := taken.get(names[0]):
        return named(usual.identity.get("arithmetic") != arithmetic, usual.rules != dataset.rules)
    return names[0]


def with_data(identity: Identity, dataset: str, rules: str) -> Identity:
    """A run's whole identity, from its scorer's."""
    return {**identity, "the data": dataset, "the rules of the data's format": rules}


def require_resumable(run: Run, old: Identity, new: Identity) -> None:
    remedy = "Start a run with another --name, or go back to what it was started with."
    require_same(old, new, f"The run {run.name!r} cannot go on", remedy)


class UnsavedRows:
    """The rows and images that the store lacks, and the new paths of images that it has.

    Each opening of the store delays the first score, so the last of them go in with the run.
    """

    def __init__(self, dataset: Dataset, rows: Sequence[int]) -> None:
        self._dataset, self._rows = dataset, sorted(rows)
        wanted = set(rows)
        pictured = [entry for entry in dataset.entries if entry.row in wanted and entry.image_keys]
        self._images = {image.key: image for e in pictured for image in dataset[e.row].images}

    def look_up(self, connection: Connection) -> None:
        self._rows = sorted(set(self._rows) - stored_rows(connection, self._dataset.hash))
        known = image_paths(connection, self._images)
        self._images = {k: i for k, i in self._images.items() if i.path not in known.get(k, ())}

    def save_most(self, store: Store) -> None:
        while len(self._rows) > _ITEMS_PER_WRITE:
            with store.write() as connection:
                self.save_rest(connection)

    def save_rest(self, connection: Connection) -> None:
        if self._images:
            save_images(connection, dict.fromkeys(self._images.values()))
        if rows := self._rows[:_ITEMS_PER_WRITE]:
            save_items(connection, self._dataset.hash, [self._dataset[row] for row in rows])
        self._images, self._rows = {}, self._rows[_ITEMS_PER_WRITE:]


def register_run(
    connection: Connection,
    name: str,
    existing: Run | None,
    dataset: Dataset,
    about: ScorerInfo,
    selection: Selection,
    rows: Sequence[int],
) -> Run:
    settings: RunSettings = {**about.settings, "selection": selection.stated(), "stopped": None}
    settings["left_out"] = {**dataset.left_out, **about.settings.get("left_out", {})}
    settings["rows_selected"] = len(rows)
    if dataset.plan:
        settings["reading"] = dataset.plan
        settings["data_notes"] = dataset.caveats(about.shown_columns)
    if existing:
        run_id = existing.run_id
        update_run(connection, existing, {**existing.settings, **settings})
        set_status(connection, run_id, "running")
        if dataset.path and not all(map(os.path.exists, existing.data_path.split(os.pathsep))):
            relink_data(connection, existing, dataset.path)
    else:
        settings["versions"] = {
            "rmtui": __version__,
            "python": platform.python_version(),
            "system": f"{platform.system()} {platform.machine()}",
        }
        new = Run(
            name=name,
            model=about.model,
            kind=about.kind,
            device=about.device,
            dataset=dataset.hash,
            data=dataset.name,
            data_path=dataset.path,
            data_format=dataset.format,
            rules=dataset.rules,
            data_rows=len(dataset),
            identity=about.identity,
            settings=settings,
        )
        run_id = create_run(connection, new)
    select_rows(connection, run_id, rows)
    remember_models(about)
    return read_runs(connection, [name])[0]


def function_scorer(
    store: Store, dataset: Dataset, function: Function, name: str | None
) -> FunctionScorer:
    """It goes on with an unfinished run of that name, if it still gives that run's scores.

    A function's weights cannot be hashed, so its scores stand for them.
    """
    scorer = FunctionScorer(function)
    if not (name and (runs := list_runs(store, [name]))):
        return scorer
    run, remedy = runs[0], "Give each evaluation its own name, such as the training step."
    if run.status == "done" or run.kind != scorer.about.kind:
        raise InputError(
            f"The run {name!r} exists, and a function may score differently by now. {remedy}"
        )
    require_resumable(run, {"the data": run.dataset}, {"the data": dataset.hash})
    with hold_run(store, name):
        Journal(store, run.run_id).flush()
    with store.read() as connection:
        stored = StoredRun(connection, run).scores
    rows = list(stored)[:: math.ceil(len(stored) / _CHECKED_ITEMS) or 1]
    for finished in scorer.score([dataset[row] for row in rows]):
        for result in finished.results:
            pairs = zip(stored[result.row], result.scores or (), strict=False)
            if not (result.scores and all(math.isclose(*p, rel_tol=_TOLERANCE) for p in pairs)):
                raise InputError(
                    f"The run {name!r} cannot go on, because the function now scores row "
                    f"{result.row} differently. {remedy}"
                )
    scorer.about = replace(scorer.about, identity=run.identity)
    return scorer
