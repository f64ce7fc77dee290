"""Scores the rows that the ledger lacks, writes the output whole, and says what became of them."""

import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rmtui.data.every_row import EveryRow, RowReader
from rmtui.data.files.decoding import is_gzip
from rmtui.data.files.record import Record
from rmtui.data.files.records import is_parquet
from rmtui.data.files.row_files import RowFile, RowStream
from rmtui.data.files.table_rows import field_key
from rmtui.data.files.typed_rows import shared_layout
from rmtui.errors import InputError
from rmtui.events import Event, Note
from rmtui.items import Item, Work
from rmtui.pages.model import Page, Section, Table
from rmtui.pages.wording import counted, work_done
from rmtui.places import extracted_images_folder
from rmtui.runs.saving import drafted_result
from rmtui.runs.scoring.keeping import REWRITTEN, Row, RowFilter, names_a_side
from rmtui.runs.scoring.ledger import Ledger, RowScoring, open_ledger
from rmtui.runs.scoring.outcomes import Outcome
from rmtui.scorers.protocol import Scorer, ScorerInfo
from rmtui.store.database import Store

_CAUSES = {
    "unread": "cannot be read",
    "left_out": "left out by their format",
    "too_long": "too long",
    "failed": "failed",
    "unparsed": "no verdict",
    "out_of_tokens": "out of tokens",
}


@dataclass(frozen=True)
class ScoreOptions:
    """`keep` names a method of `RowFilter`."""

    file: RowFile
    keep: str = "all"
    margin: float = 0.0

    @property
    def rewrites_rows(self) -> bool:
        return self.keep in ("best", "pairs")

    def added_fields(self, kind: str) -> list[str]:
        steps = ["step_scores"] if kind == "steps" else []
        more = {"all": ["score_error", *steps], "disputed": ["score_margin", "source_row"]}
        return ["scores", *more.get(self.keep, [])]


@dataclass
class ScoringSummary:
    about: ScorerInfo
    out: str
    keep: str
    earlier: int
    """Rows whose scores an earlier command had left."""
    work: Work
    written: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each cause of a missing score, its first row and that row's reason."""
    notes: list[str] = field(default_factory=list)

    def count(self, row: int, outcome: Outcome) -> None:
        self.counts[outcome.status] += 1
        if outcome.scores is None:
            self.first.setdefault(outcome.status, (row, outcome.reason or ""))

    @property
    def has_failures(self) -> bool:
        return bool(self.counts["failed"] or self.counts["unread"])

    def as_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self.about, name) for name in ("model", "kind", "device")},
            **{n: getattr(self, n) for n in ("out", "keep", "written", "earlier", "notes")},
            "rows": self.counts.total(),
            "scored": self.counts["ok"],
            "counts": {status: self.counts[status] for status in _CAUSES},
            "work": asdict(self.work),
        }

    def page(self) -> Page:
        words = [f"Scored {self.counts['ok']:,} of {counted(self.counts.total(), 'row')}."]
        words += [f"An earlier command had done {self.earlier:,}."] if self.earlier else []
        words += [f"Wrote {counted(self.written, 'row')} to {self.out}."]
        work = [work_done(self.work)] if self.work.tokens_requested else []
        sections = [Section("", [" ".join(words), *work])]
        if self.first:
            fate = "Their scores are null, and score_error says why."
            rows = [
                [_CAUSES.get(status, status), f"{self.counts[status]:,}", f"row {row}: {reason}"]
                for status, (row, reason) in self.first.items()
            ]
            words = [fate if self.keep == "all" else "They are left out. --keep all shows each."]
            table = Table(["cause", "rows", "the first"], rows, left=3)
            sections.append(Section("Rows without scores", words, [table]))
        subject = f"{self.about.model}, as {self.about.kind} on {self.about.device}"
        return Page("Scores", subject, sections, self.notes)


