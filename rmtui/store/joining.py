"""The one join: finds the same item in several runs, by its content and never by its id.

Two files may hold an item in another row, with its responses in another order, or with another of
them chosen. Whoever joins says which of those differences matter.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rmtui.store.database import Connection, literal, scalar
from rmtui.store.runs import Run

Sameness = Literal["content", "label", "gold", "responses"]

_KEYS: dict[Sameness, str] = {
    "content": "item",
    "label": """item, list_sort(keys[1:n_chosen]),
        CASE WHEN n_chosen = 0 THEN extra ->> 'step_labels' END""",
    "gold": "item, list_sort(keys[1:n_chosen]), list_sort(list_zip(keys, gold))",
    "responses": '"row", list_sort(keys)',  # a copy of the data with its prompts reworded
}
# A hash of each response. An image counts by its bytes, or else by its path.
_RESPONSE_KEYS = """coalesce(
    list_transform(
        from_json(response_parts, '[[{"text": "TEXT", "hash": "TEXT", "path": "TEXT"}]]'),
        lambda parts: hash(list_transform(parts, lambda p: coalesce(p.text, p.hash, p.path)))),
    list_transform(responses, lambda response: hash(response)))"""
_CORRECTED = """(
    SELECT * REPLACE (
        CASE
            WHEN n_chosen = 0 THEN NULL
            WHEN status <> 'ok' THEN 0.0::DOUBLE
            ELSE len(list_filter(scores[1:n_chosen], lambda s: s = list_max(scores)))
                / len(list_filter(scores, lambda s: s = list_max(scores)))
        END AS credit,
        list_max(scores[1:n_chosen]) - list_max(scores[n_chosen + 1:]) AS margin)
    FROM (
        SELECT g.* REPLACE (
            c.n_chosen AS n_chosen, NULL::DOUBLE[] AS gold, {lists},
            CASE WHEN c.n_chosen = 0 THEN json_merge_patch(extra, '{{"step_labels": null}}')
                ELSE extra END AS extra)
        FROM {own} g JOIN {corrections} c USING ("row")))"""
_PERMUTED = [
    *(f"list_select({n}, c.places) AS {n}" for n in ("responses", "lengths", "source_positions")),
    "list_select(scores, c.places) AS scores",
    *(
        f"""to_json(list_select(from_json({n}, '["JSON"]'), c.places)) AS {n}"""
        for n in ("response_parts", "response_messages")
    ),
]
_CORRECTIONS = """(SELECT unnest(from_json({}, '[{{"row": "INT", "places": ["INT"],
    "n_chosen": "INT"}}]'), recursive := true))"""


def rows_of(run: Run, columns: str = "*") -> str:
    """SQL for a run's results beside their items, with its corrections applied."""
    rows = f"stored.graded WHERE run_id = {literal(run.run_id)}"
    if run.corrections:
        listed = [
            {"row": row, "places": [n + 1 for n in order], "n_chosen": n_chosen}
            for row, (order, n_chosen) in run.corrections.items()
        ]
        own, corrections = f"(FROM {rows})", _CORRECTIONS.format(literal(json.dumps(listed)))
        changed = _CORRECTED.format(own=own, corrections=corrections, lists=", ".join(_PERMUTED))
        rows = f'(FROM {own} ANTI JOIN {corrections} USING ("row") UNION ALL FROM {changed})'
    return f"(SELECT {columns} FROM {rows})"


