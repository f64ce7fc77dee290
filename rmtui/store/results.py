"""Results in the store: writing them, reading them back whole, and finding earlier ones."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from rmtui.items import Item, Judgement, ModelInput, Reading, Result
from rmtui.store.database import INTEGERS, STRINGS, Connection, insert, records
from rmtui.store.findings import mark_stale
from rmtui.store.items import load_items
from rmtui.store.runs import now

_DETAILS: dict[str, type[Judgement | Reading | ModelInput]] = {
    "judgements": Judgement,
    "readings": Reading,
    "inputs": ModelInput,
}
RESULT_TABLES = ("results", *_DETAILS)

Tables = dict[str, list[dict[str, Any]]]


def _fields(value: Judgement | Reading | ModelInput) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.__slots__}


def as_tables(run_id: str, results: Iterable[Result]) -> Tables:
    tables: Tables = {table: [] for table in RESULT_TABLES}
    for result in results:
        key = {"run_id": run_id, "row": result.row}
        tables["results"].append(
            {**key, "status": result.status, "scores": result.scores, "detail": result.detail}
        )
        for table in _DETAILS:
            tables[table] += [{**key, **_fields(detail)} for detail in getattr(result, table)]
    return tables


def save_tables(connection: Connection, run_id: str, tables: Tables) -> None:
    """Store rows in place of any earlier results of the same items, or of the same variants."""
    if results := tables.get("results"):
        rows = json.dumps([record["row"] for record in results])
        for table in RESULT_TABLES:
            query = f'DELETE FROM stored.{table} WHERE run_id = ? AND "row" IN {INTEGERS}'
            connection.execute(query, [run_id, rows])
        connection.execute("UPDATE stored.runs SET updated = ? WHERE run_id = ?", [now(), run_id])
        mark_stale(connection, run_id)
    if variants := tables.get("variants"):
        keys = json.dumps([f"{record['row']} {record['variant']}" for record in variants])
        query = f"""DELETE FROM stored.variants
            WHERE run_id = ? AND "row" || ' ' || variant IN {STRINGS}"""
        connection.execute(query, [run_id, keys])
    for table, new in tables.items():
        insert(connection, table, new)


def save_results(connection: Connection, run_id: str, results: Iterable[Result]) -> None:
    save_tables(connection, run_id, as_tables(run_id, results))


def _load(
    connection: Connection, table: str, run_id: str, rows: Sequence[int] | None
) -> list[dict[str, Any]]:
    query = f"SELECT * EXCLUDE (run_id) FROM stored.{table} WHERE run_id = ?"
    parameters = [run_id]
    if rows is not None:
        query += f' AND "row" IN {INTEGERS}'
        parameters.append(json.dumps(list(rows)))
    found = records(connection, query + ' ORDER BY "row", rowid', parameters)
    return [{k: tuple(v) if isinstance(v, list) else v for k, v in r.items()} for r in found]


def load_results(
    connection: Connection, run_id: str, rows: Sequence[int] | None = None
) -> list[Result]:
    """Whole results, of every row or of the given ones."""
    found = _load(connection, "results", run_id, rows)
    for table, kind in _DETAILS.items():
        details = defaultdict(list)
        for record in _load(connection, table, run_id, rows):
            details[record.pop("row")].append(kind(**record))
        for result in found:
            result[table] = tuple(details[result["row"]])
    return [Result(**result) for result in found]


Place = tuple[str, str, int]
"""A run's id, its data set, and a row."""


def earlier_places(
    connection: Connection, serves: Callable[[Any], bool], but: str = ""
) -> dict[str, Place]:
    """By item hash, in the oldest run that has the item and whose identity `serves`.

    `but` is a run to pass over.
    """
    query = "SELECT identity, list(run_id) FROM stored.runs WHERE run_id <> ? GROUP BY 1"
    scorers = connection.execute(query, [but]).fetchall()
    runs = [run for identity, ids in scorers if serves(json.loads(identity)) for run in ids]
    if not runs:
        return {}
    found = connection.execute(
        f"""
        SELECT DISTINCT ON (i.item) i.item, r.run_id, r.dataset, i."row"
        FROM stored.runs r
        JOIN stored.results x USING (run_id)
        JOIN stored.items i ON i.dataset = r.dataset AND i."row" = x."row"
        WHERE r.run_id IN {STRINGS} AND x.status <> 'failed'
        ORDER BY i.item, r.created, i."row"
        """,
        [json.dumps(runs)],
    )
    return {item: (run_id, dataset, row) for item, run_id, dataset, row in found.fetchall()}


def load_earlier(
    connection: Connection, wanted: Sequence[tuple[Item, Place]], shown: Callable[[Item], object]
) -> list[Result]:
    """The results under the items' own rows and in their own order of responses, where `shown` is
    the same of both items."""
    found = []
    for run_id, dataset in {place[:2] for _, place in wanted}:
        pairs = [(item, place[2]) for item, place in wanted if place[0] == run_id]
        rows = [row for _, row in pairs]
        earlier = {item.row: item for item in load_items(connection, dataset, rows)}
        results = {result.row: result for result in load_results(connection, run_id, rows)}
        for item, row in pairs:
            if row in results and row in earlier:
                order = _places(item, earlier[row])
                if shown(earlier[row].relabelled(order, 0)) == shown(item):
                    found.append(replace(results[row].reordered(order), row=item.row))
    return found


def _places(item: Item, other: Item) -> list[int]:
    """Where each of the item's responses stands in another copy of it. Equal ones keep order."""
    places = defaultdict(list)
    for position, response in enumerate(other.response_hashes):
        places[response].append(position)
    return [places[response].pop(0) for response in item.response_hashes]
