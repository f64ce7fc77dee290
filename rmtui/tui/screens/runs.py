"""The leaderboard, where runs are also started and stopped."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from rmtui.errors import InputError
from rmtui.pages.styled import FAINT, one_line, plain
from rmtui.reports.standings import Standing, first_standings, worst_lines
from rmtui.store.database import Store
from rmtui.store.listing import Listing
from rmtui.store.reviews import count_reviews
from rmtui.store.runs import Run, list_runs
from rmtui.tui.fetching import CancellableStore
from rmtui.tui.screens.base import LABELS, BaseScreen
from rmtui.tui.screens.dialogs import pick
from rmtui.tui.screens.new_run import run_form
from rmtui.tui.texts import interval, labels_note, number
from rmtui.tui.widgets.grid import Cell, Column, Grid
from rmtui.tui.widgets.reader import Reader
from rmtui.tui.workspace import Workspace

if TYPE_CHECKING:
    from rmtui.analysis.intervals import Estimate
    from rmtui.store.browsing import Line

_COLUMNS = (
    Column("Run", 16, share=3),
    Column("Model", 14, share=1, needs=150),
    Column("Kind", 8, needs=110),
    Column("Data", 10, share=1),
    Column("Rules", 10, share=1, needs=130),
    Column("Items", 7, right=True),
    Column("Accuracy", 9, right=True),
    Column("95%", 11, right=True),
    Column("", 12, share=3, needs=100),
    Column("Status", 12),
    Column("Updated", 12, needs=170),
)
_TALL = 36
_BATCH_SECONDS = 0.25
_ORDERS_BY_STANDING = ("Accuracy", "Data")
_STATUS_STYLES = {"done": FAINT, "running": "blue", "interrupted": "yellow", "failed": "red"}
_WELCOME = Text.assemble(
    ("No runs yet\n\n", "bold"),
    "Press ",
    ("n", "bold blue"),
    " to start one, or run one of these in a shell:\n\n",
    ("rmtui demo\n", "blue"),
    ("    a small model on generated data\n", FAINT),
    ("rmtui run pairs.jsonl --model baseline:longer\n", "blue"),
    ("    your own data, with no model\n\n", FAINT),
    "A run appears here as soon as it starts.",
)


def _total_bar(total: Estimate, width: int) -> Text:
    from rmtui.pages.plots import bar  # the first screen comes before any accuracy

    return bar(total.value, (total.low, total.high), width)


def _subset_bars(known: Standing, width: int) -> Text:
    from rmtui.pages.model import Plot, Point, Series
    from rmtui.pages.plots import draw

    points = [
        Point(f"{name} ({e.n:,})", e.value, e.low, e.high) for name, e in known.subsets.items()
    ]
    plot = Plot("", "", "accuracy", [Series("", points)], "bars", percent=True, reaches=[1])
    warnings = (plain(f"! {caveat}", "yellow") for caveat in known.caveats)
    return Text("\n").join(
        [*labels_note(known.run), *warnings, *(draw(plot, width) if points else ())]
    )


def _mistake_lines(lines: list[Line], width: int) -> Text:
    """A few items, one to a line, for a pane that is only looked at."""
    drawn = []
    for line in lines:
        texts = [
            one_line(line.prompt),
            one_line(line.chosen, "green"),
            one_line(line.rejected, "red"),
        ]
        for text in texts:
            text.truncate(max(1, (width - 18) // 3), overflow="ellipsis", pad=True)
        margin = plain(f"{number(line.margin, '+') or line.status[:8]:>8}")
        drawn.append(Text.assemble(margin, "  ", texts[0], "  ✓ ", texts[1], "  ✗ ", texts[2]))
    return Text("\n").join(drawn) if drawn else plain("None.", FAINT)


def _headline(known: Standing | None) -> Text:
    if known is None:
        return plain("…", FAINT)
    figure = f"{known.total.value:.1%}" if known.total else ""
    return plain(f"! {figure}", "bold yellow") if known.caveats else plain(figure, "bold")


class RunSearch(Input):
    """Narrows the list of runs as one types. It is hidden while it is empty and not in use."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,down", "leave", "To the list")]

    def __init__(self) -> None:
        hint = "Words of a run's name, model, kind, data, rules or status"
        super().__init__(placeholder=hint, compact=True)
        self.display = False

    def finds(self, run: Run) -> bool:
        status = "interrupted stopped" if run.status == "interrupted" else run.status
        about = " ".join((run.name, run.model, run.kind, run.data, run.rules, status)).casefold()
        return all(word in about for word in self.value.casefold().split())

    def close(self) -> None:
        self.value = ""
        self.action_leave()

    def action_leave(self) -> None:
        self.screen.query_one("Grid").focus()
        self.display = bool(self.value)


