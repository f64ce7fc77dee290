"""A run's recipe in an editor, above what the edited recipe makes of the items."""

import re
import shlex
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Static, TextArea

from rmtui.errors import InputError
from rmtui.items import text_of
from rmtui.pages.styled import FAINT, one_line, plain
from rmtui.runs.trials import Attempt, Trial, TrialPlan
from rmtui.store.details import ItemDetails
from rmtui.tui.screens.dialogs import Field, Form
from rmtui.tui.screens.model import ModelScreen
from rmtui.tui.texts import number, outcome, stepped
from rmtui.tui.widgets.detail_tabs import TABS
from rmtui.tui.widgets.grid import Column, Grid
from rmtui.tui.widgets.reader import Reader
from rmtui.tui.workspace import Workspace

# In the order of the list: what broke must not be missed.
_STYLES = {
    "broken": "bold red",
    "fixed": "bold green",
    "still wrong": "",
    "still right": FAINT,
    "no label": FAINT,
}
_COLUMNS = (
    Column("Change", 11),
    Column("Row", 5, right=True),
    Column("Was", 8, right=True),
    Column("Now", 8, right=True),
    Column("Prompt", 6, share=1, needs=56),
)
_WELCOME = (
    "Edit the recipe. F5 tries it on this item, and F6 on the list's failures and some passes."
)


def _cells(attempt: Attempt) -> list[Text]:
    was, now = (
        plain(number(attempt.margin(result), "+")) if result.scores else plain("!", "yellow")
        for result in (attempt.before, attempt.after)
    )
    change, item = plain(attempt.change, _STYLES[attempt.change]), attempt.item
    prompt = text_of(item.prompt[-1].content) if item.prompt else ""
    return [change, plain(str(item.row)), was, now, one_line(prompt)]


def described(trial: Trial, attempt: Attempt) -> Text:
    item, lines = attempt.item, list[Text]()
    for title, result in (("Now", attempt.after), ("In the run", attempt.before)):
        verdict = outcome(result.status, attempt.credit(result))
        lines.append(plain(f"{title}  ", "bold blue").append_text(verdict))
        lines += TABS["Verdicts"](ItemDetails(trial.run, item, result, [], [], []))
        for reading in (reading for reading in result.readings if reading.step_scores):
            lines += filter(None, [stepped(item, reading.position, reading)])
    lines.append(plain("\nModel input", "bold blue"))
    lines += TABS["Model input"](ItemDetails(trial.run, item, attempt.after, [], [], []))
    return Text("\n").join(lines)


class TrialScreen(ModelScreen):
    AUTO_FOCUS = "TextArea"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f5,ctrl+r", "one", "This item", tooltip="Try the recipe on it", priority=True),
        Binding("f6,ctrl+g", "all", "Failures and passes", priority=True),
        Binding("ctrl+s", "save", "Save", tooltip="Save the recipe as a file", priority=True),
        Binding("f1", "app.help", "Help"),
        Binding("question_mark", "app.help", "Help", show=False),
        Binding("escape", "back", "Back", tooltip="Stop the trial, or go back", priority=True),
    ]

    def __init__(self, workspace: Workspace, trial: Trial, row: int, listed: Sequence[int]) -> None:
        super().__init__(workspace)
        self._trial, self._row, self._listed = trial, row, listed
        self._plan, self._attempts = TrialPlan([]), list[Attempt]()
        self._tried = ""
        self.editor = TextArea(trial.text, classes="pane", highlight_cursor_line=False)
        self._summary, self._grid, self._reader = Static(classes="summary"), Grid(), Reader()
        self.body = [self.editor, self._summary, Horizontal(self._grid, self._reader)]

    def on_mount(self) -> None:
        self.editor.border_title = "Recipe"
        self._say(_WELCOME, FAINT)

    def _say(self, message: str, style: str = "") -> None:
        self._grid.display = len(self._plan.rows) > 1
        self._summary.display = False
        self._reader.border_title = ""
        self._reader.show(plain(message, style))
        self._show_title()

    def _show_title(self) -> None:
        done, total = len(self._attempts), len(self._plan.rows)
        if self.is_asking:
            words = (
                f"Trying: {done:,} of {total:,}" if self._trial.is_loaded else "Loading the model"
            )
            status = plain(f"{words}…", "yellow")
        elif done and self._tried != self.editor.text:
            status = plain("Edited since these verdicts", "yellow")
        else:
            status = plain(f"Stopped at {done:,} of {total:,}" if 0 < done < total else "", FAINT)
        self.top_bar.show(self._trial.run.name, f"row {self._row}", "Trial", status=status)

    def on_text_area_changed(self) -> None:
        self._trial.text = self.editor.text
        self._show_title()

    def action_one(self) -> None:
        self._start(lambda: TrialPlan([self._row]))

    def action_all(self) -> None:
        self._start(lambda: self._trial.plan(self._listed))

    def _start(self, planning: Callable[[], TrialPlan]) -> None:
        self.halt()
        self._tried = self._trial.text = self.editor.text
        self._plan, self._attempts = TrialPlan([]), []
        self._grid.show(_COLUMNS, 0, lambda _: None)
        try:
            recipe = self._trial.recipe()
        except InputError as error:
            self._say(str(error), "red")
            return

        def work() -> Generator[TrialPlan | list[Attempt], None, None]:
            yield (plan := planning())
            yield from self._trial.attempts(recipe, plan.rows)

        self.ask(work(), self._heard, self._ended)
        self._say("Escape stops it.", FAINT)

    def _heard(self, news: TrialPlan | list[Attempt]) -> None:
        if isinstance(news, TrialPlan):
            self._plan = news
        else:
            self._add(news)
        self._show_title()

    def _ended(self, problem: str) -> None:
        if problem or not self._attempts:
            self._say(problem or "The run has no result here to set a trial against.", "red")
        self._show_title()

    def _add(self, new: list[Attempt]) -> None:
        # The cursor keeps to the top, where what broke comes in, until it is moved.
        kept = self._attempts[self._grid.cursor] if self._grid.cursor else None
        found = sorted(self._attempts + new, key=lambda each: list(_STYLES).index(each.change))
        self._attempts = found
        self._grid.display = self._summary.display = len(self._plan.rows) > 1
        self._summary.update(plain(self._plan.summary(found), "bold"))
        cursor = next((n for n, each in enumerate(found) if each is kept), 0)
        self._grid.show(_COLUMNS, len(found), lambda n: _cells(found[n]), cursor=cursor)

    def on_grid_moved(self) -> None:
        if self._attempts:
            attempt = self._attempts[self._grid.cursor]
            title = plain(f"Row {attempt.item.row}: {attempt.change}")
            same = self._reader.border_title == title.plain
            self._reader.border_title = title
            self._reader.show(described(self._trial, attempt), keep_place=same)

    def on_grid_selected(self) -> None:
        self._reader.focus()

    def action_back(self) -> None:
        if not self.is_asking:
            self.dismiss()
            return
        self.halt()
        if not self._attempts:
            self._say("Stopped.", FAINT)
        self._show_title()

    def action_save(self) -> None:
        def accept(values: Mapping[str, str]) -> None:
            if not values["File"]:
                raise InputError("Name a file.")
            self._trial.save(Path(values["File"]))
            self.tell(f"Saved. Give `rmtui run` --recipe {shlex.quote(values['File'])}")

        self._trial.text = self.editor.text
        field = Field("File", re.sub(r"[^\w.]+", "-", self._trial.run.name) + ".toml")
        self.app.push_screen(Form("Save the recipe", [field], accept))
