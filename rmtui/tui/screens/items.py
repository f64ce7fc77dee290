"""A run's items, the most confident mistakes first."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.widgets import Static

from rmtui.errors import InputError
from rmtui.pages.styled import FAINT, one_line, plain
from rmtui.store.browsing import Line
from rmtui.store.database import Store
from rmtui.store.listing import Listing
from rmtui.store.reviews import with_reviews
from rmtui.tui.fetching import CancellableStore
from rmtui.tui.screens.base import BACK, LABELS, BaseScreen
from rmtui.tui.screens.dialogs import Field, Form
from rmtui.tui.screens.filters import FilteredScreen
from rmtui.tui.screens.item import ItemScreen
from rmtui.tui.texts import REVIEW_STYLES, REVIEW_WORDS, number, outcome
from rmtui.tui.widgets.grid import Column, Grid
from rmtui.tui.widgets.item_view import ItemView, PreparedItem
from rmtui.tui.workspace import Workspace

_PREVIEW_HEIGHT, _PREVIEW_LINES = 36, 22
_NO_MATCH = "No items match. f picks another outcome; c clears the filters."
_ORDERS = {"Margin": "margin", "Row": "row", "Subset": "subset", "Outcome": "credit"}


def _columns(listing: Listing, blind: bool, digits: int) -> list[Column]:
    row = Column("Row", max(4, digits), right=True)
    if blind:
        return [row, Column("Subset", 14), Column("Prompt", 20, share=1), Column("Review", 9)]
    return [
        row,
        Column("Subset", 9, share=1),
        *([Column("Before", 7)] if listing.against else []),
        Column("Outcome", 8),
        Column("Margin", 8, right=True),
        Column("Prompt", 10, share=8),
        Column("Chosen", 10, share=8, needs=110),
        Column("Rejected", 10, share=8, needs=110),
        Column("Label", 9),
    ]


def _line_cells(line: Line, listing: Listing, blind: bool) -> list[Text]:
    row, subset, prompt = plain(line.row, FAINT), one_line(line.subset), one_line(line.prompt)
    if blind:
        return [row, subset, prompt, plain("done" if line.review else "", "blue")]
    return [
        row,
        subset,
        *([outcome("ok", line.other_credit)] if listing.against else []),
        outcome(line.status, line.credit),
        plain(number(line.margin, "+")),
        prompt,
        one_line(line.chosen),
        one_line(line.rejected),
        plain(REVIEW_WORDS.get(line.review or "", ""), REVIEW_STYLES.get(line.review or "", "")),
    ]


def _labelled(store: Store, listing: Listing, corrected: bool) -> Listing:
    """The data's own labels need no look at the store, which would slow each key."""
    runs = [run.without_reviews() for run in (listing.run, listing.against) if run]
    run, *others = with_reviews(store, runs, True) if corrected else runs
    return replace(listing, run=run, against=next(iter(others), None))