def _pairing(run: Run, other: Run, by: Sameness, *, one_to_one: bool) -> str:
    """Each row that has a match, with the match's columns. Repeated items are paired in their
    order if `one_to_one`. Otherwise the first copy that has scores stands for all of them."""
    if one_to_one and run.dataset == other.dataset:
        columns = '"row", "row" AS other_row, credit AS other_credit, margin AS other_margin'
        columns += ", range(len(lengths)) AS places, scores"
        return f'(FROM {rows_of(other, columns)} SEMI JOIN {rows_of(run)} USING ("row"))'
    order = '"row"' if one_to_one else 'scores IS NULL, "row"'
    ours, theirs = (
        f"""(SELECT "row", keys, scores, credit, margin, hash({_KEYS[by]}) AS key,
            row_number() OVER (PARTITION BY key ORDER BY {order}) AS copy
        FROM {rows_of(each, f"*, {_RESPONSE_KEYS} AS keys")})"""
        for each in (run, other)
    )
    return f"""(
        SELECT a."row", b."row" AS other_row, b.credit AS other_credit, b.margin AS other_margin,
            list_transform(a.keys, lambda one: list_position(b.keys, one) - 1) AS places, b.scores
        FROM {ours} a JOIN {theirs} b
        ON a.key = b.key AND b.copy = {"a.copy" if one_to_one else 1})"""


def graded(run: Run, against: Run | None = None) -> str:
    """SQL for a run's results beside their items. With `against`, only the items that both runs
    label alike, with that run's credit and margin."""
    ours = rows_of(run, "*, responses[1:n_chosen] AS chosen, responses[n_chosen + 1:] AS rejected")
    if against is None:
        return f"(SELECT *, NULL::DOUBLE AS other_credit FROM {ours})"
    pairs = _pairing(run, against, "label", one_to_one=True)
    theirs = f'(SELECT "row", other_credit, other_margin FROM {pairs})'
    return f'(SELECT * FROM {ours} JOIN {theirs} USING ("row"))'


class Counterpart(NamedTuple):
    """An item's row in another run. `places` and `scores` follow the item's own responses."""

    row: int
    places: Sequence[int]
    scores: Sequence[float] | None


def counterparts(
    connection: Connection,
    run: Run,
    other: Run,
    by: Sameness = "content",
    *,
    one_to_one: bool = False,
) -> dict[int, Counterpart]:
    """By the rows of `run`, what `other` made of the same responses."""
    pairs = _pairing(run, other, by, one_to_one=one_to_one)
    found = connection.execute(f'SELECT "row", other_row, places, scores FROM {pairs}').fetchall()
    return {
        row: Counterpart(theirs, places, scores and [scores[place] for place in places])
        for row, theirs, places, scores in found
    }


@dataclass(frozen=True)
class SharedItems:
    rows: list[list[int]]
    """For each run, its rows of the items that all have, in the order of the first run's."""
    matched: list[list[int]]
    """For each run but the first, the first run's rows that it has."""
    relabelled: int
    """Items that are left out because the runs' data label them differently."""

    def warnings(self) -> list[str]:
        why = "left out, because the runs' data label them differently"
        return [f"{self.relabelled:,} items are {why}."] if self.relabelled else []


def shared_items(
    connection: Connection, runs: Sequence[Run], by: Sameness = "label"
) -> SharedItems:
    first, *others = runs
    ours = scalar(connection, f'SELECT list("row") FROM {rows_of(first)}') or []
    found, conflicts = [], set()
    for other in others:
        pairs = _pairing(first, other, by, one_to_one=True)
        columns = connection.execute(f'SELECT "row", other_row FROM {pairs}').fetchnumpy()
        found.append(dict(zip(*(column.tolist() for column in columns.values()), strict=True)))
        if first.dataset != other.dataset and len(found[-1]) < len(ours):
            query = f"""SELECT item FROM {rows_of(first)} WHERE n_chosen > 0
                INTERSECT SELECT item FROM {rows_of(other)} WHERE n_chosen > 0
                EXCEPT SELECT item FROM {rows_of(first)} SEMI JOIN {pairs} USING ("row")"""
            conflicts.update(connection.execute(query).fetchall())
    shared = sorted(set(ours).intersection(*found))
    rows = [shared, *([theirs[row] for row in shared] for theirs in found)]
    return SharedItems(rows, [list(theirs) for theirs in found], len(conflicts))