def score_file(
    data: EveryRow, scorer: Scorer, options: ScoreOptions, store: Store
) -> Generator[Event, None, ScoringSummary]:
    """Nothing is written to `store`, whose runs' data files are only kept from being replaced."""
    out, about = options.file.path, scorer.about
    total = sum(1 for _ in data.records())  # a damaged file is found before any model time
    if not total:
        raise InputError(f"{data.files[0]} has no rows. Give a file with at least one.")
    before, notes = _versions(data.files), list[str]()
    # The draft is begun first, so that a folder which cannot be written is found at once.
    with (
        open_ledger(about, data.files) as ledger,
        drafted(options.file, ledger.key, store, data.files) as draft,
    ):
        scoring = RowScoring(data, scorer, ledger)
        work = yield from scoring.run(total, partial(_check, data, options, notes))
        yield from (Note(f"Note: {remark}", warning=True) for remark in data.notes.lines())
        summary = ScoringSummary(about, str(out), options.keep, scoring.earlier, work, notes=notes)
        outcomes = _outcomes(data, ledger, before, summary)
        write_rows(data, data.files, outcomes, options, draft, summary)
    return summary


def drafted(
    file: RowFile, name: str, store: Store, inputs: Sequence[Path]
) -> AbstractContextManager[Path]:
    if isinstance(file, RowStream):
        return nullcontext(file.path)
    return drafted_result(file.path, name, store, inputs)


def _versions(files: Sequence[Path]) -> list[tuple[int, int]]:
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)]


def _check(data: EveryRow, options: ScoreOptions, notes: list[str], first: Sequence[Item]) -> None:
    if options.keep == "disputed" and not any(0 < i.n_chosen < len(i.responses) for i in first):
        raise InputError(
            f"The rows of {data.files[0]} have no labels to dispute. Give data with chosen and "
            "rejected, or with responses and gold."
        )
    folder = data.files[0].resolve().parent
    paths = {Path(image.path).parent for item in first for image in item.images}
    moved = options.file.path.resolve().parent != folder
    if moved and paths - {extracted_images_folder().absolute()} and not options.rewrites_rows:
        notes.append(f"Image paths are kept as they were, so relative ones start at {folder}.")


def _outcomes(
    data: EveryRow, ledger: Ledger, before: list[tuple[int, int]], summary: ScoringSummary
) -> Iterator[tuple[Record, Outcome]]:
    def check_unchanged() -> None:
        if _versions(data.files) != before:
            raise InputError(
                "The data changed while it was scored, so nothing was written. The same command "
                "again scores only the rows that differ."
            )

    check_unchanged()
    for record in data.records():
        if outcome := ledger.get(record.row):
            summary.count(record.row, outcome)
            yield record, outcome
    check_unchanged()


def _is_plain_parquet(path: Path) -> bool:
    return path.is_file() and is_parquet(path) and not is_gzip(path)


def write_rows(
    data: RowReader,
    files: Sequence[Path],
    outcomes: Iterable[tuple[Record, Outcome]],
    options: ScoreOptions,
    draft: Path,
    summary: ScoringSummary,
) -> None:
    file, added = options.file, options.added_fields(summary.about.kind)

    def is_changed(name: str) -> bool:
        key = field_key(name)
        return key in added or (options.rewrites_rows and (key in REWRITTEN or names_a_side(name)))

    types, metadata = dict[str, str](), dict[str, str]()
    if file.kind == "parquet" and files and all(map(_is_plain_parquet, files)):
        types, metadata = shared_layout(files, is_changed)
    kept = RowFilter(data, options.margin, file.path.parent, file.is_table, added, types)

    def rows() -> Iterator[Row]:
        for row in getattr(kept, options.keep)(outcomes):
            summary.written += 1
            yield row

    remarks = file.write(rows(), draft, types | {"scores": "DOUBLE[]"}, metadata)
    summary.notes += [f"{remark} ({counted(n, 'row')})." for remark, n in kept.remarks.items()]
    summary.notes += remarks
