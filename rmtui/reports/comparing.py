"""Puts a comparison together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from rmtui.analysis.intervals import (
    FEW_CLUSTERS,
    SIGNIFICANCE,
    Difference,
    accuracy_difference,
    holm,
)
from rmtui.analysis.rules import plain
from rmtui.analysis.rules.terms import Case, Rules
from rmtui.errors import InputError
from rmtui.items import Work
from rmtui.reports.comparison import Change, Comparison, Contrast, RankedRun
from rmtui.reports.leaderboard import Rank
from rmtui.reports.marks import Array, Marks, load_cases, rules_for, unmarkable
from rmtui.reports.quantisation import Quantisation, quantisation_of
from rmtui.reports.warnings import why_partial
from rmtui.runs.caveats import caveats, verification_of
from rmtui.runs.kinds import kind_of
from rmtui.store.database import Connection, Store
from rmtui.store.joining import SharedItems, shared_items
from rmtui.store.loading import STATUSES, StoredRun, collector_paused
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run, find_runs

_PROMPT_CHARACTERS = 200
_UNANSWERED = ("failed", "too_long")
"""These say nothing of the model's judgement. An unreadable answer does."""


@dataclass(frozen=True)
class _Side:
    """One run on the shared items, under the first run's subsets and ids."""

    stored: StoredRun
    marks: Marks
    unscored: int
    exposure: Quantisation | None
    cases: Sequence[Case]
    """Beside the marks, unless the rules are the plain ones."""
    answered: Array
    """Beside the marks: the item neither failed nor was too long."""

    def only(self, kept: Array) -> "_Side":
        if kept.all():
            return self
        if self.cases:  # the rules' weights and figures depend on which items there are
            marks = Marks.of(self.marks.rules, list(compress(self.cases, kept)))
        else:
            marks = replace(self.marks, credit=np.where(kept, self.marks.credit, np.nan))
        return replace(self, marks=marks)


def _aligned(case: Case, model: Case) -> Case:
    if (case.row.subset, case.row.id) == (model.row.subset, model.row.id):
        return case
    row = case.row._replace(subset=model.row.subset, id=model.row.id)
    return Case(row, case.scores, case.judgements, {**model.extra, **case.extra})


def _sides(
    connection: Connection, runs: Sequence[Run], rules: Rules, rows: Sequence[int] | None
) -> tuple[list[_Side], SharedItems]:
    shared = shared_items(connection, runs)
    loaded = [StoredRun(connection, run) for run in runs]
    first = loaded[0].columns
    places = [np.searchsorted(s.columns.row, r) for s, r in zip(loaded, shared.rows, strict=True)]
    labelled = ~np.isnan(first.credit[places[0]])
    if rows is not None:
        labelled &= np.isin(shared.rows[0], rows)
    if not labelled.any():
        raise InputError(
            f"The runs {', '.join(run.name for run in runs)} share no labelled item. "
            + "".join(f"{warning} " for warning in shared.warnings())
            + "Evaluate them on the same data, or import results with --data."
        )
    credits = np.full(len(first.row), np.nan)
    credits[places[0][labelled]] = first.credit[places[0][labelled]]
    common, models = Marks.plain(replace(first, credit=credits)), list[Case]()
    sides = []
    for stored, at in zip(loaded, (each[labelled] for each in places), strict=True):
        columns = stored.columns
        marks = replace(common, row=columns.row[at], credit=columns.credit[at])
        cases = list[Case]()
        if rules is not plain.RULES:
            by_row = {case.row.row: case for case in load_cases(stored, rules)}
            if not by_row.keys() >= set(marks.row.tolist()):
                raise unmarkable(stored.run, rules)
            cases = [by_row[row] for row in marks.row.tolist()]
            models = models or cases
            cases = list(map(_aligned, cases, models))
            marks = Marks.of(rules, cases)
        unscored = int(np.sum(columns.status[at] != STATUSES.index("ok")))
        answered = ~np.isin(columns.status[at], list(map(STATUSES.index, _UNANSWERED)))
        sides.append(
            _Side(stored, marks, unscored, quantisation_of(stored, rules), cases, answered)
        )
    return sides, shared


