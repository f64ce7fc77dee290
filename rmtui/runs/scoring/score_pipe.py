"""Scores the rows of a pipe as they come. Nothing is cached, since they cannot be read again."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

from rmtui.data.every_row import RowReader
from rmtui.data.files.piped_rows import STDIN
from rmtui.data.files.record import Record
from rmtui.errors import InputError
from rmtui.events import Note
from rmtui.items import Work
from rmtui.runs.loaded import LoadedScorer
from rmtui.runs.scoring.outcomes import Outcome, lone_item, score_items
from rmtui.runs.scoring.score_file import ScoreOptions, ScoringSummary, drafted, write_rows
from rmtui.store.database import Store


def score_pipe(
    ready: Iterable[Sequence[Record]],
    reader: RowReader,
    scorer: LoadedScorer,
    options: ScoreOptions,
    store: Store,
    listener: Callable[[Note], object],
) -> ScoringSummary:
    """Each batch of `ready` is written before the next is asked for."""
    summary = ScoringSummary(scorer.about, str(options.file.path), options.keep, 0, Work())
    tell_once = lru_cache(256)(lambda remark: listener(Note(f"Note: {remark}.", warning=True)))

    def outcomes() -> Iterator[tuple[Record, Outcome]]:
        for records in ready:
            images = reader.images()
            items = [lone_item(reader, record, images) for record in records]
            for remark in records[0].notes.remarks():
                tell_once(remark)
            for record, outcome in zip(records, score_items(scorer, items), strict=True):
                summary.count(record.row, outcome)
                yield record, outcome
        if not summary.counts:
            raise InputError(f"{STDIN} has no rows. Give it one JSON object on each line.")

    with drafted(options.file, uuid.uuid4().hex, store, ()) as draft:
        write_rows(reader, (), outcomes(), options, draft, summary)
    summary.work = scorer.work
    return summary
