"""Draws up a curated set's card, and writes the set as a folder: pairs, images and card."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rmtui.data.writing import new_data_folder
from rmtui.errors import InputError
from rmtui.experiments.curation.checking import check_set
from rmtui.experiments.curation.filtering import refuse_same_scorer
from rmtui.experiments.curation.report import Card
from rmtui.experiments.curation.reviewing import (
    Survivor,
    load_survivors,
    under_pseudonyms,
    with_survivors,
)
from rmtui.pages import markdown
from rmtui.pages.wording import counted
from rmtui.runs.caveats import caveats
from rmtui.runs.image_roots import image_roots
from rmtui.store.curation import find_curation, load_pool
from rmtui.store.database import Store
from rmtui.store.loading import collector_paused
from rmtui.store.runs import find_run, find_runs


@collector_paused()
def build_card(
    store: Store,
    name: str,
    *,
    unreviewed: bool = True,
    min_reviews: int = 1,
    check: Sequence[str] = (),
    seed: int = 0,
) -> Card:
    """The set is the confirmed survivors, and with `unreviewed` also those that wait."""
    curation = with_survivors(store, name) if check else find_curation(store, name)
    ensemble = find_runs(store, curation.ensemble)
    labeller = find_run(store, curation.labeller) if curation.labeller else None
    insiders = [*ensemble, labeller] if labeller else ensemble
    outsiders = find_runs(store, dict.fromkeys(check))
    for run in outsiders:
        why = "helped to build this set, so it cannot check it."
        refuse_same_scorer(run, insiders, f"{why} Give --check a run of another model.")
    with store.read() as connection:
        pool = load_pool(connection, name)
        survivors = load_survivors(connection, curation, pool, min_reviews, ensemble[0].data_path)
        wanted = ("confirmed", "waiting") if unreviewed else ("confirmed",)
        pairs = [survivor for survivor in survivors if survivor.status in wanted]
        rows = {pair.item.row for pair in pairs}
        checks = [
            check_set(connection, ensemble[0], pool, rows, r, seed) for r in outsiders if rows
        ]
    warnings = [*curation.warnings, *caveats([*insiders, *outsiders])]
    for each in checks:
        warnings += each.warnings(insiders)
    if outsiders and not rows:
        warnings.append("The set has no pairs, so nothing was checked.")
    return Card(curation, ensemble, labeller, pool, survivors, pairs, min_reviews, checks, warnings)


def _labelled_row(record: dict[str, Any], pair: Survivor, card: Card) -> dict[str, Any]:
    """The item's row, with the set's label and where that came from."""
    candidate = pair.candidate
    if not pair.item.n_chosen:
        responses = record.pop("responses")
        record["chosen"], record["rejected"] = responses[::-1] if candidate.position else responses
    outcomes = zip(card.curation.ensemble, candidate.outcomes, strict=True)
    return record | {
        "model_labelled": candidate.model_labelled,
        "labelled_by": candidate.labelled_by,
        "verified": pair.status == "confirmed",
        "error_types": pair.error_types,
        "wrong_runs": [run for run, outcome in outcomes if outcome == "wrong"],
        "reviews": [
            {
                "reviewer": review.reviewer,
                "verdict": pair.verdicts[review.reviewer],
                "error_type": review.error_type,
                "note": review.note,
                "blind": review.blind,
            }
            for review in pair.reviews
        ],
    }


def _require_pairs(store: Store, card: Card) -> None:
    if card.pairs:
        return
    name = with_survivors(store, card.curation.name).name
    if waiting := card.review["waiting"]:
        raise InputError(
            f"No pair of {name!r} is verified yet; waiting for review: {waiting:,}. Review them "
            "with `rmtui curate review`, or add --unreviewed to write them marked as unverified."
        )
    raise InputError(
        f"Reviewers confirmed no label of {name!r}. Filter a larger pool, or lower --at-least."
    )


def write_set(
    store: Store, card: Card, folder: Path, *, notes: bool = False, roots: Sequence[Path] = ()
) -> Card:
    """The folder appears whole or not at all. Returns the card as it was written."""
    _require_pairs(store, card)
    survivors = under_pseudonyms(card.survivors, notes=notes)
    rows = {pair.item.row for pair in card.pairs}
    card = replace(card, survivors=survivors, pairs=[s for s in survivors if s.item.row in rows])
    with new_data_folder(folder, image_roots(card.ensemble[:1], roots)) as draft:
        draft.write(_labelled_row(draft.row(pair.item), pair, card) for pair in card.pairs)
        if lost := len(draft.missing_images):
            warning = (
                f"{counted(lost, 'image')} could not be copied, and the rows name the old "
                "paths. Run any model on the pool where it lies now, then write again."
            )
            card = replace(card, warnings=[*card.warnings, warning])
        (draft.path / "README.md").write_text(markdown.render(card.page()), "utf-8")
        (draft.path / "card.json").write_text(json.dumps(card.as_json(), indent=2) + "\n", "utf-8")
    return card
