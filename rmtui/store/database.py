"""Short-lived connections to the store.

A DuckDB writer blocks every other process, and an idle reader blocks writers. So nobody keeps
a connection: each unit of work opens one, retrying for a while if the file is taken.
"""

from __future__ import annotations

import ctypes
import json
import locale
import math
import random
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock, Timeout

from rmtui.errors import InputError, StoreBusyError, is_interruption

Connection = duckdb.DuckDBPyConnection
QueryError = duckdb.Error
SaveHeadlines = Callable[[Connection, list[str]], None]
"""Writes the figures of the runs with these ids, which takes the benchmarks' rules."""

PATIENCE = 20.0
"""Seconds to wait for another program to let go of the file."""
LONGEST_RETRY = 0.08
"""Seconds between two tries of a program that waits."""

CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # Keeps the file readable by the DuckDB in a user's notebook or shell.
    "storage_compatibility_version": "v1.4.0",
}
_BUSY = (
    "lock on file",
    "another process",
    "File is already open in",
    "different configuration",
    "file handle conflict",
)
_WINDOWS_SHARING_ERRORS = (32, 33)
_DAMAGED = ("Corrupt database file", "Could not read enough bytes")
_WORTH_SHRINKING = 0.1
_confining = threading.Lock()


def migrations() -> dict[int, str]:
    files = resources.files("rmtui.store.migrations").iterdir()
    found = {int(f.name[:4]): f.read_text("utf-8") for f in files if f.name.endswith(".sql")}
    return dict(sorted(found.items()))


def unwritable(path: Path, error: Exception) -> InputError:
    return InputError(
        f"Could not write to {path}: {error}\n"
        "Free some disk space or check the file's permissions, then try again."
    )


def _is_busy(error: duckdb.Error | UnicodeDecodeError) -> bool:
    signs = list(_BUSY)
    if sys.platform == "win32":  # it words the error in the user's language and code page
        signs += [ctypes.FormatError(code).strip() for code in _WINDOWS_SHARING_ERRORS]
    return any(sign in _words(error) for sign in signs)


def _words(error: duckdb.Error | UnicodeDecodeError) -> str:
    if isinstance(error, UnicodeDecodeError):  # DuckDB took a system's message for UTF-8
        return error.object.decode(locale.getencoding(), errors="replace")
    return str(error)


def _is_damage(error: duckdb.Error) -> bool:
    return any(sign in str(error) for sign in _DAMAGED)


def _log_of(path: Path) -> Path:
    """DuckDB takes a `?` for the start of a URL's query, and puts `.wal` before it."""
    # Windows allows one only in the prefix of a long path, which DuckDB knows.
    if "?" in str(path) and sys.platform != "win32":
        return Path(str(path).replace("?", ".wal?", 1))
    return Path(f"{path}.wal")


def _discard(draft: Path) -> None:
    for path in (draft, _log_of(draft)):
        path.unlink(missing_ok=True)


def _waste(connection: Connection) -> float:
    """The share of the blocks that are free, or of a large table's rows that are deleted."""
    shares = [scalar(connection, "SELECT free_blocks / total_blocks FROM pragma_database_size()")]
    for table in ("items", "images", "results", "judgements", "readings", "inputs"):
        query = f"""SELECT 1 - (SELECT count(*) FROM stored.{table}) / estimated_size
            FROM duckdb_tables() WHERE schema_name = 'stored' AND table_name = '{table}'
            AND estimated_size > 0"""
        shares.append(scalar(connection, query) or 0)
    return float(max(shares))


