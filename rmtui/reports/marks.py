"""A run's credits under some rules, in groups with intervals, and those as a table and a plot."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rmtui.analysis.fields import Members
from rmtui.analysis.intervals import (
    Estimate,
    bounded_mean,
    clear_lead,
    numbered,
    proportion,
)
from rmtui.analysis.rules import plain
from rmtui.analysis.rules.registry import rules_named
from rmtui.analysis.rules.steps import PRMBENCH, by_falls, step_cases
from rmtui.analysis.rules.terms import Case, Rules, cases_of
from rmtui.analysis.steps import Tally, linearised
from rmtui.errors import InputError
from rmtui.pages.model import Plot, Point, Series, Table
from rmtui.pages.wording import share
from rmtui.store.loading import RunColumns, StoredRun
from rmtui.store.runs import Run

Array = NDArray[Any]


@dataclass(frozen=True)
class Group:
    accuracy: Estimate
    longer: float | None
    shorter: float | None
    """What always choosing the longer, or the shorter, response gets on the same items."""
    dropped: int
    parts: dict[str, float]
    """The benchmark's further figures, such as RM-Bench's easy, normal and hard."""


Totals = tuple[Group | None, Group | None, dict[str, Group]]


def group_json(group: Group | None) -> dict[str, Any]:
    if group is None:
        unknown = dict.fromkeys(("accuracy", "interval", "baselines"))
        return {"n": 0, **unknown, "clusters": 0, "dropped": 0, "parts": {}}
    found = group.accuracy
    return {
        "n": found.n,
        "accuracy": found.value,
        "interval": [found.low, found.high],
        "clusters": found.clusters,
        "baselines": {"longer": group.longer, "shorter": group.shorter},
        "dropped": group.dropped,
        "parts": group.parts,
    }


def rules_for(runs: Sequence[Run], name: str | None = None) -> Rules:
    """Those that are named, or else the runs' own. Mixed benchmarks get the plain ones."""
    usual = {run.usual_rules for run in runs}
    if name is None:
        return rules_named(usual.pop() if len(usual) == 1 else "plain")
    if runs[0].reviews.applied and rules_named(name).name not in ("plain", *usual):
        raise InputError(
            f"The {name} rules rest on their benchmark's own labels, so --reviews uses the "
            f"{runs[0].usual_rules} rules. Leave out one of the two options."
        )
    return rules_named(name)


def unmarkable(run: Run, rules: Rules) -> InputError:
    need = "a score and a label for each step" if rules.figure else "responses to choose between"
    fix = "Run its model --as steps" if run.rules == rules.name else "Leave out --rules"
    return InputError(f"The {rules.name} rules need {need}, which {run.name} lacks. {fix}.")


def is_judged_by_falls(run: Run, rules: Rules) -> bool:
    recipe = run.settings.get("scorer", {}).get("recipe")
    return rules is PRMBENCH and isinstance(recipe, dict) and recipe["name"] == "steps-value"


def load_cases(stored: StoredRun, rules: Rules) -> list[Case]:
    extras = stored.extras(rules.extras)
    if not rules.figure:
        return cases_of(stored.rows, stored.judgements, extras, ties=rules.marks_ties)
    cases = step_cases(
        stored.rows if stored.run.kind == "steps" else [], stored.step_scores, extras
    )
    return list(map(by_falls, cases)) if is_judged_by_falls(stored.run, rules) else cases


