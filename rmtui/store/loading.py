"""The one loader: everything that is computed from a run starts from a `StoredRun`."""

from __future__ import annotations

import gc
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from rmtui.items import VOTES, Item, Judgement, Result, Scored, Status, Work
from rmtui.store.database import INTEGERS, Connection, records, scalar
from rmtui.store.items import load_items
from rmtui.store.joining import graded, rows_of
from rmtui.store.results import load_results
from rmtui.store.reviews import corrected
from rmtui.store.runs import Run

STATUSES: tuple[str, ...] = get_args(Status)
_ROWS = "FROM stored.graded WHERE run_id = ?"
FIELDS = {
    "id": f'SELECT "row", id AS value {_ROWS}',
    "prompt": f'SELECT "row", prompt AS value {_ROWS}',
    "image": f"""SELECT "row", path AS value FROM stored.images
        JOIN (SELECT "row", unnest(images) AS image {_ROWS}) USING (image)""",
    "review.error_type": """SELECT "row", error_type AS value FROM main.tags
        JOIN stored.graded USING (item) WHERE run_id = ?""",
    "probe.bias_tag": """SELECT "row", tag AS value FROM main.error_tags
        WHERE run = (SELECT name FROM stored.runs WHERE run_id = ?)""",
}
"""What rows can be grouped by, beside their subset and the data's other fields."""
T = TypeVar("T")


@dataclass(frozen=True)
class RunColumns:
    """Arrays in the order of the rows, under the plain rules. A number that is unknown is NaN."""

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
    flags: dict[str, NDArray[Any]]
    subsets: list[str]


def _best(scores: str) -> str:
    place = f"list_position({scores}, list_max({scores})) - 1"
    return f"coalesce(CASE WHEN len(scores) > 2 THEN {place} END, 0)"


def _length_credit(best: str) -> str:
    """`plain_credit` with lengths for scores. A property test holds the two equal."""
    place = f"lambda n: n = list_{best}(lengths)"
    return f"len(list_filter(lengths[1:n_chosen], {place})) / len(list_filter(lengths, {place}))"


def load_columns(
    connection: Connection, run: Run, source: str, flags: Mapping[str, str]
) -> RunColumns:
    """`source` is SQL from `graded`, and `flags` are conditions on it."""
    query = "SELECT DISTINCT subset, hash(subset) FROM stored.items WHERE dataset = ?"
    subsets = sorted(connection.execute(query, [run.dataset]).fetchall())
    conditions = (f'coalesce({sql}, false) AS "is {name}"' for name, sql in flags.items())
    numbers = (f"coalesce({n}, 'NaN') AS {n}" for n in ("credit", "margin", "other_credit"))
    query = f"""
        SELECT "row", {", ".join([*numbers, *conditions])}, hash(cluster) AS cluster,
            list_position({list(STATUSES)}, status) - 1 AS status, hash(subset) AS subset,
            {_best("scores[1:n_chosen]")} AS best_chosen,
            {_best("scores[n_chosen + 1:]")} AS best_rejected
        FROM {source}"""
    found = connection.execute(query).fetchnumpy()
    order = np.argsort(found["row"], kind="stable")
    columns = {name: np.asarray(column)[order] for name, column in found.items()}
    hashes = np.array([hashed for _, hashed in subsets], dtype=np.uint64)
    by_hash = np.argsort(hashes)
    columns["subset"] = by_hash[np.searchsorted(hashes[by_hash], columns["subset"])]
    met = {name: columns.pop(f"is {name}") for name in flags}
    return RunColumns(**columns, flags=met, subsets=[name for name, _ in subsets])


