"""What the full screens have in common: their first and last line, and how they fetch."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen
from textual.widget import Widget

from rmtui.errors import RmtuiError
from rmtui.pages.printable import printable
from rmtui.pages.styled import FAINT, one_line
from rmtui.store.runs import Run
from rmtui.tui.fetching import CancellableStore, run_with_retries
from rmtui.tui.texts import flowed
from rmtui.tui.workspace import Workspace

T = TypeVar("T")

BACK = Binding("escape", "back", "Back")
LABELS = Binding("L", "app.labels", "Labels", tooltip="The corrected labels, or the data's own")
_BLINK_SECONDS = 0.15


@dataclass
class OpenItems(Message):
    """Asks the application for a run's items, so that no screen need import their list."""

    run: Run
    curation: str = ""
    group: str = ""
    among: tuple[int, ...] | None = None
    """The group's rows."""


class TopBar(Widget):
    """The first line of every screen: where you are, and what is going on."""

    def __init__(self) -> None:
        super().__init__()
        self._path: tuple[str, ...] = ()
        self._status = Text()
        self._waiting = False
        self.labels = Text()
        """Which labels the screen's figures follow."""

    def show(self, *path: str, status: Text | None = None) -> None:
        self._path, self._status = path, status or Text()
        self.refresh()

    def show_waiting(self, waiting: bool) -> None:
        if waiting != self._waiting:
            self._waiting = waiting
            self.refresh()

    def render(self) -> Text:
        status = Text("  ").join(filter(None, (self.labels, self._status)))
        if self._waiting:
            status = one_line("Waiting: another program holds the store", "bold yellow")
        line = Text.assemble(("rmtui", "bold blue"))
        for step in self._path:
            line.append(" \u203a ", FAINT).append_text(one_line(step))
        line.truncate(max(5, self.size.width - status.cell_len - 1), overflow="ellipsis", pad=True)
        return line.append(" ").append_text(status)


class KeyBar(Widget):
    """The last lines of every screen: the keys that work now, each of which a click presses.

    Textual's footer mounts a widget per key whenever the focus moves, which delays each new screen.
    """

    ALLOW_SELECT = False

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self._fit())

    def on_resize(self) -> None:
        self._fit()

    def _fit(self) -> None:
        self.styles.height = len(self._lines()) or 1
        self.refresh()

    def render(self) -> Text:
        return Text("\n").join(self._lines())

    def _lines(self) -> list[Text]:
        keys: dict[str, Text] = {}
        for _, binding, _, _ in self.screen.active_bindings.values():
            if binding.show and binding.action not in keys:
                key = self.app.get_key_display(binding), "bold blue"
                text = keys[binding.action] = Text.assemble(key, " ", binding.description)
                text.stylize(Style(meta={"key": binding.key}))
        return flowed(keys.values(), self.app.size.width - self.styles.gutter.width)

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)


class BaseScreen(Screen[None]):
    ALLOW_IN_MAXIMIZED_VIEW = "TopBar, KeyBar"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "app.help", "Help"),
        Binding("colon", "app.sql", "Write SQL", show=False),
        Binding("q", "app.quit", "Quit", show=False),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.top_bar = TopBar()
        self.body: list[Widget] = []
        self._seen = self.state
        self._waiting: set[object] = set()
        self._pause = ExitStack()

    def compose(self) -> ComposeResult:
        yield self.top_bar
        yield from self.body
        yield KeyBar()

    def on_mount(self) -> None:
        self._name_labels()
        self.reload()

    @property
    def state(self) -> object:
        return self.workspace.store.fingerprint(), self.workspace.corrected

    def _name_labels(self) -> None:
        if "L" in self.active_bindings:
            corrected = one_line(" corrected labels ", "reverse magenta")
            own = one_line("data's labels", FAINT)
            self.top_bar.labels = corrected if self.workspace.corrected else own
            self.top_bar.refresh()

    def reload(self) -> None:
        """Called at the start, and when the store or the choice of labels has changed."""

    def tick(self) -> None:
        """Called now and then while the screen is in view."""
        if (now := self.state) != self._seen and not self.is_fetching("main"):
            self._seen = now
            self._name_labels()
            self.reload()

    def on_screen_resume(self) -> None:
        self.tick()

    def is_fetching(self, group: str) -> bool:
        return any(w.node is self and w.group == group and not w.is_finished for w in self.workers)

    def fetch(
        self,
        work: Callable[[CancellableStore], T],
        then: Callable[[T], object],
        *,
        group: str = "main",
        failed: Callable[[str], object] | None = None,
        delay: float = 0,
    ) -> None:
        """Do `work` in a thread and hand on its result. Earlier work of the group is abandoned."""

        async def task() -> None:
            await asyncio.sleep(delay)
            try:
                found = await run_with_retries(
                    self.workspace.store, work, partial(self.show_waiting, task)
                )
            except (RmtuiError, OSError) as error:
                if self.is_running:
                    (failed or self.complain)(str(error))
            else:
                if self.is_running:
                    then(found)
            if group == "main":
                self._draw_again()

        # Not a coroutine yet: one that is abandoned before it starts would never be awaited.
        start: Callable[[], Any] = task
        self.run_worker(start, group=group, exclusive=True)

    def draw_when_fetched(self) -> None:
        """Skip the frame before a quick answer: drawing it would only delay the next."""
        self._pause.enter_context(self.app.batch_update())
        asyncio.get_running_loop().call_later(_BLINK_SECONDS, self._draw_again)

    def _draw_again(self) -> None:
        self._pause.close()
        for screen in self.app.screen_stack:
            screen.check_idle()

    def show_waiting(self, task: object, waiting: bool) -> None:
        (self._waiting.add if waiting else self._waiting.discard)(task)
        self.top_bar.show_waiting(bool(self._waiting))

    def open_items(self, run: Run, group: str = "", among: tuple[int, ...] | None = None) -> None:
        self.app.post_message(OpenItems(run, group=group, among=among))

    def tell(self, message: str) -> None:
        self.notify(printable(message), markup=False)

    def complain(self, message: str) -> None:
        self.notify(printable(message), severity="error", timeout=12, markup=False)

    def copy(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        self.tell(f"Copied {len(text):,} characters.")

    def action_back(self) -> None:
        self.dismiss()
