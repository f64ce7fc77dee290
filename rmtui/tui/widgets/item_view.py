"""One item: its image, its conversation, two responses side by side, and the details."""

from __future__ import annotations

import io
import random
from dataclasses import dataclass, field, replace
from operator import itemgetter

import PIL.Image
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widget import Widget

from rmtui.items import Content, Image, messages_of, text_of
from rmtui.pages.styled import FAINT, plain
from rmtui.store.database import Store
from rmtui.store.details import ItemDetails, load_details
from rmtui.store.runs import Run
from rmtui.tui.texts import (
    Spans,
    coloured,
    conversation,
    differing_spans,
    marked,
    number,
    stepped,
    token_rewards,
    turns,
)
from rmtui.tui.widgets import detail_tabs
from rmtui.tui.widgets.image_pane import ImagePane
from rmtui.tui.widgets.reader import Reader
from rmtui.tui.workspace import Workspace

_FRAME = 4
"""Columns that a pane spends on its border, padding and scroll bar."""


def _decoded(jpeg: bytes | None) -> PIL.Image.Image | None:
    return PIL.Image.open(io.BytesIO(jpeg)).convert("RGB") if jpeg else None


@dataclass
class PreparedItem:
    """An item made ready to draw, which is slow enough to be done off the interface's thread."""

    details: ItemDetails
    gallery: list[Image]
    """The item's images as they are numbered, in an order that owes nothing to the label."""
    images: list[PIL.Image.Image | None]
    """The preview of each."""
    words: list[Text]
    """Each response, printable."""
    _spans: dict[tuple[int, int], tuple[Spans, Spans]] = field(default_factory=dict)

    @classmethod
    def load(cls, store: Store, run: Run, row: int) -> PreparedItem:
        with store.read() as connection:
            details = load_details(connection, run, row)
        item = details.item
        by_hash = sorted(zip(item.response_hashes, item.responses, strict=True), key=itemgetter(0))
        gallery = list(replace(item, responses=tuple(r for _, r in by_hash)).images)
        jpegs = dict(zip(item.images, details.previews, strict=True))
        prepared = cls(
            details,
            gallery,
            [_decoded(jpegs[image]) for image in gallery],
            [turns(messages_of(r), "assistant", gallery) for r in item.responses],
        )
        prepared.spans(*prepared.rivals)
        return prepared

    @property
    def rivals(self) -> tuple[int, int]:
        """The best scored of the chosen responses, and the best scored of the others."""
        item, result = self.details.item, self.details.result
        scores = (result and result.scores) or [0.0] * len(item.responses)
        ranked = sorted(range(len(scores)), key=lambda position: -scores[position])
        left = next((n for n in ranked if n < item.n_chosen), ranked[0])
        others = [n for n in ranked if n != left]
        return left, next((n for n in others if n >= item.n_chosen), (others or ranked)[0])

    def places(self, content: Content) -> list[int]:
        """Where its images stand in the gallery."""
        return [self.gallery.index(part) for part in content if isinstance(part, Image)]

    def shuffled(self, reviewer: str) -> list[int]:
        """An order that owes nothing to the label, and that a reviewer always sees the same."""
        item = self.details.item
        order = sorted(range(len(item.responses)), key=item.response_hashes.__getitem__)
        random.Random(f"{reviewer}\n{item.hash}").shuffle(order)
        return order

    def spans(self, left: int, right: int) -> tuple[Spans, Spans]:
        if (left, right) not in self._spans:
            self._spans[left, right] = differing_spans(
                self.words[left].plain, self.words[right].plain
            )
        return self._spans[left, right]


