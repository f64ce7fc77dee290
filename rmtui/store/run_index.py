"""A run's numbers, without its texts, in memory.

Each connection starts cold, so grading and sorting a large run anew for every key would be slow.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from rmtui.items import Status
from rmtui.store.database import Connection, scalar
from rmtui.store.listing import Listing

STATUSES: tuple[str, ...] = get_args(Status)
_KEPT = 16
_kept: dict[tuple[str, str | None], tuple[object, RunIndex]] = {}
_keeping = threading.Lock()


@dataclass(frozen=True)
class RunIndex:
    """Arrays in the order of the rows. A number that is unknown is NaN."""

    row: NDArray[Any]
    credit: NDArray[Any]
    margin: NDArray[Any]
    other_credit: NDArray[Any]
    cluster: NDArray[Any]
    status: NDArray[Any]
    """A place in STATUSES."""
    subset: NDArray[Any]
    """A place in `subsets`."""
    best_chosen: NDArray[Any]
    best_rejected: NDArray[Any]
    """Places among the responses of that kind."""
    outcomes: dict[str, NDArray[Any]]
    subsets: list[str]
    _orders: dict[tuple[str, bool], NDArray[Any]] = field(default_factory=dict, init=False)

    def places_by(self, column: str, descending: bool) -> NDArray[Any]:
        if (column, descending) not in self._orders:
            keys = getattr(self, column)
            self._orders[column, descending] = np.argsort(
                -keys if descending else keys, stable=True
            )
        return self._orders[column, descending]

    def marks(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.isin(self.row, rows, kind="table" if len(rows) and len(self.row) else None)


def _best(scores: str) -> str:
    place = f"list_position({scores}, list_max({scores})) - 1"
    return f"coalesce(CASE WHEN len(scores) > 2 THEN {place} END, 0)"


def _load(connection: Connection, listing: Listing) -> RunIndex:
    query = "SELECT DISTINCT subset, hash(subset) FROM stored.items WHERE dataset = $dataset"
    subsets = sorted(listing.execute(connection, query).fetchall())
    outcomes = (f'coalesce({sql}, false) AS "is {name}"' for name, sql in listing.outcomes.items())
    numbers = (f"coalesce({n}, 'NaN') AS {n}" for n in ("credit", "margin", "other_credit"))
    query = f"""
        SELECT "row", {", ".join([*numbers, *outcomes])}, hash(cluster) AS cluster,
            list_position({list(STATUSES)}, status) - 1 AS status, hash(subset) AS subset,
            {_best("scores[1:n_chosen]")} AS best_chosen,
            {_best("scores[n_chosen + 1:]")} AS best_rejected
        FROM {listing.source}"""
    found = listing.execute(connection, query).fetchnumpy()
    order = np.argsort(found["row"], kind="stable")
    columns = {name: np.asarray(column)[order] for name, column in found.items()}
    hashes = np.array([hashed for _, hashed in subsets], dtype=np.uint64)
    by_hash = np.argsort(hashes)
    columns["subset"] = by_hash[np.searchsorted(hashes[by_hash], columns["subset"])]
    flags = {name: columns.pop(f"is {name}") for name in listing.outcomes}
    return RunIndex(**columns, outcomes=flags, subsets=[name for name, _ in subsets])


def run_index(connection: Connection, listing: Listing) -> RunIndex:
    """Read again only when one of the listing's runs has changed."""
    key = listing.run_ids
    query = "SELECT list(updated ORDER BY run_id) FROM stored.runs WHERE run_id IN (?, ?)"
    stamp = scalar(connection, query, key)
    known = _kept.get(key)
    index = known[1] if known and known[0] == stamp else _load(connection, listing)
    with _keeping:
        _kept.pop(key, None)
        _kept[key] = stamp, index
        if len(_kept) > _KEPT:
            del _kept[next(iter(_kept))]
    return index
