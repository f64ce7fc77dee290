"""Reviewers' opinions on labels. They lie beside the data sets and never change one."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Literal

from rmtui.items import Item, text_of
from rmtui.steps import LABELS
from rmtui.store.database import STRINGS, Connection, Store, insert, records, scalar
from rmtui.store.items import load_items
from rmtui.store.runs import Correction, Reviewed, Run, now

Verdict = Literal["right", "wrong", "ambiguous", "labelled", "tagged"]


def verdict_on(item: Item, preferred: Collection[int]) -> Verdict:
    """What preferring the responses at these positions says of the item's label."""
    if not preferred:
        return "ambiguous"
    if not item.n_chosen:
        return "labelled"
    return "right" if max(preferred) < item.n_chosen else "wrong"


@dataclass(frozen=True)
class Review:
    """`verdict` is on the label that the item had at the time. None withdraws a review, and
    "tagged" only gives an error type or a note."""

    item: str
    reviewer: str
    verdict: Verdict | None
    preferred: Sequence[str] = ()
    preferred_responses: Sequence[str] = ()
    error_type: str | None = None
    note: str | None = None
    blind: bool = False
    created: datetime = field(default_factory=now)

    @classmethod
    def of(cls, item: Item, reviewer: str, preferred: Sequence[int], blind: bool = False) -> Review:
        hashes = item.response_hashes
        return cls(
            item.hash,
            reviewer,
            verdict_on(item, preferred),
            [hashes[position] for position in preferred],
            [text_of(item.responses[position]) for position in preferred],
            blind=blind,
        )

    def annotated(self, error_type: str | None, note: str | None) -> Review:
        """With this error type and note, and any opinion of the label that it had."""
        opinion = None if self.verdict == "tagged" else self.verdict
        verdict: Verdict | None = opinion or ("tagged" if error_type or note else None)
        return replace(self, verdict=verdict, error_type=error_type, note=note, created=now())

    def positions(self, item: Item) -> frozenset[int]:
        """Where the preferred responses stand in this copy of the item."""
        return frozenset(n for n, h in enumerate(item.response_hashes) if h in self.preferred)


def save_reviews(connection: Connection, reviews: Iterable[Review]) -> None:
    insert(connection, "reviews", [asdict(review) for review in reviews])


def count_reviews(connection: Connection) -> int:
    """Of all that were ever made, so each change of mind or withdrawal raises it."""
    return int(scalar(connection, "SELECT count(*) FROM stored.reviews"))


def load_reviews(
    connection: Connection, items: Iterable[str], *, tags: bool = False
) -> dict[str, list[Review]]:
    """Each reviewer's latest review, by item hash. With `tags`, also those that only tag."""
    view = "stored.latest_reviews" if tags else "main.reviews"
    query = f"SELECT * FROM {view} WHERE item IN {STRINGS} ORDER BY reviewer"
    found = defaultdict(list)
    for record in records(connection, query, [json.dumps(list(items))]):
        found[record["item"]].append(Review(**record))
    return dict(found)


def consensus(opinions: Sequence[frozenset[int]], n_chosen: int) -> frozenset[int]:
    """The commonest opinion, or none if two are equally common.

    To prefer any of the chosen responses is to agree with the label.
    """
    label = frozenset(range(n_chosen))
    votes = Counter(label if each and each <= label else each for each in opinions)
    (best, count), *rest = votes.most_common(2)
    return frozenset() if rest and rest[0][1] == count else best


def correction_of(item: Item, reviews: Sequence[Review]) -> Correction | None:
    """None if the label stands. A lone response can only be found ambiguous."""
    best = consensus([review.positions(item) for review in reviews], item.n_chosen)
    count = len(item.responses)
    if best and (count == 1 or best == frozenset(range(item.n_chosen))):
        return None
    order = sorted(range(count), key=lambda n: n not in best)
    return Correction(order, len(best) if len(best) < count else 0)


def corrected(item: Item, correction: Correction | None) -> Item:
    """`joining.rows_of` does the same in SQL."""
    if correction is None:
        return item
    extra = {name: value for name, value in item.extra.items() if name != LABELS}
    return (item if correction.n_chosen else replace(item, extra=extra)).relabelled(*correction)


def _reviewed(connection: Connection, run: Run, apply: bool) -> Reviewed:
    query = """SELECT list("row") FROM stored.items
        WHERE dataset = ? AND item IN (SELECT item FROM main.reviews)
            AND "row" IN (SELECT "row" FROM stored.results WHERE run_id = ?)"""
    if not (rows := scalar(connection, query, [run.dataset, run.run_id])):
        return Reviewed(apply)
    items = load_items(connection, run.dataset, rows)
    reviews = load_reviews(connection, (item.hash for item in items))
    found = {item.row: correction_of(item, reviews[item.hash]) for item in items}
    confirmed = [row for row, correction in found.items() if correction is None]
    agree = all(corrected(item, found[item.row]) == item for item in items)
    return Reviewed(apply, confirmed, {row: each for row, each in found.items() if each}, agree)


def with_reviews(source: Store | Connection, runs: Iterable[Run], apply: bool) -> list[Run]:
    """The runs, knowing their reviews. If they `apply`, whatever is loaded from such a run, or
    joined to it, has the reviewers' labels."""
    if isinstance(source, Store):
        with source.read() as connection:
            return with_reviews(connection, runs, apply)
    return [replace(run, reviews=_reviewed(source, run, apply)) for run in runs]
