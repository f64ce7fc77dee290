"""The reviews of the pairs that survived filtering, and how well the reviewers agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

from rmtui.analysis.labels import RaterAgreement, cohen, fleiss
from rmtui.errors import InputError
from rmtui.items import Item
from rmtui.store.curation import Candidate, Curation, find_curation, load_pool
from rmtui.store.database import Connection, Store
from rmtui.store.items import load_items
from rmtui.store.reviews import Review, consensus, load_reviews

ReviewStatus = Literal["confirmed", "overturned", "ambiguous", "waiting"]
REVIEW_STATUSES: tuple[ReviewStatus, ...] = ("confirmed", "overturned", "ambiguous", "waiting")


@dataclass(frozen=True)
class Survivor:
    candidate: Candidate
    item: Item
    reviews: Sequence[Review]
    verdicts: Mapping[str, str]
    """By reviewer: right, wrong or ambiguous, said of the set's label, drafted or not."""
    status: ReviewStatus

    @property
    def error_types(self) -> list[str]:
        """The data's own, and those of the reviewers who agree with the label."""
        stated = self.item.extra.get("error_types")
        agreeing = (r.error_type for r in self.reviews if self.verdicts[r.reviewer] == "right")
        tags = (*(stated if isinstance(stated, list) else [stated]), *agreeing)
        return list(dict.fromkeys(t.strip() for t in tags if isinstance(t, str) and t.strip()))


def _survivor(candidate: Candidate, item: Item, reviews: Sequence[Review], needed: int) -> Survivor:
    # Numbered with the label's response first, which a drafted label's is not in the store.
    opinions = {
        review.reviewer: frozenset(int(n != candidate.position) for n in review.positions(item))
        for review in reviews
    }
    names = {frozenset([0]): "right", frozenset([1]): "wrong"}
    verdicts = {who: names.get(opinion, "ambiguous") for who, opinion in opinions.items()}
    status: ReviewStatus = "waiting"
    if len(reviews) >= needed:
        found = names.get(consensus(list(opinions.values()), 1))
        status = "confirmed" if found == "right" else "overturned" if found else "ambiguous"
    return Survivor(candidate, item, reviews, verdicts, status)


def load_survivors(
    connection: Connection,
    curation: Curation,
    pool: Sequence[Candidate],
    min_reviews: int,
    near: str,
) -> list[Survivor]:
    kept = {candidate.row: candidate for candidate in pool if candidate.dropped is None}
    reviews = load_reviews(connection, (candidate.item for candidate in kept.values()))
    return [
        _survivor(kept[item.row], item, reviews.get(kept[item.row].item, ()), min_reviews)
        for item in load_items(connection, curation.dataset, list(kept), near)
    ]


def with_survivors(store: Store, name: str) -> Curation:
    """The named set. Raises if no pair survived its filtering."""
    curation = find_curation(store, name)
    with store.read() as connection:
        if any(candidate.dropped is None for candidate in load_pool(connection, name)):
            return curation
    raise InputError(
        f"No pair survived in {name!r}. Filter again with a lower --at-least, a wider "
        "--length-ratio or a larger pool."
    )


def reviewers_of(survivors: Sequence[Survivor]) -> list[str]:
    return sorted({reviewer for survivor in survivors for reviewer in survivor.verdicts})


def under_pseudonyms(survivors: Sequence[Survivor], *, notes: bool) -> list[Survivor]:
    """Reviewers are numbered by when they began, since the order of their names would tell."""
    reviews = sorted((r for each in survivors for r in each.reviews), key=lambda r: r.created)
    began = dict.fromkeys(review.reviewer for review in reviews)
    names = {name: f"reviewer-{number}" for number, name in enumerate(began, 1)}

    def renamed(survivor: Survivor) -> Survivor:
        hidden = [
            replace(review, reviewer=names[review.reviewer], note=review.note if notes else None)
            for review in survivor.reviews
        ]
        verdicts = {names[name]: verdict for name, verdict in survivor.verdicts.items()}
        return replace(
            survivor, reviews=sorted(hidden, key=lambda r: r.reviewer), verdicts=verdicts
        )

    return list(map(renamed, survivors))


def overall_agreement(survivors: Sequence[Survivor]) -> RaterAgreement | None:
    return fleiss(list(survivor.verdicts.values()) for survivor in survivors)


def pairwise_agreement(survivors: Sequence[Survivor]) -> dict[tuple[str, str], RaterAgreement]:
    """For each two reviewers, on the pairs that both reviewed."""
    found = {}
    for one, other in combinations(reviewers_of(survivors), 2):
        verdicts = (survivor.verdicts for survivor in survivors)
        if agreement := cohen([(v[one], v[other]) for v in verdicts if one in v and other in v]):
            found[one, other] = agreement
    return found
