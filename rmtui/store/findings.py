"""Findings in the store: flat dataclasses whose fields are named like their table's columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any, TypeVar

from rmtui.store.database import Connection, insert, scalar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Row = TypeVar("Row", bound="DataclassInstance")
Key = Mapping[str, Any]
"""Values by column. Table and column names come from the code, never from a user."""

_NAME = "(SELECT name FROM stored.runs WHERE run_id = $1)"
_DERIVED = {
    "probed": ("probe", "run_id = $1", "false"),
    "bon": ("bon", "run_id = $1", f"gold_run = {_NAME}"),
    "correlations": ("bon", f"list_contains(runs, {_NAME})", "list_contains(other_runs, $1)"),
    "win_rates": ("winrate", "run_id = $1", "false"),
    "explanations": ("explain", "run_id = $1", "false"),
}
"""By table: the command that fills it, a run's own rows, and other rows that rest on the run."""
_STALE_CURATION = (
    "A run that this set was filtered with has other results by now. "
    "Repeat `rmtui curate filter` to take them in."
)


def mark_stale(connection: Connection, run_id: str) -> None:
    """Marks all that was computed from the run's results, which are changing."""
    connection.execute("DELETE FROM stored.headlines WHERE run_id = ?", [run_id])
    for table, (_, direct, others) in _DERIVED.items():
        query = (
            f"UPDATE stored.{table} SET stale = true WHERE stale IS NULL AND ({direct} OR {others})"
        )
        connection.execute(query, [run_id])
    connection.execute(
        "UPDATE stored.curations SET warnings = list_append(warnings, $2) WHERE NOT list_contains("
        f"warnings, $2) AND list_contains(list_append(ensemble, labeller), {_NAME})",
        [run_id, _STALE_CURATION],
    )


def stale_commands(connection: Connection, run_id: str) -> list[str]:
    """Those whose findings on the run are out of date."""
    found = (
        command
        for table, (command, direct, _) in _DERIVED.items()
        if scalar(connection, f"SELECT 1 FROM stored.{table} WHERE stale AND {direct}", [run_id])
    )
    return list(dict.fromkeys(found))


def probes_done(connection: Connection, run_id: str) -> set[str]:
    """Those that have an effect on record for the run's present results."""
    query = """SELECT list(probe) FROM stored.effects JOIN stored.probed p USING (run_id)
        WHERE run_id = ? AND p.stale IS NULL"""
    return set(scalar(connection, query, [run_id]) or ())


def _matching(key: Key) -> str:
    return " AND ".join(f'"{column}" IS NOT DISTINCT FROM ?' for column in key) or "true"


def replace_rows(
    connection: Connection, table: str, key: Key, rows: Iterable[DataclassInstance], **more: object
) -> None:
    """Store the rows under the key, in place of those that it had."""
    connection.execute(f"DELETE FROM stored.{table} WHERE {_matching(key)}", list(key.values()))
    insert(connection, table, [{**key, **asdict(row), **more} for row in rows])


def load_rows(connection: Connection, table: str, key: Key, kind: type[Row]) -> list[Row]:
    """In the order in which they were stored."""
    columns = ", ".join(f'"{field.name}"' for field in fields(kind))
    query = f"SELECT {columns} FROM stored.{table} WHERE {_matching(key)} ORDER BY rowid"
    return [kind(*row) for row in connection.execute(query, list(key.values())).fetchall()]
