"""Runs a sweep's cells. Each is an ordinary run, so each resumes as one."""

import math
import re
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from rmtui.data.dataset import Dataset
from rmtui.errors import InputError, RmtuiError, StoreBusyError
from rmtui.events import Event, Note, Progress, Started, relayed
from rmtui.experiments.sweep.fitting import Specs, described, fit, traits_of
from rmtui.experiments.sweep.models import SweptModel, find_models, named_data
from rmtui.experiments.sweep.plan import Grid, Key, SweepPlan
from rmtui.identity import installation
from rmtui.runs.evaluation import evaluate
from rmtui.runs.registration import default_name
from rmtui.scorers.hosted import HostedScorer, open_scorer
from rmtui.scorers.protocol import Scorer
from rmtui.scorers.spec import resolve
from rmtui.store.database import LONGEST_RETRY, Store
from rmtui.store.runs import read_runs, run_id_of
from rmtui.store.sweeps import Slot, load_slots, save_slots, update_slot

_BURST_SECONDS = 2
_BURST_ITEMS = 2000
"""A baseline scores so many texts in less time than it takes to open the store for each write."""


def _worded(place: Sequence[str | None]) -> str:
    return ", ".join(filter(None, place))


def _check(grid: Grid, model: SweptModel) -> Iterator[Event]:
    """Refuses what `rmtui run` would before it loads the model."""
    try:
        specs = yield from grid.exported(model)
        setups = list(map(resolve, specs.values()))
        for setup in setups if grid.plan.strict else ():
            for bundle in () if model.is_served else setup.bundles:
                bundle.check()
        if model.is_served and grid.plan.strict:
            with open_scorer(next(iter(specs.values()))):
                pass
    except RmtuiError as error:
        raise InputError(f"{model.label}: {error}") from error


def _checks(grid: Grid) -> Iterator[Event]:
    """Of each model that has work left, or the first such of a training."""
    waiting = {key[0] for key in grid.slots if not grid.is_done(key)}
    firsts: dict[int, SweptModel] = {}
    for model in grid.models:
        if model.label in waiting and not (model.is_baseline or model.is_deleted):
            firsts.setdefault(id(model.entry), model)
    words = {model.label: described(grid.specs[model.label]) for model in firsts.values()}
    for model in firsts.values():
        if len(set(words.values())) > 1:
            yield Note(f"{model.label} runs with {words[model.label]}.")
        traits = traits_of(model.source)
        # A trainer may have left one checkpoint half written, which is no fault of the plan.
        asked = grid.plan.strict and (traits or model.step is None)
        if asked or model.is_served or (traits and traits.parameters):
            yield from _check(grid, model)


def sweep(
    store: Store, datasets: Sequence[Dataset], plan: SweepPlan, name: str | None = None
) -> Generator[Event, None, str]:
    """Returns the sweep's name. A mistake in the plan is refused before any model time is spent."""
    if not (datasets and plan.models):
        raise InputError("A sweep needs at least one data set and one model.")
    if name is not None and not name.strip():
        raise InputError("--name is empty. Give the sweep a name, or leave the option out.")
    models, usual = find_models(plan.models), plan.default_name(datasets)
    fit(models, plan.spec, plan.recipes)  # these refuse before there is a store
    list(map(plan.export_of, models))
    name = name or usual
    with store.read() as connection:
        earlier, runs = load_slots(connection, name), read_runs(connection)
    grid = Grid(plan, named_data(datasets), earlier, {run.run_id: run for run in runs})
    yield from _checks(grid)
    if list(grid.slots.values()) != earlier:
        with store.write() as connection:
            save_slots(connection, name, grid.slots.values())
    done = sum(map(grid.is_done, grid.slots))
    yield Note(f"Sweep {name}: {len(grid.slots):,} cells{f', {done:,} already done' * bool(done)}.")
    active = _ActiveSweep(store, name, grid)
    for model in grid.models:
        yield from relayed(active.run_model(model), active.unless_repeated)
    return name


