"""Writes items as plain data, which reads back with the same hash and label, and as TRL's rows."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from rmtui.data.exchanges import SYSTEMS
from rmtui.data.files.table_rows import field_key
from rmtui.data.formats.plain import FIELDS
from rmtui.data.images import open_image
from rmtui.data.labels import WINNER_FIELDS
from rmtui.data.messages import is_conversation
from rmtui.errors import InputError
from rmtui.files import check_output, write_output
from rmtui.items import Content, Image, Item, Message, Transcript, digest
from rmtui.places import extracted_images_folder

_PathOf = Callable[[Image], str]
_READ = {*FIELDS, *WINNER_FIELDS, *SYSTEMS, "history", "tools", "functions"}
"""Columns that the plain format would take for a part of the item, or for its label."""


def plain_row(item: Item, path_of: _PathOf) -> dict[str, Any]:
    """`path_of` gives the path under which the written file names an image."""
    extra = {name: value for name, value in item.extra.items() if field_key(name) not in FIELDS}
    names = {"id": item.id, "subset": item.subset}
    tools = {"tools": list(map(json.loads, item.tools))} if item.tools else {}
    return names | _prompt(item, path_of) | _responses(item, path_of) | extra | tools


def _with_columns(row: dict[str, Any], item: Item) -> dict[str, Any]:
    """One that would be read gets the prefix that the reader gives to a column it sets aside."""
    read = _READ - {"gold", *WINNER_FIELDS} if "chosen" in row else _READ
    return row | {f"unused_{n}" if field_key(n) in read else n: v for n, v in item.extra.items()}


def unlabelled_row(item: Item, responses: Sequence[Content], folder: Path) -> dict[str, Any]:
    """Only the item's prompt, with these responses, for a file in `folder`."""
    bare = replace(item, responses=tuple(responses), n_chosen=0, gold=None, extra={})
    row = plain_row(bare, partial(_relative_path, folder))
    return {name: value for name, value in row.items() if value is not None}


def _prompt(item: Item, path_of: _PathOf) -> dict[str, Any]:
    match item.prompt:
        case [message] if message.role == "user" and message.content and message.is_plain:
            *leading, last = message.content
            # The reader does not put an image before the prompt if a response shows it too.
            shown = {p.key for response in item.responses for p in response if isinstance(p, Image)}
            images = [p for p in leading if isinstance(p, Image) and p.key not in shown]
            if isinstance(last, str) and images == leading:
                paths = [path_of(image) for image in images]
                return {"prompt": last, "images": paths} if paths else {"prompt": last}
    return {"prompt": _messages(item.prompt, path_of)}


def _messages(messages: Sequence[Message], path_of: _PathOf) -> list[dict[str, Any]]:
    return [
        {"role": m.role, "content": _content(m.content, path_of), **m.fields()} for m in messages
    ]


def _responses(item: Item, path_of: _PathOf) -> dict[str, Any]:
    responses = [
        _messages(side.messages, path_of)
        if isinstance(side, Transcript)
        else _content(side, path_of)
        for side in item.responses
    ]
    gold, count = item.gold, item.n_chosen
    if not count:
        return {"responses": responses}
    # Some benchmarks choose responses other than those with the highest gold.
    if gold and gold.count(max(gold)) == gold[:count].count(max(gold)) == count:
        return {"responses": responses, "gold": gold}
    if count == len(responses):  # `rejected` may not be empty
        return {"responses": responses, "gold": [1] * count}
    sides = {"chosen": responses[:count], "rejected": responses[count:]}
    if item.has_transcripts:  # two bare conversations would be split anew when they are read
        return sides
    return {
        name: side[0] if len(side) == 1 and side != [[]] else side for name, side in sides.items()
    }


def _content(parts: Content, path_of: _PathOf) -> str | list[dict[str, str]]:
    # Several texts stay apart, because the hash covers where each one ends.
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image", "image": path_of(part)}
        for part in parts
    ]


