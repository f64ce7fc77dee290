"""The rows that belong to some runs, on their way out of a store and into a new one."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rmtui.errors import InputError
from rmtui.events import Event
from rmtui.store.database import (
    CONFIG,
    INTEGERS,
    STRINGS,
    Connection,
    QueryError,
    Store,
    literal,
    records,
    scalar,
)
from rmtui.store.runs import Run

Row = dict[str, Any]


class Table(NamedTuple):
    """Which rows go into a pack, and what may be in each column of text."""

    rows: str
    kept: str = ""
    """Hashes, rmtui's own words, and what a model read or wrote."""
    prose: str = ""
    """Names and messages, in which a path or a login name may stand."""
    values: str = ""
    """Each may be a path as a whole."""
    special: str = ""
    """`rmtui.sharing` has a rule for each."""


_RUN = "list_contains({ids}, run_id)"
_ITEMS = f"""(dataset, "row") IN (
    SELECT dataset, "row" FROM stored.selected JOIN stored.runs USING (run_id) WHERE {_RUN})"""
_BON = f"{_RUN} AND list_has_all({{names}}, [gold_run])"
_CURATED = "list_has_all({names}, list_append(ensemble, labeller))"
_FILES = "candidate reference"

TABLES = {
    # The items come first, since their hashes can change.
    "items": Table(
        _ITEMS,
        kept="dataset prompt responses tools",
        values="id subset",
        special="item cluster images messages response_parts response_messages extra",
    ),
    "images": Table(
        f"image IN (SELECT unnest(images) FROM stored.items WHERE {_ITEMS})", special="image path"
    ),
    "runs": Table(
        _RUN, "dataset kind device status scorer_key", "name model", special="identity settings"
    ),
    "sources": Table(_RUN, "format rules", "name", special="path"),
    "selected": Table(_RUN),
    "results": Table(_RUN, "status", "detail"),
    "judgements": Table(_RUN, "text status criterion"),
    "readings": Table(_RUN, "tokens steps"),
    "inputs": Table(_RUN, "text omitted"),
    "work": Table(_RUN, "batch"),
    "refined": Table(_RUN),
    "rollouts": Table(_RUN, "response"),
    "reviews": Table(
        f"item IN (SELECT item FROM stored.items WHERE {_ITEMS})",
        kept="verdict preferred_responses",
        prose="error_type note",
        special="item reviewer preferred",
    ),
    "variants": Table(_RUN, "variant key status", "detail", special="change"),
    "paraphrases": Table(
        f"paraphrase IN (SELECT change FROM stored.variants WHERE {_RUN})",
        kept="writer original paraphrase",
    ),
    "explanations": Table(_RUN, "responses", "notes"),
    "effects": Table(_RUN, "probe finding"),
    "tags": Table(_RUN, "tag"),
    "causes": Table(_RUN, "tag"),
    "probed": Table(_RUN),
    "bon": Table(_BON, prose="gold_run notes"),
    "bon_curve": Table(_BON, prose="gold_run"),
    "bon_metrics": Table(_BON, "metric", "gold_run"),
    "bon_prompts": Table(_BON, prose="gold_run"),
    "correlations": Table(
        "list_has_all({names}, runs) AND list_has_all({ids}, coalesce(other_runs, []))",
        kept="other_runs",
        prose="runs predictor target",
    ),
    "matches": Table(_RUN, values=_FILES),
    "win_rates": Table(_RUN, values=f"{_FILES} subset"),
    "unmatched": Table(_RUN, "side prompt", values=_FILES),
    "curations": Table(_CURATED, "dataset", "name ensemble labeller warnings"),
    "curated": Table(
        f"name IN (SELECT name FROM stored.curations WHERE {_CURATED})",
        kept="dropped outcomes",
        prose="name labelled_by",
        special="item",
    ),
    "slots": Table(
        f"""{_RUN} OR run_id IS NULL AND sweep IN (
            SELECT sweep FROM stored.slots GROUP BY 1 HAVING bool_and({_RUN}))""",
        kept="model_hash options_hash installation",
        prose="sweep model training recipe data error",
        special="source",
    ),
}
NOT_PACKED = ("migrations", "headlines", "image_copies", "previews")
"""The new store makes the first two, needs no other paths, and gets the previews as files."""