@dataclass(frozen=True)
class Marks:
    """One entry for each labelled row. The credit of one that the rules drop is NaN."""

    rules: Rules
    row: Array
    credit: Array
    weight: Array
    """Within its group."""
    cluster: Array
    members: Members
    by_length: Sequence[Array] = ()
    """What the longer response earns and what the shorter one does, where that is wanted."""
    parts: Mapping[str, Array] = field(default_factory=dict)
    divisions: Mapping[str, Members] = field(default_factory=dict)
    counts: Array = field(default_factory=lambda: np.zeros(0))
    """Under the rules for steps, each row's `Tally`."""

    @classmethod
    def of(cls, rules: Rules, cases: Sequence[Case], *, baselines: bool = False) -> Marks:
        marks = rules.mark(cases)
        groups, divisions = _gathered([mark.group] for mark in marks), {}
        if any(mark.group != mark.row.subset for mark in marks):
            divisions["subsets"] = _gathered([mark.row.subset] for mark in marks)
        if rules.tags and (tagged := _gathered(mark.tags for mark in marks)):
            divisions[rules.tags] = tagged
        return (StepMarks if rules.figure else cls)(
            rules,
            np.array([mark.row.row for mark in marks], dtype=int),
            np.array([mark.credit for mark in marks], dtype=float),
            np.array([mark.weight for mark in marks]),
            numbered([mark.cluster or mark.row.cluster for mark in marks]),
            {name: groups[name] for name in rules.groups if name in groups} | groups,
            _length_credits(rules, cases) if baselines and not rules.figure else [],
            {n: np.array([mark.parts[n] for mark in marks]) for n in marks[0].parts}
            if marks
            else {},
            divisions,
            np.array([mark.counts for mark in marks if mark.counts]),
        )

    @classmethod
    def plain(cls, columns: RunColumns, by_length: Sequence[Array] = ()) -> Marks:
        """The same under the plain rules, which the store has applied already."""
        labelled = ~np.isnan(columns.credit)
        subsets = columns.subset[labelled]
        numbers, sizes = np.unique(subsets, return_counts=True)
        places = np.split(np.argsort(subsets, kind="stable"), np.cumsum(sizes))
        return cls(
            plain.RULES,
            columns.row[labelled],
            columns.credit[labelled],
            np.ones(len(subsets)),
            columns.cluster[labelled],
            {columns.subsets[n]: group for n, group in zip(numbers, places, strict=False)},
            [each[labelled] for each in by_length],
        )

    def counted(self, places: Array | None = None) -> Array:
        """Those of the places, or of all, that the rules do not drop."""
        places = np.arange(len(self.row)) if places is None else places
        found: Array = places[~np.isnan(self.credit[places])]
        return found

    def credits_of(self, cases: Sequence[Case]) -> list[float | None]:
        """For some of the marked rows. None for one that the rules drop."""
        found = self.credit[np.searchsorted(self.row, [case.row.row for case in cases])]
        return [None if math.isnan(credit) else credit for credit in found.tolist()]

    @cached_property
    def headline_weights(self) -> Array:
        """The headline is the mean credit under these. A row that is no part of it has 0."""
        weights = np.zeros(len(self.row))
        if self.rules.headline == "pooled":
            weights[self.counted()] = self.weight[self.counted()]
            return weights
        for name in self.rules.own_groups(self.members):
            if len(inside := self.counted(self.members[name])):
                # Each group sums to the number of rows, which spares a lone group any rounding.
                weights[inside] = self.weight[inside] * (len(weights) / self.weight[inside].sum())
        return weights

    def values(self, places: Array) -> Array:
        """Numbers whose mean is the figure of these rows."""
        return np.asarray(self.credit[places])

    def _scored(self, places: Array, weights: Array) -> Group | None:
        """Under the rules' own figure."""
        return self._group(places, weights)

    def _group(self, places: Array, weights: Array) -> Group | None:
        counted = self.counted(places)
        inside = counted[weights[counted] > 0]
        if not len(inside):
            return None
        shares = weights[inside]
        lengths = [float(np.average(each[inside], weights=shares)) for each in self.by_length]
        return Group(
            proportion(self.credit[inside], self.cluster[inside], shares),
            lengths[0] if lengths else None,
            lengths[1] if lengths else None,
            dropped=len(places) - len(counted),
            parts={n: float(np.average(v[inside], weights=shares)) for n, v in self.parts.items()},
        )

    def divided(self, members: Members, weights: Array) -> dict[str, Group]:
        groups = {name: self._scored(places, weights) for name, places in members.items()}
        return {name: group for name, group in groups.items() if group}

    @cached_property
    def pooled(self) -> Group | None:
        return self._group(np.arange(len(self.row)), np.ones(len(self.row)))

    @cached_property
    def overall(self) -> Group | None:
        return self._scored(np.arange(len(self.row)), self.headline_weights)

    @property
    def against_length(self) -> int | None:
        """Whether the headline is clearly above (1) or below (-1) the better length baseline's."""
        inside = np.flatnonzero(self.headline_weights)
        if not (self.by_length and len(inside)):
            return None
        weights = self.headline_weights[inside]
        best = max((each[inside] for each in self.by_length), key=weights.dot)
        return clear_lead(self.credit[inside] - best, self.cluster[inside], weights)

    @cached_property
    def groups(self) -> dict[str, Group]:
        return self.divided(self.members, self.weight)

    @cached_property
    def breakdowns(self) -> dict[str, dict[str, Group]]:
        return {kind: self.divided(each, self.weight) for kind, each in self.divisions.items()}

    def allowing_for_stop(self, stored: StoredRun) -> Totals:
        """`pooled`, `overall` and `groups`, wider where `--precision` stopped on that figure."""
        stopped = stored.run.settings.get("stopped")
        own = (
            StoredRun(stored.connection, stored.run.without_reviews())
            if stored.run.corrections
            else stored
        )
        if not (stopped and (followed := Marks.plain(own.columns).pooled)):
            return self.pooled, self.overall, self.groups

        def widened(group: Group) -> Group:
            found, (low, high) = group.accuracy, stopped["interval"]
            if not math.isclose(found.value, followed.accuracy.value):
                return group
            wide = replace(found, low=min(low, found.low), high=max(high, found.high))
            return replace(group, accuracy=wide)

        groups = {n: widened(g) if len(self.groups) == 1 else g for n, g in self.groups.items()}
        return self.pooled and widened(self.pooled), self.overall and widened(self.overall), groups


