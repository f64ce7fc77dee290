"""What a pack will hold, which is shown before anything is written."""

import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from re import fullmatch
from typing import Any

from rmtui.bundle import Bundle
from rmtui.data.images import image_size
from rmtui.data.writing import Roots
from rmtui.errors import InputError
from rmtui.events import Event, Progress
from rmtui.items import Image
from rmtui.pages.model import Page, Section, Table
from rmtui.pages.wording import counted, megabytes
from rmtui.places import home
from rmtui.runs.image_roots import image_roots
from rmtui.runs.locating import UsedModel, find_bundle, models_of
from rmtui.runs.repeating import members_of
from rmtui.runs.stored_scorer import lost_model
from rmtui.sharing.archive import MODEL_FILE
from rmtui.sharing.privacy import Scrubber
from rmtui.sharing.rows import Departure, image_name, scorers_in
from rmtui.store.database import Store
from rmtui.store.items import locate_images
from rmtui.store.journal import Journal
from rmtui.store.packing import TABLES, Share
from rmtui.store.runs import Run, find_runs, hold_run, list_runs
from rmtui.store.sweeps import load_slots

_SHOWN = {
    "items": "item",
    "reviews": "review",
    "variants": "probe variant",
    "explanations": "explanation",
}
_MOST_FOLDERS = 5


@dataclass
class Contents:
    runs: Sequence[Run]
    departure: Departure
    private: Sequence[str]
    """Folders of this machine that a text, an image or a model might mention."""
    rows: dict[str, int]
    reviewers: dict[str, str]
    images: dict[str, Image] = field(default_factory=dict)
    models: dict[str, Bundle] = field(default_factory=dict)
    """Both by their names in the pack."""
    warnings: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {
            "runs": [self.departure.scrubber.prose(run.name) for run in self.runs],
            "rows": {table: count for table, count in self.rows.items() if count},
            "images": [image.path for image in self.images.values()],
            "models": [str(bundle.folder) for bundle in self.models.values()],
            "reviewers": self.reviewers,
            "warnings": self.warnings,
        }

    def _lines(self) -> Iterator[list[str]]:
        for run, name in zip(self.runs, self.as_json()["runs"], strict=True):
            words = f"{run.name}, as {name}" if name != run.name else name
            yield ["run", f"{words} ({run.done:,} of {counted(run.selected, 'item')} done)", ""]
        counts = (counted(self.rows[t], noun) for t, noun in _SHOWN.items() if self.rows[t])
        yield ["data", ", ".join([*counts, "recipes, results and findings"]), ""]
        for name, pseudonym in self.reviewers.items():
            yield ["reviewer", f"{name}, as {pseudonym}", ""]
        for folder, paths in _by_folder([image.path for image in self.images.values()]).items():
            size = megabytes(sum(map(os.path.getsize, paths)))
            yield ["images", f"{len(paths):,} from {folder}", size]
        for bundle in self.models.values():
            yield ["model", str(bundle.folder), megabytes(bundle.size)]

    def page(self) -> Page:
        table = Table(["holds", "what", "size"], list(self._lines()), left=2)
        return Page("", "", [Section("", tables=[table])], self.warnings)


def _by_folder(paths: Sequence[str]) -> dict[str, list[str]]:
    """The deepest folders go up into their parents, until few are left."""
    folders = {path: Path(os.path.realpath(path)).parent.parts for path in paths}
    depth = max(map(len, folders.values()), default=0)
    while depth > 1 and len({parts[:depth] for parts in folders.values()}) > _MOST_FOLDERS:
        depth -= 1
    found: dict[str, list[str]] = {}
    for path, parts in folders.items():
        found.setdefault(os.path.join(*parts[:depth]), []).append(path)
    return found


def _chosen(store: Store, names: Sequence[str]) -> list[Run]:
    """A sweep's name stands for its runs, and a jury brings its members."""
    known = list_runs(store)
    found: list[Run] = []
    for name in names:
        cells = set()
        if known and not any(run.name == name for run in known):
            with store.read() as connection:
                cells = {slot.run_id for slot in load_slots(connection, name)}
        found += [run for run in known if run.run_id in cells] or find_runs(store, [name])
    for jury in found:  # which grows, since a member can be a jury
        members = members_of(jury) if jury.is_jury else ()
        found += [run for run in members if run and run.run_id != jury.run_id]
    return list({run.run_id: run for run in found}.values())


def _models(run: Run) -> Iterator[UsedModel]:
    for each in scorers_in(run.settings, run.identity):
        yield from models_of(each["scorer"], each["identity"])


def _bundle(run: Run, model: UsedModel) -> Bundle:
    if not (bundle := find_bundle(model, run.store)):
        raise InputError(f"{lost_model(run, model)}\nOr leave out --with-model.")
    if stray := [name for name in bundle.manifest.files if not fullmatch(MODEL_FILE, name)]:
        raise InputError(
            f"The manifest in {bundle.folder} lists {stray[0]!r}, which is no file of a model. "
            "Export the model again, or leave out --with-model."
        )
    return bundle


def _private(store: Store, runs: Sequence[Run]) -> list[str]:
    data = (path for run in runs for path in filter(None, run.data_path.split(os.pathsep)))
    models = (model.folder for run in runs for model in _models(run))
    folders = {home().absolute(), store.path.parent, *(Path(p).parent for p in (*data, *models))}
    deep = {folder for folder in folders if len(folder.parts) > 2} | {Path.home()}
    return sorted(str(folder) for folder in deep if folder.name)


def plan_pack(
    store: Store, names: Sequence[str], with_model: bool = False, roots: Sequence[Path] = ()
) -> Generator[Event, None, Contents]:
    for run in _chosen(store, names):
        if (journal := Journal(store, run.run_id)).path.exists() or run.status == "running":
            with hold_run(store, run.name):
                journal.flush()
    runs = _chosen(store, names)
    with store.read() as connection:
        share = Share(connection, runs)
        keys, reviewers = share.distinct("images", "image"), share.distinct("reviews", "reviewer")
        paths = locate_images(connection, keys, runs[0].data_path)
        rows, others = {table: share.count(table) for table in TABLES}, share.other_runs()
    private = _private(store, runs)
    scrubber = Scrubber([*private, os.getcwd(), *map(os.path.dirname, paths.values())])
    images = {key: image_name(key, path) for key, path in paths.items() if key != path}
    departure = Departure(runs, scrubber, images)
    pseudonyms = {name: scrubber.reviewer(name) for name in reviewers}
    contents = Contents(runs, departure, private, rows, pseudonyms)
    for name, count in Counter(contents.as_json()["runs"]).items():
        if count > 1:
            raise InputError(f"Without paths and logins, two runs are named {name!r}. Rename one.")
    for run in runs if with_model else ():
        contents.models |= {departure.model(model): _bundle(run, model) for model in _models(run)}
    problems, own = [], Roots(image_roots(runs, roots))
    for done, (key, path) in enumerate(paths.items(), 1):
        try:
            image_size(image := Image(path, key if key in images else None))
        except InputError as error:
            problems.append(error)
        else:
            own.require(image)
            contents.images[images[key]] = image
        yield Progress("Checking images", done, len(paths))
    if problems:
        contents.warnings.append(f"Left out: {counted(len(problems), 'image')}. {problems[0]}")
    if others:
        words = f"Left out: findings that also rest on {', '.join(others)}."
        contents.warnings.append(f"{words} Name those runs too, to take them along.")
    return contents