class Store:
    """A results file. It is created, or brought up to date, when first used.

    Without `save_headlines`, the runs that it changes wait for their figures until the next write
    by a store that has one.
    """

    config = CONFIG

    def __init__(
        self, path: PathLike[str] | str, save_headlines: SaveHeadlines | None = None
    ) -> None:
        self.save_headlines = save_headlines
        self.path = Path(path).expanduser().resolve()
        self._current = False
        self._smaller = self.side_folder / "smaller.duckdb"

    @property
    def side_folder(self) -> Path:
        """Holds the locks and journals of runs in progress."""
        return self.path.with_name(self.path.name + ".runs")

    def fingerprint(self) -> tuple[tuple[int, int] | None, ...]:
        """Changes when anything is written to the store, and needs no connection."""

        def stamp(path: Path) -> tuple[int, int] | None:
            try:
                found = path.stat()
            except OSError:
                return None
            return found.st_mtime_ns, found.st_size

        return stamp(self.path), stamp(_log_of(self.path))

    @contextmanager
    def read(self, patience: float = PATIENCE) -> Iterator[Connection]:
        """A read-only connection that reaches no URL and no file outside the current folder."""
        # Connecting is slow, so a store that needs no migration is opened only once.
        if not self._is_absent():
            with self._connect(True, patience) as connection:
                self._current = self._current or not self._pending(connection)
                if self._current:
                    confine(connection)
                    yield connection
                    return
        self._migrate(patience)
        with self._connect(True, patience) as connection:
            confine(connection)
            yield connection

    @contextmanager
    def write(self, patience: float = PATIENCE) -> Iterator[Connection]:
        """One transaction: all of it is stored, or none."""
        with self.write_part(patience) as connection:
            yield connection
            self._renew_headlines(connection)

    def _renew_headlines(self, connection: Connection) -> None:
        """Before a commit, so that no reader of the file finds figures that are not its rows'."""
        query = "SELECT list(run_id) FROM stored.runs ANTI JOIN stored.headlines USING (run_id)"
        if self.save_headlines and (run_ids := scalar(connection, query)):
            self.save_headlines(connection, run_ids)

    @contextmanager
    def write_part(self, patience: float = PATIENCE) -> Iterator[Connection]:
        """One of many in a row. It leaves the view `headlines` to the `write` that ends them."""
        self._migrate(patience)
        with self._transaction(patience) as connection:
            yield connection

    @contextmanager
    def kept_open(self, *, writing: bool = False, patience: float = PATIENCE) -> Iterator[Store]:
        """This store on one connection, for a burst of small work. Other programs must wait."""
        if writing:
            self._migrate(patience)
        with (
            self._only_writer(patience) if writing else nullcontext(),
            self._connect(False, patience) if writing else self.read(patience) as connection,
        ):
            yield _OpenStore(self, connection)

    @contextmanager
    def _transaction(self, patience: float) -> Iterator[Connection]:
        with self._only_writer(patience), self._connect(False, patience) as connection:
            try:
                connection.begin()
                yield connection
                connection.commit()
            except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as e:
                if _is_damage(e):
                    raise
                raise unwritable(self.path, e) from e

    @contextmanager
    def _only_writer(self, patience: float) -> Iterator[None]:
        """DuckDB's own lock lets threads write side by side, and stays with a replaced file."""
        guard = FileLock(self.side_folder / "write.guard")
        try:
            _log_of(self.path).parent.mkdir(parents=True, exist_ok=True)
            held = guard.acquire(-1 if math.isinf(patience) else patience, poll_interval=0.01)
        except Timeout:
            raise StoreBusyError(
                f"Another rmtui is writing to {self.path}. Wait for it, then try again."
            ) from None
        except OSError as error:
            raise unwritable(self.path, error) from error
        with held:
            _discard(self._smaller)  # what a kill left of `shrink`
            yield

    def shrink(self) -> None:
        """Gives the room of deleted rows back, if it is worth rewriting the file for.

        DuckDB only reuses that room. So a copy takes the file's place, once it is whole.
        """
        with self._only_writer(PATIENCE):
            try:
                with self._connect(True, PATIENCE) as connection:
                    if _waste(connection) < _WORTH_SHRINKING or _log_of(self.path).exists():
                        return
                    before = self.fingerprint()
                _log_of(self._smaller).parent.mkdir(parents=True, exist_ok=True)
                # While this reads the file, no other program can write to it.
                with duckdb.connect(config={**CONFIG, "temp_directory": ""}) as copying:
                    copying.execute(
                        f"ATTACH {literal(str(self.path))} AS whole (READ_ONLY);"
                        f"ATTACH {literal(str(self._smaller))} AS smaller;"
                        "COPY FROM DATABASE whole TO smaller; CHECKPOINT smaller; DETACH smaller"
                    )
                    shutil.copymode(self.path, self._smaller)
                    if sys.platform == "win32":  # which replaces no open file, whoever has it
                        copying.close()
                    if self.fingerprint() == before:
                        self._smaller.replace(self.path)
            except (duckdb.Error, OSError) as error:
                raise unwritable(self.path, error) from error
            finally:
                _discard(self._smaller)

    @contextmanager
    def _connect(self, read_only: bool, patience: float) -> Iterator[Connection]:
        deadline = time.monotonic() + patience
        while True:
            try:
                connection = duckdb.connect(self.path, read_only=read_only, config=self.config)
                break
            except (duckdb.Error, UnicodeDecodeError) as error:
                if not _is_busy(error):
                    raise InputError(
                        f"Cannot open the store {self.path}: {_words(error)}\n"
                        "Give --db a store that rmtui made, or a new file name."
                    ) from error
                if time.monotonic() >= deadline:
                    raise StoreBusyError(
                        f"Another program holds {self.path}. Close the DuckDB shell or the "
                        f"notebook connection that has it open, then try again.\n{_words(error)}"
                    ) from error
                time.sleep(random.uniform(0.01, LONGEST_RETRY))
        try:
            yield connection
        except duckdb.Error as error:
            if _is_damage(error):
                raise InputError(
                    f"{self.path} is damaged or cut short: {error}\n"
                    "Copy it again or restore a backup, or choose another store with --db."
                ) from error
            raise
        except RuntimeError as error:
            if is_interruption(error):
                raise KeyboardInterrupt from error
            raise
        finally:
            with suppress(duckdb.Error):
                connection.close()

    def _is_absent(self) -> bool:
        # `mktemp` leaves an empty file, which DuckDB refuses.
        return not self.path.exists() or (self.path.is_file() and self.path.stat().st_size == 0)

    def _create(self) -> None:
        """Whole or not at all: DuckDB cannot open a file whose first blocks were cut short."""
        if self.path.name.partition(".")[0].lower() == "stored":
            raise InputError(
                f"DuckDB would confuse {self.path.name} with the schema `stored` inside it. "
                "Give --db another file name."
            )
        draft = self.side_folder / "new.duckdb"
        try:
            self.side_folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.side_folder / "new.guard"):
                if self._is_absent():
                    for leftover in (draft, _log_of(self.path)):
                        leftover.unlink(missing_ok=True)
                    duckdb.connect(draft, config=CONFIG).close()
                    draft.replace(self.path)
        except (duckdb.Error, OSError) as error:
            raise unwritable(self.path, error) from error

    def _migrate(self, patience: float) -> None:
        if self._current:
            return
        if self._is_absent():
            self._create()
        with self._connect(True, patience) as connection:
            self._current = not self._pending(connection)
        if not self._current:
            with self._transaction(patience) as connection:
                pending = self._pending(connection)
                connection.execute(
                    "CREATE SCHEMA IF NOT EXISTS stored;"
                    "CREATE TABLE IF NOT EXISTS stored.migrations (version INTEGER NOT NULL)"
                )
                for version, script in pending.items():
                    connection.execute(script)
                    connection.execute("INSERT INTO stored.migrations VALUES (?)", [version])
                self._renew_headlines(connection)
            self._current = True

    def _pending(self, connection: Connection) -> dict[int, str]:
        known = migrations()
        query = "SELECT table_schema || '.' || table_name FROM information_schema.tables"
        tables = connection.execute(query).fetchall()
        if not tables:
            return known
        if ("stored.migrations",) not in tables:
            raise InputError(
                f"{self.path} is not an rmtui store, and was left as it is. "
                "Give --db a store that rmtui made, or a new file name."
            )
        rows = connection.execute("SELECT version FROM stored.migrations").fetchall()
        applied = {version for (version,) in rows}
        if applied - known.keys():
            raise InputError(
                f"{self.path} was written by a newer rmtui (schema {max(applied)}; this one knows "
                f"up to {max(known)}). Upgrade rmtui, or choose another store with --db."
            )
        return {version: script for version, script in known.items() if version not in applied}


