"""A list's rows and pages: from a copy of the run in memory once there is one, else the store."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rmtui.store.browsing import Line, facet_counts, load_lines, matching_rows
from rmtui.store.database import Connection, Store
from rmtui.store.listing import TAGS, Listing
from rmtui.store.mirror import Mirror, is_at_rest, needs_the_store
from rmtui.tui.fetching import CancellableStore


class Pager:
    """For the listings of the same run as this one, against the same other."""

    def __init__(self, store: Store, listing: Listing) -> None:
        against = listing.against and listing.against.without_reviews()
        self._store, self._listing = store, Listing(listing.run.without_reviews(), against=against)
        self._mirror: Mirror | None = None
        self._too_large = False
        self._preparing, self._catching_up = threading.Lock(), threading.Lock()

    def serves(self, listing: Listing) -> bool:
        return listing.run_ids == self._listing.run_ids

    @property
    def is_prepared(self) -> bool:
        return self._mirror is not None or self._too_large

    def prepare(self, store: CancellableStore) -> None:
        with self._preparing:
            if self.is_prepared:
                return
            with store.read() as connection:
                if is_at_rest(connection, self._listing):
                    self._mirror = Mirror.of(self._store, connection, self._listing)
                    self._too_large = self._mirror is None

    def _current(self, store: CancellableStore) -> Mirror | None:
        with self._catching_up:
            if (mirror := self._mirror) and not mirror.is_current:
                with store.read() as connection:
                    if not mirror.catch_up(connection):
                        self._mirror = mirror = None
            return mirror

    @contextmanager
    def _read(self, store: CancellableStore, listing: Listing) -> Iterator[Connection]:
        """The copy has the data's own labels."""
        if not any(listing.corrections) and (mirror := self._current(store)):
            with mirror.cursor() as copy, store.watching(copy):
                yield copy
        else:
            with store.read() as connection:
                yield connection

    def open(
        self, store: CancellableStore, listing: Listing, row: int | None, near: int, reach: int
    ) -> tuple[list[int], int, list[Line]]:
        """The list's rows, the place of `row` or else `near`, and the lines around that place."""
        with self._read(store, listing) as texts:
            with store.read() if needs_the_store(listing) else nullcontext(texts) as connection:
                rows = matching_rows(connection, listing)
            place = rows.index(row) if row is not None and row in rows else near
            around = rows[max(0, place - reach) : place + reach]
            return rows, place, load_lines(texts, listing, around)

    def lines(self, store: CancellableStore, listing: Listing, rows: Sequence[int]) -> list[Line]:
        with self._read(store, listing) as connection:
            return load_lines(connection, listing, rows)

    def counts(
        self, store: CancellableStore, listing: Listing, facet: str
    ) -> list[tuple[str, int]]:
        whole = facet in TAGS or needs_the_store(listing)
        with store.read() if whole else self._read(store, listing) as connection:
            return facet_counts(connection, listing, facet)