class StepMarks(Marks):
    """A group's figure is made of its steps' counts, and is not its mean credit."""

    def values(self, places: Array) -> Array:
        assert self.rules.figure
        found = np.zeros(len(self.row))
        for group in self.members.values() if self.rules.headline == "macro" else [places]:
            found[group] = linearised(self.rules.figure, self.counts[group])
        return np.asarray(found[places])

    def divided(self, members: Members, weights: Array) -> dict[str, Group]:
        """Each group by its own steps' counts, whichever subsets they are from."""
        groups = {
            name: replace(self, members={name: places})._scored(places, weights)
            for name, places in members.items()
        }
        return {name: group for name, group in groups.items() if group}

    def _scored(self, places: Array, weights: Array) -> Group | None:
        if not (group := self._group(places, weights)):
            return None
        inside = places[weights[places] > 0]
        found = bounded_mean(self.values(inside), self.cluster[inside], weights[inside])
        parts = Tally(*self.counts[inside].sum(axis=0).tolist()).figures()
        return replace(group, accuracy=found, parts=parts)


def _gathered(names: Iterable[Iterable[str]]) -> Members:
    found = defaultdict(list)
    for place, several in enumerate(names):
        for name in several:
            found[name].append(place)
    return {name: np.array(found[name]) for name in sorted(found)}


def _length_credits(rules: Rules, cases: Sequence[Case]) -> list[Array]:
    """What the longer response earns under the rules, and what the shorter one does."""

    def credits(rescored: list[Case]) -> Array:
        return np.array([mark.credit or 0.0 for mark in rules.mark(rescored)])

    rows = [case.row for case in cases]
    if rows and not rules.by_margins and all(r.n_chosen == 1 and len(r.lengths) == 2 for r in rows):
        # A pair is lost, tied or won, so marking three stands for marking them all.
        earned = credits([Case(rows[0], (score, 0)) for score in (-1, 0, 1)])
        lead = np.sign([row.lengths[0] - row.lengths[1] for row in rows])
        return [earned[1 + lead], earned[1 - lead]]
    return [
        credits([Case(c.row, [sign * n for n in c.row.lengths], (), c.extra) for c in cases])
        for sign in (1, -1)
    ]


def interval(found: Estimate) -> str:
    return f"{found.low:.1%} to {found.high:.1%}"


def bars(name: str, estimates: Mapping[str, Estimate]) -> Series:
    return Series(name, [Point(x, e.value, e.low, e.high) for x, e in estimates.items()])


def group_table(kind: str, groups: list[tuple[str, Group]]) -> Table:
    parts = list(groups[0][1].parts)
    dropped = ["dropped"] if any(group.dropped for _, group in groups) else []
    rows = [
        [
            name,
            f"{group.accuracy.n:,}",
            *(f"{group.dropped:,}" for _ in dropped),
            share(group.accuracy.value),
            interval(group.accuracy),
            *map(share, (*group.parts.values(), group.longer, group.shorter)),
        ]
        for name, group in groups
    ]
    return Table(
        [kind, "n", *dropped, "accuracy", "95% interval", *parts, "longer", "shorter"], rows
    )


def group_plot(kind: str, groups: Mapping[str, Group], figure: str = "accuracy") -> Plot:
    series = [bars("this run", {name: group.accuracy for name, group in groups.items()})]
    for side in ("longer", "shorter"):
        values = {name: getattr(group, side) for name, group in groups.items()}
        if None not in values.values():
            points = [Point(*pair) for pair in values.items()]
            series.append(Series(f"the {side} response", points, guide=True))
    title = f"{figure.capitalize()} by {kind}"
    return Plot(title, kind, figure, series, "bars", percent=True, repeats_table=True, reaches=[1])
