"""A sweep's table, where a cell opens its run's failures."""

from functools import partial
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size

from rmtui.experiments.sweep.building import build_sweep
from rmtui.experiments.sweep.report import Cell, Sweep
from rmtui.pages.plots import draw
from rmtui.pages.styled import FAINT, one_line, plain
from rmtui.reports.leaderboard import LEGEND, figure_text
from rmtui.reports.marks import group_plot
from rmtui.store.sweeps import sweep_names
from rmtui.tui.fetching import reading
from rmtui.tui.screens.base import BACK, LABELS, BaseScreen
from rmtui.tui.screens.dialogs import pick
from rmtui.tui.screens.overview import OverviewScreen
from rmtui.tui.widgets.grid import Column, Grid
from rmtui.tui.widgets.reader import Reader
from rmtui.tui.workspace import Workspace

_STYLES = {"best": "bold green", "close": "green", "failed": "red"}
_WIDEST_NAME = 40


def choose_sweep(screen: BaseScreen) -> None:
    def open_one(name: str) -> None:
        screen.app.push_screen(SweepScreen(screen.workspace, name))

    def offer(names: list[str]) -> None:
        if not names:
            screen.tell("There is no sweep yet. Make one in a shell, with `rmtui sweep`.")
        elif len(names) == 1:
            open_one(names[0])
        else:
            pick(screen.app, "Sweep", dict.fromkeys(names, ""), open_one)

    screen.fetch(reading(sweep_names), offer, group="sweeps")


class CellGrid(Grid):
    """Its cursor has a column too. The first column, which names the rows, is not among them."""

    column = 1

    def _share_width(self) -> None:
        """Whole columns give way, since the names must stay and half a figure would mislead."""
        super()._share_width()
        widths = self._widths
        while len(widths) > 2 and sum(w + 2 for w in widths.values()) >= self.size.width:
            del widths[max(widths) if max(widths) > self.column else min(widths.keys() - {0})]
        self.virtual_size = Size(0, self.count + 1)

    def _go_to(self, column: int) -> None:
        self.column = max(1, min(column, len(self._titled) - 1))
        self._share_width()
        self.move(self.cursor)

    def action_pan(self, direction: int) -> None:
        self._go_to(self.column + direction)

    def on_click(self, event: events.Click) -> None:
        """A first click moves to the cell, and only a second one opens it."""
        place = event.get_content_offset(self)
        if place and place.y and (column := self.column_at(place.x)) and column != self.column:
            event.prevent_default()
            self.cursor = place.y - 1 + self.scroll_offset.y
            self._go_to(column)


def _shortened(name: str) -> str:
    """The end of a name, with its step and its recipe, is what tells it from the others."""
    return name if len(name) <= _WIDEST_NAME else f"…{name[1 - _WIDEST_NAME :]}"


def _details(sweep: Sweep, cell: Cell, width: int) -> Text:
    lines = [plain(cell.slot.error, "red")] if cell.slot.error else []
    if choice := sweep.choice_of(cell):
        held_out = figure_text(choice.reporting, None)
        if cell.slot.recipe:
            lines.append(plain(f"One half of the data chose this recipe. On the other: {held_out}"))
    if cell.run and (report := cell.summary):
        plot = group_plot("group", report.groups)
        lines += [plain(f"Run {cell.run.name}", FAINT), *draw(plot, width)]
        lines += [plain(f"! {warning}", "yellow") for warning in report.warnings]
    return Text("\n").join(lines or [plain("The sweep has not come to this cell yet.", FAINT)])


class SweepScreen(BaseScreen):
    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("o", "overview", "Overview", tooltip="The overview of the cell's run"),
        LABELS,
        Binding("y", "copy", "Copy the name of the cell's run", show=False),
        BACK,
    ]

    def __init__(self, workspace: Workspace, name: str) -> None:
        super().__init__(workspace)
        self._sweep = Sweep(name, [], [], {}, [])
        self._rows: list[tuple[str, list[Cell | None]]] = []
        self._grid, self._details = CellGrid(), Reader()
        self.body = [self._grid, self._details]
        self.top_bar.show("Sweep", self._sweep.name, status=plain("Reading…", FAINT))
        self._details.border_subtitle = plain(LEGEND.replace("a paired test", "a test"))

    def reload(self) -> None:
        work = partial(build_sweep, name=self._sweep.name, reviews=self.workspace.corrected)
        self.fetch(work, self._show)

    def _show(self, sweep: Sweep) -> None:
        self._sweep, data = sweep, sweep.data
        self._rows = [
            (next(iter(row.values())).row, list(map(row.get, data))) for row in sweep.rows.values()
        ]
        names = max((cell_len(name) for name, _ in self._rows), default=0)
        figures = max((cell_len(cell.text) for cell in sweep.cells), default=0)
        columns = [Column("Model", max(5, min(names, _WIDEST_NAME)))]
        columns += [Column(name, max(figures, cell_len(name)), right=True) for name in data]
        self._grid.styles.height = len(self._rows) + 2
        self._grid.column = min(self._grid.column, max(1, len(data)))
        self._grid.show(columns, len(self._rows), self._texts, cursor=self._grid.cursor)

    def _texts(self, index: int) -> list[Text]:
        name, cells = self._rows[index]
        texts = [one_line(_shortened(name))]
        for column, cell in enumerate(cells, 1):
            style = _STYLES.get(cell.rank or cell.status, "") if cell else ""
            here = (index, column) == (self._grid.cursor, self._grid.column)
            texts.append(plain(cell.text if cell else "-", f"{style} reverse" if here else style))
        return texts

    @property
    def current(self) -> Cell | None:
        return self._rows[self._grid.cursor][1][self._grid.column - 1] if self._rows else None

    def on_grid_moved(self) -> None:
        cell, sweep = self.current, self._sweep
        done = f"{sum(each.whole for each in sweep.cells):,} of {len(sweep.cells):,} cells done"
        status = f"data set {self._grid.column} of {len(sweep.data)}; {done}"
        self.top_bar.show("Sweep", sweep.name, status=plain(status, FAINT))
        self._details.border_title = one_line(f"{cell.row} on {cell.slot.data}" if cell else "")
        self._details.show(partial(_details, sweep, cell) if cell else Text())

    def on_grid_selected(self) -> None:
        if self.current and self.current.run:
            self.open_items(self.current.run)
        else:
            self.tell("This cell has no run to open.")

    def action_overview(self) -> None:
        if self.current and self.current.run:
            self.app.push_screen(OverviewScreen(self.workspace, self.current.run))

    def action_copy(self) -> None:
        if self.current and self.current.run:
            self.copy(self.current.run.name)
