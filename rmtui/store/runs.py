"""Runs in the store: creating, finding and locking them."""

from __future__ import annotations

import difflib
import json
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from filelock import FileLock, Timeout

from rmtui.errors import InputError
from rmtui.items import digest
from rmtui.settings import RunSettings
from rmtui.steps import STEP_RULES
from rmtui.store.database import (
    INTEGERS,
    Connection,
    Store,
    insert,
    literal,
    path_of,
    records,
    scalar,
)

RunStatus = Literal["running", "interrupted", "done", "failed"]


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


class Correction(NamedTuple):
    """A row's label after review: its responses' positions, the chosen ones first."""

    order: Sequence[int]
    n_chosen: int
    """0 for an item that was found ambiguous."""


@dataclass(frozen=True)
class Reviewed:
    """What the reviews say of a run's finished rows, and whether its figures follow them."""

    applied: bool = False
    confirmed: Sequence[int] = ()
    changed: Mapping[int, Correction] = field(default_factory=dict)
    agree: bool = False
    """The data has these labels already, as an export of them does."""

    @property
    def items(self) -> int:
        return len(self.confirmed) + len(self.changed)

    @property
    def counts(self) -> dict[str, int]:
        relabelled = sum(each.n_chosen > 0 for each in self.changed.values())
        others = len(self.changed) - relabelled
        return {"confirmed": len(self.confirmed), "relabelled": relabelled, "ambiguous": others}

    def as_json(self) -> dict[str, Any]:
        return {"applied": self.applied, "items": self.items, **self.counts}


@dataclass(frozen=True, kw_only=True)
class Run:
    """One scorer over some rows of one data set. `identity` holds all that can change a score."""

    run_id: str = ""
    """Empty until it is stored."""
    name: str
    model: str
    kind: str
    device: str
    status: RunStatus = "running"
    dataset: str
    data: str
    data_path: str
    data_format: str
    rules: str
    data_rows: int
    selected: int = 0
    done: int = 0
    identity: Mapping[str, Any]
    settings: RunSettings
    created: datetime = field(default_factory=now)
    updated: datetime = field(default_factory=now)
    omitted: Mapping[str, int] = field(default_factory=dict)
    """By kind of part, the items in which the chat template left one out."""
    store: str = field(default="", compare=False)
    """The file that it was read from."""
    reviews: Reviewed = field(default_factory=Reviewed)
    """Empty until `with_reviews` looks them up."""

    @property
    def corrections(self) -> Mapping[int, Correction]:
        """By row, the labels that the loader and the join use in place of the data's."""
        return self.reviews.changed if self.reviews.applied else {}

    @property
    def usual_rules(self) -> str:
        """A benchmark's rules rest on its own labels, so the reviewers' get rmtui's own."""
        if not self.reviews.applied:
            return self.rules
        return STEP_RULES[0] if self.rules in STEP_RULES else "plain"

    def without_reviews(self) -> Run:
        return replace(self, reviews=Reviewed())

    @property
    def is_imported(self) -> bool:
        return "import" in self.settings

    @property
    def is_jury(self) -> bool:
        return "jury" in self.settings

    @property
    def has_texts(self) -> bool:
        record = self.settings.get("jury") or self.settings.get("import")
        return not record or record["texts"]


def read_runs(
    connection: Connection, only: Sequence[str] | None = None, by: str = "name"
) -> list[Run]:
    """The runs as stored, the most recently changed first. `only` are values of the column `by`."""
    chosen = "true" if only is None else _among(f"r.{by}", only)
    found = records(
        connection,
        f"""
        SELECT r.* EXCLUDE (scorer_key), d.name AS data, d.path AS data_path,
            d.format AS data_format, d.rules, d.n_rows AS data_rows
        FROM stored.runs r JOIN stored.sources d USING (run_id)
        WHERE {chosen} ORDER BY r.updated DESC
        """,
    )
    if not found:
        return []
    # Apart and without subqueries, these take half the time that the view `runs` takes.
    listed = "true" if only is None else _among("run_id", [record["run_id"] for record in found])
    selected, done, omitted = (
        dict(connection.execute(f"SELECT run_id, {value} FROM {rows} GROUP BY 1").fetchall())
        for value, rows in (
            ("count(*)", f"stored.selected WHERE {listed}"),
            ("count(*)", f"stored.results WHERE {listed}"),
            (
                "histogram(kind)",
                f"""(SELECT DISTINCT run_id, "row", unnest(omitted) AS kind
                FROM stored.inputs WHERE omitted IS NOT NULL AND {listed})""",
            ),
        )
    )
    store = path_of(connection)
    return [
        Run(
            **{**r, "identity": json.loads(r["identity"]), "settings": json.loads(r["settings"])},
            selected=selected.get(r["run_id"], 0),
            done=done.get(r["run_id"], 0),
            omitted=omitted.get(r["run_id"], {}),
            store=store,
        )
        for r in found
    ]


def _among(column: str, values: Sequence[str]) -> str:
    return f"{column} IN ({', '.join(map(literal, values)) or 'NULL'})"


