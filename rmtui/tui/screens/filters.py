"""The keys, the dialogs and the bar that narrow a list of items."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.widgets import Static

from rmtui.pages.styled import FAINT, one_line
from rmtui.store.listing import ORDERS, REVIEW_STATES, Listing
from rmtui.tui.screens.base import BaseScreen
from rmtui.tui.screens.dialogs import Field, Form, pick
from rmtui.tui.texts import flowed
from rmtui.tui.workspace import Workspace

# Key, label, the listing's field, and the action.
_FILTERS = (
    ("f", "outcome", "outcome", "outcome"),
    ("u", "subset", "subset", "facet('subset')"),
    ("e", "error", "error_type", "facet('error_type')"),
    ("t", "bias", "bias_tag", "facet('bias_tag')"),
    ("v", "review", "review", "review"),
    ("/", "text", "text", "text"),
    ("w", "where", "where", "where"),
)
_MEANINGS = {
    "failures": "anything short of full credit",
    "wrong": "a rejected response scored highest",
    "tied": "a shared top score",
    "unscored": "failed, too long or unparsed",
    "every run wrong": "two or more models, all wrong: often a bad label",
    "broken": "worse than in the other run",
    "fixed": "better than in the other run",
}
_COLUMNS = (
    "Columns: row, id, subset, prompt, responses, chosen, rejected, scores, lengths, credit, "
    "margin, status, extra."
)


class FilterBar(Static):
    """The filters in force, each of which a click changes."""

    listing: Listing | None = None

    def show(self, listing: Listing) -> None:
        self.listing, width = listing, self.app.size.width - self.styles.gutter.width
        parts = []
        for key, label, field, action in _FILTERS:
            part = Text.assemble((key, "bold blue"), " ", (label, FAINT))
            if chosen := getattr(listing, field):
                value = one_line(chosen, "bold")
                value.truncate(32, overflow="ellipsis")
                part.append(" ").append_text(value)
            part.stylize(Style(meta={"action": action}))
            parts.append(part)
        self.update(Text("\n").join(flowed(parts, width)))

    def on_resize(self) -> None:
        if self.listing:
            self.show(self.listing)

    async def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            await self.screen.run_action(action)


class FilteredScreen(BaseScreen):
    """A screen with a listing. `reload` is called whenever the listing changes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(key.replace("/", "slash"), action, f"Filter by {name}", show=False)
            for key, _, field, action in _FILTERS
            for name in [field.replace("_", " ").replace("where", "an SQL condition")]
        ),
        Binding("s", "sort", "Sort", tooltip="Sort; the same column again reverses", show=False),
        Binding("c", "clear", "Clear the filters", show=False),
    ]

    def __init__(self, workspace: Workspace, listing: Listing) -> None:
        super().__init__(workspace)
        self.listing = listing
        self.pager = workspace.pager(listing)
        self.filter_bar = FilterBar()

    def show_filters(self) -> None:
        if self.listing != self.filter_bar.listing:
            self.filter_bar.show(self.listing)

    def refine(self, **changes: Any) -> None:
        self.listing = replace(self.listing, **changes)
        self.show_filters()
        self.reload()
        self.draw_when_fetched()

    def sort(self, order: str) -> None:
        reverse = order == self.listing.order and not self.listing.descending
        self.refine(order=order, descending=reverse)

    def _pick(self, field: str, choices: Mapping[str, str]) -> None:
        title, current = field.replace("_", " ").capitalize(), getattr(self.listing, field)
        pick(self.app, title, choices, lambda value: self.refine(**{field: value}), current)

    def action_outcome(self) -> None:
        self._pick("outcome", {name: _MEANINGS.get(name, "") for name in self.listing.outcomes})

    def action_review(self) -> None:
        remarks = {"right": "you confirmed the label", "wrong": "you flipped the label"}
        remarks["not yet"] = "those you have not reviewed"
        self._pick("review", {name: remarks.get(name, "") for name in ("", *REVIEW_STATES)})

    def action_facet(self, facet: str) -> None:
        def offer(counts: list[tuple[str, int]]) -> None:
            if counts or getattr(self.listing, facet):
                self._pick(facet, {"": ""} | {name: f"{n:,}" for name, n in counts})
            else:
                self.tell(f"These items have no {facet.replace('_', ' ')}s.")

        work = partial(self.pager.counts, listing=self.listing, facet=facet)
        self.fetch(work, offer, group="facet")

    def action_sort(self) -> None:
        pick(self.app, "Sort by", dict.fromkeys(ORDERS, ""), self.sort, self.listing.order)

    def action_text(self) -> None:
        field = Field("Text", self.listing.text, "in the prompt or a response, or an id")
        self.app.push_screen(Form("Search", [field], lambda v: self.refine(text=v["Text"])))

    def action_where(self) -> None:
        self.ask_where(self.listing.where)

    def ask_where(self, condition: str, problem: str = "") -> None:
        field = Field("Where", condition, "lengths[2] > lengths[1] AND margin < -1")
        self.app.push_screen(
            Form(
                "SQL condition", [field], lambda v: self.refine(where=v["Where"]), _COLUMNS, problem
            )
        )

    def action_clear(self) -> None:
        self.refine(**{field: "" for _, _, field, _ in _FILTERS if field != "outcome"})
