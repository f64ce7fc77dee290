"""Adds one item to a file of plain data, such as a set of regression tests."""

import json
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from rmtui.data.dataset import Dataset
from rmtui.data.reading import load_dataset
from rmtui.data.writing import DraftFolder, as_line
from rmtui.errors import InputError
from rmtui.files import check_output, is_stream, output_draft
from rmtui.items import Item
from rmtui.places import extracted_images_folder

_REFUSAL = "is not JSON Lines in the plain format, and was left as it is. Name another file."


def _read(path: Path) -> Dataset:
    return load_dataset([path], image_folder=extracted_images_folder())


def _is_plain_lines(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8-sig") as lines:
            objects = all(isinstance(json.loads(line), dict) for line in lines if line.strip())
        return objects and _read(path).format == "plain"
    except (ValueError, RecursionError, InputError):
        return False


def append_item(path: Path, item: Item, roots: Iterable[Path]) -> int:
    """Returns how many items the file now holds. Images inside `roots` are copied beside it.

    The file changes in one step, and only if it then reads back with this item at its end.
    """
    path = path.expanduser()
    if path.suffix.lower() != ".jsonl" or is_stream(path):
        raise InputError("Name a file that ends in .jsonl.")
    check_output(path, _REFUSAL, _is_plain_lines)
    with output_draft(path, uuid.uuid4().hex) as draft:
        earlier = b""
        if path.exists():
            with path.open("r+b") as file:  # which a write-protected file refuses
                earlier = file.read()
            shutil.copymode(path, draft)
        if earlier and any(each.hash == item.hash for each in _read(path)):
            raise InputError(f"{path} has this item already. Edit it, or name another file.")
        folder = DraftFolder(draft.parent, roots)
        row = {name: value for name, value in folder.full_row(item).items() if value is not None}
        if folder.missing_images:
            raise InputError("An image has moved or changed since the run. Put it back or drop it.")
        gap = b"\n" if earlier and not earlier.endswith(b"\n") else b""
        draft.write_bytes(earlier + gap + as_line(row))
        items = list(_read(draft))
        if (items[-1].hash, items[-1].n_chosen) != (item.hash, item.n_chosen):
            raise InputError(f"This item would not read back from {path}. Name a new file.")
    return len(items)
