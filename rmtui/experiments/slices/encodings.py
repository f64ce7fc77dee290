"""Clusters of a run's prompts and images, as its own model encodes them."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from rmtui.errors import EngineError, InputError
from rmtui.events import Event
from rmtui.experiments.slices.analysis import FEWEST, Candidate
from rmtui.experiments.slices.candidates import of_encodings
from rmtui.items import Image, Item, Message, digest
from rmtui.kernels.backend import capabilities
from rmtui.pages.wording import counted
from rmtui.runs.driver import Driver
from rmtui.runs.locating import models_of, unchanged_bundle
from rmtui.runs.stored_scorer import lost_model, spec_of
from rmtui.scorers.hidden import backbone_setup
from rmtui.scorers.hosted import HostedScorer
from rmtui.scorers.planned import PlannedScorer
from rmtui.scorers.spec import Setup, resolve
from rmtui.store.database import Store
from rmtui.store.loading import StoredRun
from rmtui.store.runs import Run
from rmtui.training.examples import Backbone

_ENDS = 200
"""Characters from each end of a long prompt. The first are often the same in all."""
_VERSION = ("slices 1",)
"""Stands for a response in the cache's keys. Change it when an encoding does."""
_NONE = "Clusters of similar prompts and images were not searched"
Places = Mapping[str, list[int]]
"""By a prompt, or by an image's key, the places of its items."""


def _build_encoder(setup: Setup) -> PlannedScorer[Any, Any]:
    from rmtui.experiments.slices.encoders import CausalEncoder, TwoTowerEncoder

    return (TwoTowerEncoder if capabilities(setup.bundle).two_towers else CausalEncoder)(setup)


def _setup(run: Run) -> Setup:
    spec = spec_of(run)
    if not (spec and (models := models_of(spec.stated(), run.identity))):
        raise InputError("This run has no bundle of a model to encode them with.")
    if not (bundle := unchanged_bundle(spec.model, models[0].identity)):
        raise InputError(lost_model(run, models[0]))
    backend = capabilities(bundle)
    if not (backend.two_towers or backend.hidden_states):
        raise InputError(f"This is {backend.model}, which gives no encodings.")
    bundle.check()
    return resolve(replace(spec, refine=None)) if backend.two_towers else backbone_setup(spec)


def _distinct(names: Iterable[Iterable[str]]) -> Places:
    """In a random order, which more items do not disturb."""
    found = defaultdict(list)
    for place, several in enumerate(names):
        for name in several:
            found[name].append(place)
    return {name: found[name] for name in sorted(found, key=digest)}


def _ends(prompt: str) -> str:
    return prompt if len(prompt) <= 2 * _ENDS else f"{prompt[:_ENDS]} … {prompt[-_ENDS:]}"


def clusters(
    store: Store, run: Run, rows: Sequence[int], prompts: Sequence[str], limit: int
) -> Generator[Event, None, tuple[list[Candidate], list[str]]]:
    """Of up to `limit` prompts and as many images, with notes on what was left out."""
    if not limit:
        return [], [f"{_NONE}, as asked."]
    found: list[Candidate] = []
    notes: list[str] = []
    try:
        setup = _setup(run)
        with store.read() as connection:
            stored = StoredRun(connection, run)
            sees = setup.bundle.manifest.vision and not setup.spec.no_images
            keys = stored.image_keys() if sees else {}
            images = _distinct(keys.get(row, ()) for row in rows)
            shown = stored.items([rows[places[0]] for places in islice(images.values(), limit)])
        files = {image.key: image for item in shown for image in item.images}
        texts = _distinct([_ends(prompt)] if prompt.strip() else [] for prompt in prompts)
        if max(len(images), len(texts)) < 2 * FEWEST:
            raise InputError(f"There are fewer than {2 * FEWEST} different ones.")
        with closing(HostedScorer(setup, _build_encoder)) as encoder:
            backbone = Backbone(encoder, Driver(encoder))
            yield from backbone.driver.notes
            for kind, places in {"images": images, "prompts": texts}.items():
                parts = [files[n] if kind == "images" else n for n in islice(places, limit)]
                if len(places) >= 2 * FEWEST:
                    found += yield from _clusters(backbone, kind, parts, places, notes)
    except (InputError, EngineError) as error:
        notes.append(f"{'Not all clusters were searched' if found else _NONE}. {error}")
    return found, notes


def _clusters(
    backbone: Backbone, kind: str, parts: Sequence[str | Image], places: Places, notes: list[str]
) -> Generator[Event, None, list[Candidate]]:
    items = [
        Item(number, None, "", (Message("user", (part,)),), (_VERSION,), 0, (0,))
        for number, part in enumerate(parts)
    ]
    states = yield from backbone.read(items, f"Encoding {kind}")
    if len(places) > len(parts):
        notes.append(
            f"Clusters hold only a sample of {len(parts):,} of the {len(places):,} {kind}. "
            "Raise --limit for more."
        )
    if lost := list(states.refused.values()):
        count = counted(len(lost), kind.removesuffix("s"))
        notes.append(f"Clusters leave out {count} that could not be encoded: {lost[0].detail}")
    numbers, members = sorted(states.found), list(places.values())
    vectors = np.array([states.found[number][0] for number in numbers])
    return list(of_encodings(kind, vectors, [np.array(members[number]) for number in numbers]))
