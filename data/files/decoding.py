"""From a file's bytes to its text, whatever the compression and the encoding."""

import codecs
import gzip
import io
from pathlib import Path
from typing import IO, cast

from rmtui.data.files.limits import MAX_UNPACKED_SIZE, TOO_LARGE_UNPACKED
from rmtui.errors import InputError

_NOT_DATA = {
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"BZh91AY": "compressed with bzip2. Unpack it first",
    b"ARROW1": "an Arrow file. Name the folder of its data set, or save it as Parquet",
    b"\xff\xff\xff\xff": "an Arrow file. Name the folder of its data set, or save it as Parquet",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull` beside it",
    b"<!DOCTYPE": "a web page, not the data. Download the raw file",
    b"<!doctype": "a web page, not the data. Download the raw file",
}
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> IO[bytes]:
    return cast("IO[bytes]", gzip.open(path)) if is_gzip(path) else path.open("rb")


def unpack(path: Path, target: IO[bytes]) -> None:
    """For a file that is read by jumping about in it."""
    with open_bytes(path) as file:
        while chunk := file.read(2**20):
            target.write(chunk)
            if target.tell() > MAX_UNPACKED_SIZE:
                raise InputError(f"{path} {TOO_LARGE_UNPACKED}. Save it as plain Parquet or CSV.")
    target.flush()


def open_text(path: Path, encoding: str | None = None) -> io.TextIOWrapper:
    """As its byte order mark says, or else in `encoding` or UTF-8. Line ends read as line feeds.

    The caller explains a `UnicodeError`, since only it knows whether the user has an option.
    """
    with open_bytes(path) as file:
        head = file.read(32)
    encoding = encoding_of(head, path, encoding)
    return io.TextIOWrapper(open_bytes(path), encoding=encoding)


def encoding_of(head: bytes, path: Path, encoding: str | None) -> str:
    """That of the text which begins with `head`."""
    for magic, what in _NOT_DATA.items():
        if head.startswith(magic):
            raise InputError(f"{path} is {what}.")
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), encoding)
    if encoding is None and b"\0" in head[:4]:  # UTF-16's ASCII would pass as UTF-8
        raise UnicodeDecodeError("utf-8", head, 0, 4, "a zero byte")
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(
            f"{encoding!r} is not a text encoding. Give one such as cp1252, cp1251 or shift_jis."
        ) from None
    return encoding or "utf-8"


def undecodable(path: Path, encoding: str | None, error: UnicodeError) -> InputError:
    """For a data file, whose commands take `--encoding`."""
    near = ""
    if isinstance(error, UnicodeDecodeError):
        around = error.object[max(0, error.start - 30) : error.end + 10]
        near, encoding = f" near {repr(around)[1:]}", encoding or error.encoding
    return InputError(
        f"{path} is not valid {(encoding or 'utf-8').upper()} text{near}. Name its encoding with "
        '--encoding NAME, such as cp1252 or utf-16-le, or save it as UTF-8 (in Excel: "CSV UTF-8").'
    )
