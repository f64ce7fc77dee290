"""Explanations in the store, and what a run's page shows of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from rmtui.experiments.explanation.effects import Effects, Explanation, Region, Span
from rmtui.experiments.explanation.report import ExplanationReport
from rmtui.pages.model import Section
from rmtui.store.database import Store
from rmtui.store.findings import load_rows, replace_rows
from rmtui.store.items import load_preview
from rmtui.store.loading import StoredRun
from rmtui.store.runs import Run, find_run, read_runs

_SHOWN = 20


@dataclass(frozen=True)
class _Stored:
    row: int
    responses: list[Any]
    """Each `Effects`, which the store gives back as a dictionary."""
    notes: list[str]


def save_explanation(store: Store, run: Run, found: Explanation) -> None:
    key = {"run_id": run.run_id, "row": found.row}
    with store.write() as connection:
        if read_runs(connection, [run.run_id], by="run_id"):  # unless it was deleted meanwhile
            replace_rows(connection, "explanations", key, [found])


def _load(store: Store, run: Run, **key: object) -> Iterator[Explanation]:
    with store.read() as connection:
        rows = load_rows(connection, "explanations", {"run_id": run.run_id, **key}, _Stored)
    for each in rows:
        responses = [
            replace(
                Effects(**fields),
                spans=[Span(**span) for span in fields["spans"]],
                regions=[Region(**region) for region in fields["regions"]],
            )
            for fields in each.responses
        ]
        yield Explanation(run.name, each.row, responses, each.notes)


def load_explanation(store: Store, run: Run, row: int) -> Explanation | None:
    """Unless it is stale."""
    return next(_load(store, run, row=row, stale=None), None)


def report_of(store: Store, found: Explanation) -> ExplanationReport:
    run = find_run(store, found.run)
    with store.read() as connection:
        (item,) = StoredRun(connection, run).items([found.row])
        previews = {image.key: load_preview(connection, image.key) for image in item.images}
    return ExplanationReport(found, item, previews)


def sections(store: Store, run: Run) -> list[Section]:
    found = list(_load(store, run))
    shown = [report_of(store, each).section() for each in found[-_SHOWN:]]
    if len(found) > _SHOWN:
        words = f"These are the latest {_SHOWN} of {len(found):,}. SQL's `span_effects` has all."
        shown.insert(0, Section("Explanations", [words]))
    return shown
