"""What an installation holds: its runs, bundles, caches and recipes, each as one table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from rmtui.bundle import MANIFEST, Bundle
from rmtui.data.recipes.recipe import builtin_recipes, load_recipe
from rmtui.errors import InputError
from rmtui.kernels.worker import isolated
from rmtui.models.caches import CACHES, cache_size
from rmtui.pages.model import Page, Section, Table
from rmtui.pages.wording import megabytes
from rmtui.places import cache_folder, models_folder
from rmtui.runs.locating import located
from rmtui.runs.stored_scorer import recipe_of
from rmtui.store.database import Store
from rmtui.store.runs import Run, list_runs

_RUN_FIELDS = ("model", "kind", "data", "status", "device", "done", "selected")
_MODEL_FIELDS = ("model", "folder", "family", "quant")
_QUANTS = ("f16", "q8_0", "q4_k_m")
_ROOM = 1.2
"""The memory that a run takes, as a multiple of the weights: a rough allowance for its cache."""


@dataclass(frozen=True)
class Inventory:
    """`note` stands above the table, or alone where there is nothing to list."""

    records: Sequence[Mapping[str, Any]]
    table: Table
    note: str = ""

    def as_json(self) -> Sequence[Mapping[str, Any]]:
        return self.records

    def page(self) -> Page:
        tables = [self.table] if self.records else []
        return Page("", "", [Section("", [self.note] if self.note else [], tables)])


def run_inventory(store: Store) -> Inventory:
    records, rows = [], []
    for run in list_runs(store) if store.path.exists() else []:
        recipe = found.name if (found := recipe_of(run)) else None
        fields = {name: getattr(run, name) for name in _RUN_FIELDS}
        updated = f"{run.updated:%Y-%m-%dT%H:%M:%SZ}"
        records.append({"run": run.name, **fields, "updated": updated, "recipe": recipe})
        state = "" if run.status == "done" else f"/{run.selected:,} {run.status}"
        rows.append([run.name, run.model, recipe or run.kind, run.data, f"{run.done:,}{state}"])
    table = Table(["run", "model", "recipe", "data", "items"], rows, left=4, elided=(1, 3))
    none = f"{store.path} holds no runs yet. Start one with `rmtui run`."
    return Inventory(records, table, "" if records else none)


def model_inventory(store: Store) -> Inventory:
    records, rows = [], []
    for model in known_models(store):
        manifest, runs, size = model.bundle.manifest, len(model.runs), model.size
        words = [manifest.name, str(model.bundle.folder), manifest.family, manifest.quant]
        records.append(dict(zip(_MODEL_FIELDS, words, strict=True), runs=runs, bytes=size))
        rows.append([*words, str(runs), megabytes(size)])
    table = Table([*_MODEL_FIELDS, "runs", "size"], rows, left=4)
    none = "No models yet. A bundle from `rmtui export` is listed once a run has used it."
    return Inventory(records, table, "" if records else none)


def _gpu_memory() -> int:
    from rmtui.kernels.ggml_devices import find_devices

    return max((d.free_bytes for d in find_devices("auto")[0] if not d.shares_memory), default=0)


def machine_memory() -> int:
    """The most that can hold a model: a small card is sent the weights from the host."""
    return max(psutil.virtual_memory().total, isolated(_gpu_memory))


def published_inventory(memory: int) -> Inventory:
    from rmtui.exporters.published import entries  # other lists need none of the exporters
    from rmtui.kernels.memory import BITS, gigabytes

    records, rows = [], []
    for key, entry in entries().items():
        for name, billions in entry.hub.items():
            fitting = (q for q in _QUANTS if billions * 1e9 * BITS[q] / 8 * _ROOM <= memory)
            fits = None if entry.refused else next(fitting, None)
            about = {"kind": entry.kind, "images": entry.images, "checked": entry.checked}
            needs = {"prompt_at": entry.prompt_at or None, "refused": entry.refused or None}
            size = {"billions": billions, "fits_at": fits}
            records.append({"model": name, "entry": key, **size, **about, **needs})
            fitted = "" if entry.refused else fits or "no"
            rows.append([name, key, entry.checked or "refused", fitted, f"{billions:g}B"])
    note = (
        "Checked: the weights on which it was held to its authors' scoring. Fits: the most exact "
        f"--quant that about fits this machine's {gigabytes(memory)}."
    )
    return Inventory(
        records, Table(["model", "entry", "checked", "fits", "size"], rows, left=4), note
    )


def cache_inventory() -> Inventory:
    sizes = {name: cache_size(name) for name in CACHES}
    records = [{"cache": name, "bytes": size} for name, size in sizes.items()]
    rows = [[name, CACHES[name], megabytes(size)] for name, size in sizes.items()]
    table = Table(["cache", "holds", "size"], rows, left=2)
    return Inventory(records, table, f"In {cache_folder()}:")


def recipe_inventory() -> Inventory:
    recipes = sorted(map(load_recipe, builtin_recipes()), key=lambda recipe: recipe.kind)
    records = [{"recipe": r.name, "kind": r.kind, "description": r.description} for r in recipes]
    rows = [list(record.values()) for record in records]
    return Inventory(records, Table(["recipe", "--as", "what it does"], rows, left=3))


@dataclass(frozen=True)
class KnownModel:
    """A bundle in rmtui's own folder, or one that a stored run used."""

    bundle: Bundle
    runs: Sequence[Run]

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.bundle.own_files() if path.is_file())


def _runs_by_folder(store: Store) -> dict[Path, list[Run]]:
    users: dict[Path, list[Run]] = defaultdict(list)
    for run in list_runs(store) if store.path.exists() else []:
        scorer = located(run)
        for folder in {Path(scorer.get(role) or "") for role in ("model", "reference")}:
            if folder.is_absolute():  # a baseline's name is not
                users[folder].append(run)
    return users


def known_models(store: Store) -> list[KnownModel]:
    users = _runs_by_folder(store)
    installed = (manifest.parent.resolve() for manifest in models_folder().glob(f"*/{MANIFEST}"))
    found = []
    for folder in sorted({*installed, *users}):
        with suppress(InputError):  # moved or removed since the run
            found.append(KnownModel(Bundle.open(folder), users[folder]))
    return found


def find_model(store: Store, given: str) -> KnownModel:
    """By its folder, or else by a name that only one known bundle has."""
    folder = Path(given).expanduser()
    if not folder.exists():
        named = [model for model in known_models(store) if model.bundle.manifest.name == given]
        if len(named) > 1:
            folders = ", ".join(str(model.bundle.folder) for model in named)
            raise InputError(f"Several models are named {given!r}. Give one folder: {folders}")
        if not named:
            raise InputError(f"No model is named {given!r}. `rmtui models` lists them.")
        return named[0]
    bundle = Bundle.open(folder)
    return KnownModel(bundle, _runs_by_folder(store)[bundle.folder])


def require_idle(model: KnownModel) -> None:
    if busy := [run.name for run in model.runs if run.status == "running"]:
        raise InputError(f"The run {busy[0]!r} is using {model.bundle.folder}. Stop it first.")


def remove_model(model: KnownModel) -> list[str]:
    """Returns the names of the user's own files in the folder, which stay."""
    for path in model.bundle.own_files():
        path.unlink()
    model.bundle.remove_empty_folders()
    return sorted(path.name for path in model.bundle.folder.glob("*"))
