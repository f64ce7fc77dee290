"""Chooses a format, and renders a report or a comparison in it."""

import json
from collections.abc import Sequence
from pathlib import Path

from rmtui.comparison import Comparison
from rmtui.comparison.sections import comparison_sections, comparison_subject
from rmtui.errors import InputError
from rmtui.outputs import html, markdown, rewardbench, rows
from rmtui.outputs.failing import failing_items
from rmtui.outputs.page import Page
from rmtui.reporting import Report
from rmtui.reporting.sections import report_sections, subject
from rmtui.store.database import Store

_SUFFIXES = {
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".csv": "csv",
    ".parquet": "parquet",
}


def format_for(asked: str | None, out: Path | None, known: Sequence[str]) -> str:
    """The format that was asked for, or else the one that the file's suffix names."""
    found = _SUFFIXES.get(out.suffix.lower()) if asked is None and out else asked
    if found is None or found not in known:
        cause = f"There is no format {asked!r}" if asked else f"{out} has no suffix of a format"
        raise InputError(f"{cause}. Choose a --format from {', '.join(known)}.")
    if found == "parquet" and out is None:
        raise InputError("Parquet is not text. Name a file with --out.")
    return found


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


def _page(store: Store, report: Report, format: str) -> bytes:
    from rmtui import diagnostics  # it loads SciPy, which no other format needs

    sections = [*report_sections(report), *diagnostics.sections(store, report.run)]
    page = Page(report.run.name, subject(report), report.warnings, sections)
    if format == "markdown":
        return markdown.render(page).encode()
    return html.render(page, failing_items(store, report)).encode()


def render_report(store: Store, report: Report, format: str) -> bytes:
    match format:
        case "json":
            return _json(report.as_json())
        case "rewardbench":
            return _json(rewardbench.summary(report))
        case "rewardbench-scores":
            return _json(rewardbench.scores(store, report))
        case "csv":
            return rows.as_csv(store, report)
        case "parquet":
            return rows.as_parquet(store, report)
    return _page(store, report, format)


def render_comparison(comparison: Comparison, format: str) -> bytes:
    if format == "json":
        return _json(comparison.as_json())
    sections = comparison_sections(comparison)
    page = Page("Comparison", comparison_subject(comparison), comparison.warnings, sections)
    return (markdown.render(page) if format == "markdown" else html.render(page)).encode()
