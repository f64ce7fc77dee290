"""`rmtui jury`: makes the run, and works out what it gains over its members."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from rmtui.analysis.intervals import (
    Difference,
    Estimate,
    accuracy_difference,
    bounded_mean,
    proportion,
)
from rmtui.analysis.rules.registry import RULES
from rmtui.analysis.rules.steps import step_cases
from rmtui.analysis.rules.terms import Rules, cases_of
from rmtui.errors import InputError
from rmtui.experiments.jury.analysis import METHODS, Jury, Method, Verdicts, combine
from rmtui.experiments.jury.figures import (
    Subset,
    abstention_curve,
    cheapest_subset,
    response_gap,
    shared_errors,
    step_gap,
)
from rmtui.experiments.jury.members import Panel, load_panel, store_jury
from rmtui.experiments.jury.report import AS_WELL, Cheapest, JuryFigures, JuryReport, MemberFigures
from rmtui.reports.building import build_report
from rmtui.reports.marks import Array, Marks, rules_for, unmarkable
from rmtui.store.database import Store
from rmtui.store.loading import StoredRun, collector_paused
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import find_runs

_EXHAUSTIVE = 500_000
"""Subsets times items or steps, up to which every subset is tried. It takes a few seconds."""


class _Evaluator:
    """Credits any scores of the panel's items under the rules, on the items that the jury counts.

    Members too are marked by their scores alone. A judge that was marked order by order would
    lose to a jury of itself.
    """

    def __init__(self, rules: Rules, panel: Panel, stored: StoredRun, verdicts: Verdicts) -> None:
        rows = panel.ballots.rows
        self._rules, extras = rules, stored.extras(rules.extras)
        self._cases = step_cases(rows, {}, extras) if rules.figure else cases_of(rows, {}, extras)
        places = {row.row: n for n, row in enumerate(rows)}
        self._labelled = [places[case.row.row] for case in self._cases]
        marks = self._marks(verdicts)
        self._counted = np.flatnonzero(marks.headline_weights)
        self.weights = marks.headline_weights[self._counted]
        self.clusters = marks.cluster[self._counted]
        self.verdicts = [verdicts[self._labelled[n]] for n in self._counted]

    def _marks(self, verdicts: Verdicts) -> Marks:
        pairs = zip(self._cases, self._labelled, strict=True)
        return Marks.of(self._rules, [case._replace(scores=verdicts[n]) for case, n in pairs])

    def credits(self, verdicts: Verdicts) -> Array:
        return np.nan_to_num(self._marks(verdicts).credit[self._counted])

    def values(self, verdicts: Verdicts) -> Array:
        """Numbers whose weighted mean is the headline."""
        return np.nan_to_num(self._marks(verdicts).values(self._counted))

    def estimate(self, values: Array) -> Estimate:
        interval = bounded_mean if self._rules.figure else proportion
        return interval(values, self.clusters, self.weights)

    def mean(self, values: Array) -> float:
        return float(np.average(values, weights=self.weights))

    def difference(self, values: Array, others: Array, best_of: int = 1) -> Difference:
        return accuracy_difference(values - others, self.clusters, self.weights, best_of=best_of)


def _cheapest(panel: Panel, method: Method, evaluator: _Evaluator, whole: Array) -> Cheapest:
    members, ballots = panel.members, panel.ballots
    timed = all(member.seconds is not None for member in members)
    costs = [(member.seconds or 0.0) if timed else 1.0 for member in members]
    size = len(ballots.scores if ballots.labels else ballots.rows)
    greedy = 2 ** len(members) * max(size, 1000) > _EXHAUSTIVE

    @cache
    def values(subset: Subset) -> Array:
        return evaluator.values(combine(ballots.only(subset), method))

    needed = evaluator.mean(whole) - AS_WELL - 1e-12
    subset = cheapest_subset(
        costs, lambda some: evaluator.mean(values(some)), needed, greedy=greedy
    )
    return Cheapest(
        [members[n].name for n in subset],
        evaluator.mean(values(subset)),
        evaluator.difference(values(subset), whole),
        sum(costs[n] for n in subset) / sum(costs) if any(costs) else 0.0,
        "seconds" if timed else "members",
        not greedy,
    )


def _figures(
    panel: Panel, method: Method, evaluator: _Evaluator, verdicts: Verdicts
) -> JuryFigures:
    ballots, whole = panel.ballots, evaluator.values(verdicts)
    alone = [ballots.by_item(column) for column in ballots.scores.T]
    credits, values = list(map(evaluator.credits, alone)), list(map(evaluator.values, alone))
    weights, accuracies = Jury(ballots, method).weights, map(evaluator.estimate, values)
    gaps = np.array(list(map(step_gap if ballots.labels else response_gap, evaluator.verdicts)))
    members = [
        MemberFigures(member.name, accuracy, member.seconds, weights[n] if weights else None)
        for n, (member, accuracy) in enumerate(zip(panel.members, accuracies, strict=True))
    ]
    best = max(range(len(members)), key=lambda n: members[n].accuracy.value)
    return JuryFigures(
        members,
        members[best].name,
        evaluator.difference(whole, values[best], best_of=len(members)),
        shared_errors([member.name for member in members], credits),
        float(np.mean(np.max(credits, axis=0) < 1)),
        _cheapest(panel, method, evaluator, whole),
        abstention_curve(gaps, evaluator.credits(verdicts), evaluator.clusters),
    )


@collector_paused()
def make_jury(
    store: Store,
    names: Sequence[str],
    name: str,
    method: Method,
    *,
    rules: str | None = None,
    complete: bool = False,
    reviews: bool = False,
) -> JuryReport:
    """One run stands for its votes. Without `rules`, the figures follow the first run's."""
    if not name.strip():
        raise InputError("--name is empty. Give the jury's run a name.")
    if method.by not in METHODS:
        raise InputError(f"A jury cannot decide by {method.by!r}. Give {', '.join(METHODS)}.")
    if not names or method.folds < 2:
        raise InputError("A jury needs runs to combine, and at least two folds.")
    runs = with_reviews(store, find_runs(store, names, distinct=True), reviews)
    chosen = rules_for(runs[:1], rules or None)
    method = replace(method, ranked=RULES[runs[0].usual_rules].every_pair, rules=chosen.name)
    with store.read() as connection:
        panel = load_panel(connection, runs, complete=complete)
        if rules and bool(chosen.figure) != bool(panel.ballots.labels):
            raise unmarkable(runs[0], chosen)
        verdicts = combine(panel.ballots, method)
        evaluator = _Evaluator(chosen, panel, StoredRun(connection, runs[0]), verdicts)
    store_jury(store, name, panel, method, verdicts)
    figures = _figures(panel, method, evaluator, verdicts) if evaluator.verdicts else None
    return JuryReport(build_report(store, name, chosen.name, reviews=reviews), method.by, figures)