class _ActiveSweep:
    def __init__(self, store: Store, name: str, grid: Grid) -> None:
        self._store, self._name, self._grid = store, name, grid
        self._told: set[Note] = set()

    def _save(self, store: Store, key: Key, slot: Slot) -> None:
        self._grid.slots[key] = slot
        with store.write_part(math.inf) as connection:
            update_slot(connection, self._name, slot)

    def _await_store(self) -> Iterator[Note]:
        """A run would give up, and a notebook that was left open must not end a night's sweep."""
        for patience in (2, math.inf):
            try:
                with self._store.kept_open(writing=True, patience=patience):
                    return
            except StoreBusyError:
                yield Note("Another program holds the store. The sweep waits for it.", warning=True)

    def unless_repeated(self, event: Event) -> Event | None:
        """Every run would say again which device it is on."""
        if isinstance(event, Note):
            if event in self._told:
                return None
            self._told.add(event)
        return event

    @contextmanager
    def _failing(self, store: Store, keys: Sequence[Key], words: str) -> Iterator[list[Note]]:
        """An error costs only these cells. The list then holds its note."""
        notes: list[Note] = []
        try:
            yield notes
        except (RmtuiError, OSError) as error:
            for key in keys:
                self._save(store, key, replace(self._grid.slots[key], error=str(error)))
            notes.append(Note(f"{words} failed: {error}", warning=True))

    def run_model(self, model: SweptModel) -> Generator[Event, None, None]:
        grid, store = self._grid, self._store
        cells = [key for key in grid.slots if key[0] == model.label]
        if model.is_deleted:
            fate = "keeps its earlier results" if cells else "has no results that still apply"
            yield Note(f"{model.label} has been deleted, and {fate}.", warning=True)
            return
        if not (keys := [key for key in cells if not grid.is_done(key)]):
            return
        specs: Specs = {}
        with self._failing(store, keys, model.label) as notes:
            specs = yield from grid.exported(model)
        yield from notes
        scorer: Scorer | None = None
        with ExitStack() as opened:
            for recipe, spec in specs.items():
                if not (row := [key for key in keys if key[1] == recipe]):
                    continue
                with self._failing(store, row, _worded([model.label, recipe])) as notes:
                    if isinstance(scorer, HostedScorer):
                        scorer.change(spec)
                    else:
                        scorer = opened.enter_context(open_scorer(spec))
                    yield from self._run_row(model, scorer, deque(row))
                yield from notes

    def _is_quick(self, model: SweptModel, key: Key) -> bool:
        entries = self._grid.data[key[2]].entries
        small = model.is_baseline and len(entries) <= _BURST_ITEMS
        return small and not any(entry.image_keys for entry in entries)  # which need previews

    def _run_row(self, model: SweptModel, scorer: Scorer, keys: deque[Key]) -> Iterator[Event]:
        while keys:
            yield from self._await_store()
            if not self._is_quick(model, keys[0]):
                yield from self._run_cell(self._store, model, scorer, keys.popleft())
                continue
            events: list[Event] = []  # told afterwards, since a listener may read the store
            with self._store.kept_open(writing=True, patience=math.inf) as store:
                end = time.monotonic() + _BURST_SECONDS
                while keys and self._is_quick(model, keys[0]) and time.monotonic() < end:
                    events += self._run_cell(store, model, scorer, keys.popleft())
            yield from events
            time.sleep(2 * LONGEST_RETRY)  # lets in whoever has waited

    def _run_cell(
        self, store: Store, model: SweptModel, scorer: Scorer, key: Key
    ) -> Iterator[Event]:
        grid, (_, recipe, data) = self._grid, key
        dataset, selection = grid.data[data], grid.plan.selection
        stage = f"{list(grid.slots).index(key) + 1}/{len(grid.slots)} {_worded(key)}"

        def told(event: Event) -> Event:
            if isinstance(event, Started):
                with store.read() as connection:
                    run_id = run_id_of(connection, event.run)
                slot = replace(
                    grid.slots[key],
                    run_id=run_id,
                    model_hash=grid.model_hash(model),
                    options_hash=grid.options_hash(model, recipe, data),
                    installation=installation(),
                )
                self._save(store, key, slot)
            elif isinstance(event, Progress):
                # That accuracy is under the plain rules, and would contradict the table.
                return replace(event, stage=stage, accuracy=None)
            return event

        with self._failing(store, [key], _worded(key)) as notes:
            # Recipes that differ only in their parser would share a run, and each reparse it.
            ending = "-" + re.sub(r"[^\w.]+", "-", recipe).strip("-.") if recipe else ""
            name = default_name(store, dataset, scorer.about, selection, ending)
            yield from relayed(evaluate(store, dataset, scorer, name, selection), told)
        yield from notes