_ROWS_PER_READ = 512
_LIMITS = {"memory_limit": "160MB", "threads": 1}
_OUT_OF_MEMORY = re.compile("Out of Memory|failed to (pin|allocate)|could not allocate")


def within_memory(work: Callable[[bool], Iterator[Event]]) -> Iterator[Event]:
    """DuckDB keeps all that it has read or written in memory, unless it is given a limit. Rows of
    many megabytes do not fit that, and the work then starts again without one."""
    try:
        yield from work(True)
        return
    except (QueryError, InputError) as error:
        if not _OUT_OF_MEMORY.search(str(error)):
            raise
    yield from work(False)


class PackingStore(Store):
    """With `schema`, it is a store as the rmtui with that many migrations made it."""

    def __init__(self, path: Path, limited: bool, schema: int | None = None) -> None:
        super().__init__(path)
        self.config, self._schema = CONFIG | (_LIMITS if limited else {}), schema

    def _pending(self, connection: Connection) -> dict[int, str]:
        pending = super()._pending(connection)
        return {n: script for n, script in pending.items() if n <= (self._schema or n)}


def table_names(connection: Connection) -> set[str]:
    query = "SELECT list(table_name) FROM duckdb_tables() WHERE schema_name = 'stored'"
    return set(scalar(connection, query)).difference(NOT_PACKED)


class Share:
    """What the store holds of some runs. The connection must stay open."""

    def __init__(self, connection: Connection, runs: Sequence[Run]) -> None:
        self._connection = connection
        self._lists = {
            key: f"[{', '.join(literal(getattr(run, field)) for run in runs)}]"
            for key, field in (("ids", "run_id"), ("names", "name"))
        }

    def _of(self, table: str) -> str:
        return f"FROM stored.{table} WHERE {TABLES[table].rows.format(**self._lists)}"

    def count(self, table: str) -> int:
        return int(scalar(self._connection, f"SELECT count(*) {self._of(table)}"))

    def distinct(self, table: str, column: str) -> list[str]:
        query = f"SELECT list(DISTINCT {column} ORDER BY {column}) {self._of(table)}"
        return scalar(self._connection, query) or []

    def rows(self, table: str) -> Iterator[Row]:
        """In the order in which they were stored, which some tables' meaning rests on."""
        connection = self._connection
        columns = connection.execute(f"FROM stored.{table} LIMIT 0").description
        nested = [column[0] for column in columns if str(column[1]) == "JSON"]
        query = f"SELECT rowid AS n {self._of(table)} ORDER BY 1"
        numbers = connection.execute(query).fetchnumpy()["n"]
        for start in range(0, len(numbers), _ROWS_PER_READ):
            some = numbers[start : start + _ROWS_PER_READ].tolist()
            query = f"""FROM stored.{table} WHERE rowid BETWEEN {some[0]} AND {some[-1]}
                AND rowid IN {INTEGERS} ORDER BY rowid"""
            for row in records(connection, query, [json.dumps(some)]):
                yield row | {name: row[name] and json.loads(row[name]) for name in nested}

    def previews(self, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        query = f"""SELECT preview, image FROM stored.images
            WHERE preview NOTNULL AND image IN {STRINGS} ORDER BY 1"""
        found = self._connection.execute(query, [json.dumps(keys)]).fetchall()
        for start in range(0, len(found), _ROWS_PER_READ):
            some = dict(found[start : start + _ROWS_PER_READ])
            query = f"""SELECT number, jpeg FROM stored.previews
                WHERE number BETWEEN {min(some)} AND {max(some)} AND number IN {INTEGERS}"""
            for number, jpeg in self._connection.execute(query, [json.dumps([*some])]).fetchall():
                yield some[number], jpeg

    def other_runs(self) -> list[str]:
        """Those without which some findings on these runs are left out."""
        query = f"""SELECT list(DISTINCT name ORDER BY name) FROM (
            SELECT unnest(names) AS name FROM (
                SELECT [name, gold_run] AS names FROM stored.bon JOIN stored.runs USING (run_id)
                    WHERE {_RUN}
                UNION ALL SELECT runs FROM stored.correlations
                UNION ALL SELECT list_append(ensemble, labeller) FROM stored.curations
            ) WHERE list_has_any({{names}}, names)
        ) WHERE NOT list_contains({{names}}, name)"""
        return scalar(self._connection, query.format(**self._lists)) or []
