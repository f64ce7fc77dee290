"""A run: a scorer over a data set, into the store, as a stream of events."""

import math
import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from rmtui.analysis.rules.plain import plain_credit
from rmtui.analysis.rules.registry import rules_named
from rmtui.data.dataset import Dataset
from rmtui.data.recipes.recipe import Recipe
from rmtui.errors import InputError
from rmtui.events import Event, Note, Progress, Started, relayed
from rmtui.items import Item, Result, Scored
from rmtui.runs.commands import command_of
from rmtui.runs.driver import Driver, check_columns
from rmtui.runs.kinds import kind_of
from rmtui.runs.previews import Previews
from rmtui.runs.refining import refine
from rmtui.runs.registration import (
    UnsavedRows,
    default_name,
    register_run,
    require_resumable,
    with_data,
)
from rmtui.runs.selection import EarlyStop, Selection, batches, check_labels
from rmtui.runs.stored_scorer import (
    apply_parser,
    recipe_of,
    require_models,
    require_unchanged,
    resumed_spec,
    spec_of,
)
from rmtui.scorers.hosted import HostedScorer, open_scorer
from rmtui.scorers.protocol import Finished, Scorer, ScorerInfo
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.database import Connection, Store
from rmtui.store.journal import Journal
from rmtui.store.loading import StoredRun
from rmtui.store.runs import Run, find_run, hold_run, pending_rows, read_run, set_status, update_run

_STAGE = "Scoring"


def evaluate(
    store: Store,
    dataset: Dataset,
    scorer: Scorer | ScorerSpec,
    name: str | None = None,
    selection: Selection | None = None,
) -> Generator[Event, None, str]:
    """Start the run or resume it, and return its name. Closing keeps what is finished."""
    if isinstance(scorer, ScorerSpec):
        with open_scorer(resumed_spec(store, name, scorer)) as opened:
            return (yield from evaluate(store, dataset, opened, name, selection))
    about, selection = scorer.about, selection or Selection()
    entries = selection.choose(dataset.entries)
    if selection.precision and "refine" in about.identity:
        raise InputError("--precision would stop on scores that --refine changes. Give only one.")
    if selection.precision:
        check_labels(entries)
    check_columns(about, dataset)
    driver = Driver(scorer, dataset.name, entries)
    yield from driver.notes
    if rules_named(dataset.rules).figure and about.kind != "steps":
        words = f"{dataset.name} holds solutions in steps, and only --as steps scores those."
        if about.kind == "judge":  # which would fail on every item
            raise InputError(f"{words} Add that, or --recipe steps-judge for a chat model.")
        yield Note(words, warning=True)
    name = default_name(store, dataset, about, selection) if name is None else name
    if not name.strip():
        raise InputError("--name is empty. Give the run a name, or leave the option out.")
    rows = [entry.row for entry in entries]
    with hold_run(store, name):
        unsaved = UnsavedRows(dataset, rows)
        with store.read() as connection:
            existing = read_run(connection, name)
            unsaved.look_up(connection)
        if existing:
            old = with_data(existing.identity, existing.dataset, existing.rules)
            require_resumable(existing, old, with_data(about.identity, dataset.hash, dataset.rules))
            yield from _catch_up(store, existing, about)
        unsaved.save_most(store)
        with store.write() as connection:
            unsaved.save_rest(connection)
            run = register_run(connection, name, existing, dataset, about, selection, rows)
            active = _ActiveRun(store, StoredRun(connection, run))
        yield from active.finish(driver, dataset, selection)
    return name


def resume(store: Store, name: str) -> Generator[Event, None, str]:
    """Finish a run from the items in the store. It needs the images, but not the data file."""
    run = find_run(store, name)
    if why := kind_of(run).why_no_resume:
        raise InputError(f"The run {run.name!r} {why}{command_of(run, spec_of(run))}")
    if (spec := spec_of(run)) is None:
        raise InputError(
            f"The run {run.name!r} was not made by `rmtui run`, so it cannot resume. "
            f"Repeat the command or the call that made it.{command_of(run, None)}"
        )
    with hold_run(store, run.name), open_scorer(require_models(run, spec)) as scorer:
        run = find_run(store, run.name)  # it may have been deleted before it was held
        require_resumable(run, run.identity, scorer.about.identity)
        driver = Driver(scorer)
        yield from driver.notes
        Journal(store, run.run_id).flush()
        selection = Selection.of(run)
        with store.write() as connection:
            stored = StoredRun(connection, run)
            active = _ActiveRun(store, stored)
            # The random order of --precision is one of all rows.
            rows = active.pending | (active.credits.keys() if selection.precision else set())
            dataset = Dataset(stored.items(list(rows)), name=run.data)
            set_status(connection, run.run_id, "running")
        images = (image for item in dataset for image in item.images if scorer.about.needs_images)
        try:
            require_unchanged(run, (image for image in images if not os.path.isfile(image.path)))
        except InputError as error:  # the other items can go on
            yield Note(str(error), warning=True)
        yield from active.finish(driver, dataset, selection)
    return run.name