class ItemView(Widget):
    explains = False
    """Then effects take the place of the details, and of the rewards per token."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.prepared: PreparedItem | None = None
        self.order: list[int] = []
        """The responses' positions, in the order in which they are numbered."""
        self.sides = [0, 0]
        self.image_index = 0
        self.blind = workspace.blind
        """Whether what is on show hides the label."""
        self._tab = 0
        self._tokens = True
        self.picture = ImagePane(workspace.graphics)
        self.prompt, self.details = Reader("prompt"), Reader("details")
        self.panes = Reader("left"), Reader("right")
        self.response_pictures = ImagePane(workspace.graphics), ImagePane(workspace.graphics)
        self._columns = list(map(Vertical, self.panes, self.response_pictures))

    def compose(self) -> ComposeResult:
        yield self.picture
        yield self.prompt
        yield Horizontal(*self._columns, id="responses")
        yield self.details

    def show(self, prepared: PreparedItem) -> None:
        self.prepared, self.image_index = prepared, 0
        self.add_class("-filled")
        item, self.blind = prepared.details.item, self._workspace.blind
        if self.blind:
            self.order = prepared.shuffled(self._workspace.reviewer)
            self.sides = [self.order[0], self.order[1 % len(self.order)]]
        else:
            self.order, self.sides = list(range(len(item.responses))), list(prepared.rivals)
        self.prompt.border_title = "Prompt" if len(item.prompt) == 1 else "Conversation"
        source = "\n\n".join(text_of(message.written) for message in item.prompt)
        self.prompt.show(conversation(item, prepared.gallery), source)
        self._columns[1].display = self.panes[1].display = len(item.responses) > 1
        self.turn_details(0)
        self.show_responses()

    def words_of(self, prepared: PreparedItem, position: int) -> Text | None:
        """A response as a subclass would show it."""
        return None

    def draw_picture(self, prepared: PreparedItem, pane: ImagePane, place: int) -> None:
        pane.show(prepared.images[place])

    def turn_image(self, step: int) -> None:
        """Go to the next image. The two responses turn together, so that like stands by like."""
        if (prepared := self.prepared) is None:
            return
        item, count = prepared.details.item, len(prepared.gallery)
        self.image_index = (self.image_index + step) % max(count, 1)
        asked = [place for message in item.prompt for place in prepared.places(message.content)]
        sides = [prepared.places(item.responses[position]) for position in self.sides]
        rank = next((s.index(self.image_index) for s in sides if self.image_index in s), 0)
        panes = (self.picture, *self.response_pictures)
        for pane, places in zip(panes, (asked, *sides), strict=True):
            pane.display = bool(places)
            if not places:
                continue
            current = self.image_index in places
            place = self.image_index if current else places[min(rank, len(places) - 1)]
            title = f"Image {place + 1} of {count}" if count > 1 else "Image"
            pane.border_title = title if prepared.images[place] else f"{title}: unreadable"
            pane.border_subtitle = "selected" if current and any(sides) else ""
            self.draw_picture(prepared, pane, place)

    def turn_details(self, step: int) -> None:
        if self.prepared is None or self.blind:
            return
        tabs = detail_tabs.tabs_of(details := self.prepared.details)
        self._tab = (self._tab + step) % len(tabs)
        name = tabs[self._tab]
        self.details.border_title = Text(" · ").join(
            Text.assemble((tab, "bold underline" if tab == name else f"not bold {FAINT}"))
            for tab in tabs
        )
        lines = detail_tabs.TABS.get(name)
        text = Text("\n").join(lines(details)) if lines else detail_tabs.summary(details)
        self.details.show(text, text.plain)

    def on_click(self, event: events.Click) -> None:
        on_title = event.widget is self.details and event.screen_y == self.details.region.y
        if self.prepared and on_title:
            x = event.screen_x - self.details.region.x - 2
            for index, tab in enumerate(detail_tabs.tabs_of(self.prepared.details)):
                if (x := x - len(tab) - 3) < 0:
                    self.turn_details(index - self._tab)
                    break

    def turn_response(self, side: int, step: int) -> None:
        """Put the next response in a pane, passing over the one in the other pane."""
        if len(self.order) > 2:
            others = [position for position in self.order if position != self.sides[1 - side]]
            self.sides[side] = others[(others.index(self.sides[side]) + step) % len(others)]
            self.show_responses()

    def toggle_tokens(self) -> None:
        self._tokens = not self._tokens
        self.show_responses()

    def name_of(self, position: int) -> str:
        return f"Response {self.order.index(position) + 1}"

    def show_responses(self, *, keep_place: bool = False) -> None:
        if (prepared := self.prepared) is None:
            return
        item, blind = prepared.details.item, self.blind
        result = None if blind else prepared.details.result
        # Only the assistant's tokens have a reward, so an item with other turns begins as words.
        tokens = self._tokens != any(len(messages_of(r)) > 1 for r in item.responses)
        tokens &= not self.explains
        readings = {r.position: r for r in result.readings} if result and tokens else {}
        rewards = [token_rewards(readings.get(position)) for position in self.sides]
        scale = max((abs(reward) for side in rewards for _, reward in side), default=0.0)
        spans = prepared.spans(*self.sides)
        for side, (pane, position) in enumerate(zip(self.panes, self.sides, strict=True)):
            title, colour = self.name_of(position), "cyan"
            chosen, labelled = position < item.n_chosen, item.n_chosen > 0 and not blind
            if labelled:
                title, colour = ("Chosen", "green") if chosen else ("Rejected", "red")
            if len(self.order) > 2:
                title += f"{f' #{position + 1}' if labelled else ''} of {len(self.order)}"
            heading = plain(title, f"bold {colour}")
            if result and result.scores:
                score, top = result.scores[position], max(result.scores)
                heading.append(f"  {number(score)}", "bold white")
                if score == top and result.scores.count(top) == 1 < len(result.scores):
                    heading.append("  ◀ picked", "not bold yellow")
            pane.border_title = heading
            pane.border_subtitle = f"reward per token, ±{scale:.2f}" if rewards[side] else ""
            text = coloured(rewards[side], scale) if rewards[side] else None
            text = text or self.words_of(prepared, position)
            if self._tokens and not blind:
                text = text or stepped(item, position, readings.get(position))
            pane.show(
                text or marked(prepared.words[position], spans[side], colour),
                text_of(item.responses[position]),
                keep_place=keep_place,
            )
        self.turn_image(0)
        self._arrange_panes()

    def on_resize(self) -> None:
        self._arrange_panes()

    def _arrange_panes(self) -> None:
        """Give each text the lines it needs, as far as they go round."""
        # Before the first layout the terminal's size stands in, which saves drawing twice.
        width, height = self.size or (self.app.size.width, self.app.size.height - 2)
        if self.prepared is None or not (width and height):
            return
        pictured, bare = self.picture.display, self.blind or self.explains
        beside = pictured and width >= 110
        self.details.display = not bare
        self.set_class(beside, "-beside").set_class(pictured and not beside, "-above")
        image_width = min(width * 2 // 5, height * 5 // 2 if beside else height * 3 // 2)
        text_width = width - image_width if beside else width
        free = height if bare else height - 4
        needed = 2 + max(pane.lines_at(text_width // 2 - _FRAME) for pane in self.panes)
        drawn = [picture.display for picture in self.response_pictures]
        for pane, shares in zip(self.panes, drawn, strict=True):
            pane.styles.height = max(3, min(needed, free // 4)) if shares else "1fr"
        if any(drawn):
            needed = free
        top = 2 + self.prompt.lines_at(width - (image_width if pictured else 0) - _FRAME)
        if pictured and not beside:
            top = max(top, height * (4 if self.explains else 3) // 5)
        top = max(3, min(top, max(free * 2 // 5, free - needed)))
        rows = f"{top} 1fr" if bare else f"{top} {max(3, min(needed, free - top))} 1fr"
        self.picture.styles.row_span = len(rows.split()) if beside else 1
        self.styles.grid_size_columns = 2 if pictured else 1
        self.styles.grid_columns = f"{image_width} 1fr" if pictured else "1fr"
        self.styles.grid_rows = rows
