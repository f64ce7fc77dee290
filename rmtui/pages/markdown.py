"""A page as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator

from rmtui.pages.axes import tables_of
from rmtui.pages.model import Example, Page, Table
from rmtui.pages.printable import printable, single_line

# Markup anywhere in a line; what starts a block; and what GitHub turns into a link or a mention.
# An underscore inside a word is no markup, and subsets' names are full of them.
_ACTIVE = re.compile(
    r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?![\d.]|$)|:(?=//)|(?<=www)\.", re.IGNORECASE
)
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escaped(text: str) -> str:
    line = single_line(text)
    return _NUMBERED.sub(r"\1\\\2", _ACTIVE.sub(r"\\\g<0>", line)).translate(_ENTITIES)


def _table(table: Table) -> Iterator[str]:
    if table.title:
        yield f"**{escaped(table.title)}**"
    rule = ["---" if index < table.left else "--:" for index in range(len(table.header))]
    header, *rows = ([escaped(cell) for cell in row] for row in (table.header, *table.rows))
    for row, column in table.strong:
        rows[row][column] = f"**{rows[row][column]}**"
    yield "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _heading(level: int, title: str) -> str:
    return f"{'#' * level} {escaped(title)}" if title else ""


def _fenced(text: str, language: str) -> str:
    # Only a run of backticks as long as the fence could end it.
    fence = "``" + max(re.findall("`+", text), default="") + "`"
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _example(example: Example) -> Iterator[str]:
    yield _heading(3, example.title)
    for passage in (*example.passages, *example.alternatives, *example.details):
        yield f"**{escaped(passage.label)}**"
        yield _fenced(passage.text, "text")


def render(page: Page) -> str:
    blocks = [_heading(1, page.title), escaped(page.subject), escaped(page.finding)]
    blocks += [f"> **Warning:** {escaped(warning)}" for warning in page.warnings]
    for section in page.all_sections:
        blocks += [_heading(2, section.title), *map(escaped, section.paragraphs)]
        for table in tables_of(section):
            blocks += _table(table)
        for example in section.examples:
            blocks += _example(example)
    if step := page.next_step:
        blocks += [_heading(2, "Next"), escaped(f"{step.reason}."), _fenced(step.command, "sh")]
    return "\n\n".join(filter(None, blocks)) + "\n"