def _catch_up(store: Store, run: Run, about: ScorerInfo) -> Iterator[Note]:
    """Take in what a killed process left behind, and apply a parser that has changed since."""
    Journal(store, run.run_id).flush()
    old = recipe_of(run)
    if old and old.generate and (new := Recipe(**about.settings["scorer"]["recipe"])) != old:
        yield Note(f"The new parser reads {apply_parser(store, run, new):,} answers differently.")


class _ActiveRun:
    """How far a held run is, with what it had before it resumed."""

    def __init__(self, store: Store, stored: StoredRun) -> None:
        self._store, self._run = store, stored.run
        self._journal = Journal(store, stored.run.run_id)
        self._previews = Previews(store, stored.connection, stored.run.run_id)
        self.pending = set(pending_rows(stored.connection, stored.run.run_id))
        self.credits: dict[int, float] = {}
        self._done: set[int] = set()
        self._failed = {row.row for row in stored.rows if row.row in self.pending}
        self._earned, self._all_refined = 0.0, True
        self._stop: EarlyStop | None = None
        for row in stored.rows:
            if row.row not in self.pending:
                self._count(row, row)

    def _count(self, result: Result | Scored, item: Item | Scored) -> None:
        row = result.row
        self.pending.discard(row)
        self._done.add(row)
        (self._failed.add if result.status == "failed" else self._failed.discard)(row)
        if item.has_preference:
            self.credits[row] = plain_credit(result.scores, item.n_chosen)
            self._earned += self.credits[row]

    def _keep(self, finished: Finished, items: Mapping[int, Item]) -> None:
        self._journal.append(finished.results, finished.work)
        self._previews.save_if_due()
        for result in finished.results:
            self._count(result, items[result.row])

    def _with_accuracy(self, event: Event) -> Event:
        if isinstance(event, Progress) and event.stage == _STAGE and self.credits:
            return replace(event, accuracy=self._earned / len(self.credits))
        return event

    def _conclude(self, connection: Connection) -> None:
        run = self._run
        self._previews.save(connection)
        if self._stop:
            update_run(connection, run, {**run.settings, "stopped": self._stop.stopped})
        set_status(
            connection, run.run_id, "done" if self._all_refined and not self._failed else "failed"
        )

    def finish(self, driver: Driver, dataset: Dataset, selection: Selection) -> Iterator[Event]:
        name, pending, refines = self._run.name, self.pending, "refine" in self._run.identity
        start = Progress(_STAGE, len(self._done), len(self._done) + len(pending))
        entries = [e for e in dataset.entries if e.row in pending or e.row in self._done]
        order = batches([e for e in entries if e.row in pending], writes=driver.scorer.about.writes)
        if selection.precision:
            self._stop = EarlyStop(entries, selection.precision, selection.seed, self.credits)
            order = self._stop.batches()
        events = driver.drive(
            ([dataset[row] for row in rows if row in pending] for rows in order),
            self._keep,
            start,
            self._journal,
            ahead=not self._stop,
            then=self._previews.finish(),
            conclude=self._previews.save if refines else self._conclude,
        )
        try:
            yield Started(name)
            earlier = f", {start.done:,} already done" if start.done else ""
            yield Note(f"Run {name}: {start.total:,} items{earlier}.")
            self._previews.start(entries)
            yield from relayed(events, self._with_accuracy)
            if refines:
                if isinstance(driver.scorer, HostedScorer):
                    driver.scorer.close()  # the two models never share the memory
                self._all_refined = yield from refine(self._journal, self._run)
                self._journal.flush(math.inf, self._conclude)
        except BaseException:
            with suppress(InputError, OSError), self._store.write(patience=2) as connection:
                self._previews.save(connection)
                set_status(connection, self._run.run_id, "interrupted")
            raise
        finally:
            self._previews.close()
