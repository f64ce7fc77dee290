"""Filtered, sorted lists of a run's items, whose texts are read a page at a time."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rmtui.store.database import Connection, scalar
from rmtui.store.listing import TAGS, VERDICT, Listing
from rmtui.store.loading import STATUSES, RunColumns, load_columns
from rmtui.store.mirror import is_mirror
from rmtui.store.query import explained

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


class _Index:
    """A listing's numbers in memory. Each connection starts cold, so grading and sorting a large
    run anew for every key would be slow."""

    def __init__(self, stamp: object, columns: RunColumns) -> None:
        self.stamp, self.columns = stamp, columns
        self._orders: dict[tuple[str, bool], NDArray[Any]] = {}

    def places_by(self, column: str, descending: bool) -> NDArray[Any]:
        if (column, descending) not in self._orders:
            keys = getattr(self.columns, column)
            self._orders[column, descending] = np.argsort(
                -keys if descending else keys, stable=True
            )
        return self._orders[column, descending]


_KEPT = 16
_kept: dict[tuple[str, str | None], _Index] = {}
_keeping = threading.Lock()


def _index(connection: Connection, listing: Listing) -> _Index:
    """Read again only when one of the listing's runs, or the labels that it follows, changed."""
    key = listing.run_ids
    query = "SELECT list(updated ORDER BY run_id) FROM stored.runs WHERE run_id IN (?, ?)"
    stamp = scalar(connection, query, key), listing.corrections
    if (index := _kept.get(key)) is None or index.stamp != stamp:
        source = listing.source(mirrored=is_mirror(connection))
        index = _Index(stamp, load_columns(connection, listing.run, source, listing.outcomes))
    with _keeping:
        _kept.pop(key, None)
        _kept[key] = index
        if len(_kept) > _KEPT:
            del _kept[next(iter(_kept))]
    return index


def listed_columns(connection: Connection, listing: Listing) -> RunColumns:
    return _index(connection, listing).columns


def matching_rows(connection: Connection, listing: Listing) -> list[int]:
    """The numbers of the rows that pass the filters, in order."""
    kept = _index(connection, listing)
    index = kept.columns
    passes = index.flags[listing.outcome]
    if listing.subset:
        passes = passes & (index.subset == [*index.subsets, listing.subset].index(listing.subset))
    if listing.among is not None:
        passes = passes & np.isin(index.row, listing.among)
    for query in listing.narrowing(mirrored=is_mirror(connection)):
        with explained():
            found = listing.execute(connection, query).fetchnumpy()["row"]
        kind: Any = "table" if len(found) and len(index.row) else None
        passes = passes & np.isin(index.row, found, kind=kind)
    order = kept.places_by(listing.order, listing.descending)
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
    index = listed_columns(connection, listing)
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
        if correction := listing.run.corrections.get(row):
            n_chosen, responses = correction.n_chosen, [responses[k] for k in correction.order]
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
    index = listed_columns(connection, listing)
    unset: dict[str, Any] = {facet: "", "order": "row"}
    rows = matching_rows(connection, replace(listing, **unset))
    if facet == "subset":
        counts = np.bincount(index.subset[np.searchsorted(index.row, rows)])
        return [(name, int(n)) for name, n in zip(index.subsets, counts, strict=False) if n]
    listed = set(rows)
    tagged = listing.execute(connection, TAGS[facet]).fetchall()
    return sorted(Counter(tag for row, tag in tagged if tag and row in listed).items())
