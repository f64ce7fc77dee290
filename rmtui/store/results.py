"""Results in the store: writing them, and reading them back."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from rmtui.items import Judgement, ModelInput, Reading, Result, Scored, Work
from rmtui.store.database import INTEGERS, Connection, insert, records, scalar
from rmtui.store.runs import now

_DETAILS: dict[str, type[Judgement | Reading | ModelInput]] = {
    "judgements": Judgement,
    "readings": Reading,
    "inputs": ModelInput,
}
RESULT_TABLES = ("results", *_DETAILS)

Tables = dict[str, list[dict[str, Any]]]


def _fields(value: Judgement | Reading | ModelInput | Work) -> dict[str, Any]:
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


def work_record(run_id: str, batch: str, work: Work) -> dict[str, Any]:
    return {"run_id": run_id, "batch": batch, **_fields(work)}


def save_tables(connection: Connection, run_id: str, tables: Tables) -> None:
    """Store rows from `as_tables`, in place of any earlier results of the same items."""
    rows = json.dumps([record["row"] for record in tables["results"]])
    for table in RESULT_TABLES:
        connection.execute(
            f'DELETE FROM stored.{table} WHERE run_id = ? AND "row" IN {INTEGERS}', [run_id, rows]
        )
    for table, new in tables.items():
        insert(connection, table, new)
    connection.execute("UPDATE stored.runs SET updated = ? WHERE run_id = ?", [now(), run_id])


def save_results(connection: Connection, run_id: str, results: Iterable[Result]) -> None:
    save_tables(connection, run_id, as_tables(run_id, results))


def load_scored(connection: Connection, run_id: str, condition: str = "true") -> list[Scored]:
    columns = ", ".join(f'"{name}"' for name in Scored._fields)
    query = f'SELECT {columns} FROM stored.graded WHERE run_id = ? AND {condition} ORDER BY "row"'
    return list(map(Scored._make, connection.execute(query, [run_id]).fetchall()))


def load_extras(connection: Connection, run_id: str) -> dict[int, dict[str, Any]]:
    """Each row's other fields."""
    found = connection.execute('SELECT "row", extra FROM stored.graded WHERE run_id = ?', [run_id])
    return {row: json.loads(extra) for row, extra in found.fetchall()}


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


def _details(
    connection: Connection, table: str, run_id: str, rows: Sequence[int] | None
) -> dict[int, list[Any]]:
    grouped: dict[int, list[Any]] = defaultdict(list)
    for record in _load(connection, table, run_id, rows):
        grouped[record.pop("row")].append(_DETAILS[table](**record))
    return dict(grouped)


def load_judgements(connection: Connection, run_id: str) -> Mapping[int, Sequence[Judgement]]:
    return _details(connection, "judgements", run_id, None)


def load_results(
    connection: Connection, run_id: str, rows: Sequence[int] | None = None
) -> list[Result]:
    """Whole results, of every row or of the given ones."""
    details = {table: _details(connection, table, run_id, rows) for table in _DETAILS}
    found = _load(connection, "results", run_id, rows)
    for record in found:
        record.update({table: tuple(details[table].get(record["row"], ())) for table in details})
    return [Result(**record) for record in found]


def stored_batches(connection: Connection, run_id: str) -> set[str]:
    """The writes whose work the run has already counted."""
    query = "SELECT list(batch) FROM stored.work WHERE run_id = ?"
    return set(scalar(connection, query, [run_id]) or ())


def load_work(connection: Connection, run_id: str) -> Work:
    sums = ", ".join(f"coalesce(sum({f.name}), 0) AS {f.name}" for f in fields(Work))
    query = f"SELECT {sums} FROM stored.work WHERE run_id = ?"
    return Work(**records(connection, query, [run_id])[0])
