"""All that is stored about a run, on one page: for files, and for the interface."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules

import numpy as np

from rmtui import experiments
from rmtui.analysis.profiles import accuracy_by_length, margin_bands
from rmtui.pages.model import Page, Plot, Point, Section, Series
from rmtui.pages.writing import render_page
from rmtui.reports.building import build_report
from rmtui.reports.comparing import compare_runs
from rmtui.reports.comparison import Comparison
from rmtui.reports.exports import failing_section, render_data
from rmtui.reports.marks import bars
from rmtui.reports.report import Report
from rmtui.store.database import Store
from rmtui.store.findings import stale_commands
from rmtui.store.loading import StoredRun
from rmtui.store.runs import Run


def _profiles(stored: StoredRun) -> Iterator[Section]:
    columns, (chosen, rejected) = stored.columns, stored.mean_lengths
    if bands := margin_bands(columns.margin):
        names = (f"{b.low:.3g} to {b.high:.3g}" if b.low != b.high else "tie" for b in bands)
        shares = Series("items", [Point(n, b.share) for n, b in zip(names, bands, strict=True)])
        plot = Plot("Items by margin", "margin", "items", [shares], "bars", percent=True)
        words = "The best chosen score less the best rejected one. Below 0 is a mistake."
        yield Section("Margins", [words], plots=[plot])
    both = ~np.isnan(chosen + rejected)
    if both.any() and stored.run.has_texts:
        measures = (columns.credit, columns.cluster, chosen, rejected)
        found = accuracy_by_length(*(each[both] for each in measures))
        series = [bars("accuracy", {f"{name} ({e.n:,})": e for name, e in found.items()})]
        title = "Accuracy by length (items)"
        plot = Plot(title, "length", "accuracy", series, "bars", percent=True, reaches=[1])
        words = "By the chosen response's length, as a multiple of the rejected one's."
        yield Section("Accuracy against length", [words], plots=[plot])


def findings(store: Store, run: Run) -> list[Section]:
    """What the experiments have stored. Each that stores something has `stored.sections`."""
    with store.read() as connection:
        stale = [
            f"What `rmtui {command}` found below is stale: it comes from results that have since "
            "grown or changed. Repeat that command."
            for command in stale_commands(connection, run.run_id)
        ]
    sections = [Section("Stale findings", stale)] if stale else []
    for folder in iter_modules(experiments.__path__, f"{experiments.__name__}."):
        if folder.ispkg and find_spec(name := f"{folder.name}.stored"):
            sections += import_module(name).sections(store, run)
    return sections


def full_page(store: Store, report: Report, *, failing: bool = False) -> Page:
    page, after = report.page(), findings(store, report.run)
    with store.read() as connection:
        before = list(_profiles(StoredRun(connection, report.run)))
    if failing:
        worst = failing_section(store, report)
        after += [worst] if worst.examples else []
    return replace(page, sections=[*page.sections[:1], *before, *page.sections[1:], *after])


def render_report(store: Store, report: Report, format: str) -> bytes:
    if (data := render_data(store, report, format)) is not None:
        return data
    return render_page(full_page(store, report, failing=format == "html"), format)


def run_page(store: Store, run: Run) -> Page:
    return full_page(store, build_report(store, run.name, reviews=run.reviews.applied))


def contrast(store: Store, run: Run, against: Run) -> Comparison:
    """What `rmtui compare` finds, without its list of items."""
    return compare_runs(store, [against.name, run.name], listed=False, reviews=run.reviews.applied)
