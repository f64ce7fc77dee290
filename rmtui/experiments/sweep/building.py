"""Puts a sweep's table together, from its runs as they are now."""

import random
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import msgspec
import numpy as np

from rmtui.analysis.intervals import FEW_CLUSTERS
from rmtui.errors import InputError
from rmtui.experiments.sweep.report import Cell, Choice, Halves, Summary, Sweep
from rmtui.identity import installation
from rmtui.items import digest
from rmtui.places import cache_folder
from rmtui.reports.building import build_report
from rmtui.reports.comparing import comparison_of
from rmtui.reports.comparison import RankedRun
from rmtui.reports.headlines import own_marks
from rmtui.reports.leaderboard import Ranks
from rmtui.reports.marks import Marks
from rmtui.runs.caveats import caveats
from rmtui.runs.selection import Selection
from rmtui.store.database import Store
from rmtui.store.disk_cache import DiskCache
from rmtui.store.loading import StoredRun
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run, list_runs
from rmtui.store.sweeps import Slot, load_slots, sweep_names

_CACHE_BYTES = 100_000_000


def halves(clusters: Sequence[Hashable], groups: Sequence[str], seed: int) -> list[int]:
    """For each item, 0 for the half that chooses a recipe or 1 for the half that reports it.

    No cluster is cut, and each group's clusters are dealt out evenly. A cluster that spans several
    groups counts in the last of them.
    """
    group_of = dict(zip(clusters, groups, strict=True))
    order = list(group_of)
    random.Random(seed).shuffle(order)
    order.sort(key=group_of.__getitem__)
    half = {cluster: place % 2 for place, cluster in enumerate(order)}
    return [half[cluster] for cluster in clusters]


@dataclass
class _Figures:
    """All that is computed from the runs' results. `summaries`, `errors` and `ranks` are by run."""

    summaries: dict[str, Summary] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    ranks: dict[str, Ranks] = field(default_factory=dict)
    choices: list[Choice] = field(default_factory=list)
    halves: dict[str, Halves] = field(default_factory=dict)

    def cell(self, slot: Slot, run: Run | None) -> Cell:
        if run is None:
            return Cell(slot)
        if run.name in self.errors:
            return Cell(replace(slot, error=self.errors[run.name]))
        return Cell(slot, run, self.summaries[run.name], self.ranks.get(run.name, {}))


def _summary(store: Store, run: Run) -> Summary:
    report = build_report(store, run.name, reviews=run.reviews.applied)
    figure = report.overall.accuracy if report.overall else None
    return Summary(figure, report.groups, report.counts, report.partial, report.warnings)


def _standings(
    store: Store, runs: Iterable[Run], rows: Sequence[int] | None = None, *, ranked: bool = True
) -> dict[str, RankedRun]:
    """By run, those that have a headline, with the marks that `compare` gives."""
    distinct = list({run.name: run for run in runs}.values())
    found = comparison_of(store, distinct, rows=rows, ranked=ranked).standings if distinct else []
    return {each.run.name: each for each in found if each.overall}


def _split(store: Store, run: Run) -> Halves:
    """The runs of a column have the same rows, so any of them will do."""
    with store.read() as connection:
        stored = StoredRun(connection, run)
        marks, labelled = own_marks(stored), Marks.plain(stored.columns).row
    places = np.flatnonzero(np.isin(marks.row, labelled))  # PPE's rules also mark labelled ties
    group_of = {place: name for name, held in marks.members.items() for place in held.tolist()}
    groups = [group_of[place] for place in places.tolist()]
    sides = halves(marks.cluster[places].tolist(), groups, Selection.of(run).seed)
    placed = list(zip(marks.row[places].tolist(), sides, strict=True))
    return Halves(*([row for row, side in placed if side == half] for half in (0, 1)))


def _choices(store: Store, column: Sequence[tuple[Cell, Run]], split: Halves) -> list[Choice]:
    """For each model, its best recipe on one half, with what that earns on the other."""
    standings = _standings(store, (run for _, run in column), split.choosing, ranked=False)
    choosing = {name: each.overall.accuracy for name, each in standings.items() if each.overall}
    ranked = ((cell, run) for cell, run in column if run.name in choosing)
    winners = [
        max(runs, key=lambda pair: choosing[pair[1].name].value)  # of equals, the first
        for _, runs in groupby(ranked, lambda pair: pair[0].slot.model)
    ]
    reporting = _standings(store, (run for _, run in winners), split.reporting)
    return [
        Choice(
            cell.slot, run.name, choosing[run.name], each.overall.accuracy, each.groups, each.ranks
        )
        for cell, run in winners
        if (each := reporting.get(run.name)) and each.overall
    ]


