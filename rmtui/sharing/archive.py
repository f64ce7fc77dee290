"""The file itself: a ZIP archive whose index has the hash of every other member.

docs/sharing.md describes this format, which is released.
"""

import hashlib
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import msgspec

from rmtui import __version__, bundle
from rmtui.data.files.limits import MAX_ROW_SIZE, has_too_many_values
from rmtui.errors import InputError
from rmtui.store.database import migrations
from rmtui.store.packing import Row

FORMAT = 1
FIRST_SCHEMA = 18
INDEX = "pack.json"

SHA256 = "[0-9a-f]{64}"
IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")
NAME = r"\w[\w.-]{0,99}"
_WHOLE_NAMES = (bundle.MODEL, bundle.PROJECTOR, bundle.HEAD, bundle.TOKENIZER, bundle.TEMPLATE)
MODEL_FILE = "|".join(
    [re.escape(name) for name in (*_WHOLE_NAMES, bundle.RECIPE)]
    + [re.escape(name) + "(?:[._]data)?" for name in (bundle.ENCODER, bundle.IMAGE_ENCODER)]
)
_MEMBER = re.compile(
    rf"tables/\w+\.jsonl|previews/{SHA256}\.jpg"
    rf"|images/{SHA256}(?:{'|'.join(map(re.escape, IMAGE_ENDINGS))})?"
    rf"|models/{NAME}/(?:{MODEL_FILE}|{re.escape(bundle.MANIFEST)}|{re.escape(bundle.VERIFICATION)})"
)

MAX_LINE = 4 * MAX_ROW_SIZE
"""Bytes in a table's row, which holds an item's texts more than once, or in the index."""
MAX_GROWTH = 300
"""The fastest deflate, which packs are written with, shrinks nothing more than 230 times."""
_CHUNK = 2**20


class Index(msgspec.Struct):
    format: int
    schema: int = 0
    """The number of the last migration of the store that the tables came from."""
    made_by: str = ""
    files: dict[str, str] = {}


class _Version(msgspec.Struct):
    format: int


def file_chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK), b"")


def _is_too_large(line: bytes) -> bool:
    return len(line) > MAX_LINE or has_too_many_values(line.decode())


class PackWriter:
    """Members get no date, owner or permissions. It notes those that hold one of `private`."""

    def __init__(self, archive: zipfile.ZipFile, private: Sequence[str]) -> None:
        self._archive, self._private = archive, [path.encode(errors="replace") for path in private]
        self._index = Index(FORMAT, max(migrations()), f"rmtui {__version__}")
        self.mentions: dict[str, str] = {}

    def add(self, name: str, chunks: Iterable[bytes]) -> str:
        """Returns its SHA-256. Only text is compressed."""
        hashed, tail = hashlib.sha256(), b""
        entry = name if name.endswith((".json", ".jsonl")) else zipfile.ZipInfo(name)
        with self._archive.open(entry, "w", force_zip64=True) as member:
            for chunk in chunks:
                member.write(chunk)
                hashed.update(chunk)
                seen = tail + chunk
                if folder := next((path for path in self._private if path in seen), None):
                    self.mentions[name] = folder.decode()
                tail = seen[-256:]
        self._index.files[name] = hashed.hexdigest()
        return hashed.hexdigest()

    def add_table(self, table: str, rows: Iterable[Row]) -> None:
        def chunks() -> Iterator[bytes]:
            lines = bytearray()
            for row in rows:
                line = json.dumps(row, ensure_ascii=False, default=str).encode() + b"\n"
                if _is_too_large(line):
                    raise InputError(
                        f"Row {row.get('row')} is too large for a pack's table {table}. "
                        "Copy the store instead, or make a run without that row."
                    )
                lines += line
                if len(lines) > _CHUNK:
                    yield bytes(lines)
                    lines.clear()
            yield bytes(lines)

        self.add(f"tables/{table}.jsonl", chunks())

    def finish(self) -> None:
        self.add(INDEX, [msgspec.json.format(msgspec.json.encode(self._index))])


@contextmanager
def writing(path: Path, private: Sequence[str]) -> Iterator[PackWriter]:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        yield (writer := PackWriter(archive, private))
        writer.finish()


class PackError(InputError):
    def __init__(self, path: Path, problem: object) -> None:
        super().__init__(
            f"{path} is damaged, or is not a pack as `rmtui pack` writes it: {problem!s:.300}. "
            "Nothing was unpacked. Copy it again, or ask for a new one."
        )


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # zipfile and zlib raise a dozen types for a damaged file
        raise PackError(path, error) from error


class PackReader:
    """Refuses at once what the index and the sizes tell. A member's hash is checked at its end."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive = path, archive
        entries = archive.infolist()
        self.size = sum(entry.file_size for entry in entries)
        if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
            raise PackError(path, "it is compressed in another way")
        if self.size > MAX_GROWTH * path.stat().st_size:
            raise InputError(
                f"{path} is too large: it would grow to {self.size:,} bytes, more than "
                f"{MAX_GROWTH} times its size, which no pack does. Nothing was unpacked."
            )
        self.index = self._read_index()
        if sorted(archive.namelist()) != sorted([*self.index.files, INDEX]):
            raise PackError(path, f"its files are not those that {INDEX} lists")
        if stray := [name for name in self.index.files if not _MEMBER.fullmatch(name)]:
            raise PackError(path, f"it holds {stray[0]!r}")

    def _read_index(self) -> Index:
        if INDEX not in self._archive.namelist():
            raise PackError(self.path, f"it has no {INDEX}")
        text = self.whole(INDEX, MAX_LINE)
        format, known = msgspec.json.decode(text, type=_Version).format, max(migrations())
        index = Index(format) if format > FORMAT else msgspec.json.decode(text, type=Index)
        for what, found, most in (("format", format, FORMAT), ("schema", index.schema, known)):
            if found > most:
                raise InputError(
                    f"{self.path} was made by a newer rmtui ({what} {found}; this one reads up to "
                    f"{most}). Upgrade rmtui."
                )
        if format < 1 or index.schema < FIRST_SCHEMA:
            raise PackError(self.path, "no rmtui wrote that version")
        return index

    def whole(self, name: str, most: int) -> bytes:
        if self._archive.getinfo(name).file_size > most:
            raise PackError(self.path, f"{name} is too large")
        return b"".join(self.chunks(name))

    def names(self, folder: str) -> list[str]:
        return [name for name in self.index.files if name.startswith(f"{folder}/")]

    def chunks(self, name: str, *, lines: bool = False) -> Iterator[bytes]:
        hashed = hashlib.sha256()
        with _as_damage(self.path), self._archive.open(name) as member:
            by_line = iter(partial(member.readline, MAX_LINE + 1), b"")
            for chunk in by_line if lines else file_chunks(member):
                if lines and _is_too_large(chunk):
                    raise PackError(self.path, f"a row of {name} is too large")
                hashed.update(chunk)
                yield chunk
        if name != INDEX and hashed.hexdigest() != self.index.files[name]:
            raise PackError(self.path, f"{name} does not have its hash")


@contextmanager
def reading(path: Path) -> Iterator[PackReader]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give one that `rmtui pack` wrote.")
    with _as_damage(path):
        archive = zipfile.ZipFile(path)
    with archive:
        with _as_damage(path):
            reader = PackReader(path, archive)
        yield reader
