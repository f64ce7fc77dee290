"""A run's figures under its own rules, as the leaderboard and the view `headlines` hold them."""

from contextlib import suppress
from dataclasses import dataclass

from rmtui.analysis.intervals import Estimate
from rmtui.analysis.rules import plain
from rmtui.analysis.rules.registry import rules_named
from rmtui.errors import InputError
from rmtui.reports.marks import Marks, load_cases
from rmtui.store.database import Connection
from rmtui.store.findings import replace_rows
from rmtui.store.loading import StoredRun
from rmtui.store.runs import read_runs


@dataclass(frozen=True)
class Headline:
    section: str | None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0


def own_marks(stored: StoredRun) -> Marks:
    rules = rules_named(stored.run.usual_rules)
    if rules is plain.RULES:
        return Marks.plain(stored.columns)
    return Marks.of(rules, load_cases(stored, rules))


def figures(stored: StoredRun, marks: Marks) -> dict[str | None, Estimate]:
    """Of `own_marks`, by section. None stands for the headline."""
    _, overall, groups = marks.allowing_for_stop(stored)
    return {name: group.accuracy for name, group in [(None, overall), *groups.items()] if group}


def save_headlines(connection: Connection, run_ids: list[str]) -> None:
    for run in read_runs(connection, run_ids, by="run_id"):
        stored, found = StoredRun(connection, run), {}
        # Data that the rules cannot mark must not keep results out of the store.
        with suppress(InputError, ArithmeticError, LookupError, TypeError, ValueError):
            found = figures(stored, own_marks(stored)) if run.done else {}
        rows = [Headline(name, e.value, e.low, e.high, e.n) for name, e in found.items()]
        replace_rows(connection, "headlines", {"run_id": run.run_id}, rows or [Headline(None)])
