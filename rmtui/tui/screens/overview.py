"""A run as a whole: where it is right, how sure it is, and what sways it."""

from dataclasses import replace
from functools import lru_cache, partial
from itertools import zip_longest
from typing import ClassVar

from rich.console import Console
from rich.text import Text
from textual.binding import Binding, BindingType

from rmtui.experiments.overview import run_page
from rmtui.pages.model import Page
from rmtui.pages.styled import FAINT, one_line, plain
from rmtui.pages.terminal import section_lines
from rmtui.runs.caveats import caveats
from rmtui.store.database import Store
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run
from rmtui.tui.screens.base import BACK, LABELS, BaseScreen
from rmtui.tui.texts import labels_note
from rmtui.tui.widgets.reader import Drawing, Reader
from rmtui.tui.workspace import Workspace

_COLUMN_WIDTH, _GAP = 88, 4


def _in_columns(page: Page, run: Run, console: Console, width: int) -> Text:
    """As many as fit. Each section goes below the shortest."""
    count = max(1, (width + _GAP) // (_COLUMN_WIDTH + _GAP))
    each = (width - _GAP * (count - 1)) // count
    columns: list[list[Text]] = [[] for _ in range(count)]
    for section in page.all_sections:
        heading = one_line(section.title, "bold blue")
        heading.append(f" {'─' * each}" if section.title else "─" * each, FAINT)
        body = section_lines(replace(section, title=""), console, each)
        min(columns, key=len).extend([heading, *body, Text()])
    lines = [
        plain(page.subject),
        *labels_note(run),
        plain(page.finding, "bold"),
        *(plain(f"Warning: {w}", "yellow") for w in page.warnings),
        Text(),
    ]
    for row in zip_longest(*columns, fillvalue=Text()):
        for cell in row:
            cell.truncate(each, pad=True)
        lines.append(Text(" " * _GAP).join(row))
    if step := page.next_step:
        lines += [plain(f"Next: {step.reason}."), plain(f"  {step.command}", "blue")]
    return Text("\n").join(lines)


class OverviewScreen(BaseScreen):
    AUTO_FOCUS = "Reader"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "failures", "Failures", tooltip="The run's failures"),
        LABELS,
        Binding("y", "copy", "Copy", tooltip="Copy this page"),
        BACK,
    ]

    def __init__(self, workspace: Workspace, run: Run) -> None:
        super().__init__(workspace)
        self._run = run
        self.reader = Reader()
        self.body = [self.reader]

    def on_mount(self) -> None:
        self.top_bar.show(self._run.name, "Overview")
        self.reader.show(plain("Reading…", FAINT))

    def reload(self) -> None:
        console, width = self.app.console, self.app.size.width - 2  # padding and scroll bar

        def prepare(store: Store) -> Drawing:
            (run,) = with_reviews(store, [self._run], self.workspace.corrected)
            page = run_page(store, run)
            of_labels = set(caveats([run])) - set(
                caveats([run.without_reviews()])
            )  # they name an option
            others = [each for each in page.warnings if each not in of_labels]
            drawing = lru_cache(1)(
                partial(_in_columns, replace(page, warnings=others), run, console)
            )
            drawing(width)  # here, so that no key waits while plotext loads
            return drawing

        self.fetch(prepare, partial(self.reader.show, keep_place=True))

    def action_failures(self) -> None:
        self.open_items(self._run)

    def action_copy(self) -> None:
        self.copy("\n".join(line.rstrip() for line in self.reader.text.plain.splitlines()))