def _standing(run: Run, marks: Marks, work: Work) -> RankedRun:
    facts = run.settings.get("facts")
    timed = work.seconds > 0 and run.kind != "baseline" and kind_of(run).has_model
    return RankedRun(
        run,
        marks.pooled,
        marks.overall,
        marks.groups,
        facts["parameters"] if facts else None,
        facts["bytes"] if facts else None,
        run.done / work.seconds if timed else None,
        verification_of(run),
    )


def _difference(before: _Side, after: _Side, name: str | None) -> tuple[Difference | None, bool]:
    """In a group, or for None in the headline, and whether quantisation could explain it."""
    changes = replace(before.marks, credit=after.marks.credit - before.marks.credit)
    weights = changes.headline_weights if name is None else changes.weight
    places = np.flatnonzero(weights) if name is None else changes.counted(changes.members[name])
    if not len(places):
        return None, False
    gains = after.marks.values(places) - before.marks.values(places)
    found = accuracy_difference(gains, changes.cluster[places], weights[places])
    ahead, behind = (
        side.exposure and side.exposure.within(side.marks, places, weights)
        for side in ((after, before) if found.value > 0 else (before, after))
    )
    room = (ahead.down if ahead else 0) + (behind.up if behind else 0)
    return found, 0 < abs(found.value) <= room


def _ranked(sides: Sequence[_Side], standings: Sequence[RankedRun]) -> list[RankedRun]:
    """In each group and the headline: the best, and those that cannot be told from it.

    The test is on every item, as the figures are, whether or not both runs answered it. The
    groups' tests are corrected together, as a contrast's are.
    """
    ranks: list[dict[str | None, Rank]] = [{} for _ in sides]
    for family in ([None], sides[0].marks.members):
        tests = []
        for name in family:
            groups = (s.overall if name is None else s.groups.get(name) for s in standings)
            values = {place: group.accuracy.value for place, group in enumerate(groups) if group}
            best, *rivals = sorted(values, key=lambda place: -values[place]) or [0]
            for rival in rivals:
                ranks[best][name] = "best"
                if values[best] - values[rival] < 1e-12:
                    ranks[rival][name] = "best"
                tests.append((rival, name, *_difference(sides[best], sides[rival], name)))
        adjusted = holm([found.p_value if found else 1.0 for _, _, found, _ in tests])
        for (rival, name, _, quantised), p_value in zip(tests, adjusted, strict=True):
            if p_value >= SIGNIFICANCE or quantised:
                ranks[rival].setdefault(name, "close")
    return [replace(each, ranks=found) for each, found in zip(standings, ranks, strict=True)]


def _contrast(before: _Side, after: _Side, matched: Sequence[int]) -> Contrast:
    """Without the list of items that regressed."""
    changes = after.marks.credit - before.marks.credit
    tests = {name: _difference(before, after, name) for name in (*before.marks.members, None)}
    groups = {name: found for name, (found, _) in tests.items() if found and name is not None}
    first = before.stored.columns
    return Contrast(
        after.stored.run.name,
        tests[None][0],
        groups,
        dict(zip(groups, holm([found.p_value for found in groups.values()]), strict=True)),
        regressed=[],
        improved=int(np.sum(changes > 0)),
        worsened=int(np.sum(changes < 0)),
        missing=int(np.sum(~np.isin(first.row[~np.isnan(first.credit)], matched))),
        quantised=[name for name, (_, quantised) in tests.items() if quantised],
        lost=int(np.sum(before.answered & ~after.answered)),
        gained=int(np.sum(after.answered & ~before.answered)),
    )


