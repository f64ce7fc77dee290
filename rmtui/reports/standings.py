"""A run's headline: the part of its report that a leaderboard needs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rmtui.store.database import Connection, Store
from rmtui.store.listing import Listing
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run

if TYPE_CHECKING:
    from rmtui.analysis.intervals import Estimate
    from rmtui.store.browsing import Line


@dataclass(frozen=True)
class Standing:
    run: Run
    total: Estimate | None
    """The headline, under the run's own rules."""
    subsets: dict[str, Estimate]
    """The groups of those rules."""
    caveats: list[str]


def _standing(connection: Connection, run: Run) -> Standing:
    # NumPy takes longer to load than the first screen takes to draw.
    from rmtui.reports.headlines import figures, own_marks
    from rmtui.runs.caveats import caveats
    from rmtui.store.browsing import listed_columns
    from rmtui.store.loading import STATUSES, StoredRun

    stored = StoredRun(connection, run)
    stored.columns = columns = listed_columns(connection, Listing(run))  # kept for its list
    marks = own_marks(stored)
    warnings = caveats(
        [run.without_reviews()]
    )  # the leaderboard says for itself which labels it shows
    if unscored := int((columns.status != STATUSES.index("ok")).sum()):
        warnings.append(f"There are no scores for {unscored:,} of the items.")
    if dropped := len(marks.row) - len(marks.counted()):
        warnings.append(f"The {run.usual_rules} rules leave out {dropped:,} of the items.")
    found = figures(stored, marks)
    subsets = {name: each for name, each in found.items() if name is not None}
    return Standing(run, found.get(None), subsets, warnings)


def first_standings(
    store: Store, runs: Sequence[Run], seconds: float, *, reviews: bool = False
) -> list[Standing]:
    """Of the first run, and of as many more as the time allows: connecting costs more than one."""
    found, deadline = [], time.monotonic() + seconds
    with store.read() as connection:
        for run in runs:
            found.append(_standing(connection, *with_reviews(connection, [run], reviews)))
            if time.monotonic() > deadline:
                break
    return found


def worst_lines(store: Store, run: Run, count: int) -> list[Line]:
    from rmtui.store.browsing import load_lines, matching_rows

    listing = Listing(run)
    with store.read() as connection:
        return load_lines(connection, listing, matching_rows(connection, listing)[:count])
