"""One run set against another: their paired difference, and the items that changed."""

import math
from functools import partial

from rich.text import Text
from textual.widgets import Static

from rmtui.errors import InputError, StoreBusyError
from rmtui.experiments.overview import contrast
from rmtui.pages.styled import FAINT, one_line, plain
from rmtui.reports.comparison import coverage, span
from rmtui.runs.caveats import caveats
from rmtui.store.database import Store
from rmtui.store.listing import Listing
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run
from rmtui.tui.screens.base import BaseScreen
from rmtui.tui.screens.dialogs import pick
from rmtui.tui.screens.items import ItemsScreen
from rmtui.tui.texts import labels_note
from rmtui.tui.workspace import Workspace


def choose_rival(screen: BaseScreen, run: Run) -> None:
    runs = sorted(screen.workspace.runs, key=lambda other: other.dataset != run.dataset)
    others = {other.name: other for other in runs if other.name != run.name}
    if not others:
        screen.tell("There is no other run. Press n to start one.")
        return

    def open_pair(name: str) -> None:
        screen.app.push_screen(CompareScreen(screen.workspace, run, others[name]))

    data = {n: "the same data" if o.dataset == run.dataset else o.data for n, o in others.items()}
    pick(screen.app, "Compare with", data, open_pair)


def _words(store: Store, runs: list[Run], corrected: bool) -> Text:
    run, against = with_reviews(store, runs, corrected)
    return Text("\n").join([_verdict(store, run, against), *labels_note(run)])


def _verdict(store: Store, run: Run, against: Run) -> Text:
    try:
        comparison = contrast(store, run, against)
    except StoreBusyError:
        raise
    except InputError as error:
        return plain(str(error), "yellow")
    (found,) = comparison.contrasts
    if (change := found.headline) is None:
        return plain("The rules count no item in both runs.", "yellow")
    verdict, style = "No clear difference", "bold"
    if change.p_value < 0.05:
        verdict, style = ("Better", "bold green") if change.value > 0 else ("Worse", "bold red")
        if None in found.quantised:
            verdict, style = "Could be quantisation", "bold yellow"
    doubt = f" (95%: {span(change)}, p = {change.p_value:.2g})" if math.isfinite(change.low) else ""
    notes = [*coverage(found), *caveats([run.without_reviews(), against.without_reviews()])]
    return Text.assemble(
        (f"{verdict}: {100 * change.value:+.1f} points", style),
        (doubt + "\n", FAINT),
        (f"{found.improved:,} fixed", "green"),
        ", ",
        (f"{found.worsened:,} broken", "red"),
        f" of {change.n:,} shared items",
        ("" if comparison.rules == "plain" else f", under the {comparison.rules} rules", FAINT),
        (
            f"; {found.missing:,} are absent or labelled otherwise" if found.missing else "",
            "yellow",
        ),
        *(plain(f"\n! {caveat}", "yellow") for caveat in notes),
    )


class CompareScreen(ItemsScreen):
    def __init__(self, workspace: Workspace, run: Run, against: Run) -> None:
        super().__init__(workspace, Listing(run, against=against, outcome="broken"))
        self._against = against
        self.summary = Static("Comparing…\n", classes="pane summary")
        self._contrasted: object = None
        self.summary.border_title = one_line(f"{run.name} against {against.name}")
        self.body.insert(0, self.summary)

    def path(self) -> list[str]:
        return ["Compare", self.listing.outcome.capitalize()]

    def reload(self) -> None:
        super().reload()
        if self._contrasted != (now := self.state):
            self._contrasted = now
            work = partial(
                _words, runs=[self.listing.run, self._against], corrected=self.workspace.corrected
            )
            self.fetch(work, self.summary.update, group="contrast")
