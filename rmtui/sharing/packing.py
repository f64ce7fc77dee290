"""Writes a pack, whole or not at all."""

import json
import os
from collections.abc import Generator, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from rmtui.bundle import MANIFEST, VERIFICATION, Bundle
from rmtui.errors import InputError
from rmtui.events import Event, Note, Progress
from rmtui.files import is_stream
from rmtui.items import digest
from rmtui.runs.saving import check_result_file, drafted_result
from rmtui.sharing.archive import PackWriter, file_chunks, writing
from rmtui.sharing.contents import Contents
from rmtui.sharing.privacy import Scrubber
from rmtui.store.database import Store
from rmtui.store.packing import TABLES, PackingStore, Share, within_memory
from rmtui.store.runs import read_runs


def check_pack_file(out: Path, store: Store) -> None:
    if is_stream(out):
        raise InputError(f"{out} is not a file, so a pack could be left half written. Name one.")
    check_result_file(out, store=store)


def _copy(writer: PackWriter, name: str, path: Path, expected: str | None) -> None:
    """What has another hash is another file, whatever a link or a manifest says."""
    if path.is_file():
        with path.open("rb") as file:
            if writer.add(name, file_chunks(file)) == expected:
                return
    raise InputError(
        f"{path} is missing, or is not the file that the run used, so nothing was written. "
        "Put that file back."
    )


def _add_model(writer: PackWriter, name: str, bundle: Bundle, scrubber: Scrubber) -> None:
    """Without what `verify` keeps of the data that it was given."""
    files = bundle.manifest.files
    for file, expected in files.items():
        _copy(writer, f"{name}/{file}", bundle.path(file), expected)
    records = {MANIFEST: asdict(bundle.manifest)}
    if outcome := bundle.verification():
        records[VERIFICATION] = outcome | {"files": files}
    for file, record in records.items():
        writer.add(f"{name}/{file}", [json.dumps(scrubber.record(record), indent=2).encode()])


def _add_all(writer: PackWriter, store: Store, contents: Contents) -> Iterator[Progress]:
    runs, departure = contents.runs, contents.departure
    with store.read() as connection:
        now = read_runs(connection, [run.run_id for run in runs], by="run_id")
        if {(r.name, r.updated) for r in now} != {(r.name, r.updated) for r in runs}:
            raise InputError("A run has changed since it was listed. Pack it again.")
        share = Share(connection, runs)
        for done, table in enumerate(TABLES, 1):
            writer.add_table(table, (departure.row(table, row) for row in share.rows(table)))
            yield Progress("Tables", done, len(TABLES))
        for key, jpeg in share.previews([image.key for image in contents.images.values()]):
            writer.add(f"previews/{key}.jpg", [jpeg])
    for done, (name, image) in enumerate(contents.images.items(), 1):
        _copy(writer, name, Path(image.path), image.hash)
        yield Progress("Images", done, len(contents.images))
    for done, (name, bundle) in enumerate(contents.models.items()):
        yield Progress("Models", done, len(contents.models))
        _add_model(writer, name, bundle, departure.scrubber)


def _write(store: Store, contents: Contents, out: Path, limited: bool) -> Iterator[Event]:
    private = [folder + os.sep for folder in contents.private]
    with (
        drafted_result(out, digest(out.name), store, ()) as draft,
        writing(draft, private) as writer,
    ):
        yield from _add_all(writer, PackingStore(store.path, limited), contents)
    if mentions := writer.mentions:
        name, folder = next(iter(mentions.items()))
        more = f", and so do {len(mentions) - 1:,} more files" * (len(mentions) > 1)
        yield Note(
            f"In the pack, {name} mentions {folder}{more}. That is part of what a model read, "
            "wrote or is, and the scores rest on it. Look at it before you pass the pack on.",
            warning=True,
        )


def write_pack(store: Store, contents: Contents, out: Path) -> Generator[Event, None, None]:
    yield from within_memory(partial(_write, store, contents, out))
