"""Makes a new home from a pack. The store is built here: the pack gives only rows and files."""

import json
import shutil
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from rmtui.bundle import MANIFEST, VERIFICATION, Bundle
from rmtui.data.images import image_size
from rmtui.data.writing import new_data_folder
from rmtui.errors import InputError
from rmtui.events import Event, Progress
from rmtui.items import Image
from rmtui.pages.wording import megabytes
from rmtui.places import default_store
from rmtui.reports.stores import open_store
from rmtui.sharing.archive import PackError, PackReader, reading
from rmtui.sharing.privacy import leads_out
from rmtui.sharing.rows import Arrival
from rmtui.store.database import QueryError, Store, insert
from rmtui.store.items import save_previews
from rmtui.store.packing import PackingStore, Row, table_names, within_memory
from rmtui.store.runs import list_runs

_BYTES_PER_WRITE = 4 * 2**20
_LARGEST_PREVIEW = 2**21
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, QueryError)
"""What rows of the wrong shape lead to, although their hash is right."""


def _check_room(pack: PackReader, out: Path) -> None:
    free = shutil.disk_usage(next(place for place in out.parents if place.exists())).free
    if pack.size > free:
        raise InputError(
            f"{pack.path} is too large for this disk: it needs {megabytes(pack.size)}, and "
            f"{megabytes(free)} are free. Free some space, or give --out a folder on another disk."
        )


def _write_files(pack: PackReader, draft: Path) -> Iterator[Progress]:
    names = pack.names("images") + pack.names("models")
    for done, name in enumerate(names, 1):
        (path := draft / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.writelines(pack.chunks(name))
        yield Progress("Files", done, len(names))
    try:
        for name in pack.names("images"):
            image_size(Image(str(draft / name), PurePosixPath(name).stem))
        for folder in draft.glob("models/*"):
            _check_model(pack, folder)
    except InputError as error:
        raise PackError(pack.path, str(error).replace(f"{draft}/", "").rstrip(".")) from error


def _check_model(pack: PackReader, folder: Path) -> None:
    manifest = Bundle.open(folder).manifest
    names = {path.name for path in folder.iterdir()} - {MANIFEST, VERIFICATION}
    if manifest.files != {name: pack.index.files[f"models/{folder.name}/{name}"] for name in names}:
        raise ValueError(f"the files of {folder.name} are not those of its manifest")
    if any(map(leads_out, [manifest.source, *manifest.inputs.values()])):
        raise ValueError(f"the manifest of {folder.name} has a path")


def _batches(pack: PackReader, name: str) -> Iterator[list[Row]]:
    rows, size = [], 0
    for line in pack.chunks(name, lines=True):
        rows.append(json.loads(line))
        if (size := size + len(line)) > _BYTES_PER_WRITE:
            yield rows
            rows, size = [], 0
    yield rows


def _write_tables(pack: PackReader, empty: Store, arrival: Arrival) -> Iterator[Progress]:
    """Into the schema that they came from, from which the migrations then take them."""
    names = pack.names("tables")
    with empty.kept_open(writing=True) as store:
        with store.read() as connection:
            known = table_names(connection)
        for done, name in enumerate(names, 1):
            if (table := PurePosixPath(name).stem) not in known:
                raise ValueError(f"it has a table {table!r}")
            for rows in filter(None, _batches(pack, name)):
                with store.write_part() as connection:
                    insert(connection, table, [arrival.row(table, row) for row in rows])
            yield Progress("Tables", done, len(names))


def _write_previews(pack: PackReader, store: Store) -> None:
    names = pack.names("previews")
    for start in range(0, len(names), 200):
        jpegs = {
            PurePosixPath(name).stem: pack.whole(name, _LARGEST_PREVIEW)
            for name in names[start : start + 200]
        }
        # Pillow would take whatever else it knows, and starts a program for some of that.
        if not all(jpeg.startswith(b"\xff\xd8\xff") for jpeg in jpegs.values()):
            raise ValueError("a preview is not a JPEG")
        with store.write_part() as connection:
            save_previews(connection, jpegs)


def _write_store(pack: PackReader, path: Path, out: Path, limited: bool) -> Iterator[Progress]:
    path.unlink(missing_ok=True)  # from a try that had too little memory
    yield from _write_tables(pack, PackingStore(path, limited, pack.index.schema), Arrival(out))
    _write_previews(pack, PackingStore(path, limited))


def unpack(file: Path, out: Path) -> Generator[Event, None, list[str]]:
    """Returns the names of the runs. The folder appears whole, or not at all."""
    out = out.expanduser().resolve()
    with reading(file.expanduser()) as pack:
        _check_room(pack, out)
        with new_data_folder(out) as draft:
            path = draft.path / default_store().name
            try:
                yield from _write_files(pack, draft.path)
                yield from within_memory(partial(_write_store, pack, path, out))
                with (store := open_store(path)).write():  # which migrates, and adds the headlines
                    pass
                names = [run.name for run in list_runs(store)]
                if not names or len(set(names)) < len(names):
                    raise ValueError("it has no runs, or two of one name")
            except _MALFORMED as error:
                raise PackError(pack.path, error) from error
    return names