class RunsScreen(BaseScreen):
    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("o", "overview", "Overview", tooltip="The run's overview"),
        Binding("c", "compare", "Compare", tooltip="Compare with another run"),
        Binding("B", "groups", "Group by", tooltip="Accuracy by a column or tag; weak slices"),
        LABELS,
        Binding("p", "policy", "Policy", tooltip="What the optimised policy wrote"),
        Binding("s", "sort", "Sort", tooltip="Sort; the same column again reverses", show=False),
        Binding("x", "stop", "Stop", tooltip="Stop the run"),
        Binding("r", "resume", "Resume", tooltip="Resume the run"),
        Binding("escape", "clear_search", "All runs", tooltip="End the search"),
        Binding("slash", "search", "Search", tooltip="Search the runs"),
        Binding("n", "new", "New run"),
        Binding("w", "sweep", "Sweep", tooltip="A sweep's table"),
        Binding("y", "copy", "Copy the run's name", show=False),
        Binding("colon", "app.sql", "SQL", tooltip="Write SQL"),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.runs: list[Run] = []
        self.standings: dict[str, Standing] = {}
        self._wanted: set[str] = set()
        """The runs that have been in view. The others' standings wait until they are needed."""
        self._ranking = False
        self._labels = workspace.corrected, 0
        """Whether the standings follow the reviews, and how many there were."""
        self._order = "Updated", True
        self._awaited = ""
        self._typed: dict[str, str] = {}
        self._grid, self._subsets = Grid(), Reader("subsets")
        self._mistakes = Reader("mistakes")
        self._mistakes_of: Run | None = None
        self._notice = Static(classes="notice")
        self._search = RunSearch()
        self.body = [self._search, self._grid, self._subsets, self._mistakes, self._notice]
        self.top_bar.show("Runs")

    @property
    def current(self) -> Run | None:
        return self.runs[self._grid.cursor] if self.runs else None

    def tick(self) -> None:
        super().tick()
        # A process that is killed writes nothing, so the file alone would not show its end.
        running = any(run.status == "running" for run in self.workspace.runs)
        if running and not self.is_fetching("main"):
            self.reload()

    def reload(self) -> None:
        def read(store: Store) -> tuple[list[Run], tuple[bool, int]]:
            if not store.path.exists():
                return [], self._labels
            with store.kept_open() as held, held.read() as connection:
                return list_runs(held), (self.workspace.corrected, count_reviews(connection))

        self.fetch(read, self._show, failed=lambda message: self._say(plain(message, "red")))

    def _say(self, notice: Text | None) -> None:
        self._notice.update(notice or "")
        self.set_class(notice is not None, "-empty")

    def _show(self, found: tuple[list[Run], tuple[bool, int]]) -> None:
        runs, labels = found
        self.workspace.runs = runs
        if labels != self._labels:
            self._labels, self.standings = labels, {}
            self._ranking, self._mistakes_of = False, None
            self.workers.cancel_group(self, "standings")
        self._say(None if runs else _WELCOME)
        self._list()
        if runs and self.focused is None:
            self._grid.focus()

    def _rank(self) -> None:
        """Fetch the standings that are needed: unknown ones first, from the cursor outwards."""
        if self._ranking:
            return
        every = self._order[0] in _ORDERS_BY_STANDING
        due = {
            (known is not None, abs(index - self._grid.cursor), index): run
            for index, run in enumerate(self.runs)
            if (every or run.run_id in self._wanted)
            and (
                (known := self.standings.get(run.run_id)) is None
                or known.run.without_reviews() != run
            )
        }
        if runs := [due[key] for key in sorted(due)]:
            self._ranking = True
            work = partial(
                first_standings, runs=runs, seconds=_BATCH_SECONDS, reviews=self._labels[0]
            )
            self.fetch(work, self._ranked, group="standings", failed=self._not_ranked)

    def _ranked(self, found: list[Standing]) -> None:
        self._ranking = False
        if not self.standings:
            self._anticipate(found[0].run)
        self.standings |= {each.run.run_id: each for each in found}
        if self._order[0] in _ORDERS_BY_STANDING:
            self._list()
        else:  # listing again would undo the wheel's scrolling
            self._grid.refresh()
            self.on_grid_moved()
            self._rank()

    def _not_ranked(self, message: str) -> None:
        self._ranking = False
        self.complain(message)

    def _anticipate(self, run: Run) -> None:
        """The latest run's failures are most often opened next."""

        def prepare(store: CancellableStore) -> None:
            import rmtui.tui.screens.items  # noqa: F401

            pager.prepare(store)

        if self.is_current:
            pager = self.workspace.pager(Listing(run))
            self.fetch(prepare, lambda _: None, group="copy", delay=0.2)

    def _sort_key(self) -> Callable[[Run], Any]:
        def accuracy(run: Run) -> float:
            known = self.standings.get(run.run_id)
            return known.total.value if known and known.total else -1.0

        keys: dict[str, Callable[[Run], Any]] = {
            "Run": lambda run: run.name.lower(),
            "Model": lambda run: run.model.lower(),
            "Kind": lambda run: run.kind,
            "Data": lambda run: (run.data.lower(), -accuracy(run)),
            "Items": lambda run: run.done,
            "Status": lambda run: run.status,
            "Updated": lambda run: run.updated,
        }
        return keys.get(self._order[0], accuracy)

    def _list(self) -> None:
        kept = self.current.name if self.current else ""
        found = filter(self._search.finds, self.workspace.runs)
        self.runs = sorted(found, key=self._sort_key(), reverse=self._order[1])
        names = [run.name for run in self.runs]
        if self._awaited in names:
            kept, self._awaited = self._awaited, ""
        cursor = names.index(kept) if kept in names else 0
        self._grid.styles.height = len(names) + 2
        self._grid.show(_COLUMNS, len(names), self._cells, cursor=cursor, sorted_by=self._order)
        starting = self.workspace.processes.running.keys() - {r.name for r in self.workspace.runs}
        status = f"{len(self.workspace.runs):,} in the store"
        if self._search.value:
            status = f"{len(names):,} found of {status}"
        status = f"Starting {', '.join(starting)}…" if starting else status
        self.top_bar.show("Runs", status=one_line(status, FAINT))
        self.call_after_refresh(self._rank)

    def _cells(self, index: int) -> list[Cell]:
        run = self.runs[index]
        if run.run_id not in self._wanted:
            self._wanted.add(run.run_id)
            self.call_after_refresh(self._rank)
        known = self.standings.get(run.run_id)
        total = known.total if known else None
        status: str = "stopped" if run.status == "interrupted" else run.status
        if run.done < run.selected:
            status += f" {run.done * 100 // run.selected}%"
        return [
            one_line(run.name),
            one_line(run.model),
            one_line(run.kind, FAINT),
            one_line(run.data),
            one_line(run.rules, FAINT),
            plain(f"{run.done:,}"),
            _headline(known),
            interval(total) if total else Text(),
            partial(_total_bar, total) if total else Text(),
            plain(status, _STATUS_STYLES[run.status]),
            plain(f"{run.updated.replace(tzinfo=UTC).astimezone():%d %b %H:%M}", FAINT),
        ]

    def on_grid_moved(self) -> None:
        run = self.current
        known = self.standings.get(run.run_id) if run else None
        rules = known.run.usual_rules if known else "plain"
        by = "subset" if rules == "plain" else f"group, under the {rules} rules"
        self._subsets.border_title = one_line(
            f"{run.name}: accuracy by {by} (items)" if run else ""
        )
        self._subsets.show(partial(_subset_bars, known) if known else Text())
        tall = self.app.size.height >= _TALL and not self.workspace.blind
        lines = len([*known.subsets, *known.caveats, *labels_note(known.run)]) if known else 1
        self._subsets.styles.height = min(lines + 3, self.size.height // 3) if tall else "1fr"
        self._mistakes.display = tall and run is not None
        if tall and known and known.run != self._mistakes_of and self.is_current:
            self._read_mistakes(known.run)
        self.refresh_bindings()

    def on_resize(self) -> None:
        self.on_grid_moved()

    def on_screen_resume(self) -> None:
        self.on_grid_moved()

    def on_screen_suspend(self) -> None:
        self.workers.cancel_group(self, "mistakes")

    def _read_mistakes(self, run: Run) -> None:
        def show(lines: list[Line]) -> None:
            self._mistakes_of = run
            self._mistakes.border_title = one_line(f"{run.name}: most confident mistakes")
            self._mistakes.show(partial(_mistake_lines, lines))

        work = partial(worst_lines, run=run, count=self.size.height)
        self.fetch(work, show, group="mistakes", delay=0.15)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        run = self.current
        if action in ("search", "clear_search"):
            return bool(self.workspace.runs) if action == "search" else self._search.display
        if action == "stop":
            starting = self._awaited in self.workspace.processes.running
            return starting or (run is not None and run.status == "running")
        if action == "policy":
            return run is not None and "optimisation" in run.settings
        if action == "resume":
            return run is not None and run.status in ("interrupted", "failed")
        needs_run = ("overview", "compare", "groups", "sort", "copy", "sweep")
        return run is not None or action not in needs_run

    def on_grid_selected(self, event: Grid.Selected) -> None:
        self.open_items(self.runs[event.index])

    def on_grid_header_clicked(self, event: Grid.HeaderClicked) -> None:
        self._sort(event.title if event.title not in ("", "95%") else "Accuracy")

    def _sort(self, title: str) -> None:
        usual = title in ("Accuracy", "Items", "Updated")
        self._order = title, not self._order[1] if title == self._order[0] else usual
        self._list()

    def action_sort(self) -> None:
        titles = ["Accuracy", "Updated", "Run", "Model", "Kind", "Data", "Items", "Status"]
        pick(self.app, "Sort by", dict.fromkeys(titles, ""), self._sort)

    def action_search(self) -> None:
        self._search.display = True
        self._search.focus()

    def action_clear_search(self) -> None:
        self._search.close()

    def on_input_changed(self) -> None:
        self._list()

    def action_overview(self) -> None:
        from rmtui.tui.screens.overview import OverviewScreen

        if self.current:
            self.app.push_screen(OverviewScreen(self.workspace, self.current))

    def action_compare(self) -> None:
        from rmtui.tui.screens.compare import choose_rival

        if self.current:
            choose_rival(self, self.current)

    def action_groups(self) -> None:
        from rmtui.tui.screens.groups import choose_field

        if self.current:
            choose_field(self, self.current)

    def action_policy(self) -> None:
        from rmtui.tui.screens.policy import PolicyScreen

        if self.current:
            self.app.push_screen(PolicyScreen(self.workspace, self.current))

    def action_sweep(self) -> None:
        from rmtui.tui.screens.sweep import choose_sweep

        choose_sweep(self)

    def action_copy(self) -> None:
        if self.current:
            self.copy(self.current.name)

    def action_new(self) -> None:
        self.app.push_screen(run_form(self.workspace, self._typed, self._await))

    def _await(self, name: str) -> None:
        self._awaited = name
        self._search.close()  # it could hide the new run
        self._list()

    def action_stop(self) -> None:
        running = self.workspace.processes.running
        name = self._awaited if self._awaited in running else self.current and self.current.name
        if name and name in running:
            running[name].stop()
            self.tell(f"Stopping {name}. Finished items are kept.")
        else:
            self.complain("This run was started elsewhere. Press Ctrl-C in its terminal.")

    def action_resume(self) -> None:
        if run := self.current:
            try:
                self.workspace.processes.start(run.name, ["resume", "--", run.name])
            except InputError as error:
                self.complain(str(error))
            else:
                self.tell(f"Resuming {run.name}.")
