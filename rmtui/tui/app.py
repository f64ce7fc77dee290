"""The application: its palette, its clock, and the work that must outlive any one screen."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.command import DiscoveryHit, Hit, Hits, Provider

from rmtui.errors import RmtuiError
from rmtui.pages.printable import printable
from rmtui.pages.styled import FAINT, one_line
from rmtui.pages.wording import counted
from rmtui.store.database import Store
from rmtui.store.listing import Listing
from rmtui.store.reviews import save_reviews
from rmtui.store.runs import Run
from rmtui.tui import themes
from rmtui.tui.fetching import run_with_retries
from rmtui.tui.screens.base import BaseScreen, OpenItems
from rmtui.tui.screens.dialogs import HelpDialog, actions, pick
from rmtui.tui.screens.runs import RunsScreen
from rmtui.tui.workspace import RunProcess, Workspace

TICK_SECONDS = 1.0


class PaletteCommands(Provider):
    """The screen's actions and the runs, for the command palette."""

    def _commands(self) -> Iterator[tuple[str, str, Callable[[], object]]]:
        for active, keys in self._actions:
            if active.node in (self.screen, self.app):
                binding = active.binding
                run = partial(self.app.run_action, binding.action, active.node)
                yield binding.tooltip or binding.description, keys, run
        if isinstance(screen := self.screen, BaseScreen):
            for each in screen.workspace.runs:
                yield f"Open the run {each.name}", "", partial(screen.open_items, each)

    async def startup(self) -> None:
        self._actions = actions(self.screen)

    async def discover(self) -> Hits:
        for name, keys, run in self._commands():
            yield DiscoveryHit(one_line(name).append(f"  {keys}", FAINT), run, text=name)

    async def search(self, query: str) -> Hits:
        # The matcher's own highlighting would read a run's name as markup.
        matcher = self.matcher(query)
        for name, keys, run in self._commands():
            if score := matcher.match(name):
                yield Hit(score, one_line(name).append(f"  {keys}", FAINT), run, text=name)


class Browser(App[None]):
    TITLE = "rmtui"
    CSS_PATH = "app.tcss"
    COMMANDS: ClassVar[set[type[Provider] | Callable[[], type[Provider]]]] = {PaletteCommands}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f1", "help", "Help", show=False),
        Binding("ctrl+t", "switch_theme", "Light or dark theme", show=False),
        Binding("ctrl+p", "command_palette", "Command palette", show=False, priority=True),
        Binding("ctrl+q", "quit", "Quit", show=False, priority=True),
    ]

    def __init__(self, workspace: Workspace, run: Run | None = None, curation: str = "") -> None:
        super().__init__()
        self.workspace, self._first_run, self._curation = workspace, run, curation
        self._saving = False
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        self.ansi_theme_dark, self.ansi_theme_light = themes.DARK_COLOURS, themes.LIGHT_COLOURS
        self.theme = themes.remembered().name

    def get_default_screen(self) -> RunsScreen:
        return RunsScreen(self.workspace)

    def on_mount(self) -> None:
        if self._first_run:
            self.on_open_items(OpenItems(self._first_run, self._curation))
        self.set_interval(TICK_SECONDS, self._tick)

    def on_open_items(self, message: OpenItems) -> None:
        from rmtui.tui.screens.items import ItemsScreen  # the first screen does not wait for it

        listing = Listing(message.run, curation=message.curation, among=message.among)
        if message.group:
            listing = replace(listing, outcome="all")
        self.push_screen(ItemsScreen(self.workspace, listing, message.group))

    def _tick(self) -> None:
        if not self.screen_stack:
            return
        ended = self.workspace.processes.reap()
        for started in ended:
            self._report(started)
        if ended and isinstance(leaderboard := self.screen_stack[0], RunsScreen):
            leaderboard.reload()
        if isinstance(self.screen, BaseScreen):
            self.screen.tick()

    def _report(self, started: RunProcess) -> None:
        if started.process.returncode == 0 or started.stopping:
            state = "is done" if started.process.returncode == 0 else "has stopped"
            self.notify(printable(f"{started.name} {state}."), markup=False)
        else:
            self._complain(f"{started.name}: {started.complaint()}\nIts output is in {started.log}")

    def _complain(self, message: str) -> None:
        self.notify(printable(message), severity="error", timeout=20, markup=False)

    def on_item_screen_reviewed(self) -> None:
        if not self._saving:
            self._saving = True
            self.run_worker(self._save_reviews())

    async def _save_reviews(self) -> None:
        unsaved = self.workspace.unsaved

        def save(store: Store) -> int:
            batch = list(unsaved)
            with store.write() as connection:
                save_reviews(connection, batch)
            return len(batch)

        def waiting(held: bool) -> None:
            if self.screen_stack and isinstance(self.screen, BaseScreen):
                self.screen.show_waiting(save, held)

        try:
            while unsaved:
                del unsaved[: await run_with_retries(self.workspace.store, save, waiting)]
        except (RmtuiError, OSError) as error:
            self._complain(f"Reviews are not saved yet; the next one tries again. {error}")
        finally:
            self._saving = False

    async def action_quit(self) -> None:
        """Leave, unless that would stop a run or lose work and the user thinks better of it."""
        for _ in range(20):
            if self._saving:
                await asyncio.sleep(0.05)
        losses = [f"stops {name}" for name in self.workspace.processes.running]
        if unsaved := self.workspace.unsaved:
            losses.append(f"loses {counted(len(unsaved), 'review')} not yet saved")
        if any(trial.text != trial.saved_text for trial in self.workspace.trials.values()):
            losses.append("loses an edited recipe")
        if not losses:
            self.exit()
            return
        choices = {"Stay": "", "Quit": ", ".join(losses)}
        pick(self, "Quit?", choices, lambda choice: self.exit() if choice == "Quit" else None)

    def action_help(self) -> None:
        if isinstance(self.screen, BaseScreen):
            self.push_screen(HelpDialog(self.screen))

    def action_labels(self) -> None:
        self.workspace.corrected = not self.workspace.corrected
        self._tick()

    def action_sql(self) -> None:
        from rmtui.tui.screens.sql import SqlScreen

        self.push_screen(SqlScreen(self.workspace))

    def action_switch_theme(self) -> None:
        theme = themes.LIGHT if self.current_theme.dark else themes.DARK
        self.theme = theme.name
        themes.remember(theme)
