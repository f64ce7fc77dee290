"""What becomes of a table's row when it leaves a store, and when it arrives in another.

In a pack, every path that rmtui would follow is `data/NAME`, `images/NAME` or `models/NAME`.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path, PurePath
from typing import Any

from rmtui.data.recipes.recipe import Recipe
from rmtui.items import digest
from rmtui.kernels.address import is_address
from rmtui.runs.locating import Stated, UsedModel, with_models
from rmtui.scorers.baselines import PREFIX
from rmtui.scorers.spec import ScorerSpec
from rmtui.sharing.archive import IMAGE_ENDINGS, NAME, SHA256
from rmtui.sharing.privacy import Scrubber, leads_out
from rmtui.store.items import item_of
from rmtui.store.packing import TABLES, Row
from rmtui.store.runs import Run

_PLACE = re.compile(rf"(?:data|images|models)/{NAME}")


def scorers_in(settings: Any, identity: Any) -> list[dict[str, Any]]:
    """A run's own `scorer` with its `identity`, and those of a jury's members."""
    own = [{"scorer": settings["scorer"], "identity": identity}] if "scorer" in settings else []
    return [*own, *settings.get("jury", {}).get("scorers", ())]


def _move_data(settings: Any, place: Callable[[str], str]) -> None:
    for record in (settings[key] for key in ("reading", "import") if key in settings):
        record["files"] = list(map(place, record["files"]))
        record["image_root"] = None
    # They name a checkpoint and training prompts, which no pack holds.
    settings.get("optimisation", {}).pop("options", None)


def _image_parts(item: Row) -> Iterator[dict[str, Any]]:
    turns = [
        *item["messages"],
        *(m for each in item["response_messages"] or () for m in each or ()),
    ]
    contents = [*(turn["content"] for turn in turns), *(item["response_parts"] or ())]
    return (part for content in contents for part in content if part["type"] != "text")


def _each(change: Callable[[str], str], value: Any) -> Any:
    return list(map(change, value)) if isinstance(value, list) else value and change(value)


def image_name(hash: str, path: str) -> str:
    ending = PurePath(path).suffix.lower()
    return f"images/{hash}{ending if ending in IMAGE_ENDINGS else ''}"


class Departure:
    """`images` has the name in the pack of each image that has a hash."""

    def __init__(self, runs: Sequence[Run], scrubber: Scrubber, images: Mapping[str, str]) -> None:
        self.scrubber, self._images = scrubber, images
        self._models: dict[str, str] = {}
        self._hashes: dict[str, str] = {}
        """Those that changed, because an image that was never found is known by its path."""
        self._shown: dict[str, set[str]] = {run.dataset: set() for run in runs}
        for run in runs:
            for each in scorers_in(run.settings, run.identity):
                if stated := each["scorer"].get("recipe"):
                    names = [*(recipe := Recipe(**stated)).columns, *recipe.rubric_columns]
                    self._shown[run.dataset].update(map(str.casefold, names))

    def _name(self, path: str) -> str:
        name = re.sub(r"[^\w.-]+", "-", self.scrubber.prose(PurePath(path).name))
        return name[-60:].lstrip(".-") or "unnamed"

    def _data(self, path: str) -> str:
        return f"data/{self._name(path)}"

    def model(self, model: UsedModel) -> str:
        key = digest(model.identity)[:8]
        name = self._name(model.folder).removesuffix(f"-{key}")
        return self._models.setdefault(key, f"models/{name}-{key}")

    def _image(self, key: str) -> str:
        return key if key in self._images or not leads_out(key) else self.scrubber.path(key)

    def row(self, table: str, row: Row) -> Row:
        scrubber, about = self.scrubber, TABLES[table]
        for change, names in ((scrubber.prose, about.prose), (scrubber.value, about.values)):
            row |= {name: _each(change, row[name]) for name in names.split()}
        match table:
            case "items":
                self._item(row)
            case "images":
                key = self._image(row["image"])
                row = {"image": key, "path": self._images.get(key, key)}
            case "runs":
                self._run(row["settings"], row["identity"])
                row |= {name: scrubber.record(row[name]) for name in ("identity", "settings")}
            case "sources":
                row["path"] = ":".join(map(self._data, filter(None, row["path"].split(os.pathsep))))
            case "reviews":
                row["reviewer"] = scrubber.reviewer(row["reviewer"])
            case "variants" if row["variant"].startswith("image-"):
                row["change"] = "\n".join(map(scrubber.path, row["change"].splitlines()))
            case "slots":
                row["source"] = None
        for name in row.keys() & {"item", "preferred"} if self._hashes else ():
            row[name] = _each(lambda old: self._hashes.get(old, old), row[name])
        return row

    def _item(self, row: Row) -> None:
        row["extra"] = self.scrubber.columns(row["extra"], self._shown[row["dataset"]])
        keys = list(map(self._image, row["images"]))
        old = item_of(row) if keys != row["images"] else None
        for part in _image_parts(row):
            part["path"] = self._images[part["hash"]] if part["hash"] else self._image(part["path"])
        if old:
            new = item_of(row)
            row |= {"images": keys, "cluster": new.cluster}
            self._hashes |= zip(old.response_hashes, new.response_hashes, strict=True)
            self._hashes[row["item"]] = new.hash

    def _run(self, settings: Any, identity: Any) -> None:
        _move_data(settings, self._data)
        for each in scorers_in(settings, identity):
            stated = each["scorer"]
            stated |= with_models(stated, each["identity"], self.model)
            if is_address(stated.get("model", "")):  # another machine has something else there
                del stated["model"]


def _require(condition: object, what: str, value: object) -> None:
    if not condition:
        raise ValueError(f"it has {value!r} for {what}")


class Arrival:
    """Trusts nothing in a row, and raises a ValueError if it could lead out of the `folder`.

    The rows are those of the pack's own schema, so a rule stays when its column is renamed.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _place(self, name: str) -> str:
        _require(_PLACE.fullmatch(name), "a path", name)
        return os.path.join(self._folder, *name.split("/"))

    def _image(self, hash: str | None, path: str) -> str:
        if hash is None:  # which is never read
            _require(not leads_out(path), "an image", path)
            return path
        _require(re.fullmatch(SHA256, hash), "an image's hash", hash)
        return self._place(path)

    def _scorer(self, stated: Stated) -> Stated:
        _require(stated.keys() <= {f.name for f in fields(ScorerSpec)}, "a scorer", [*stated])
        if "recipe" in stated:  # a text would be taken for a file's name
            Recipe(**stated["recipe"])
        roles = stated.keys() & {"model", "reference", "refine"}
        if stated.get("model", "").startswith(PREFIX):
            _require(re.fullmatch(rf"{PREFIX}\w+", stated["model"]), "a model", stated["model"])
            roles.remove("model")
        return {role: _each(self._place, stated[role]) for role in roles}

    def row(self, table: str, row: Row) -> Row:
        match table:
            case "items":
                for part in _image_parts(row):
                    part["path"] = self._image(part["hash"], part["path"])
            case "images":
                hash = None if row["image"] == row["path"] else row["image"]
                row = {"image": row["image"], "path": self._image(hash, row["path"])}
            case "runs":  # its id is part of the names of its journal and its checkpoints
                _require(re.fullmatch("[0-9a-f]{16}", row["run_id"]), "a run's id", row["run_id"])
                _move_data(row["settings"], self._place)
                for each in scorers_in(row["settings"], row["identity"]):
                    each["scorer"] |= self._scorer(each["scorer"])
            case "sources":
                places = map(self._place, filter(None, row["path"].split(":")))
                row["path"] = os.pathsep.join(places)
            case "slots":
                row["source"] = None
        return row
