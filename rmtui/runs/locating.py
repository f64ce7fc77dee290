"""Finds a run's models by their content, so that moving a folder breaks nothing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from os import fsdecode, fsencode
from os.path import isfile, join
from pathlib import Path
from typing import Any, NamedTuple

from rmtui.bundle import MANIFEST, Bundle
from rmtui.errors import InputError
from rmtui.files import write_whole
from rmtui.identity import Identity
from rmtui.items import digest
from rmtui.moved import places_for, subfolders
from rmtui.places import models_folder, sightings_folder
from rmtui.scorers.identity import model_identity
from rmtui.scorers.protocol import ScorerInfo
from rmtui.store.runs import Run

Stated = Mapping[str, Any]
"""A `ScorerSpec` as a run stores it."""


class UsedModel(NamedTuple):
    role: str
    folder: str
    identity: Identity


def with_models(stated: Stated, identity: Identity, place: Callable[[UsedModel], str]) -> Stated:
    """With each of its bundles where `place` says. A baseline or a server has none."""
    found = dict(stated)
    for role in ("model", "reference"):
        if role in stated and isinstance(own := identity.get(role), dict) and "bos" in own:
            found[role] = place(UsedModel(role, stated[role], own))
    if "refine" in stated:
        exact = zip(stated["refine"], identity["refine"], strict=False)
        found["refine"] = [place(UsedModel("--refine bundle", *each)) for each in exact]
    return found


def models_of(stated: Stated, identity: Identity) -> list[UsedModel]:
    found = []

    def note(model: UsedModel) -> str:
        found.append(model)
        return model.folder

    with_models(stated, identity, note)
    return found


def unchanged_bundle(folder: str, identity: Identity) -> Bundle | None:
    """The model with that identity, if that is what the folder holds."""
    with suppress(InputError, OSError, AttributeError):
        bundle = Bundle.open(Path(folder))
        if digest(model_identity(bundle)) == digest(identity):
            return bundle
    return None


def remember_models(about: ScorerInfo) -> None:
    """So that every other run of these models finds them too, in whichever store."""
    for model in models_of(about.settings.get("scorer", {}), about.identity):
        with suppress(OSError):  # a read-only home
            write_whole(sightings_folder() / digest(model.identity), fsencode(model.folder))


def _candidates(model: UsedModel, store: str) -> Iterator[str]:
    yield model.folder
    if store:
        yield from subfolders(Path(store).parent / models_folder().name)
    yield from subfolders(models_folder())
    with suppress(OSError):
        yield fsdecode((sightings_folder() / digest(model.identity)).read_bytes())
    yield from places_for(model.folder, store)


def find_bundle(model: UsedModel, store: str) -> Bundle | None:
    """By the hashes in its manifest. Whoever loads it checks its files against those."""
    folders = (each for each in _candidates(model, store) if isfile(join(each, MANIFEST)))
    return next(filter(None, (unchanged_bundle(each, model.identity) for each in folders)), None)


def located(run: Run) -> Stated:
    """The run's scorer, with its models where they are now. A lost one keeps its old folder."""

    def place(model: UsedModel) -> str:
        return str(bundle.folder) if (bundle := find_bundle(model, run.store)) else model.folder

    return with_models(run.settings.get("scorer", {}), run.identity, place)