def _relative_path(folder: Path, image: Image) -> str:
    if image.hash is None:  # a missing image is known by its path alone
        return image.path
    # Resolved, because `..` leads out of the folder that a link points to.
    try:
        return Path(os.path.relpath(os.path.realpath(image.path), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return image.path


def as_line(row: Mapping[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def write_rows(out: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """JSON Lines, in one step: an error or Ctrl-C leaves the earlier file as it was."""
    write_output(out, b"".join(map(as_line, rows)))


class Roots:
    """Data can name any file, so only images at or under these places are copied for others."""

    def __init__(self, places: Iterable[Path]) -> None:
        self._places = {place.expanduser().resolve() for place in places}

    def require(self, image: Image) -> None:
        real = Path(image.path).resolve()
        # Data can name a file by its hash, as rmtui does its own, only if it knows the content.
        if real.stem != image.hash and self._places.isdisjoint([real, *real.parents]):
            raise InputError(
                f"Nothing was written, as the image {real} lies outside the "
                "data's folder. If it may be shared, name a folder that holds it as the image root "
                "(--image-root DIR)."
            )


class DraftFolder:
    """A data set that is being written: `pairs.jsonl`, and copies of its images in `roots`."""

    def __init__(self, path: Path, roots: Iterable[Path]) -> None:
        self.path, self._roots = path, Roots(roots)
        self.missing_images: set[str] = set()
        """Those that are gone or changed. Their rows name the old path."""

    def row(self, item: Item) -> dict[str, Any]:
        return plain_row(item, self._copy)

    def full_row(self, item: Item) -> dict[str, Any]:
        """With every column, also those whose names the plain format uses."""
        return _with_columns(self.row(replace(item, extra={})), item)

    def write(self, rows: Iterable[Mapping[str, Any]]) -> None:
        # People read these files, so their letters are not escaped.
        with (self.path / "pairs.jsonl").open("w", encoding="utf-8") as out:
            out.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)

    def _copy(self, image: Image) -> str:
        name = f"images/{(image.hash or '')[:16]}{Path(image.path).suffix}"
        if not (self.path / name).is_file():
            if not image.is_intact():
                self.missing_images.add(image.key)
                return image.path
            self._check(image)
            (self.path / "images").mkdir(exist_ok=True)
            shutil.copyfile(image.path, self.path / name)
        return name

    def _check(self, image: Image) -> None:
        try:
            open_image(image)
        except InputError as error:
            raise InputError(f"Nothing was written, as only images are copied. {error}") from None
        self._roots.require(image)


@contextmanager
def new_data_folder(folder: Path, roots: Iterable[Path] = ()) -> Iterator[DraftFolder]:
    """The folder appears whole when the block ends, or not at all.

    A kill may leave a hidden draft beside it, which the next try removes.
    """
    folder = folder.expanduser().absolute()
    prefix = f".rmtui-{digest(folder.name)[:8]}-"
    check_output(folder, "exists, and was left as it is. Name a new folder.", folder=True)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        for left in folder.parent.glob(f"{prefix}*"):
            with suppress(OSError), FileLock(left / "lock", timeout=0):
                shutil.rmtree(left)
        with (
            TemporaryDirectory(dir=folder.parent, prefix=prefix) as scratch,
            FileLock(Path(scratch, "lock")),
        ):
            draft = Path(scratch, "draft")
            draft.mkdir()
            yield DraftFolder(draft, roots)
            if folder.exists():  # empty, as from `mktemp -d`
                folder.rmdir()
            draft.rename(folder)
    except OSError as error:
        raise InputError(
            f"Could not write {folder}: {error.strerror or error}. Name another folder."
        ) from error


def training_row(
    item: Item, sides: Mapping[str, Content], folder: Path, source: Mapping[str, Any]
) -> dict[str, Any]:
    """The item's prompt with a response under each name, for a file in `folder`.

    TRL wants all as text or all as messages. They are text if the row `source` had them so.
    """
    row = unlabelled_row(item, list(sides.values()), folder)
    prompt, responses = row["prompt"], row["responses"]
    is_text = all(isinstance(value, str) for value in (prompt, *responses)) and not item.images
    if not (is_text and prompt in source.values()):
        prompt = _as_messages("user", prompt)
        responses = [_as_messages("assistant", response) for response in responses]
    others: dict[str, Any] = {name: row[name] for name in ("images", "tools") if name in row}
    cache = extracted_images_folder().absolute()
    embedded = {name: source[name] for name in ("image", "images") if source.get(name)}
    if "images" in row and embedded and all(Path(i.path).parent == cache for i in item.images):
        del others["images"]  # they stay in the row, where they outlive the cache
        others |= embedded
    return {"prompt": prompt, **dict(zip(sides, responses, strict=True)), **others}


def _as_messages(role: str, value: Any) -> Any:
    return value if is_conversation(value) else [{"role": role, "content": value}]
