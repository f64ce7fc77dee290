"""A page as lines of styled text, for the command line and the interface alike."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from rmtui.pages.model import Example, Page, Section, Shaded, Table
from rmtui.pages.plots import draw
from rmtui.pages.printable import printable
from rmtui.pages.styled import FAINT, plain

UNLIMITED = 10**9
"""A width at which nothing is folded."""

_GAP = 2
_TONES = {"plain": FAINT, "good": "green", "bad": "red"}


def _column_groups(table: Table, width: int) -> list[list[int]]:
    """A table that is too wide continues below itself, with its rows' names repeated.

    Text may fold to a third of the width first. Figures stay whole.
    """
    needs = [
        min(max(cell_len(printable(cell)) for cell in column), width // 3) + _GAP
        for column in zip(table.header, *table.rows, strict=True)
    ]
    repeated = table.left if 0 < sum(needs[: table.left]) <= width // 2 else 1
    names = list(range(min(repeated, len(needs))))
    groups = [names.copy()]
    for index in range(repeated, len(needs)):
        if sum(needs[kept] for kept in groups[-1]) + needs[index] - _GAP > width:
            groups.append(names.copy())
        groups[-1].append(index)
    return groups


def _table(table: Table, console: Console, width: int) -> Iterator[list[Text]]:
    lines = [plain(table.title, "bold")] if table.title else []
    for group in [range(len(table.header))] if table.elided else _column_groups(table, width):
        grid = RichTable(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
        for index in group:
            title, is_text = plain(table.header[index]), index < table.left
            grid.add_column(
                title,
                justify="left" if is_text else "right",
                overflow="ellipsis" if index in table.elided else "fold",
                no_wrap=bool(table.elided) and index not in table.elided,
            )
        for n, row in enumerate(table.rows):
            grid.add_row(*(plain(row[i], "bold" if (n, i) in table.strong else "") for i in group))
        for line in console.render_lines(grid, console.options.update_width(width), pad=False):
            lines.append(Text.assemble(*((part.text, part.style or "") for part in line)))
        yield lines
        lines = []


def _colour(piece: str | Shaded) -> str:
    if isinstance(piece, str) or not piece.shade:
        return ""
    return ("bold " if abs(piece.shade) > 0.5 else "") + ("green" if piece.shade > 0 else "red")


def _example(example: Example) -> Iterator[Text]:
    yield plain(example.title, "bold")
    for passage in (*example.passages, *example.alternatives, *example.details):
        yield plain(f"{passage.label}:", _TONES[passage.tone])
        yield Text().join(plain(piece, _colour(piece)) for piece in passage.pieces)


def _blocks(section: Section, console: Console, width: int) -> Iterator[Iterable[Text]]:
    heading = [plain(section.title, "bold")] if section.title else []
    yield [*heading, *map(plain, section.paragraphs)]
    yield from (draw(plot, width) for plot in section.plots)
    for table in section.tables:
        yield from _table(table, console, width)
    yield from map(_example, section.examples)


def _spaced(blocks: Iterable[Iterable[Text]], console: Console, width: int) -> list[Text]:
    """Wrapped, with an empty line between those that hold anything."""
    lines: list[Text] = []
    for block in blocks:
        if wrapped := [line for text in block for line in text.wrap(console, width, tab_size=4)]:
            lines += [Text(), *wrapped]
    for line in lines:
        line.rstrip()
    return lines[1:]


def section_lines(section: Section, console: Console, width: int) -> list[Text]:
    return _spaced(_blocks(section, console, width), console, width)


def page_lines(page: Page, console: Console, width: int) -> list[Text]:
    """In one column, and without the plots that only repeat a table."""
    head = [plain(page.title, "bold"), plain(page.subject)]
    blocks: list[Iterable[Text]] = [filter(None, head), filter(None, [plain(page.finding)])]
    for section in page.sections:
        plots = [plot for plot in section.plots if not plot.repeats_table]
        blocks += _blocks(replace(section, plots=plots), console, width)
    parts = [_spaced(blocks, console, width)]

    def add(words: str, commands: Iterable[str], style: str) -> None:
        # A line break would spoil a command for copying.
        whole = (plain(f"  {command}", style) for command in commands)
        parts.append([*_spaced([[plain(words)]], console, width), *whole])

    if len(page.repeats) == 1:
        add(*page.repeats[0].brief(), FAINT)
    warnings = [plain(f"Warning: {warning}", "yellow") for warning in page.warnings]
    parts.append(_spaced([warnings], console, width))
    if step := page.next_step:
        add(f"Next: {step.reason}.", [step.command], "bold")
    return [line for part in parts if part for line in (Text(), *part)][1:]
