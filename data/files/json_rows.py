"""Rows from JSON Lines, a JSON array or a run of JSON objects, one row in memory at a time."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from io import StringIO
from pathlib import Path
from typing import IO, Any

from rmtui.data.files.limits import (
    MAX_ROW_SIZE,
    ROW_TOO_LARGE,
    TOO_DEEP,
    TOO_MANY,
    has_too_many_values,
    is_far_too_deep,
)
from rmtui.data.files.table_rows import BrokenRow, Unnamed, field_key
from rmtui.errors import InputError

# Files that were joined with `cat` keep their byte-order marks; DOS tools end a file with Ctrl-Z.
_GAP = re.compile(r"[\s\ufeff\x1a,]*")
_REMARK = ("#", "//", "```")
# A table's title may begin with a bracket too, as in "[draft] Pairs".
_START = re.compile(rf'([\s\ufeff]|({"|".join(_REMARK)}).*+\n)*+(\{{|\[\s*([\[\]{{"\d/]|$)|$)')
_CHUNK = 2**20
_WRAPPERS = {"data", "examples", "instances", "items", "pairs", "records", "rows", "test", "train"}


def is_json(beginning: str) -> bool:
    return bool(_START.match(beginning))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the field {json.dumps(name)} occurs twice")
    return fields


class _JsonScanner:
    def __init__(self, file: IO[str], path: Path, max_size: int) -> None:
        self._file, self._path, self._max_size = file, path, max_size
        self._decoder = json.JSONDecoder(object_pairs_hook=_object)
        self._buffer, self._at = "", 0
        self.line = 1

    def error(self, problem: str, ahead: int = 0) -> InputError:
        line = self.line + self._buffer.count("\n", self._at, self._at + ahead)
        return InputError(f"{self._path}, line {line}: {problem}")

    def skip(self, count: int) -> None:
        self.line += self._buffer.count("\n", self._at, self._at + count)
        self._at += count

    def _refill(self) -> bool:
        waiting = self._buffer[self._at :]
        if len(waiting) > self._max_size:
            raise self.error(ROW_TOO_LARGE)
        more = self._file.read(max(_CHUNK, min(len(waiting), self._max_size + 1 - len(waiting))))
        self._buffer, self._at = waiting + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is not in a comment or a Markdown fence; empty at the end."""
        while True:
            if gap := _GAP.match(self._buffer, self._at):
                self.skip(gap.end() - self._at)
            if len(self._buffer) - self._at < 3 and self._refill():
                continue
            if not self._buffer.startswith(_REMARK, self._at):
                return self._buffer[self._at : self._at + 1]
            if (end := self._buffer.find("\n", self._at)) >= 0:
                self.skip(end - self._at)
            elif not self._refill():
                return ""

    def row(self) -> dict[str, Any]:
        if self.peek() != "{":
            found = self._buffer[self._at : self._at + 30].partition("\n")[0]
            raise self.error(f"a row must be a JSON object with named fields, not {found!r}.")
        while True:
            if has_too_many_values(self._buffer, self._at):
                raise self.error(TOO_MANY)
            try:
                fields, end = self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                offset = error.pos - self._at
                # Only a fault at the end of the buffer can be cured by reading on.
                cut = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < 16
                if cut and self._refill():
                    continue
                near = self._buffer[self._at + max(0, offset - 25) : self._at + offset + 10]
                raise self.error(
                    f"this is not valid JSON ({error.msg.removesuffix(' at')}, near {near!r}). "
                    "Correct the row, or fetch the file again if it is cut short.",
                    offset,
                ) from None
            except RecursionError:
                raise self.error(TOO_DEEP) from None
            except ValueError as error:
                raise self.error(f"{str(error).partition(';')[0]}. Correct the row.") from None
            if is_far_too_deep(fields):
                raise self.error(TOO_DEEP)
            self.skip(end - self._at)
            return dict(fields)

    def row_or_line(self) -> dict[str, Any]:
        """In JSON Lines, a fault spoils only its own line."""
        try:
            return self.row()
        except InputError as error:
            while self._buffer.find("\n", self._at) < 0 and self._refill():
                pass
            text = self._buffer[self._at :].partition("\n")[0]
            if text.strip() == "{":  # the row goes on for lines, and its end cannot be found
                raise
            self.skip(len(text))
            return BrokenRow({"unread": text}, str(error))


def json_rows(
    file: IO[str], path: Path, expected: Collection[str], lenient: bool = False
) -> Iterator[tuple[int | None, dict[str, Any]]]:
    """Each row with the line on which it starts. If `lenient`, some may be a `BrokenRow`."""
    scanner = _JsonScanner(file, path, MAX_ROW_SIZE)
    lenient = lenient and scanner.peek() == "{"
    in_array, first = False, True
    while character := scanner.peek():
        if not lenient and character == ("]" if in_array else "["):
            scanner.skip(1)
            in_array = not in_array
        else:
            line, fields = scanner.line, scanner.row_or_line() if lenient else scanner.row()
            if first and not scanner.peek() and (rows := _unwrapped(fields, expected, lenient)):
                yield from ((None, row) for row in rows)
            else:
                yield line, fields
        first = False
    if in_array:
        raise scanner.error("the file ends before its closing ]. It is cut short: fetch it again.")


def sole_object(file: IO[str], path: Path, max_size: int) -> dict[str, Any] | None:
    """The file's content, if that is one JSON object."""
    scanner = _JsonScanner(file, path, max_size)
    document = scanner.row() if scanner.peek() == "{" else None
    return None if scanner.peek() else document


def row_in(text: str, path: Path, line: int = 1) -> dict[str, Any] | None:
    """The one row that `text` holds, or None if it is blank or a comment."""
    scanner = _JsonScanner(StringIO(text), path, MAX_ROW_SIZE)
    scanner.line = line
    row = scanner.row() if scanner.peek() else None
    if scanner.peek():
        raise scanner.error("more text follows the row. Give one JSON object at a time.")
    return row


def _unwrapped(
    document: dict[str, Any], expected: Collection[str], with_index: bool
) -> list[dict[str, Any]]:
    """The rows of a file that is one object: {"data": [...]}, rows by id, or pandas' columns."""
    lists = [
        value
        for name, value in document.items()
        if name.lower() in _WRAPPERS and isinstance(value, list)
    ]
    if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]):
        return lists[0]
    inner = list(document.values())
    if not inner or not all(isinstance(value, dict) for value in inner):
        return []
    if len(inner) > 1 and all(key.isdigit() for column in inner for key in column):
        return [
            ({Unnamed("Unnamed: 0"): key} if with_index else {})
            | {name: cells.get(key) for name, cells in document.items()}
            for key in dict.fromkeys(key for column in inner for key in column)
        ]
    known = {name.partition(".")[0] for name in expected}
    if known.isdisjoint(map(field_key, document)) and all(
        not known.isdisjoint(map(field_key, row)) for row in inner
    ):
        return [_with_key(key, row) for key, row in document.items()]
    return []


def _with_key(key: str, row: dict[str, Any]) -> dict[str, Any]:
    ids = [str(value) for name, value in row.items() if field_key(name) == "id"]
    return row if key in ids else {"key" if ids else "id": key} | row
