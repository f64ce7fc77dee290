"""JSON Lines from a pipe, as they come. It is read once, and never ahead of what is there."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from rmtui.data.files.decoding import encoding_of, undecodable
from rmtui.data.files.json_rows import row_in
from rmtui.data.files.limits import MAX_ROW_SIZE, ROW_TOO_LARGE
from rmtui.data.files.record import Notes, Record
from rmtui.data.files.table_rows import BrokenRow
from rmtui.errors import InputError

STDIN = Path("standard input")
"""As a relative path, it makes the paths of images start at the working folder."""

Read = Callable[[int], bytes]
"""Waits for the first byte, and gives up to so many of those that are there."""

_CHUNK = 2**18
_BINARY = (b"\x1f\x8b", b"PAR1", b"PK\x03\x04")
_UNDECODED = re.compile("[\udc80-\udcff]")


def piped_rows(read: Read, encoding: str | None = None) -> Iterator[list[Record]]:
    """Each list has the rows that were ready together. A faulty line becomes a `BrokenRow`."""
    lines, rows = count(1), count()
    for ready in _lines(_texts(read, encoding)):
        notes = Notes()
        found = ((line, _fields(text, line)) for text, line in zip(ready, lines, strict=False))
        if records := [Record(STDIN, n, next(rows), f, notes) for n, f in found if f is not None]:
            yield records


def _texts(read: Read, encoding: str | None) -> Iterator[str]:
    chunk = read(_CHUNK)
    while 0 < len(chunk) < 4 and (more := read(_CHUNK)):  # a byte order mark may come by itself
        chunk += more
    if chunk.startswith(_BINARY):
        raise InputError(f"{STDIN} is not JSON Lines. Unpack it first, or name its file.")
    try:
        decoder = codecs.getincrementaldecoder(encoding_of(chunk, STDIN, encoding))
        decode = decoder("surrogateescape").decode
        while chunk:
            yield decode(chunk)
            chunk = read(_CHUNK)
        yield decode(b"", True) + "\n"
    except UnicodeError as error:
        raise undecodable(STDIN, encoding, error) from None


def _lines(texts: Iterator[str]) -> Iterator[list[str]]:
    """Of a line that is too large, only enough is kept to tell that it is."""
    begun, size = list[str](), 0
    for text in texts:
        first, *others = text.split("\n")
        if size <= MAX_ROW_SIZE:
            begun.append(first)
            size += len(first)
        if others:
            yield ["".join(begun), *others[:-1]]
            begun, size = others[-1:], len(others[-1])


def _fields(text: str, line: int) -> dict[str, Any] | None:
    if len(text) > MAX_ROW_SIZE:
        return BrokenRow({"unread": text[:1000]}, f"{STDIN}, line {line}: {ROW_TOO_LARGE}")
    try:
        if _UNDECODED.search(text):
            raise InputError(
                f"{STDIN}, line {line}: it is not valid text. Write UTF-8, or give --encoding NAME."
            )
        return row_in(text, STDIN, line)
    except InputError as error:
        return BrokenRow({"unread": text.rstrip("\r")}, str(error))
