"""One item, with each word and each region of its image coloured by its effect on the score."""

from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from rmtui.events import Event, Note
from rmtui.experiments.explanation.effects import Effects, Explanation, Grown
from rmtui.experiments.explanation.explaining import explain
from rmtui.experiments.explanation.report import findings
from rmtui.pages.printable import printable
from rmtui.pages.styled import plain
from rmtui.tui.screens.base import BACK
from rmtui.tui.screens.edit import open_editor
from rmtui.tui.screens.model import ModelScreen
from rmtui.tui.texts import conversation, heat, number
from rmtui.tui.widgets.detail_tabs import response_name
from rmtui.tui.widgets.image_pane import ImagePane, Patch
from rmtui.tui.widgets.item_view import ItemView, PreparedItem
from rmtui.tui.workspace import Workspace

_LEGEND = "+ raises the score, - lowers it"


def _coloured(effects: Effects, scale: float) -> Text:
    """The smallest spans that mean something, each followed by its figure."""
    text, at = Text(), 0
    for span in replace(effects, spans=[each for each in effects.spans if each.clear]).finest:
        text.append(printable(effects.text[at : span.start]))
        text.append(printable(span.text), heat(span.effect, scale))
        text.append(f"⟨{number(span.effect, '+')}⟩", "bold")
        at = span.end
    return text.append(printable(effects.text[at:]))


class ExplainedView(ItemView):
    """The findings stand above the prompt. They and the map are those of one response."""

    explains = True

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.explanation = Explanation("", 0, [])
        self.side = 0
        self.remarks: list[Text] = []

    def _effects(self, position: int) -> Effects | None:
        return next((e for e in self.explanation.responses if e.position == position), None)

    def words_of(self, prepared: PreparedItem, position: int) -> Text | None:
        spans = (span for each in self.explanation.responses for span in each.spans)
        scale = max((abs(span.effect) for span in spans), default=0.0)
        effects = self._effects(position)
        return _coloured(effects, scale) if effects and effects.text else prepared.words[position]

    def draw_picture(self, prepared: PreparedItem, pane: ImagePane, place: int) -> None:
        item, position = prepared.details.item, self.sides[self.side]
        effects = self._effects(position)
        regions = effects.regions if effects else ()
        here = [each for each in regions if item.images[each.image] == prepared.gallery[place]]
        scale = max((abs(each.effect) for each in regions), default=0.0)
        patches = [
            Patch(each.box, number(each.effect, "+"), heat(each.effect, scale))
            for each in here
            if each.clear
        ]
        pane.show(prepared.images[place], patches)
        if here:
            pane.border_title = f"{pane.border_title}, for {response_name(item, position).plain}"
            pane.border_subtitle = "" if patches else "no region stands out"

    def redraw(self) -> None:
        if (prepared := self.prepared) is None:
            return
        item, position, lines = prepared.details.item, self.sides[self.side], list(self.remarks)
        if effects := self._effects(position):
            lines += map(plain, findings(effects))
        lines += (plain(note, "yellow") for note in self.explanation.notes)
        heading = plain("\nPrompt  " if lines else "Prompt  ", "bold blue")
        lines.append(heading + conversation(item, prepared.gallery))
        self.prompt.border_title = plain("Effects on ") + response_name(item, position)
        self.prompt.border_subtitle = _LEGEND
        self.prompt.show(Text("\n").join(lines), keep_place=True)
        self.show_responses(keep_place=True)


class ExplainScreen(ModelScreen):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l,left,h", "side", "Other response", tooltip="The other response's map"),
        Binding("E", "edit", "Edit text", tooltip="Reword the item or drop its image"),
        Binding("z", "zoom", "Large map", tooltip="Fill the screen with the map"),
        Binding("i", "image", "Next image"),
        Binding("right_square_bracket", "response(1)", "Next response on the right", show=False),
        Binding("left_square_bracket", "response(0)", "Next response on the left", show=False),
        BACK,
    ]

    def __init__(self, workspace: Workspace, prepared: PreparedItem, sides: list[int]) -> None:
        super().__init__(workspace)
        self._prepared, self._sides = prepared, list(sides)
        self.view = ExplainedView(workspace)
        self._has_ended = False
        self.body = [self.view]

    def on_mount(self) -> None:
        view, result = self.view, self._prepared.details.result
        view.show(self._prepared)
        view.sides = self._sides
        if result and (scores := result.scores):  # first, why the model picked what it did
            view.side = int(scores[view.sides[1]] > scores[view.sides[0]])
        view.panes[view.side].focus()
        view.redraw()

    def on_screen_resume(self) -> None:
        if not (self.is_asking or self._has_ended):
            self.ask(self._explained(), self._heard, self._ended)
            self._show_title("Starting…")

    def _explained(self) -> Generator[Event | Explanation, None, None]:
        workspace, details = self.workspace, self._prepared.details
        with ExitStack() as held:
            whole = yield from explain(
                workspace.store,
                details.run,
                details.item.row,
                lambda: held.enter_context(workspace.trial(details.run).scorer()),
            )
        yield whole

    def _heard(self, news: Event | Explanation) -> None:
        if isinstance(news, Grown):
            self.view.explanation = news.explanation
            self._show_title(f"{news.stage}: {news.done:,} of {news.total:,}…")
        elif isinstance(news, Explanation):
            self.view.explanation = news
        elif isinstance(news, Note) and news.warning:
            self.view.remarks.append(plain(news.text, "yellow"))
        self.view.redraw()

    def _ended(self, problem: str) -> None:
        self._has_ended = True
        self._show_title("")
        if problem:
            self.complain(problem)
            if self.is_active and not self.view.explanation.responses:
                self.dismiss()

    def _show_title(self, status: str) -> None:
        details = self._prepared.details
        row = f"row {details.item.row}"
        self.top_bar.show(details.run.name, row, "Explain", status=plain(status, "yellow"))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        images, responses = len(self._prepared.gallery), len(self._prepared.words)
        possible = {"zoom": images, "image": images > 1, "side": responses > 1}
        return bool((possible | {"response": responses > 2}).get(action, True))

    def on_descendant_focus(self) -> None:
        if self.focused in self.view.panes and not self.maximized:
            self.view.side = int(self.focused is self.view.panes[1])
            self.view.redraw()

    def action_side(self) -> None:
        self.view.side = 1 - self.view.side
        if not self.maximized:
            self.view.panes[self.view.side].focus()
        self.view.redraw()

    def action_response(self, side: int) -> None:
        self.view.turn_response(side, 1)
        self.view.redraw()

    def action_image(self) -> None:
        self.view.turn_image(1)

    def action_zoom(self) -> None:
        view = self.view
        if self.maximized:
            self.minimize()
            view.panes[view.side].focus()
        elif pane := next(
            (p for p in (view.picture, view.response_pictures[view.side]) if p.display), None
        ):
            self.maximize(pane, container=False)

    def action_edit(self) -> None:
        self.halt()  # or the editor would wait for the model
        open_editor(self, self._prepared.details, self.view.sides)
