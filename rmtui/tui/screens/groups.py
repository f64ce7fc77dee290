"""A run's accuracy by any column or tag, or its weak slices. Each opens as a list of its items."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.widgets import Static

from rmtui.analysis.intervals import Estimate
from rmtui.events import Event, Progress
from rmtui.experiments.slices import ENCODED
from rmtui.experiments.slices.report import SlicesReport, slices_report
from rmtui.pages.plots import bar
from rmtui.pages.styled import FAINT, one_line, plain
from rmtui.pages.wording import share
from rmtui.reports.building import build_report
from rmtui.reports.grouping import fields_of, shortened
from rmtui.store.database import Store
from rmtui.store.runs import Run
from rmtui.tui.screens.base import BACK, LABELS, BaseScreen
from rmtui.tui.screens.dialogs import pick
from rmtui.tui.screens.model import ModelScreen
from rmtui.tui.texts import interval
from rmtui.tui.widgets.grid import Cell, Column, Grid
from rmtui.tui.widgets.reader import Reader
from rmtui.tui.workspace import Workspace

_SLICES = "(weak slices)"
_MEANINGS = {
    _SLICES: "search for where the model is worst",
    "review.error_type": "the errors that you tagged",
    "probe.bias_tag": "the causes that probes found",
}


@dataclass(frozen=True)
class _Group:
    name: str
    accuracy: Estimate | None
    rows: Sequence[int]
    details: Sequence[str] = ()


def choose_field(screen: BaseScreen, run: Run) -> None:
    def show(field: str) -> None:
        if isinstance(screen, GroupsScreen):
            screen.group_by(field)
        else:
            screen.app.push_screen(GroupsScreen(screen.workspace, run, field))

    def offer(fields: list[str]) -> None:
        pick(screen.app, "Group by", {n: _MEANINGS.get(n, "") for n in (_SLICES, *fields)}, show)

    screen.fetch(partial(fields_of, run=run), offer, group="fields")


class GroupsScreen(ModelScreen):
    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("B", "field", "Group by", tooltip="Group by another column or tag"),
        Binding("s", "sort", "Sort", tooltip="The worst first, or in their own order"),
        LABELS,
        BACK,
    ]

    def __init__(self, workspace: Workspace, run: Run, field: str) -> None:
        super().__init__(workspace)
        self._run, self._field = run, field
        self._found: list[_Group] = []
        self.groups: list[_Group] = []
        self._worst_first = False
        self._summary, self._grid, self._details = Static(classes="summary"), Grid(), Reader()
        self.body = [self._summary, self._grid, self._details]

    def group_by(self, field: str) -> None:
        self._field = field
        self._grid.cursor = 0
        self._show([], [])
        self.reload()

    def reload(self) -> None:
        self.halt()
        self.workers.cancel_group(self, "main")
        self._show_title("Reading…")
        if self._field == _SLICES:
            self.ask(self._slices(), self._heard, self._ended)
        else:
            self.fetch(self._grouped, self._arrived, failed=self._ended)

    def _grouped(self, store: Store) -> tuple[list[_Group], Sequence[str]]:
        by = build_report(
            store, self._run.name, by=self._field, reviews=self.workspace.corrected
        ).by
        assert by is not None
        accuracies = {name: group.accuracy for name, group in by.groups.items()}
        return [_Group(n, accuracies.get(n), rows) for n, rows in by.rows.items()], by.remarks()

    def _arrived(self, found: tuple[list[_Group], Sequence[str]]) -> None:
        self._show(*found)
        self._ended("")

    def _slices(self) -> Generator[Event | SlicesReport, None, None]:
        """First those that need no model, since encoding can take minutes."""
        workspace = self.workspace
        search = partial(
            slices_report, workspace.store, self._run.name, reviews=workspace.corrected
        )
        yield replace((yield from search(limit=0)), notes=[])
        workspace.unload()
        yield (yield from search(limit=ENCODED))

    def _heard(self, news: Event | SlicesReport) -> None:
        if isinstance(news, Progress):
            self._show_title(f"{news.stage}: {news.done:,} of {news.total:,}…")
        elif isinstance(news, SlicesReport):
            groups = []
            for each in news.slices:
                details = [
                    f"Where {each.description}.",
                    f"The other items score {share(each.outside.value)}. On the half that did not "
                    f"choose this slice, it scores {share(each.held_out.value)}.",
                    *(f"Nearly the same items: {also}." for also in each.also),
                ]
                groups.append(_Group(each.description, each.inside, each.rows, details))
            self._show(groups, [news.finding], news.notes)
            self._show_title("Searching on…")

    def _ended(self, problem: str) -> None:
        self._show_title("")
        if problem:
            self._summary.update(plain(problem, "red"))
            self._summary.display = True

    def _show_title(self, status: str) -> None:
        step = "Weak slices" if self._field == _SLICES else f"By {shortened(self._field)}"
        self.top_bar.show(self._run.name, step, status=plain(status, "yellow"))

    def _show(self, groups: list[_Group], words: Sequence[str], notes: Sequence[str] = ()) -> None:
        self._found = groups
        self._summary.update(
            Text("\n").join([*map(plain, words), *(plain(n, FAINT) for n in notes)])
        )
        self._summary.display = bool(words)
        self._details.display = any(group.details for group in groups)
        self._list()

    def _list(self) -> None:
        def accuracy(group: _Group) -> float:
            return group.accuracy.value if group.accuracy and self._worst_first else 2

        self.groups = sorted(self._found, key=accuracy)
        longest = max((len(group.name) for group in self.groups), default=0)
        columns = [
            Column("Group", max(5, min(longest, self.app.size.width - 46))),
            Column("Items", 6, right=True),
            Column("Accuracy", 9, right=True),
            Column("95%", 11, right=True),
            Column("", 8, share=1),
        ]
        order = "Accuracy" if self._worst_first else "", False
        count, cursor = len(self.groups), self._grid.cursor
        self._grid.show(columns, count, self._cells, cursor=cursor, sorted_by=order)

    def _cells(self, index: int) -> list[Cell]:
        group = self.groups[index]
        name, count = one_line(group.name), plain(f"{len(group.rows):,}")
        if (found := group.accuracy) is None:
            return [name, count, Text(), plain("not counted", FAINT), Text()]
        drawn = partial(bar, found.value, (found.low, found.high))
        return [name, count, plain(share(found.value), "bold"), interval(found), drawn]

    def on_grid_moved(self) -> None:
        if self.groups:
            self._details.show(plain("\n".join(self.groups[self._grid.cursor].details)))

    def on_grid_selected(self, event: Grid.Selected) -> None:
        group = self.groups[event.index]
        name = group.name if self._field == _SLICES else f"{self._field}: {group.name}"
        self.open_items(self._run, group=name, among=tuple(group.rows))

    def action_sort(self) -> None:
        self._worst_first = not self._worst_first
        self._list()

    def action_field(self) -> None:
        choose_field(self, self._run)