def _problems(cell: Cell) -> Iterator[str]:
    if cell.slot.error:
        yield f"it failed. {cell.slot.error}"
    if not (cell.run and cell.summary):
        return
    run, counts = cell.run, cell.summary.counts
    if counts["pending"]:
        yield f"only {run.done:,} of {run.selected:,} items are done."
    if lost := sum(counts[state] for state in ("unparsed", "out_of_tokens", "too_long", "failed")):
        yield f"there are no scores for {lost:,} of the items; `rmtui report` says why."
    if counts["dropped"]:
        yield f"the {run.usual_rules} rules leave out {counts['dropped']:,} of the items."
    if run.done and not cell.figure:
        yield "the rules count no item, so there is no headline."


def _warnings(cells: Sequence[Cell], splits: Mapping[str, Halves]) -> Iterator[str]:
    """One for each problem, however many cells have it."""
    places: dict[str, dict[str, list[str]]] = {}
    for cell in cells:
        for problem in _problems(cell):
            places.setdefault(problem, {}).setdefault(cell.row, []).append(cell.slot.data)
    for problem, rows in places.items():
        named = "; ".join(f"{row} on {', '.join(data)}" for row, data in rows.items())
        yield f"{named}: {problem}"
    yield from caveats(cell.run for cell in cells if cell.run)
    for data, figure in {c.slot.data: c.figure for c in cells if c.figure}.items():
        if figure.clusters < FEW_CLUSTERS:
            yield f"{data} has only {figure.clusters} distinct images or prompts to judge by."
    for data, split in splits.items():
        if not split.reporting:
            yield f"{data} cannot be split in two, so no recipe is chosen on it."


def _compute(store: Store, placed: Sequence[tuple[Slot, Run]], *, competing: bool) -> _Figures:
    found = _Figures()
    for data in dict.fromkeys(slot.data for slot, _ in placed):
        of_data = [(slot, run) for slot, run in placed if slot.data == data]
        with store.kept_open() as held:
            for _, run in of_data:
                try:
                    found.summaries[run.name] = _summary(held, run)
                except InputError as error:  # its rules refuse the data
                    found.errors[run.name] = str(error)
            column = [(cell, run) for slot, run in of_data if (cell := found.cell(slot, run)).whole]
            standings = _standings(held, (run for _, run in column)) if column[1:] else {}
            found.ranks |= {name: each.ranks for name, each in standings.items()}
            if competing and column:
                found.halves[data] = split = _split(held, column[0][1])
                found.choices += _choices(held, column, split) if split.reporting else []
    return found


def _figures(store: Store, slots: Sequence[Slot], runs: Mapping[str | None, Run]) -> _Figures:
    """They are computed again only when a run has changed."""
    placed = [(slot, runs[slot.run_id]) for slot in slots if slot.run_id in runs]
    inputs = [installation(), slots, placed, caveats(run for _, run in placed)]
    key = digest(msgspec.to_builtins(inputs))
    cache = DiskCache(cache_folder() / "sweeps.sqlite", _CACHE_BYTES)
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(cache.get(key) or b"", type=_Figures)
    rows = {(slot.model, slot.recipe) for slot in slots}
    found = _compute(store, placed, competing=len(rows) > len({slot.model for slot in slots}))
    cache.put(key, msgspec.msgpack.encode(found, enc_hook=lambda number: number.item()))
    return found


def build_sweep(store: Store, name: str, *, reviews: bool = False) -> Sweep:
    """From the store alone. With `reviews`, every figure follows the reviewers' labels."""
    with store.kept_open() as held, held.read() as connection:
        if not (slots := load_slots(connection, name)):
            known = ", ".join(sweep_names(connection)) or "none yet"
            raise InputError(
                f"There is no sweep called {name} (the store has {known}). To make one, give "
                "DATA and --model, or a .toml file."
            )
        ids = {slot.run_id for slot in slots}
        own = with_reviews(connection, (r for r in list_runs(held) if r.run_id in ids), reviews)
    runs: dict[str | None, Run] = {run.run_id: run for run in own}
    found = _figures(store, slots, runs)
    cells = [found.cell(slot, runs.get(slot.run_id)) for slot in slots]
    return Sweep(name, cells, found.choices, found.halves, list(_warnings(cells, found.halves)))