class _OpenStore(Store):
    def __init__(self, store: Store, connection: Connection) -> None:
        super().__init__(store.path, store.save_headlines)
        self._connection, self._current = connection, True

    @contextmanager
    def read(self, patience: float = PATIENCE) -> Iterator[Connection]:
        """Between writes it is not confined, and so is not for a user's SQL."""
        yield self._connection

    @contextmanager
    def _only_writer(self, patience: float) -> Iterator[None]:
        yield

    @contextmanager
    def _connect(self, read_only: bool, patience: float) -> Iterator[Connection]:
        with self._connection.cursor() as cursor:
            yield cursor


def confine(connection: Connection) -> None:
    """From now on it reaches no URL and no file outside the current folder."""
    # Connections of one process share their settings, which can be locked only once.
    with _confining:
        if not scalar(connection, "SELECT current_setting('lock_configuration')"):
            connection.execute("SET allowed_directories = ?", [[str(Path.cwd())]])
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")


def path_of(connection: Connection) -> str:
    """The store's file. A copy in memory has none."""
    query = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
    return scalar(connection, query) or ""


def literal(text: str) -> str:
    """For SQL that others build on, or whose answer must stream, which parameters prevent."""
    return str(duckdb.ConstantExpression(text))


def scalar(connection: Connection, query: str, parameters: Sequence[object] = ()) -> Any:
    """The first value of the first row, or None."""
    # A result that is left unfinished would make DuckDB refuse a relation on this connection.
    rows = connection.execute(query, parameters).fetchall()
    return rows[0][0] if rows else None


def records(
    connection: Connection, query: str, parameters: Sequence[object] = ()
) -> list[dict[str, Any]]:
    result = connection.execute(query, parameters)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


INTEGERS = "(SELECT unnest(from_json(?, '[\"INTEGER\"]')))"
STRINGS = "(SELECT unnest(from_json(?, '[\"VARCHAR\"]')))"
"""Subqueries for `x IN ...` whose parameter is a JSON array, which binds far faster than a list."""


def insert(connection: Connection, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Add rows to a table of the schema `stored`, as one JSON parameter. Absent keys are NULL."""
    if not rows:
        return
    columns = connection.execute(f"SELECT * FROM stored.{table} LIMIT 0").description
    shape = json.dumps([{column[0]: str(column[1]) for column in columns}])
    connection.execute(
        f"INSERT INTO stored.{table} SELECT r.* FROM (SELECT unnest(from_json_strict(?, ?)) AS r)",
        [json.dumps([{c[0]: row.get(c[0]) for c in columns} for row in rows], default=str), shape],
    )