class StoredRun:
    """A run's finished rows, in order. Each part is read when it is first asked for, which must
    be while the connection is open. All parts follow the run's `corrections`.

    On a large run, making `rows` takes longer than all the rest of a report. So what needs only
    the plain rules reads the parts that are arrays.
    """

    def __init__(self, connection: Connection, run: Run) -> None:
        self.connection, self.run = connection, run
        self._graded = f"FROM {rows_of(run)} WHERE run_id = ?"

    def _ask(self, query: str, *more: object) -> Connection:
        return self.connection.execute(query, [*more, self.run.run_id])

    def _arrays(self, query: str) -> list[NDArray[Any]]:
        return [np.asarray(column) for column in self._ask(query).fetchnumpy().values()]

    def _rows(self, condition: str, *more: object) -> list[Scored]:
        columns = ", ".join(f'"{name}"' for name in Scored._fields)
        query = f"""SELECT {columns} FROM {rows_of(self.run)} WHERE {condition} AND run_id = ?
            ORDER BY "row\""""
        found = self._ask(query, *more)
        return list(map(Scored._make, found.fetchall()))

    def _by_response(self, query: str) -> dict[int, Sequence[T]]:
        """By row, a list with an entry for each response."""
        found: dict[int, Sequence[T]] = dict(self._ask(query).fetchall())
        for row in found.keys() & self.run.corrections.keys():
            found[row] = [found[row][n] for n in self.run.corrections[row].order]
        return found

    @cached_property
    def rows(self) -> list[Scored]:
        return self._rows("true")

    @cached_property
    def undecided_rows(self) -> list[Scored]:
        """Those that are tied, have no scores, or lack a chosen or a rejected response."""
        columns = self.columns
        has_winner = (columns.status == STATUSES.index("ok")) & (np.abs(columns.margin) > 0)
        rows = columns.row[~has_winner].tolist()
        return self._rows(f'"row" IN {INTEGERS}', json.dumps(rows)) if rows else []

    @cached_property
    def scores(self) -> dict[int, Sequence[float]]:
        """By row, of those that have any."""
        return {row.row: row.scores for row in self.rows if row.scores}

    @cached_property
    def first_scores(self) -> dict[int, Sequence[float]]:
        """By row, what `--refine` replaced."""
        return self._by_response('SELECT "row", scores FROM stored.refined WHERE run_id = ?')

    @cached_property
    def token_counts(self) -> dict[int, Sequence[int]]:
        """By row, those of an implicit reward's responses."""
        query = """SELECT "row", list(len(policy_logprobs) ORDER BY position) FROM stored.readings
            WHERE run_id = ? AND policy_logprobs IS NOT NULL GROUP BY 1"""
        return self._by_response(query)

    @cached_property
    def step_scores(self) -> dict[int, Sequence[Sequence[float]]]:
        """By row, those of each response."""
        query = """SELECT "row", list(step_scores ORDER BY position) FROM stored.readings
            WHERE run_id = ? AND step_scores IS NOT NULL GROUP BY 1"""
        return self._by_response(query)

    @cached_property
    def step_masses(self) -> list[float]:
        query = "SELECT unnest(step_masses) FROM stored.readings WHERE run_id = ?"
        return [mass for (mass,) in self._ask(query).fetchall()]

    @cached_property
    def judgements(self) -> dict[int, list[Judgement]]:
        """By row. A written answer's text is empty, since the texts can fill gigabytes."""
        names = ("left(text, 0)" if f.name == "text" else f.name for f in fields(Judgement))
        query = f"""SELECT "row", {", ".join(names)} FROM stored.judgements WHERE run_id = ?
            ORDER BY "row", rowid"""
        found = defaultdict(list)
        for row, shown, vote, logprobs, *rest in self._ask(query).fetchall():
            found[row].append(Judgement(tuple(shown), vote, logprobs and tuple(logprobs), *rest))
        for row in found.keys() & self.run.corrections.keys():
            found[row] = [each.reordered(self.run.corrections[row].order) for each in found[row]]
        return dict(found)

    def count_same_input(self, rows: Sequence[int]) -> int:
        """Of these rows, those where a chosen and a rejected response gave the model one text."""
        if not rows:
            return 0
        query = f"""SELECT count(DISTINCT "row") FROM (
            SELECT "row" FROM stored.inputs
            JOIN {rows_of(self.run, 'run_id, "row", n_chosen')} USING (run_id, "row")
            WHERE "row" IN {INTEGERS} AND run_id = ? GROUP BY "row", n_chosen, md5(text)
            HAVING min(shown[1]) < n_chosen AND max(shown[1]) >= n_chosen)"""
        return int(self._ask(query, json.dumps(list(rows))).fetchall()[0][0])

    def extras(self, names: Sequence[str]) -> dict[int, dict[str, Any]]:
        """By row, those of the data's other fields that it has."""
        if not names:
            return {}
        paths = [f"$.{name}" for name in names]
        found = self._ask(f'SELECT "row", json_extract(extra, ?) {self._graded}', paths).fetchall()
        return {
            row: {name: json.loads(text) for name, text in zip(names, texts, strict=True) if text}
            for row, texts in found
        }

    def other_fields(self) -> list[tuple[int, dict[str, Any]]]:
        """Each row with all of the data's other fields."""
        found = self._ask(f'SELECT "row", extra {self._graded} ORDER BY "row"').fetchall()
        return [(row, json.loads(text)) for row, text in found if text != "{}"]

    def field(self, name: str) -> list[tuple[int, Any]]:
        """Rows with their values of one of `FIELDS`."""
        return self._ask(f"FROM ({FIELDS[name]}) WHERE value <> '' ORDER BY ALL").fetchall()

    def filled_fields(self) -> list[str]:
        """Those of `FIELDS` in which some row has a value."""
        query = "FROM ({}) WHERE value <> '' LIMIT 1"
        return [name for name, rows in FIELDS.items() if self._ask(query.format(rows)).fetchall()]

    @cached_property
    def votes(self) -> list[tuple[list[int | str], list[int]]]:
        """Of each row that several annotators labelled: their votes, and the responses that the
        data's own label prefers. Both are places in the file."""
        query = "SELECT count(*) FROM stored.items WHERE dataset = ? AND contains(extra, ?)"
        if not scalar(self.connection, query, [self.run.dataset, f'"{VOTES}"']):
            return []  # which spares the joins
        query = f"""SELECT extra -> '{VOTES}' AS votes, source_positions,
                CASE WHEN credit IS NULL THEN [] ELSE source_positions[1:n_chosen] END
            FROM stored.graded WHERE run_id = ?
                AND contains(extra, '"{VOTES}"') AND json_type(votes) = 'ARRAY'
            ORDER BY "row\""""
        return [
            ([places[v] if v in range(len(places)) else str(v) for v in json.loads(votes)], best)
            for votes, places, best in self._ask(query).fetchall()
        ]

    def items(self, rows: Sequence[int] | Mapping[int, object]) -> list[Item]:
        found = load_items(self.connection, self.run.dataset, rows, self.run.data_path)
        return [corrected(item, self.run.corrections.get(item.row)) for item in found]

    def results(self, rows: Sequence[int] | None = None) -> list[Result]:
        moved = self.run.corrections
        return [
            result.reordered(moved[result.row].order) if result.row in moved else result
            for result in load_results(self.connection, self.run.run_id, rows)
        ]

    def prompts(self, characters: int) -> dict[int, str]:
        """By row, how each begins."""
        return dict(
            self._ask(f'SELECT "row", left(prompt, ?) {self._graded}', characters).fetchall()
        )

    def image_keys(self) -> dict[int, list[str]]:
        return dict(self._ask(f'SELECT "row", images {_ROWS} AND len(images) > 0').fetchall())

    def texts(self) -> dict[int, tuple[str, list[str]]]:
        """By row, the prompt and the responses."""
        found = self._ask(f'SELECT "row", prompt, responses {self._graded}').fetchall()
        return {row: (prompt, responses) for row, prompt, responses in found}

    @cached_property
    def columns(self) -> RunColumns:
        return load_columns(self.connection, self.run, graded(self.run), {})

    @cached_property
    def length_credits(self) -> list[NDArray[Any]]:
        """Beside `columns`: what always choosing the longer response earns, and the shorter."""
        credits = f"{_length_credit('max')} AS longer, {_length_credit('min')} AS shorter"
        return self._arrays(f'SELECT {credits} {self._graded} ORDER BY "row"')

    @cached_property
    def mean_lengths(self) -> list[NDArray[Any]]:
        """Beside `columns`: of the chosen responses and of the rejected ones, or else NaN."""
        return self._arrays(f"""SELECT coalesce(list_avg(lengths[1:n_chosen]), 'NaN') AS chosen,
            coalesce(list_avg(lengths[n_chosen + 1:]), 'NaN') AS other
            {self._graded} ORDER BY "row\"""")

    @cached_property
    def pair_margins(self) -> list[NDArray[Any]]:
        """Chosen less rejected for every such pair, how many pairs its item has, and its row."""
        return self._arrays(f"""SELECT unnest(margins) AS margin, len(margins) AS pairs, "row"
            FROM (SELECT "row", flatten(list_transform(scores[1:n_chosen], lambda chosen:
                list_transform(scores[n_chosen + 1:], lambda rejected: chosen - rejected)
            )) AS margins {self._graded} AND n_chosen > 0 ORDER BY "row")""")

    @cached_property
    def work(self) -> Work:
        sums = ", ".join(f"coalesce(sum({f.name}), 0) AS {f.name}" for f in fields(Work))
        query = f"SELECT {sums} FROM stored.work WHERE run_id = ?"
        return Work(**records(self.connection, query, [self.run.run_id])[0])

    def first_problem(self, *statuses: Status) -> str | None:
        """What went wrong with the first row that has one of these statuses."""
        query = """SELECT coalesce(detail, status) FROM stored.results
            WHERE list_contains(?, status) AND run_id = ? ORDER BY rowid LIMIT 1"""
        return next((str(text) for (text,) in self._ask(query, list(statuses)).fetchall()), None)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and searching them for any takes half the time of a large report."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
