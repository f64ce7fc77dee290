"""Which values of a row are images, and the path and hash of each."""

import base64
import binascii
import hashlib
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rmtui.data.files.record import Record, describe, is_blank
from rmtui.data.files.table_rows import field_key, parse_cell
from rmtui.errors import InputError
from rmtui.files import write_whole
from rmtui.items import Image, hash_of_file

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_DATA_URI = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]{24,}={0,2}")
_SUFFIXES = {
    b"\xff\xd8\xff": ".jpg",
    b"\x89PNG": ".png",
    b"RIFF": ".webp",
    b"GIF8": ".gif",
    b"II*\0": ".tiff",
    b"MM\0*": ".tiff",
    b"BM": ".bmp",
}
_LONGEST_PATH = 1024
_SERVED = "/data/local-files/?d="
"""How Label Studio names a file in its local storage."""
_ENDINGS = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")
_EMBEDDED = ("data:image/", "/9j/", "iVBORw0KGgo")
OTHER_IMAGE_COLUMNS = (
    *("image_path", "image_paths", "image_file", "image_files", "image_url", "image_urls"),
    *("img", "img_path", "photo", "picture"),
)

_SIDE = r"(?:chosen|rejected|(?:non_|dis)?preferred|accepted|response|output|left|right|\d+|[a-h])"
_IMAGE_COLUMN = re.compile(
    rf"(?:{_SIDE}_)?(?:image|img|jpg|png|picture|photo)s?(?:_?{_SIDE})?(?:_(?:path|file)s?)?"
)


def looks_like_image(value: object) -> bool:
    """Whether a value that could be anything is an image, or the name or address of one."""
    if isinstance(value, dict):
        return looks_like_image(value.get("bytes") or value.get("path"))
    if isinstance(value, bytes):
        return bool(_suffix(value))
    if not isinstance(value, str):
        return False
    named = value[-5:].lower().endswith(_ENDINGS) and len(value.split()) == 1
    return named or value.startswith(_EMBEDDED)


def holds_images(value: object) -> bool:
    """Like `looks_like_image`, for a cell that may list several."""
    value = (parse_cell(value) or value) if isinstance(value, str) else value
    return all(map(looks_like_image, value if isinstance(value, list) and value else [value]))


def is_address(value: object) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def image_columns(record: Record, files: "ImageFiles") -> list[str]:
    """The fields that hold the prompt's images: the user's, or else those with the usual names."""
    usual = ["images", "image"]
    if stated := [field for field in usual if field in record.stated]:
        return [field for field in stated if record.stated[field]]
    # The `datasets` library's ImageFolder lists its images in a file of this name.
    listed = ("file_name", "file_names") if record.path.name.startswith("metadata.") else ()
    column = record.first_of((*OTHER_IMAGE_COLUMNS, *listed))
    if not column or any(record.structure(field) for field in usual):
        return usual
    value = record.structure(column)
    first = value[0] if isinstance(value, list) and value else value
    if is_address(first) or is_blank(first):
        return usual
    named = isinstance(first, str) and files.has(record.path.parent, first.strip())
    return [column] if named or looks_like_image(first) else usual


