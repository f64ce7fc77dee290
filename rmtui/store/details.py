"""Everything that the store knows of one item."""

from collections.abc import Sequence
from dataclasses import dataclass

from rmtui.errors import InputError
from rmtui.items import Item, Result
from rmtui.store.database import Connection, scalar
from rmtui.store.items import load_items, load_preview
from rmtui.store.results import load_results
from rmtui.store.reviews import Review, load_reviews
from rmtui.store.runs import Run


@dataclass(frozen=True)
class Opinion:
    """How one run judged an item."""

    run: str
    kind: str
    status: str
    credit: float | None
    margin: float | None


@dataclass(frozen=True)
class ScoredVariant:
    """What `rmtui probe` changed in an item, and how the run's model judged that."""

    name: str
    change: str
    status: str
    scores: list[float] | None
    credit: float | None
    margin: float | None
    detail: str | None


@dataclass(frozen=True)
class ItemDetails:
    run: Run
    item: Item
    result: Result | None
    """None while the run has not reached the item."""
    opinions: list[Opinion]
    """Of every run that holds the same content, this one included."""
    reviews: list[Review]
    previews: list[bytes | None]
    """One for each of the item's images."""
    variants: Sequence[ScoredVariant] = ()

    @property
    def opinion(self) -> Opinion | None:
        return next((each for each in self.opinions if each.run == self.run.name), None)


def load_details(connection: Connection, run: Run, row: int) -> ItemDetails:
    """With the data's own label, which is what a review is about."""
    items = load_items(connection, run.dataset, [row], run.data_path)
    if not items:
        raise InputError(f"The run {run.name!r} has no row {row}. The view `items` lists its rows.")
    (item,) = items
    # With the rows named, DuckDB skips the blocks of all the others.
    query = 'SELECT list(DISTINCT "row") FROM stored.items WHERE item = ?'
    rows = ", ".join(str(int(n)) for n in scalar(connection, query, [item.hash]) or [row])
    opinions = connection.execute(
        f"""SELECT g.run, r.kind, g.status, g.credit, g.margin
        FROM stored.graded g JOIN stored.runs r USING (run_id)
        WHERE g."row" IN ({rows}) AND g.item = $1
        QUALIFY row_number() OVER (PARTITION BY g.run ORDER BY g."row" <> $2, g."row") = 1
        ORDER BY g.credit, g.run""",
        [item.hash, row],
    ).fetchall()
    variants = connection.execute(
        """SELECT variant, change, status, scores, credit, margin, detail FROM variants
        WHERE run = ? AND "row" = ? ORDER BY variant""",
        [run.name, row],
    ).fetchall()
    return ItemDetails(
        run.without_reviews(),
        item,
        next(iter(load_results(connection, run.run_id, [row])), None),
        [Opinion(*opinion) for opinion in opinions],
        load_reviews(connection, [item.hash], tags=True).get(item.hash, []),
        [load_preview(connection, image.key) for image in item.images],
        [ScoredVariant(*variant) for variant in variants],
    )


def locate_item(connection: Connection, item: str, run: str | None) -> tuple[str, int] | None:
    """A run and a row that hold this content: the named run's, or else the latest run's."""
    return connection.execute(
        """SELECT i.run, i."row" FROM main.items i JOIN stored.runs r ON r.name = i.run
        WHERE i.item = ? ORDER BY i.run IS DISTINCT FROM ?, r.updated DESC, i."row" LIMIT 1""",
        [item, run],
    ).fetchone()
