"""A sweep's models: the checkpoints in a trainer's folder, their names, and their bundles."""

import filecmp
import os
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, TypeVar

from rmtui.bundle import MANIFEST
from rmtui.data.dataset import Dataset
from rmtui.data.recipes.recipe import Recipe, load_recipe
from rmtui.errors import InputError
from rmtui.events import Event
from rmtui.exporters.checkpoint import read_json
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.source import find_base, is_adapter
from rmtui.items import digest
from rmtui.kernels.address import is_address, loopback
from rmtui.runs.exported import export_once, model_files
from rmtui.scorers.baselines import PREFIX, Baseline
from rmtui.scorers.spec import ScorerSpec

_STEP = re.compile(r"(?:checkpoint|ckpt|step|epoch|iter)[-_=]?(\d+)", re.IGNORECASE)
_WEIGHTS = ("*.safetensors", "*model*.bin", "*head*.bin")
Named = TypeVar("Named", Dataset, Recipe)


def labels(usual: Mapping[PurePath, str]) -> dict[PurePath, str]:
    """Names for a table. Where two share their usual name, each gets enough of its path."""

    def label(path: PurePath, name: str) -> str:
        rivals = [other for other, theirs in usual.items() if theirs == name and other != path]
        for length in range(len(PurePath(name).parts), len(path.parts)) if rivals else ():
            if all(other.parts[-length:] != path.parts[-length:] for other in rivals):
                return "/".join(path.parts[-length:])
        return str(path) if rivals else name

    return {path: label(path, name) for path, name in usual.items()}


@dataclass(frozen=True)
class Entry:
    """A model as it was given, with the options that are its own."""

    model: str
    name: str | None = None
    recipes: Sequence[str | Recipe] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those of `ScorerSpec`."""
    export: Mapping[str, Any] = field(default_factory=dict)
    """Those of `ExportOptions`."""

    @classmethod
    def of(cls, spec: ScorerSpec) -> "Entry":
        options = replace(spec, recipe=None).stated()
        recipes = [spec.recipe] if spec.recipe else []
        return cls(os.fspath(options.pop("model")), None, recipes, options)


@dataclass(frozen=True)
class SweptModel:
    label: str
    source: str
    """A baseline's name, a server's address, or the path of a bundle or of what `export` takes."""
    entry: Entry = field(compare=False)
    training: str = ""
    """Names the folder that it shares with the other steps of its training."""
    step: int | None = None
    is_deleted: bool = False
    """An earlier sweep had this checkpoint, and its trainer has removed it since."""

    @property
    def is_baseline(self) -> bool:
        return self.source.startswith(PREFIX)

    @property
    def is_served(self) -> bool:
        return is_address(self.source)


def _is_model(folder: Path) -> bool:
    return any(os.path.isfile(folder / n) for n in (MANIFEST, "config.json", "adapter_config.json"))


def _step(path: Path) -> int | None:
    if numbers := _STEP.findall(path.name):
        return int(numbers[-1])
    with suppress(InputError, OSError, KeyError, TypeError, ValueError):
        return int(read_json(path / "trainer_state.json")["global_step"])
    return None


def _same_weights(first: Path, second: Path) -> bool:
    names = [path.name for pattern in _WEIGHTS for path in first.glob(pattern)]
    return filecmp.cmpfiles(first, second, names, shallow=False)[0] == names


def _checkpoints(folder: Path) -> list[Path]:
    """By step. The model that a trainer saves at its end comes last, unless it repeats the last."""
    if not folder.is_dir() or (folder / MANIFEST).is_file():
        return []
    whole = _is_model(folder)

    def counts(inner: Path) -> bool:
        if not inner.is_dir() or inner.name.startswith((".", "tmp-")):
            return False
        # One that was left half written is to show as a failure, and not to vanish.
        return bool(re.fullmatch(r"checkpoint-\d+", inner.name)) or (
            _is_model(inner) and (not whole or _step(inner) is not None)
        )

    found = sorted(filter(counts, sorted(folder.iterdir())), key=_place)
    return [*found, folder] if whole and found and not _same_weights(folder, found[-1]) else found


def _place(path: Path) -> float:
    step = _step(path)
    return float("inf") if step is None else step


def _inside(model: str, deleted: Mapping[Path, int | None]) -> Iterator[tuple[Path, Path | None]]:
    """Each model at this path, with the trainer's folder that holds it, if that is the path."""
    path = Path(os.path.abspath(Path(model).expanduser()))
    if not (model and path.exists()):
        raise InputError(
            f"--model {model} does not exist. Give a bundle, a checkpoint, a trainer's output "
            "folder, a server's address, or a baseline such as baseline:longer."
        )
    inside = _checkpoints(path)
    if gone := [inner for inner in deleted if inner.parent == path]:
        inside = [*gone, *(inside or filter(_is_model, [path]))]
        steps = {inner: deleted.get(inner) if inner in gone else _step(inner) for inner in inside}
        inside.sort(key=lambda inner: (inner == path, steps[inner] is None, steps[inner]))
    yield from ((inner, path if inside else None) for inner in inside or [path])