class ImageFiles:
    """Hashes each path once, and writes embedded images to `folder` under their hash.

    A path is looked for under `root` first, and then beside the data file.
    """

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        if root and not os.path.isdir(root):
            raise InputError(f"--image-root {root} is not a folder. Name the images' folder.")
        self._folder, self._roots = Path(os.path.abspath(folder)), [root] if root else []
        self._by_name: dict[tuple[Path, str], Image] = {}
        self._by_path = cache(lambda path: Image(path, hash_of_file(path)))

    def of(self, record: Record, *fields: str) -> list[Image]:
        """The images in the first of `fields` that has any."""
        record.use("images", *fields)
        for field in fields:
            value = record.structure(field)
            values = value if isinstance(value, list) else [value]
            if images := [self.one(record, field, v) for v in values if not _is_absent(v)]:
                return images
        return []

    def one(self, record: Record, field: str, value: Any) -> Image:
        if isinstance(value, dict):
            value = value.get("bytes") or value.get("path") or value.get("url") or value
            value = value.get("data", value) if isinstance(value, dict) else value
        if isinstance(value, bytes):
            return self._embedded(value)
        if not isinstance(value, str):
            raise record.error(
                field, f"expected an image as a path, bytes or base64, found {describe(value)}."
            )
        value = value.strip()
        if _URL.match(value):
            raise record.error(
                field,
                f"{describe(value)} is a URL, and rmtui never fetches one. "
                "Download the image and give its path.",
            )
        uri = _DATA_URI.match(value)
        if uri or _looks_encoded(value):
            try:
                return self._embedded(_decode(value[uri.end() :] if uri else value))
            except ValueError:
                raise record.error(
                    field, "the base64 is damaged or cut short. Embed the image again."
                ) from None
        return self._file(record.path.parent, value)

    def has(self, folder: Path, name: str) -> bool:
        return os.path.isfile(folder / name)

    def _file(self, folder: Path, name: str) -> Image:
        if (folder, name) not in self._by_name:
            plain = unquote(name.removeprefix(_SERVED)) if name.startswith(_SERVED) else name
            paths = [
                os.path.abspath(start / spelling)
                for start in (*self._roots, folder)
                for spelling in (plain, plain.replace("\\", "/"))
            ]
            self._by_name[folder, name] = self._by_path(
                next(filter(os.path.exists, paths), paths[1])
            )
        return self._by_name[folder, name]

    def _embedded(self, content: bytes) -> Image:
        digest = hashlib.sha256(content).hexdigest()
        path = self._folder / f"{digest}{_suffix(content)}"
        if not (path.is_file() and path.read_bytes() == content):
            try:
                write_whole(path, content)
            except OSError as error:
                raise InputError(
                    f"Cannot write embedded images to {self._folder}: {error.strerror or error}. "
                    "Free some space there, or set RMTUI_HOME to another folder."
                ) from None
        return Image(str(path), digest)


def _is_absent(value: object) -> bool:
    if isinstance(value, dict):
        return all(is_blank(element) for element in value.values())
    return is_blank(value)


def _suffix(content: bytes) -> str:
    return next((suffix for magic, suffix in _SUFFIXES.items() if content.startswith(magic)), "")


def _looks_encoded(text: str) -> bool:
    """A JPEG in base64 begins with /9j/, so slashes do not make it a path."""
    if len(text) > _LONGEST_PATH:
        return True
    return bool(_BASE64.fullmatch(text) and _suffix(_decode(text.split()[0][:8].ljust(8, "A"))))


def _decode(text: str) -> bytes:
    text = "".join(text.split()).rstrip("=")
    if not text:
        raise binascii.Error("empty")
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


def as_images(record: Record, sides: Sequence[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Each response after its field, with an image part in place of a value that is an image.

    One value's looks never decide whether responses are images or text.
    """
    found = []
    for field, value in sides:
        is_typed = not isinstance(value, str) and looks_like_image(value)
        if is_typed or (isinstance(value, str) and _is_declared(record, field)):
            record.use("response_images", field)
            value = [{"type": "image", "image": value}]
        found.append((field, value))
    is_open = bool(found) and "response_images" not in record.stated
    if is_open and all(looks_like_image(value) for _, value in found):
        _ask_if_usual(record, record.columns_of(*(field for field, _ in found)))
    return found


def _is_declared(record: Record, field: str) -> bool:
    columns = list(map(field_key, record.columns_of(field)))
    if "response_images" in record.stated:
        stated = set(map(field_key, record.stated["response_images"]))
        return bool(columns) and stated.issuperset(columns)
    return bool(columns) and all(map(_IMAGE_COLUMN.fullmatch, columns))


def _ask_if_usual(record: Record, columns: list[str]) -> None:
    if all(record.share(column, holds_images) > 0.5 for column in columns):
        raise record.question(
            "the responses could be images, or text that names files. Say which. In the data, "
            'an image is written as [{"type": "image", "image": "a.png"}].',
            ("they are images", {"response_images": ",".join(columns)}),
            ("they are text", {"response_images": "none"}),
        )
