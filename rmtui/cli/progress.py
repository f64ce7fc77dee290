"""Progress bars on a terminal, and an occasional plain line in a log."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars

from rmtui.cli.terminal import console, say
from rmtui.events import Event, Note, Progress, T, to_end
from rmtui.pages.styled import plain

LOG_SECONDS = 30
_MOST_BARS = 8


class _Display:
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

    def __enter__(self) -> "_Display":
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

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
    with _Display(counts=False) as display:
        yield lambda stage, done, total: display.progress(Progress(stage, done, total))


def follow(events: Generator[Event, None, T], kept: str = "", how: str = "the same command") -> T:
    """Show the events, and return the work's result. `kept` names what Ctrl-C does not lose."""
    try:
        with _Display(counts=True) as display:
            return to_end(events, display.show)
    except KeyboardInterrupt:
        if kept:
            say(f"Interrupted. {kept} are kept: {how} resumes.", "yellow")
        raise