class ItemsScreen(FilteredScreen):
    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("o", "overview", "Overview", tooltip="The run's overview"),
        Binding("B", "groups", "Group by", tooltip="Accuracy by a column or tag; weak slices"),
        LABELS,
        Binding("b", "blind", "Blind", tooltip="Blind mode: hide labels and scores"),
        Binding("X", "export", "Export", tooltip="Export this list as a data set"),
        Binding("y", "copy", "Copy the list's row numbers", show=False),
        BACK,
    ]

    def __init__(self, workspace: Workspace, listing: Listing, group: str = "") -> None:
        listing = replace(listing, reviewer=workspace.reviewer)
        if workspace.blind:
            listing = replace(listing, outcome="all", order="row")
        super().__init__(workspace, listing)
        self._group = group
        self.rows: list[int] = []
        self.lines: dict[int, Line] = {}
        self._listed: Listing | None = None
        self._grid, self._preview = Grid(), ItemView(workspace)
        self._notice = Static(_NO_MATCH, classes="notice")
        self.body = [self.filter_bar, self._grid, self._notice, self._preview]

    def on_mount(self) -> None:
        self._read_preview()
        self._preview.can_focus_children = False
        self._preview.styles.height = _PREVIEW_LINES
        self._show_title(plain("Reading…", FAINT))

    def path(self) -> list[str]:
        name = self.listing.curation or self.listing.run.name
        return [name, self._group or self.listing.outcome.capitalize()]

    def _show_title(self, status: Text) -> None:
        self.top_bar.show(*self.path(), status=status)
        self.show_filters()

    def reload(self) -> None:
        listing, screenful = self.listing, self._screenful
        same = listing == self._listed
        kept = self.rows[self._grid.cursor] if same and self.rows else None
        near = self._grid.cursor if same else 0
        corrected = self.workspace.corrected

        def work(store: CancellableStore) -> tuple[Listing, list[int], int, list[Line]]:
            labelled = _labelled(store, listing, corrected)
            return labelled, *self.pager.open(store, labelled, kept, near, screenful)

        def show(found: tuple[Listing, list[int], int, list[Line]]) -> None:
            self._listed = found[0] if same else self._listed
            self.listing = found[0]
            self._show(*found)

        self.workers.cancel_group(self, "lines")
        self.fetch(work, show, failed=self._refused)

    def _refused(self, message: str) -> None:
        tried, self.listing = self.listing, self._listed or self.listing
        self.show_filters()
        if tried.where != self.listing.where:
            self.ask_where(tried.where, message)
        else:
            self.complain(message)

    @property
    def _screenful(self) -> int:
        height = self.app.size.height
        preview = _PREVIEW_LINES if height >= _PREVIEW_HEIGHT else 0
        return self._grid.size.height or height - preview

    def _show(self, listing: Listing, rows: list[int], cursor: int, lines: list[Line]) -> None:
        if listing == self._listed and self.rows and (now := self.rows[self._grid.cursor]) in rows:
            cursor = rows.index(now)  # the cursor may have moved while the list was read
        self._listed, self.rows = listing, rows
        self.lines = {line.row: line for line in lines}
        self.set_class(not rows, "-empty")
        self._list(cursor)
        if rows and self.focused is None:
            self._grid.focus()
        self.call_after_refresh(self._prepare)

    def _prepare(self) -> None:
        if not (self.pager.is_prepared or self.is_fetching("copy")):
            self.fetch(self.pager.prepare, lambda _: None, group="copy", delay=0.2)

    def _list(self, cursor: int) -> None:
        listing = self.listing
        if self._preview.prepared and self._preview.blind != self.workspace.blind:
            self._preview.show(self._preview.prepared)
        title = next(title for title, order in _ORDERS.items() if order == listing.order)
        self._grid.show(
            _columns(listing, self.workspace.blind, len(str(listing.run.data_rows))),
            len(self.rows),
            self._cells,
            cursor=cursor,
            sorted_by=(title, listing.descending),
        )

    def _cells(self, index: int) -> Sequence[Text] | None:
        if line := self.lines.get(self.rows[index]):
            return _line_cells(line, self.listing, self.workspace.blind)
        self._read_around(index)
        return None

    def _read_around(self, index: int) -> None:
        """Read the page in view and those next to it, so that turning a page need not wait."""
        reach = 2 * self._screenful
        near = self.rows[max(0, index - reach) : index + reach]
        wanted = [row for row in near if row not in self.lines]
        busy = self.is_fetching("lines") or self.is_fetching("main")
        if wanted and not busy and self._listed:
            work = partial(self.pager.lines, listing=self._listed, rows=wanted)
            self.fetch(work, self._add_lines, group="lines")

    def _add_lines(self, lines: list[Line]) -> None:
        self.lines.update((line.row, line) for line in lines)
        self._grid.refresh()

    def on_grid_moved(self) -> None:
        cursor, count = self._grid.cursor, len(self.rows)
        self._show_title(plain(f"{cursor + 1:,} of {count:,}" if count else "", FAINT))
        ahead = self.rows[cursor : cursor + self._screenful + 1]
        if ahead and ahead[-1] not in self.lines:
            self._read_around(cursor)
        self._read_preview()

    def on_resize(self) -> None:
        self._read_preview()

    def _read_preview(self) -> None:
        self._preview.display = self.app.size.height >= _PREVIEW_HEIGHT
        if self.rows and self._preview.display and self.is_current:
            work = partial(
                PreparedItem.load, run=self.listing.run, row=self.rows[self._grid.cursor]
            )
            self.fetch(work, self._preview.show, group="preview", delay=0.06)

    def on_grid_selected(self, event: Grid.Selected) -> None:
        run, rows = self.listing.run, self.rows

        def follow(_: None) -> None:
            self._list(screen.index if rows is self.rows else self._grid.cursor)

        self.workers.cancel_group(self, "preview")
        screen = ItemScreen(self.workspace, lambda n: (run, rows[n]), len(rows), event.index)
        self.app.push_screen(screen, follow)

    def on_grid_header_clicked(self, event: Grid.HeaderClicked) -> None:
        if event.title in _ORDERS:
            self.sort(_ORDERS[event.title])

    def action_blind(self) -> None:
        self.workspace.blind = not self.workspace.blind
        self._list(self._grid.cursor)

    def action_overview(self) -> None:
        from rmtui.tui.screens.overview import OverviewScreen

        self.app.push_screen(OverviewScreen(self.workspace, self.listing.run))

    def action_groups(self) -> None:
        from rmtui.tui.screens.groups import choose_field

        choose_field(self, self.listing.run)

    def action_copy(self) -> None:
        self.copy(", ".join(map(str, self.rows)))

    def action_export(self) -> None:
        from rmtui.runs.extracts import Extract, write_extract

        run, rows = self.listing.run, self.rows
        # The first screen is never closed, so its work goes on when the user leaves the list.
        keeper = next(screen for screen in self.app.screen_stack if isinstance(screen, BaseScreen))

        def done(extract: Extract) -> None:
            keeper.tell(f"Wrote {extract.items:,} items to {extract.path}")
            if missing := extract.missing_images:
                keeper.complain(f"{missing:,} images are missing, and were not copied.")

        def accept(values: Mapping[str, str]) -> None:
            folder = os.path.expanduser(values["Folder"])
            if not folder or os.path.exists(folder):
                raise InputError("Name a new folder. Nothing is overwritten.")
            roots = [Path(values["Image root"])] if values["Image root"] else []
            work = partial(write_extract, run=run, rows=rows, folder=Path(folder), roots=roots)
            keeper.fetch(work, done, group=f"export {folder}")

        if not rows:
            self.complain("The list is empty. Change the filters first.")
            return
        field = Field("Folder", re.sub(r"[^\w.]+", "-", f"{run.name}-items"))
        root = Field("Image root", hint="for images outside the data's folder")
        labels = "corrected" if run.reviews.applied else "data's own"
        remark = f"It gets pairs.jsonl, with the {labels} labels and any reviews, and the images."
        self.app.push_screen(Form(f"Export {len(rows):,} items", [field, root], accept, remark))
