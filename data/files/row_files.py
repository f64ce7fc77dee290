"""Writes rows of any shape as JSON Lines, JSON, CSV, TSV or Parquet, with one row in memory."""

import base64
import csv
import gzip
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import date, time
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO, Any

from rmtui.data.files.shelf import Shelf
from rmtui.data.files.table_rows import ESCAPED, Unnamed, is_formula, needs_escape, parse_cell
from rmtui.data.files.typed_rows import without_padding
from rmtui.errors import InputError

Row = Mapping[str, Any]

_SUFFIX = re.compile(r"\.(?:(jsonl?|ndjson|csv|tsv)(\.gz)?|(parquet))$", re.IGNORECASE)
_ESCAPED = (
    "Text that would be taken for a formula or a list got an apostrophe before it. The column "
    f"{ESCAPED} tells rmtui to take it off again. For a trainer, write .jsonl or .parquet."
)


class Structure(str):
    """A table's cell that spells a list or an object, and is meant as one."""


def _other(value: object) -> object:
    """For the types of Parquet and workbooks that JSON lacks."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return float(value)
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(element) for key, element in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_other)


def _json(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except ValueError:  # JSON has no NaN, and most programs refuse a file that holds one
        return _ENCODER.encode(_finite(value))


def _cell(value: object) -> object:
    if value is None or isinstance(value, str | int | float | Decimal):
        return value
    return Structure(_json(value)) if isinstance(value, list | tuple | dict) else _other(value)


def _escaped(cell: object) -> object:
    is_text = isinstance(cell, str) and not isinstance(cell, Structure)
    return f"'{cell}" if is_text and needs_escape(str(cell)) else cell


def _kind(cell: str) -> str:
    if isinstance(cell, Structure):
        return "list"
    return "formula" if is_formula(cell) else "text" if parse_cell(cell) is None else "like a list"


def _is_misread(kinds: set[str]) -> bool:
    """Whether a column with such cells needs `ESCAPED`. Without it, all or none are lists."""
    return "formula" in kinds or kinds == {"like a list"} or kinds > {"list"}


class RowFile:
    """The name of `path` decides the format."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (found := _SUFFIX.search(self.path.name)):
            raise InputError(
                f"The name {self.path} tells no format. End it in .jsonl, .json, .csv, .tsv or "
                ".parquet. The first four may be followed by .gz."
            )
        self.kind, self._packed = (found[1] or found[3]).lower(), bool(found[2])

    @property
    def is_table(self) -> bool:
        """Whether its cells are text."""
        return self.kind in ("csv", "tsv")

    def write(
        self,
        rows: Iterable[Row],
        draft: Path,
        types: Mapping[str, str],
        metadata: Mapping[str, str],
    ) -> list[str]:
        """`types` and `metadata` are for Parquet. Returns what the user should know."""
        if self.kind == "parquet":
            _write_parquet(rows, draft, types, metadata)
            return []
        # The escape of half a surrogate pair is the one that JSON has for it.
        opener = gzip.open if self._packed else open
        with opener(draft, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if self.is_table:
                return self._write_table(rows, file)
            file.writelines(_array(rows) if self.kind == "json" else _lines(rows))
        return []

    def _write_table(self, rows: Iterable[Row], file: IO[str]) -> list[str]:
        kinds: defaultdict[str, set[str]] = defaultdict(set)
        with closing(Shelf[dict[str, object]]()) as shelf:  # the last row may bring a column
            for row in rows:
                shelf.put(cells := {name: _cell(value) for name, value in row.items()})
                for name, cell in cells.items():
                    kinds[name] |= (
                        {_kind(cell)} if isinstance(cell, str) and cell.strip() else set()
                    )
            escapes = any(map(_is_misread, kinds.values())) or any(map(is_formula, kinds))
            header: list[object] = ["" if isinstance(name, Unnamed) else name for name in kinds]
            writer = csv.writer(file, delimiter="," if self.kind == "csv" else "\t")
            for line in chain([header], ([cells.get(name) for name in kinds] for cells in shelf)):
                mark = ESCAPED if line is header else 1
                writer.writerow([*map(_escaped, line), mark] if escapes else line)
        return [_ESCAPED] if escapes else []


class RowStream(RowFile):
    """JSON Lines, each sent off at once. Writing ends when the reader, such as `head`, leaves."""

    def __init__(self, descriptor: int, shown: Callable[[str], str] = str) -> None:
        self.path, self.kind, self._descriptor = Path("standard output"), "jsonl", descriptor
        self._shown = shown

    def write(self, rows: Iterable[Row], *_: object, **__: object) -> list[str]:
        with suppress(BrokenPipeError), open(self._descriptor, "wb", closefd=False) as stream:
            for line in _lines(rows):
                stream.write(self._shown(line).encode(errors="backslashreplace"))
                stream.flush()
        return []


def _write_parquet(
    rows: Iterable[Row], path: Path, types: Mapping[str, str], metadata: Mapping[str, str]
) -> None:
    from rmtui.store.parquet import write_parquet  # slow to import

    with_nulls: set[str] = set()  # which a reader would take for padding, outside JSON
    with closing(Shelf[Row]()) as shelf:
        for row in rows:
            shelf.put(row)
            nested = {n: value for n, value in row.items() if isinstance(value, list | dict)}
            with_nulls.update(
                n for n, value in nested.items() if value != without_padding(value, n)
            )
        write_parquet(shelf, path, types, metadata, _json, with_nulls)


def _lines(rows: Iterable[Row]) -> Iterator[str]:
    return (f"{_json(row)}\n" for row in rows)


def _array(rows: Iterable[Row]) -> Iterator[str]:
    yield "["
    for number, row in enumerate(rows):
        yield f"{',' if number else ''}\n{_json(row)}"
    yield "\n]\n"