def read_run(connection: Connection, name: str) -> Run | None:
    return next(iter(read_runs(connection, [name])), None)


def run_id_of(connection: Connection, name: str) -> str | None:
    found: str | None = scalar(connection, "SELECT run_id FROM stored.runs WHERE name = ?", [name])
    return found


def list_runs(store: Store, names: Sequence[str] | None = None) -> list[Run]:
    """The runs, with one whose process was killed shown as interrupted."""
    if not store.path.exists():
        return []
    with store.read() as connection:
        runs = read_runs(connection, names)
    return [
        replace(run, status="interrupted")
        if run.status == "running" and not _is_held(_lock(store, run.name))
        else run
        for run in runs
    ]


def find_runs(store: Store, names: Iterable[str], *, distinct: bool = False) -> list[Run]:
    """The runs of those names. `latest` is the most recently changed one, unless a run has it."""
    known = {run.name: run for run in list_runs(store)}
    runs = [_named(store, known, name) for name in names]
    for name, count in Counter(run.name for run in runs).items():
        if distinct and count > 1:
            raise InputError(f"The run {name!r} is given twice. Name each run once.")
    return runs


def find_run(store: Store, name: str) -> Run:
    return (list_runs(store, [name]) or find_runs(store, [name]))[0]


def _named(store: Store, runs: Mapping[str, Run], name: str) -> Run:
    if name in runs:
        return runs[name]
    if not runs:
        raise InputError(f"{store.path} holds no runs yet. Start one with `rmtui run`.")
    if name == "latest":
        return next(iter(runs.values()))
    near = difflib.get_close_matches(name, runs, n=5) or list(runs)[:5]
    raise InputError(f"No run is named {name!r} in {store.path}. Did you mean: {', '.join(near)}?")


def create_run(connection: Connection, run: Run) -> str:
    """Stores a new run like this one, with no rows yet, and returns its id."""
    run = replace(run, run_id=uuid.uuid4().hex[:16], status="running", created=now(), updated=now())
    insert(connection, "runs", [{**vars(run), "scorer_key": digest(run.identity)}])
    data = {"name": run.data, "path": run.data_path, "format": run.data_format, "rules": run.rules}
    insert(connection, "sources", [{"run_id": run.run_id, "n_rows": run.data_rows, **data}])
    return run.run_id


def relink_data(connection: Connection, run: Run, path: str) -> None:
    connection.execute("UPDATE stored.sources SET path = ? WHERE run_id = ?", [path, run.run_id])


def update_run(connection: Connection, run: Run, settings: RunSettings) -> None:
    query = "UPDATE stored.runs SET settings = ? WHERE run_id = ?"
    connection.execute(query, [json.dumps(settings, default=str), run.run_id])
    if settings.get("stopped") != run.settings.get("stopped"):  # which widens the interval
        connection.execute("DELETE FROM stored.headlines WHERE run_id = ?", [run.run_id])


def select_rows(connection: Connection, run_id: str, rows: Iterable[int]) -> None:
    """Add rows to those that the run is to cover."""
    connection.execute(
        f"INSERT INTO stored.selected SELECT ?, * FROM ({INTEGERS} EXCEPT "
        'SELECT "row" FROM stored.selected WHERE run_id = ?) ORDER BY 2',
        [run_id, json.dumps(list(rows)), run_id],
    )


def selected_rows(connection: Connection, run_id: str) -> list[int]:
    query = 'SELECT list("row" ORDER BY "row") FROM stored.selected WHERE run_id = ?'
    return scalar(connection, query, [run_id]) or []


def pending_rows(connection: Connection, run_id: str) -> list[int]:
    """Selected rows that have no result, or that failed and deserve another try."""
    found = connection.execute(
        'SELECT "row" FROM stored.selected WHERE run_id = $1 EXCEPT '
        "SELECT \"row\" FROM stored.results WHERE run_id = $1 AND status <> 'failed' ORDER BY 1",
        [run_id],
    )
    return [row for (row,) in found.fetchall()]


def set_status(connection: Connection, run_id: str, status: RunStatus) -> None:
    connection.execute(
        "UPDATE stored.runs SET status = ?, updated = ? WHERE run_id = ?", [status, now(), run_id]
    )


def _lock(store: Store, name: str) -> FileLock:
    return FileLock(store.side_folder / f"{digest(name)}.lock")


def count_held(store: Store) -> int:
    """How many runs are in progress, counting those that are not in the store yet."""
    return sum(_is_held(FileLock(path)) for path in store.side_folder.glob("*.lock"))


def _is_held(lock: FileLock) -> bool:
    try:
        with lock.acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only folder, where nothing can be running
        return False


@contextmanager
def hold_run(store: Store, name: str) -> Iterator[None]:
    """Be the only process that writes this run. The system lets go if the process is killed."""
    store.side_folder.mkdir(parents=True, exist_ok=True)
    try:
        held = _lock(store, name).acquire(timeout=1)
    except Timeout:
        raise InputError(
            f"The run {name!r} is in progress in another process. "
            "Wait for it or stop it. A second run needs another --name."
        ) from None
    with held:
        yield
