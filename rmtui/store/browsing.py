"""Filtered, sorted lists of a run's items, whose texts are read a page at a time."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rmtui.store.database import Connection, scalar
from rmtui.store.listing import TAGS, VERDICT, Listing
from rmtui.store.mirror import is_mirror
from rmtui.store.query import explained
from rmtui.store.run_index import STATUSES, run_index

SNIPPET = 240
"""Characters of each text in a page."""

_ROWS_PER_LOOKUP = 2000
"""Scanning so many rows costs about as much as looking one up."""


@dataclass(frozen=True)
class Line:
    """One item of a page. `chosen` and `rejected` are the best scored of each kind."""

    row: int
    subset: str
    status: str
    credit: float | None
    margin: float | None
    other_credit: float | None
    prompt: str
    chosen: str
    rejected: str
    review: str | None


def matching_rows(connection: Connection, listing: Listing) -> list[int]:
    """The numbers of the rows that pass the filters, in order."""
    index = run_index(connection, listing)
    passes = index.outcomes[listing.outcome]
    if listing.subset:
        passes = passes & (index.subset == [*index.subsets, listing.subset].index(listing.subset))
    for query in listing.narrowing(mirrored=is_mirror(connection)):
        with explained():
            found = listing.execute(connection, query).fetchnumpy()["row"]
        passes = passes & index.marks(np.asarray(found))
    order = index.places_by(listing.order, listing.descending)
    rows: list[int] = index.row[order[passes[order]]].tolist()
    return rows


def _texts_of(connection: Connection, listing: Listing, rows: Sequence[int]) -> str:
    items = 'SELECT "row", item, prompt, responses, n_chosen, response_parts FROM stored.items'
    numbers = [str(int(row)) for row in rows]
    among = f'"row" IN ({", ".join(numbers)})'
    if is_mirror(connection):
        return f"{items} WHERE {among}"  # with a second condition, its index would not be used
    items += " WHERE dataset = $dataset AND"
    if len(rows) * _ROWS_PER_LOOKUP < listing.run.selected:
        # Given a list of rows, DuckDB unpacks every text. Given one, it goes straight there.
        return " UNION ALL ".join(f'{items} "row" = {number}' for number in numbers)
    return f"{items} {among}"


def load_lines(connection: Connection, listing: Listing, rows: Sequence[int]) -> list[Line]:
    if not rows:
        return []
    index = run_index(connection, listing)
    # Planning the verdicts takes longer than reading the texts.
    verdict = VERDICT if scalar(connection, "SELECT count(*) FROM main.reviews") else "NULL"
    query = f"""
        SELECT "row", left(prompt, {SNIPPET}), n_chosen,
            list_transform(responses, lambda response: left(response, {SNIPPET})), {verdict}
        FROM ({_texts_of(connection, listing, rows)}) listed"""
    texts = {row: rest for row, *rest in listing.execute(connection, query).fetchall()}
    lines = []
    for row, n in zip(rows, np.searchsorted(index.row, rows), strict=True):
        prompt, n_chosen, responses, review = texts[row]
        numbers = (float(each[n]) for each in (index.credit, index.margin, index.other_credit))
        credit, margin, other_credit = (None if math.isnan(each) else each for each in numbers)
        chosen = (responses[:n_chosen] or [""])[index.best_chosen[n]]
        rejected = (responses[n_chosen:] or [""])[index.best_rejected[n]]
        subset, status = index.subsets[index.subset[n]], STATUSES[index.status[n]]
        lines.append(
            Line(
                row, subset, status, credit, margin, other_credit, prompt, chosen, rejected, review
            )
        )
    return lines


def facet_counts(connection: Connection, listing: Listing, facet: str) -> list[tuple[str, int]]:
    """The values that a filter can take, each with the number of items that it would leave."""
    index = run_index(connection, listing)
    unset: dict[str, Any] = {facet: "", "order": "row"}
    rows = matching_rows(connection, replace(listing, **unset))
    if facet == "subset":
        counts = np.bincount(index.subset[np.searchsorted(index.row, rows)])
        return [(name, int(n)) for name, n in zip(index.subsets, counts, strict=False) if n]
    listed = set(rows)
    tagged = listing.execute(connection, TAGS[facet]).fetchall()
    return sorted(Counter(tag for row, tag in tagged if tag and row in listed).items())
