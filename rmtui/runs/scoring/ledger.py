"""Scores rows a window at a time into the ledger, a cache file that a kill cannot spoil.

A line is added for each row as it is finished. Memory holds only where each row's line begins.
"""

from array import array
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path

from filelock import FileLock, Timeout

from rmtui.data.dataset import Dataset, Entry
from rmtui.data.every_row import EveryRow, NoItem
from rmtui.data.recipes.placeholders import column_text
from rmtui.errors import InputError
from rmtui.events import Event, Progress, relayed
from rmtui.items import Item, Work, digest
from rmtui.log import AppendLog
from rmtui.places import cache_folder
from rmtui.runs.driver import Driver, check_columns
from rmtui.runs.scoring.outcomes import Outcome, outcome_of, refusal
from rmtui.runs.selection import batches
from rmtui.scorers.protocol import Finished, Scorer, ScorerInfo
from rmtui.store.database import unwritable

WINDOW = 2048
"""Rows are gathered by image and prompt within this many. The first ones stand for the data."""
Window = dict[int, Item | NoItem]


class Ledger:
    def __init__(self, key: str, log: AppendLog) -> None:
        self.key, self._log, self._offsets = key, log, array("q")
        for offset, entry in log.entries():
            with suppress(TypeError, LookupError):  # damaged, so scored again
                self._index(entry[0], offset)

    def _index(self, row: int, offset: int) -> None:
        self._offsets.extend(repeat(-1, row + 1 - len(self._offsets)))
        self._offsets[row] = offset

    def get(self, row: int) -> Outcome | None:
        if row >= len(self._offsets) or self._offsets[row] < 0:
            return None
        return Outcome(*self._log.entry_at(self._offsets[row])[1:])

    def add(self, outcomes: Mapping[int, Outcome]) -> None:
        offsets = self._log.append([row, *outcome] for row, outcome in outcomes.items())
        for row, offset in zip(outcomes, offsets, strict=True):
            self._index(row, offset)


@contextmanager
def open_ledger(about: ScorerInfo, files: Sequence[Path]) -> Iterator[Ledger]:
    # A recipe's parser is no part of a scorer's identity, and only its verdicts are kept here.
    recipe = about.settings["scorer"].get("recipe")
    key = digest([about.identity, recipe, [str(file.resolve()) for file in files]])
    path = cache_folder() / "scores" / f"{key}.jsonl"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), timeout=1):
            path.touch()
            yield Ledger(key, AppendLog(path))
    except Timeout:
        raise InputError(
            "Another process is scoring this data with this model. Wait for it or stop it."
        ) from None
    except OSError as error:
        failure = unwritable(path, error)
        raise InputError(f"{failure} Finished rows are kept: the same command resumes.") from error


def _windows(data: EveryRow) -> Iterator[Window]:
    records = data.records(data.notes)
    while True:
        images = data.images()
        if not (
            window := {record.row: data.item(record, images) for record in islice(records, WINDOW)}
        ):
            return
        yield window


class RowScoring:
    def __init__(self, data: EveryRow, scorer: Scorer, ledger: Ledger) -> None:
        self._data, self._scorer, self._ledger = data, scorer, ledger
        self._contents: dict[int, str] = {}
        self._aside = 0
        self.earlier = 0
        """How many rows the ledger had already."""

    def run(
        self, total: int, check: Callable[[Sequence[Item]], None]
    ) -> Generator[Event, None, Work]:
        """`check` may refuse the first rows, before any model time is spent."""
        windows = _windows(self._data)
        first = next(windows)
        items = [item for item in first.values() if isinstance(item, Item)]
        driver = self._driver(first, items)
        check(items)
        yield from driver.notes
        order = (batch for window in chain([first], windows) for batch in self._batches(window))
        events = driver.drive(order, self._keep, Progress("Scoring", 0, total))
        return (yield from relayed(events, self._with_skipped))

    def _driver(self, first: Window, items: Sequence[Item]) -> Driver:
        about, name = self._scorer.about, self._data.files[0].name
        if not items:
            reasons = (item.reason for item in first.values() if isinstance(item, NoItem))
            raise self._data.refusal or InputError(next(reasons))
        if about.kind == "judge" and all(len(item.responses) == 1 for item in items):
            raise InputError(
                f"A judge compares responses, and the rows of {name} have one each. "
                "Add --as rating, or use a model with a reward head."
            )
        sample = Dataset(items, name=name)
        check_columns(about, sample)
        return Driver(self._scorer, name, sample.entries)

    def _with_skipped(self, event: Event) -> Event:
        if not isinstance(event, Progress):
            return event
        return replace(event, done=event.done + self.earlier + self._aside)

    def _batches(self, window: Window) -> Iterator[list[Item]]:
        about, waiting, entries = self._scorer.about, {}, []
        for row, item in window.items():
            if refused := refusal(about, item):
                self._set_aside(row, refused)
                continue
            assert isinstance(item, Item)
            entry, known = Entry.of(item), self._ledger.get(row)
            columns = [column_text(item, name) for name in about.shown_columns]
            shown = entry.prompt_hash, item.response_hashes, item.source_positions, columns
            content = digest(shown)[:16]
            if known and known.content == content and known.status != "failed":
                self.earlier += 1
            else:
                waiting[row], self._contents[row] = item, content
                entries.append(entry)
        return ([waiting[row] for row in rows] for rows in batches(entries))

    def _set_aside(self, row: int, outcome: Outcome) -> None:
        self._aside += 1
        if outcome != self._ledger.get(row):
            self._ledger.add({row: outcome})

    def _keep(self, finished: Finished, items: Mapping[int, Item]) -> None:
        results, take = finished.results, self._contents.pop
        self._ledger.add({r.row: outcome_of(items[r.row], r, take(r.row)) for r in results})
