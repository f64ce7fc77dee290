"""What all screens share, including the runs that were started from the interface."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from textual.widget import Widget

from rmtui import FROZEN
from rmtui.errors import InputError
from rmtui.items import digest
from rmtui.store.database import Store
from rmtui.store.reviews import Review
from rmtui.store.runs import Run

if TYPE_CHECKING:
    from rmtui.runs.edits import Passage
    from rmtui.runs.trials import Trial
    from rmtui.store.listing import Listing
    from rmtui.tui.paging import Pager


_GRACE_SECONDS = 10


@dataclass
class RunProcess:
    """A run is an `rmtui` process of its own, so no engine loads in this one."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path
    stopping: bool = False

    def stop(self) -> None:
        """As Ctrl-C does. Asked twice, it kills: the run's journal keeps what is finished."""
        if self.stopping or sys.platform == "win32":
            self.process.kill()
        else:
            self.process.send_signal(signal.SIGINT)
        self.stopping = True

    def complaint(self) -> str:
        """The error that the process ended with, or else its last lines."""
        text = self.log.read_text("utf-8", errors="replace").strip()
        _, found, message = text.rpartition("Error: ")
        return message[:600] if found else "\n".join(text.splitlines()[-4:])


class RunProcesses:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.running: dict[str, RunProcess] = {}

    def start(self, name: str, arguments: Sequence[str]) -> None:
        if name in self.running:
            raise InputError(f"The run {name!r} is in progress. Give this one another name.")
        log = self._store.side_folder / f"{digest(name)}.log"
        # -P keeps files in the user's folder from shadowing Python's modules.
        program = [sys.executable] if FROZEN else [sys.executable, "-P", "-m", "rmtui"]
        command = [*program, f"--db={self._store.path}", *arguments]
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("wb") as out:
                process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=out, stderr=out
                )
        except (OSError, ValueError) as error:
            raise InputError(f"Could not start the run: {error}") from error
        self.running[name] = RunProcess(name, process, log)

    def reap(self) -> list[RunProcess]:
        """Those that have ended since the last call."""
        ended = [
            name for name, started in self.running.items() if started.process.poll() is not None
        ]
        return [self.running.pop(name) for name in ended]

    def stop_all(self) -> None:
        for started in self.running.values():
            started.stop()
        for started in self.running.values():
            try:
                started.process.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                started.process.kill()
                started.process.wait()
        self.running.clear()


@dataclass
class Workspace:
    store: Store
    reviewer: str
    graphics: type[Widget] | None = None
    blind: bool = False
    corrected: bool = False
    """Whether figures and lists follow the reviews, or else the data's own labels."""
    runs: list[Run] = field(default_factory=list)
    """As the leaderboard last read them, the most recently changed first."""
    unsaved: list[Review] = field(default_factory=list)
    """Reviews that wait for the store."""
    trials: dict[str, Trial] = field(default_factory=dict)
    """By the run's id."""
    edits: dict[str, dict[Passage, str]] = field(default_factory=dict)
    """By the item's hash, so that leaving its editor loses nothing."""
    saved_to: str = "regressions/pairs.jsonl"
    processes: RunProcesses = field(init=False)
    _pager: Pager | None = None

    def __post_init__(self) -> None:
        self.processes = RunProcesses(self.store)

    def trial(self, run: Run) -> Trial:
        """Each run keeps its edited recipe, and only this one its model. It may have to wait."""
        from rmtui.runs.trials import Trial

        trial = self.trials[run.run_id] = self.trials.get(run.run_id) or Trial(self.store, run)
        self.unload(but=trial)
        return trial

    def unload(self, but: Trial | None = None) -> None:
        """Makes room for another model."""
        for trial in list(self.trials.values()):
            if trial is not but:
                trial.close()

    def pager(self, listing: Listing) -> Pager:
        """The last one is kept, so that going back to a list need not copy its run again."""
        from rmtui.tui.paging import Pager

        if self._pager is None or not self._pager.serves(listing):
            self._pager = Pager(self.store, listing)
        return self._pager
