"""An item's text in editors, above what the run's model makes of the change."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import TextArea

from rmtui.errors import InputError
from rmtui.items import Item
from rmtui.pages.printable import join_command, printable
from rmtui.pages.styled import FAINT, plain
from rmtui.pages.wording import counted
from rmtui.runs.edits import Passage, passages, reworded, save_item, winners_of
from rmtui.runs.trials import Attempt, Trial
from rmtui.store.details import ItemDetails
from rmtui.tui.screens.base import BaseScreen
from rmtui.tui.screens.dialogs import Field, Form
from rmtui.tui.screens.model import ModelScreen
from rmtui.tui.screens.trial import described
from rmtui.tui.texts import number, outcome
from rmtui.tui.widgets.detail_tabs import response_name
from rmtui.tui.widgets.reader import Reader
from rmtui.tui.workspace import Workspace

_WELCOME = "F5 shows the edited item's scores beside the run's. Tab changes boxes."
_SAVING = "It is added at the file's end, and its images are copied beside it."


class PassageEditor(TextArea):
    def __init__(self, item: Item, passage: Passage) -> None:
        super().__init__(printable(passage.text), highlight_cursor_line=False)
        self.passage, self.at_first = passage, self.text
        name = plain("prompt")
        if passage.position is not None:
            name = response_name(item, passage.position)
        name.plain = name.plain.capitalize()
        self.border_title = name + plain(f"  {passage.place}".rstrip(), FAINT)

    @property
    def is_edited(self) -> bool:
        return self.text != self.at_first


def _table(attempt: Attempt, positions: list[int]) -> Text:
    def line(name: Text, *cells: Text) -> Text:
        name.align("left", 13)
        for cell in cells:
            cell.align("right", 18)
        return Text.assemble(name, *cells)

    results = attempt.before, attempt.after
    lines = [line(Text(), *(plain(title, FAINT) for title in ("In the run", "Now", "Change")))]
    for position in positions:
        scores = [result.scores[position] if result.scores else None for result in results]
        change = plain(number(attempt.moved(position), "+"), "bold")
        name = response_name(attempt.item, position)
        lines.append(line(name, *(plain(number(score)) for score in scores), change))
    verdicts = [
        outcome(r.status, attempt.credit(r)).append(f" {number(attempt.margin(r), '+')}".rstrip())
        for r in results
    ]
    return Text("\n").join(
        [*lines, line(plain("margin"), *verdicts, plain(attempt.change, "bold"))]
    )


class EditScreen(ModelScreen):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f5,ctrl+r", "score", "Score", tooltip="Score the edited item", priority=True),
        Binding("f4,ctrl+o", "images", "Image off/on", tooltip="Drop the images", priority=True),
        Binding("ctrl+s", "save", "Save as new item", priority=True),
        Binding("f1", "app.help", "Help"),
        Binding("question_mark", "app.help", "Help", show=False),
        Binding("escape", "back", "Back", priority=True),
    ]

    def __init__(
        self, workspace: Workspace, trial: Trial, details: ItemDetails, positions: list[int]
    ) -> None:
        super().__init__(workspace)
        self._trial, self._details, self._item = trial, details, details.item
        self._positions = list(dict.fromkeys(positions))
        self.editors = [PassageEditor(self._item, each) for each in passages(self._item, positions)]
        self._edits = workspace.edits.setdefault(self._item.hash, {})
        for editor in self.editors:
            editor.text = self._edits.get(editor.passage, editor.text)
        self._with_images = True
        self._scored: Item | None = None
        self._scores = Reader()
        self.body = [VerticalScroll(*self.editors, can_focus=False), self._scores]

    def on_mount(self) -> None:
        self._scores.border_title = "Scores"
        # The last response comes first, and stays in view while the editors find their heights.
        self.query_one(VerticalScroll).anchor()
        (self.editors[-1] if self.editors else self._scores).focus(scroll_visible=False)
        self._say(plain(_WELCOME, FAINT))

    @property
    def edited(self) -> Item:
        """Text that was not touched stays as it is stored, whatever an editor makes of it."""
        item = reworded(self._item, {e.passage: e.text for e in self.editors if e.is_edited})
        return item if self._with_images else item.without_images()

    def _say(self, text: Text) -> None:
        self._scores.show(text)
        self._show_title()

    def _show_title(self) -> None:
        words = ""
        if self.is_asking:
            words = "Scoring…" if self._trial.is_loaded else "Loading the model…"
        elif self._scored and self._scored != self.edited:
            words = "Edited since these scores"
        step = "Edit" if self._with_images else "Edit, with no image"
        row = f"row {self._item.row}"
        self.top_bar.show(self._trial.run.name, row, step, status=plain(words, "yellow"))

    def on_text_area_changed(self) -> None:
        for editor in self.editors:
            self._edits[editor.passage] = editor.text
            editor.border_subtitle = "edited" if editor.is_edited else ""
        self._show_title()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "images" or bool(self._item.images)

    def action_images(self) -> None:
        self._with_images = not self._with_images
        self.action_score()

    def action_score(self) -> None:
        def heard(attempt: Attempt) -> None:
            self._scored = attempt.item
            rest = described(self._trial, attempt)
            self._say(Text("\n\n").join([_table(attempt, self._positions), rest]))
            if attempt.after.detail:
                self.complain(attempt.after.detail)

        def ended(problem: str) -> None:
            if problem:
                self._scored = None
                self._scores.show(plain(problem, "red"))
            self._show_title()

        self.ask(self._trial.edited(self.edited), heard, ended)
        self._show_title()

    def action_save(self) -> None:
        names = self._names()
        winners = ", ".join(name for name in names if names[name] in winners_of(self._details))
        self._offer_to_save({"File": self.workspace.saved_to, "Should win": winners})

    def _names(self) -> dict[str, int]:
        """The first word of each response's name."""
        positions = range(len(self._item.responses))
        return {response_name(self._item, n).plain.split()[0]: n for n in positions}

    def _offer_to_save(self, typed: Mapping[str, str], problem: str = "") -> None:
        item, names = self.edited, self._names()

        def done(path: str, count: int) -> None:
            self.workspace.saved_to = path
            command = join_command(["rmtui", "run", path])
            self.tell(f"Saved. The file has {counted(count, 'item')} for `{command}`.")

        def accept(values: Mapping[str, str]) -> None:
            winners = values.get("Should win", "").lower().replace(",", " ").split()
            if not names.keys() >= set(winners):
                raise InputError(f"Should win: name {' or '.join(names)}, or none for no label.")
            best, path = [names[name] for name in winners], values["File"]
            roots = [Path(root)] if (root := values.get("Image root")) else []
            self.fetch(
                lambda _: save_item(self._trial.run, item, best, Path(path), roots),
                partial(done, path),
                failed=partial(self._offer_to_save, values),
                group="save",
            )

        hints = {"File": "a new or an existing .jsonl file"}
        if len(names) > 1:
            hints["Should win"] = " or ".join(names)
        if item.images:
            hints["Image root"] = "for images outside the data's folder"
        fields = [Field(label, typed.get(label, ""), hint) for label, hint in hints.items()]
        title = "Save as a new item" + ("" if self._with_images else ", with no image")
        self.app.push_screen(Form(title, fields, accept, _SAVING, problem))


def open_editor(screen: BaseScreen, details: ItemDetails, positions: list[int]) -> None:
    def show(trial: Trial) -> None:
        screen.app.push_screen(EditScreen(screen.workspace, trial, details, positions))

    screen.fetch(lambda _: screen.workspace.trial(details.run), show, group="trial")