def _regressed(before: _Side, after: _Side) -> list[Change]:
    old, new = before.marks, after.marks
    places = np.flatnonzero(new.credit < old.credit)
    if not len(places):
        return []
    places = places[np.argsort((new.credit - old.credit)[places], kind="stable")]
    named = {row.row: row for row in before.stored.rows}
    prompts: Mapping[int, str] = after.stored.prompts(_PROMPT_CHARACTERS)
    columns = (each[places].tolist() for each in (old.row, new.row, old.credit, new.credit))
    return [
        Change(row, named[was].item, named[was].id, named[was].subset, had, has, prompts[row])
        for was, row, had, has in zip(*columns, strict=True)
    ]


def _warnings(sides: Sequence[_Side], shared: SharedItems) -> Iterator[str]:
    first = sides[0].marks
    rules, count = first.rules, len(first.row)
    if len({side.stored.run.dataset for side in sides}) > 1:
        yield "The runs read different data, or versions of it. Items are matched by content."
    yield from shared.warnings()
    yield from caveats(side.stored.run for side in sides)
    for side in sides:
        run = side.stored.run
        if run.done > count:
            idle = int(np.isnan(side.stored.columns.credit).sum())
            why = f" Labelled ties and other items with no better response: {idle:,}."
            yield (
                f"Only {count:,} of the {run.done:,} items of {run.name} are compared."
                f"{why if idle else ''}"
            )
        if run.done < run.selected:
            yield f"{run.name} is unfinished: {run.done:,} of {run.selected:,} items are done."
        if side.exposure and side.exposure.calls is None:
            yield f"{run.name} is quantised, with an error that is not known: see its report."
        if side.unscored:
            yield f"{run.name} has no scores for {side.unscored:,} of the shared items."
        if dropped := count - len(side.marks.counted()):
            yield f"The {rules.name} rules leave {dropped:,} items of {run.name} out."
    run, both = sides[0].stored.run, len(shared.rows[0])
    if rules.sizes and (partial := why_partial(rules, run, both, first.members)):
        yield f"This is partial: {partial}."
    if (clusters := len(np.unique(first.cluster))) < FEW_CLUSTERS:
        yield f"There are only {clusters} distinct images or prompts, so the intervals are wide."


def compare_runs(
    store: Store,
    names: Sequence[str],
    rules: str | None = None,
    baseline: str | None = None,
    *,
    listed: bool = True,
    reviews: bool = False,
) -> Comparison:
    """Differences are from `baseline`, or else the first run. Mixed benchmarks get plain rules.

    Unless `listed`, the items that regressed are only counted and no run is marked as the best,
    which is far quicker.
    """
    found = find_runs(store, names if baseline is None else [baseline, *names])
    runs = list({run.run_id: run for run in found}.values())
    if len(runs) < 2:
        raise InputError("A comparison needs two different runs. For one, use `rmtui report`.")
    return comparison_of(
        store, with_reviews(store, runs, reviews), rules, listed=listed, ranked=listed
    )


@collector_paused()
def comparison_of(
    store: Store,
    runs: Sequence[Run],
    rules: str | None = None,
    *,
    listed: bool = False,
    rows: Sequence[int] | None = None,
    ranked: bool = False,
) -> Comparison:
    """With `rows`, only on those of the first run. A difference is over the items that both runs
    answered."""
    chosen = rules_for(runs, rules or None)
    with store.read() as connection:
        sides, shared = _sides(connection, runs, chosen, rows)
        first, *others = sides
        standings = [_standing(side.stored.run, side.marks, side.stored.work) for side in sides]
        standings = _ranked(sides, standings) if ranked else standings
        pairs = [
            (first.only(kept), side.only(kept))
            for side in others
            for kept in [first.answered & side.answered]
        ]
        regressed = [_regressed(*pair) if listed else [] for pair in pairs]
    return Comparison(
        rules=chosen.name,
        n=len(first.marks.row),
        baseline=runs[0].name,
        standings=sorted(standings, key=lambda s: 1.0 if s.headline is None else -s.headline),
        contrasts=[
            replace(_contrast(*pair, matched), regressed=items)
            for pair, matched, items in zip(pairs, shared.matched, regressed, strict=True)
        ],
        warnings=list(_warnings(sides, shared)),
    )
