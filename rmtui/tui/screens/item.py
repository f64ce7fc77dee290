"""One item of a list, to read and to review."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message

from rmtui.pages.styled import FAINT, one_line
from rmtui.store.reviews import Review, verdict_on
from rmtui.store.runs import Run
from rmtui.tui.screens.base import BACK, BaseScreen
from rmtui.tui.screens.dialogs import Field, Form
from rmtui.tui.screens.zoom import ZoomScreen, open_in_viewer
from rmtui.tui.texts import REVIEW_STYLES, REVIEW_WORDS, number, outcome
from rmtui.tui.widgets.item_view import ItemView, PreparedItem
from rmtui.tui.widgets.reader import Reader
from rmtui.tui.workspace import Workspace

if TYPE_CHECKING:
    from rmtui.runs.trials import Trial

_ERROR_TYPES = ("existence", "attribute", "counting", "recognition", "reasoning", "safety", "other")


class ItemScreen(BaseScreen):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h,p", "step(-1)", "Previous item", show=False),
        Binding("right,l,n", "step(1)", "Next", tooltip="Next item"),
        Binding("x", "explain", "Explain", tooltip="Show which words and regions drive the scores"),
        Binding("E", "edit", "Edit text", tooltip="Reword it or drop its image, and score that"),
        Binding("T", "trial", "Edit recipe", tooltip="Edit the recipe, and try it on this item"),
        Binding("z", "zoom", "Zoom", tooltip="Zoom into the image"),
        BACK,
        Binding("r", "mark('right')", "Confirm label", tooltip="Review: the label is right"),
        Binding("w", "mark('wrong')", "Flip label", tooltip="Review: the rejected one should win"),
        Binding("1", "prefer(0)", "Prefer left", tooltip="Review: the left response is the best"),
        Binding("2", "prefer(1)", "Prefer right", tooltip="Review: the right response is the best"),
        Binding("a", "mark('ambiguous')", "Ambiguous", tooltip="Review: neither should win"),
        Binding("e", "annotate", "Tag error", tooltip="Add an error type and a note"),
        Binding("u", "withdraw", "Withdraw your review and tag", show=False),
        Binding("b", "blind", "Blind mode: hide labels and scores", show=False),
        Binding("d", "details(1)", "Next page of details", show=False),
        Binding("D", "details(-1)", "Previous page of details", show=False),
        Binding("right_square_bracket", "response(1)", "Next response on the right", show=False),
        Binding("left_square_bracket", "response(0)", "Next response on the left", show=False),
        Binding("t", "tokens", "Reward per token or step, or differing words", show=False),
        Binding("m", "enlarge", "Fill the screen with this pane", show=False),
        Binding("i", "image", "Next image", show=False),
        Binding("o", "view", "Open the image in the system's viewer", show=False),
        Binding("y", "copy", "Copy this pane's text", show=False),
    ]

    class Reviewed(Message):
        """A review was added to the workspace's unsaved ones."""

    def __init__(
        self, workspace: Workspace, place: Callable[[int], tuple[Run, int]], count: int, index: int
    ) -> None:
        """`place` gives the run and the row of each of the list's `count` items."""
        super().__init__(workspace)
        self._place, self._count, self.index = place, count, index
        self.view = ItemView(workspace)
        self._ready: dict[int, PreparedItem] = {}
        self._mine: dict[str, Review] = {review.item: review for review in workspace.unsaved}
        self.body = [self.view]

    def on_mount(self) -> None:
        self.action_step(0)

    @property
    def prepared(self) -> PreparedItem | None:
        """None while the item is being read, so that no key can review the wrong one."""
        return self._ready.get(self.index)

    def action_step(self, step: int) -> None:
        if not 0 <= self.index + step < self._count:
            self.tell("This is the last item." if step > 0 else "This is the first item.")
            return
        self.index += step
        self._ready = {n: kept for n, kept in self._ready.items() if abs(n - self.index) < 4}
        if self.prepared:
            self._show()
        self._read_ahead()

    def _read_ahead(self) -> None:
        for index in (self.index, self.index + 1, self.index - 1):
            if 0 <= index < self._count and index not in self._ready:
                run, row = self._place(index)
                self.fetch(
                    partial(PreparedItem.load, run=run, row=row),
                    partial(self._arrived, index),
                    failed=partial(self._lost, index),
                )
                return

    def _lost(self, index: int, message: str) -> None:
        if index == self.index:
            self.complain(message)
            if self.is_active:
                self.dismiss()

    def _arrived(self, index: int, prepared: PreparedItem) -> None:
        self._ready[index] = prepared
        if index == self.index:
            self._show()
        self.call_after_refresh(self._read_ahead)

    def _show(self) -> None:
        if self.prepared:
            self._merge_reviews(self.prepared)
            self.view.show(self.prepared)
            self._show_title(self.prepared)
            if self.focused is None:
                self.view.panes[0].focus()
            self.refresh_bindings()

    def _merge_reviews(self, prepared: PreparedItem) -> None:
        """Reviews made on this screen are newer than those that were read from the store."""
        details = prepared.details
        if mine := self._mine.get(details.item.hash):
            others = [review for review in details.reviews if review.reviewer != mine.reviewer]
            details.reviews[:] = [*others, mine] if mine.verdict else others

    @property
    def review(self) -> Review | None:
        reviews = self.prepared.details.reviews if self.prepared else []
        return next((each for each in reviews if each.reviewer == self.workspace.reviewer), None)

    def _show_title(self, prepared: PreparedItem) -> None:
        details, review, blind = prepared.details, self.review, self.workspace.blind
        status = Text()
        if review and review.verdict != "tagged":
            preferred = review.positions(details.item)
            verdict = verdict_on(details.item, preferred)
            if preferred and (blind or verdict == "labelled"):
                names = ", ".join(sorted(self.view.name_of(position) for position in preferred))
                status.append(f" You prefer {names} ", "reverse blue")
            else:
                status.append(
                    f" Label {REVIEW_WORDS[verdict]} ", f"reverse {REVIEW_STYLES[verdict]}"
                )
            status.append("  ")
        if review and (review.note or review.error_type):
            status.append_text(one_line(f"✎ {review.error_type or 'note'}", "blue", 16)).append(
                "  "
            )
        if blind:
            status.append("blind  ", "bold magenta")
        elif opinion := details.opinion:
            disputed = (
                review and verdict_on(details.item, review.positions(details.item)) == "wrong"
            )
            if disputed or details.item.row in self._place(self.index)[0].corrections:
                status.append("was ", FAINT)
            status.append_text(outcome(opinion.status, opinion.credit))
            status.append(f" {number(opinion.margin, '+')}  ")
        status.append(f"{self.index + 1:,} of {self._count:,}", FAINT)
        self.top_bar.show(
            details.run.name, details.item.subset, f"row {details.item.row}", status=status
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        prepared, blind = self.view.prepared, self.workspace.blind
        item = prepared.details.item if prepared else None
        labelled = item is not None and 0 < item.n_chosen < len(item.responses) and not blind
        if action == "mark" and parameters != ("ambiguous",):
            return labelled
        if action == "prefer":
            return item is not None and not labelled
        if action in ("zoom", "view", "image"):
            return item is not None and len(item.images) > (action == "image")
        if action == "explain" and prepared and prepared.details.run.kind == "steps":
            return False  # each step shows its own score
        if action == "response":
            return item is not None and len(item.responses) > 2
        return not (blind and action in ("details", "tokens", "trial", "edit", "explain"))

    def _record(self, review: Review) -> None:
        self._mine[review.item] = review
        self.workspace.unsaved.append(review)
        self.post_message(self.Reviewed())
        if self.prepared:
            self._merge_reviews(self.prepared)
            self.view.turn_details(0)
            self._show_title(self.prepared)

    def _prefer(self, positions: Sequence[int]) -> None:
        if self.prepared:
            workspace, old = self.workspace, self.review
            new = Review.of(
                self.prepared.details.item, workspace.reviewer, positions, workspace.blind
            )
            self._record(replace(new, error_type=old.error_type, note=old.note) if old else new)

    def action_mark(self, verdict: str) -> None:
        if self.prepared is None:
            return
        chosen = self.prepared.details.item.n_chosen
        rejected = [position for position in self.view.sides if position >= chosen]
        if verdict == "wrong" and not rejected:
            self.complain("Press ] until the response that should win is on the right.")
        else:
            self._prefer({"right": range(chosen), "wrong": rejected[-1:]}.get(verdict, ()))

    def action_prefer(self, side: int) -> None:
        self._prefer([self.view.sides[side]])

    def action_withdraw(self) -> None:
        if review := self.review:
            self._record(Review(review.item, review.reviewer, None))

    def action_annotate(self) -> None:
        if self.prepared is None:
            return
        item = self.prepared.details.item
        review = self.review or Review(item.hash, self.workspace.reviewer, None)

        def accept(values: Mapping[str, str]) -> None:
            self._record(review.annotated(values["Error type"] or None, values["Note"] or None))

        types = [*filter(None, (mine.error_type for mine in self._mine.values())), *_ERROR_TYPES]
        fields = [
            Field("Error type", review.error_type or "", ", ".join(_ERROR_TYPES[:4]) + "…", types),
            Field("Note", review.note or ""),
        ]
        remark = "This leaves the label as it is. B in the list groups by these tags."
        self.app.push_screen(Form(f"Tag by {review.reviewer}", fields, accept, remark))

    def action_trial(self) -> None:
        run, row = self._place(self.index)

        def show(trial: "Trial") -> None:
            from rmtui.tui.screens.trial import TrialScreen

            if not trial.saved_text:
                self.complain("A baseline has no recipe. Open a run of a model.")
                return
            places = map(self._place, range(self._count))
            listed = [n for other, n in places if other.run_id == run.run_id]
            self.app.push_screen(TrialScreen(self.workspace, trial, row, listed))

        self.fetch(lambda _: self.workspace.trial(run), show, group="trial")

    def action_explain(self) -> None:
        from rmtui.tui.screens.explain import ExplainScreen

        if self.prepared:
            self.app.push_screen(ExplainScreen(self.workspace, self.prepared, self.view.sides))

    def action_edit(self) -> None:
        from rmtui.tui.screens.edit import open_editor

        if self.prepared:
            open_editor(self, self.prepared.details, self.view.sides)

    def action_blind(self) -> None:
        self.workspace.blind = not self.workspace.blind
        self.minimize()
        self.view.panes[0].focus()
        self._show()

    def action_details(self, step: int) -> None:
        self.view.turn_details(step)
        self.view.details.focus()

    def action_response(self, side: int) -> None:
        self.view.turn_response(side, 1)

    def action_tokens(self) -> None:
        self.view.toggle_tokens()

    def action_enlarge(self) -> None:
        if self.maximized:
            self.minimize()
        elif self.focused:
            self.maximize(self.focused, container=False)

    def action_image(self) -> None:
        self.view.turn_image(1)

    def action_zoom(self) -> None:
        if self.prepared:
            self.app.push_screen(ZoomScreen(self.workspace, self.prepared, self.view.image_index))

    def action_view(self) -> None:
        if self.prepared:
            open_in_viewer(self, self.prepared, self.view.image_index)

    def action_copy(self) -> None:
        if isinstance(self.focused, Reader):
            self.copy(self.focused.source)