def _usual_name(path: Path, folder: Path | None, name: str | None = None) -> str:
    if folder is None:
        return name or path.name
    return f"{name or folder.name}/{'final' if path == folder else path.name}"


def _unstored(entry: Entry) -> SweptModel:
    """A baseline or a server."""
    if not entry.model.startswith(PREFIX):
        # `loopback` refuses an address that holds a key, before anything shows or stores it.
        address, (_, mark, name) = loopback(entry.model), entry.model.partition("#")
        label = entry.name or entry.options.get("served_model") or name or address
        return SweptModel(label, address + mark + name, entry)
    if entry.recipes or entry.options or entry.export:
        raise InputError(f"{entry.model} is no model, and takes no options. Leave them out.")
    source = Baseline(ScorerSpec(entry.model)).about.model
    return SweptModel(entry.name or source, source, entry)


def find_models(
    given: Sequence[str | Entry], earlier: Mapping[Path, int | None] | None = None
) -> list[SweptModel]:
    """In the order given, and each once. `earlier` has the steps of those swept before."""
    deleted = {path: step for path, step in (earlier or {}).items() if not os.path.exists(path)}
    entries = [Entry(each) if isinstance(each, str) else each for each in given]
    stored = [e.model for e in entries if not (e.model.startswith(PREFIX) or is_address(e.model))]
    inside = {model: list(_inside(model, deleted)) for model in stored}
    # The name within a trainer's folder prevails over that of a checkpoint which is given too.
    unnamed = [pair for e in entries if not e.name for pair in inside.get(e.model, ())]
    folders = dict(unnamed) | {path: folder for path, folder in unnamed if folder}
    names = labels({path: _usual_name(path, folder) for path, folder in folders.items()})
    homes = {path: folder or path.parent for pairs in inside.values() for path, folder in pairs}
    trainings = labels({home: home.name for home in homes.values()})

    def models(entry: Entry) -> Iterator[SweptModel]:
        if entry.model not in inside:
            yield _unstored(entry)
        for path, folder in inside.get(entry.model, ()):
            label = _usual_name(path, folder, entry.name) if entry.name else names[path]
            training = entry.name or trainings[homes[path]]
            step = deleted[path] if path in deleted else _step(path)
            yield SweptModel(label, str(path), entry, training, step, path in deleted)

    found: dict[str, SweptModel] = {}
    for model in (model for entry in entries for model in models(entry)):
        first = found.setdefault(model.label, model)
        if (first, replace(first.entry, model="")) != (model, replace(model.entry, model="")):
            raise InputError(
                f"Two rows of the sweep would be called {model.label}. Give each a `name`."
            )
    return list(found.values())


def model_hash(model: SweptModel) -> str:
    if model.is_baseline or model.is_served:
        return model.source
    if is_adapter(source := Path(model.source)):
        try:
            find_base(source, fetch=False)
        except InputError as error:
            remedy = f"A sweep fetches nothing: run `rmtui export` on {source} once."
            raise InputError(f"{error} {remedy}") from error
    return digest(model_files(source))


def bundle_of(model: str, options: ExportOptions, spec: ScorerSpec) -> Generator[Event, None, str]:
    """What to give a scorer. `spec` says how a quantised export is calibrated."""
    source = Path(model).expanduser()
    if model.startswith(PREFIX) or is_address(model) or (source / MANIFEST).is_file():
        return model
    if not source.exists():  # or it might be taken for a name on the hub
        raise InputError(f"{model} does not exist. Give a bundle or a checkpoint.")
    from rmtui.models.calibrate.calibrating import Calibrator  # slow to import

    name = source.name if _step(source) is None else f"{source.parent.name}-{source.name}"
    calibration = options.quant and [spec.kind, spec.image_size, spec.no_images]
    bundle = yield from export_once(source, name, options, Calibrator(spec), calibration)
    return str(bundle.folder)


def _by_label(by_path: Mapping[PurePath, Named]) -> dict[str, Named]:
    names = labels({path: each.name for path, each in by_path.items()})
    return {names[path]: each for path, each in by_path.items()}


def named_data(datasets: Sequence[Dataset]) -> dict[str, Dataset]:
    """Each once. One file that is read in two ways is two."""
    found: dict[PurePath, Dataset] = {}
    for number, each in enumerate(datasets, 1):
        numbered = PurePath(f"{number}/{each.name}")
        first = found.setdefault(PurePath(each.path or numbered), each)
        if (first.name, first.hash, first.rules) != (each.name, each.hash, each.rules):
            found[numbered] = each
    return _by_label(found)


def named_recipes(given: Sequence[str | Recipe]) -> dict[str, Recipe]:
    pairs = ((r.name, r) if isinstance(r, Recipe) else (r, load_recipe(r)) for r in given)
    return _by_label({Path(name): recipe for name, recipe in pairs})
