"""What commands show: results on stdout, and messages and progress on stderr.

Nothing passes through markup.
"""

from __future__ import annotations

import codecs
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich import progress as bars
from rich.console import Console
from rich.text import Text

from rmtui.cli.options import current_store, given, given_inputs
from rmtui.errors import InputError
from rmtui.events import Event, Note, Progress, T, to_end
from rmtui.pages import FIGURES, terminal
from rmtui.pages.model import Page, Showable
from rmtui.pages.printable import printable
from rmtui.pages.styled import plain
from rmtui.pages.writing import format_for, json_text, render, split_plot

if TYPE_CHECKING:
    from rmtui.reports.report import Report

LOG_SECONDS = 30
_MOST_BARS = 8


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    # A pipe has no width, and a figure must not be folded to fit an invented one.
    width = None if stream.isatty() else 200
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def say(message: str, style: str = "") -> None:
    console(stderr=True).print(plain(message, style), soft_wrap=True)


def show_note(event: Event) -> None:
    """The listener of work that has no end to show progress towards."""
    if isinstance(event, Note):
        say(event.text, "yellow" if event.warning else "")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", "yellow")


def show_page(page: Page) -> None:
    output = console()
    # A pipe gets each sentence and each row on one line, for grep.
    width = output.width if sys.stdout.isatty() else terminal.UNLIMITED
    if lines := terminal.page_lines(page, output, width):
        output.print(Text("\n").join(lines), soft_wrap=True)


def save_output(content: bytes, path: Path) -> None:
    from rmtui.runs.saving import save_result

    save_result(content, path, current_store(), given_inputs())
    say(f"Wrote {path}.")


def show_result(
    result: Showable,
    write: Callable[[str], bytes] | None = None,
    format: str | None = None,
    out: Path | None = None,
) -> None:
    """How every command ends: as `--json` and `--page` ask, or in a `chosen_format`.

    `write` gives a fuller file than the result's own page.
    """
    write = write or partial(render, result)
    if format and out:
        save_output(write(format), out)
    elif format and sys.stdout.isatty():
        sys.stdout.write(printable(write(format).decode("utf-8-sig")))
    elif format:
        sys.stdout.buffer.write(write(format).removeprefix(codecs.BOM_UTF8))
        sys.stdout.buffer.flush()
    elif given("--json"):
        sys.stdout.write(json_text(result.as_json()))
    else:
        show_page(result.page())
    if format in FIGURES:  # which have no place for them
        warn(result.page().warnings)
    if given("--page"):
        path, plot = split_plot(given("--page"))
        save_output(write(format_for(None, path) + plot), path)


def confirm(question: str, yes: bool) -> None:
    """Before something is deleted."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise InputError(f"{question} There is no terminal to ask on, so add --yes.")
    click.confirm(printable(question), abort=True, err=True)


def render_report(report: Report, format: str) -> bytes:
    from rmtui.experiments import overview  # a report in the terminal needs none of it

    return overview.render_report(current_store(), report, format)


def report_on(name: str) -> int:
    """Show the run's report, and return the exit code."""
    from rmtui.reports.building import build_report

    report = build_report(current_store(), name)
    show_result(report, partial(render_report, report))
    return 3 if report.run.status == "failed" else 0


def chosen_format(asked: str | None, out: Path | None, known: Sequence[str]) -> str | None:
    """From `--format`, `--json` and `--out`. None stands for the terminal."""
    if given("--json"):
        if asked not in (None, "json"):
            raise click.UsageError(f"Give either --json or --format {asked}.")
        asked = "json"
    return format_for(asked, out, known) if asked or out else None


class _Display:
    """Progress bars on a terminal, and an occasional plain line in a log."""

    def __init__(self, *, counts: bool) -> None:
        self._counts = counts
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=None),
            bars.TextColumn("{task.fields[words]}", markup=False),
            console=console(stderr=True),
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._live = self._bars.console.is_terminal
        self._stages: dict[str, tuple[bars.TaskID, float, int]] = {}
        self._logged: dict[str, float] = {}
        self.showing = self._bars if self._live else nullcontext()

    def show(self, event: Event) -> None:
        if isinstance(event, Note):
            style = "yellow" if event.warning else ""
            self._bars.console.print(plain(event.text, style), soft_wrap=True)
        elif isinstance(event, Progress):
            self.progress(event)

    def progress(self, event: Progress) -> None:
        now = time.monotonic()
        if event.stage not in self._stages:
            for old in self._bars.task_ids[: 1 - _MOST_BARS]:  # a sweep has one for each cell
                self._bars.update(old, visible=False)
            task = self._bars.add_task(event.stage, words="")
            self._stages[event.stage] = task, now, event.done
        task, began, first = self._stages[event.stage]
        words = self._words(event, (event.done - first) / max(now - began, 1e-9))
        self._bars.update(task, completed=event.done, total=event.total, words=words)
        logged = self._logged.get(event.stage, began)
        if not self._live and (event.done == event.total or now - logged > LOG_SECONDS):
            self._logged[event.stage] = now
            say(f"{event.stage}: {words}")

    def _words(self, event: Progress, rate: float) -> str:
        share = event.done / max(event.total, 1)
        words = [f"{event.done:,}/{event.total:,}" if self._counts else f"{share:.0%}"]
        if rate and self._counts:
            words.append(f"{rate:,.1f} items/s" if rate >= 1 else f"{1 / rate:,.1f} s/item")
        if rate and share < 1:
            words.append(f"{timedelta(seconds=round((event.total - event.done) / rate))} left")
        if event.accuracy is not None:
            words.append(f"accuracy {event.accuracy:.1%}")
        return ", ".join(words)


@contextmanager
def export_progress() -> Iterator[Callable[[str, int, int], None]]:
    display = _Display(counts=False)
    with display.showing:
        yield lambda stage, done, total: display.progress(Progress(stage, done, total))


def follow(events: Generator[Event, None, T], kept: str = "", how: str = "the same command") -> T:
    """Show the events, and return the work's result. `kept` names what Ctrl-C does not lose."""
    display = _Display(counts=True)
    try:
        with display.showing:
            return to_end(events, display.show)
    except KeyboardInterrupt:
        if kept:
            say(f"Interrupted. {kept} are kept: {how} resumes.", "yellow")
        raise
