"""A page as LaTeX that compiles by itself, and that a paper can `\\input` with no packages."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from rmtui.pages.axes import tables_of
from rmtui.pages.folding import folded
from rmtui.pages.model import BEST, TIED, Page, Section, Table
from rmtui.pages.printable import printable, single_line

# \@nodocument is \relax only inside a document.
_OPENING = r"""% Made by rmtui. Compile this file, or \input it.
\expandafter\ifx\csname @nodocument\endcsname\relax \def\rmtuiend{}\else
\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\pagestyle{empty}
\def\rmtuiend{\end{document}}
\begin{document}"""
_TABLE_OPENING = r"""\begin{table}[!htbp]
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}
\providecommand{\bottomrule}{\hline}\providecommand{\resizebox}[3]{#3}
\centering"""
_FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"

_NO_TALLER = r"\resizebox{!}{\ifdim\height>.8\textheight.8\textheight\else\height\fi}{"
_RULE = r"\ifdefined\cmidrule\else\def\cmidrule(#1){\cline}\fi"

_ROWS_PER_PAGE, _WIDEST_CELL = 45, 60
_MOST_ROWS, _LINE, _TITLE, _NAME = 75, 110, 11, 36
"""Of a paper's table: the rows that can be read on a page, and the characters of a line, of a
column's title and of a row's name."""
_SMALLEST = 0.8
"""The scale below which that table's columns are better parted."""
_WAITING_TABLES = 12
"""LaTeX fails when too many tables wait for a place."""


def _named(signs: str, names: str, form: str) -> dict[str, str]:
    return {sign: form % name for sign, name in zip(signs, names.split(), strict=True)}


_COMMANDS = {
    **{sign: f"\\{sign}" for sign in "#%&_"},
    **_named("{}<>|", r"\{ \} < > |", "$%s$"),
    # At the start of a row, these would be read as arguments of the line break before them.
    **_named("[*", "[ *", "{%s}"),
    # The default font has other signs in these places.
    **{sign: f"\\texttt{{\\char{ord(sign)}}}" for sign in '"$\\^~'},
    **_named("`\u2013\u2014\u2018\u2019“”", r"\`{} -- --- {`} {'} `` ''", "%s"),
    **_named("†±\u00d7≈≤≥→·", "dagger pm times approx leq geq to cdot", r"$\%s$"),
    **_named("ßæÆœŒøØłŁ\u0131…", "ss ae AE oe OE o O l L i ldots", r"{\%s}"),
    **_named("\u03b1β\u03b3δεηθ", "alpha beta gamma delta epsilon eta theta", r"$\%s$"),
    **_named("λμπ\u03c1\u03c3τφω", "lambda mu pi rho sigma tau phi omega", r"$\%s$"),
}
_ACCENTS = _named(
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
    "` ' ^ ~ = u . \" r H v c",
    r"\%s",
)
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')")


def _character(sign: str) -> str:
    if sign in _COMMANDS or sign.isascii():
        return _COMMANDS.get(sign, sign)
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            letter = f"{_ACCENTS[mark]}{{{letter}}}"
        return letter
    return f"{{[U+{ord(sign):04X}]}}"  # pdflatex has no font for it, and would stop


def escaped(text: str) -> str:
    pieces = _LIGATURE.split(unicodedata.normalize("NFC", single_line(text)))
    return "{}".join("".join(map(_character, piece)) for piece in pieces)


def _columns(table: Table) -> Iterator[str]:
    for index, cells in enumerate(zip(table.header, *table.rows, strict=True)):
        if max(map(len, cells)) > _WIDEST_CELL:
            yield "p{25em}"
        else:
            yield "l" if index < table.left else "r"


def _float(caption: str, label: str, fits: Sequence[str], columns: str, rows: Sequence[str]) -> str:
    heading = f"\\caption{{{caption}}}" + f"\\label{{{label}}}" * bool(label) + r"\smallskip"
    lines = [_TABLE_OPENING, heading if caption else "", *fits, f"\\begin{{tabular}}{columns}"]
    lines += [r"\toprule", *rows, r"\bottomrule", r"\end{tabular}" + "}" * len(fits)]
    return "\n".join([*filter(None, lines), r"\end{table}"])


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _floats(table: Table, caption: str) -> Iterator[str]:
    """A long table goes on in another."""

    def cell(text: str, place: tuple[int, int]) -> str:
        return f"\\textbf{{{escaped(text)}}}" if place in table.strong else escaped(text)

    header, *rows = (
        _row([cell(text, (row, column)) for column, text in enumerate(cells)])
        for row, cells in enumerate((table.header, *table.rows), -1)
    )
    for start in range(0, len(rows) or 1, _ROWS_PER_PAGE):
        lines = [header, r"\midrule", *rows[start : start + _ROWS_PER_PAGE]]
        words = "Continued." if start else escaped(caption)
        yield _float(words, "", [_FITTED], f"{{{''.join(_columns(table))}}}", lines)


def _stacked(text: str, width: int, side: str) -> str:
    lines = list(map(escaped, folded(text, width, _NAME)))
    return f"\\shortstack[{side}]{{" + r"\\".join(lines) + "}" if lines[1:] else "".join(lines)


def _marked(table: Table, row: int, column: int) -> str:
    text = table.rows[row][column]
    if column < table.left:
        return _stacked(text, _NAME, "l")
    if (row, column) in table.strong:
        return f"\\textbf{{{escaped(text.removeprefix(BEST))}}}"
    return r"$^\dagger$" * text.startswith(TIED) + escaped(text.removeprefix(TIED))


def _blocks(table: Table, titles: Sequence[str]) -> list[Sequence[int]]:
    """Columns that would shrink the table too far stand below the others, where that helps."""
    widths = [
        2
        + max(
            map(len, [*folded(title, _TITLE, _NAME), *(cell[:_NAME] for cell in cells)]), default=0
        )
        for title, *cells in zip(titles, *table.rows, strict=True)
    ]
    figures, names = range(table.left, len(titles)), sum(widths[: table.left])

    def scale(blocks: list[Sequence[int]]) -> float:
        width = names + max(sum(widths[n] for n in block) for block in blocks)
        height = len(blocks) * (min(len(table.rows), _MOST_ROWS) + 3)
        return min(_SMALLEST, _LINE / width, _ROWS_PER_PAGE / height)

    def parted(count: int) -> list[Sequence[int]]:
        size = math.ceil(len(figures) / count) or 1
        return [figures[start : start + size] for start in range(0, len(figures) or 1, size)]

    return max(map(parted, range(1, _ROWS_PER_PAGE // 3)), key=scale)


def _for_a_paper(table: Table) -> Iterator[str]:
    """One table, unless its rows alone are more than a page can hold."""
    spans = table.spans or [""] * len(table.header)
    titles = [title.removeprefix(span) for title, span in zip(table.header, spans, strict=True)]
    blocks = _blocks(table, titles)
    columns = f"[b]{{{'l' * table.left}{'r' * len(blocks[0])}}}"
    for start in range(0, len(table.rows) or 1, _MOST_ROWS):
        lines = []
        for block in blocks:
            shown = [*range(table.left), *block]
            runs = [(span, len(list(same))) for span, same in groupby(spans[n] for n in shown)]
            if any(span for span, _ in runs):
                over = (f"\\multicolumn{{{n}}}{{c}}{{{_stacked(s, 8 * n, 'c')}}}" for s, n in runs)
                ends = accumulate(n for _, n in runs)
                under = zip(runs, ends, strict=True)
                rules = (
                    f"\\cmidrule(lr){{{end - n + 1}-{end}}}" for (span, n), end in under if span
                )
                lines.append(_row(list(over)) + "".join(rules))
            lines += [_row([_stacked(titles[n], _TITLE, "r") for n in shown]), r"\midrule"]
            numbers = range(len(table.rows))[start : start + _MOST_ROWS]
            lines += [*(_row([_marked(table, r, n) for n in shown]) for r in numbers), r"\midrule"]
        caption, label = ("Continued.", "") if start else (escaped(table.caption), table.label)
        yield _float(caption, label, [_NO_TALLER + _RULE, _FITTED], columns, lines[:-1])


def _passage(title: str, text: str) -> str:
    bold = f"\\textbf{{{escaped(title)}.}} " if title else ""
    return f"\\noindent {bold}{escaped(text)}" if title or text else ""


def _comment(section: Section) -> str:
    """Typesetting would spoil a command or a recipe, and a paper has no room for them."""
    facts = (": ".join(row) for table in section.tables for row in table.rows)
    texts = (f"{p.label}:\n{p.text}" for example in section.examples for p in example.passages)
    whole = printable("\n".join([section.title, *section.paragraphs, *facts, *texts]))
    return "\n".join(f"% {line}".rstrip() for line in whole.splitlines())


def _document(page: Page, blocks: Sequence[str]) -> str:
    comments = (_comment(repeat.section()) for repeat in page.repeats)
    return "\n\n".join(filter(None, [*blocks, *comments, r"\rmtuiend"])) + "\n"


def render(page: Page) -> str:
    opening = [_OPENING, _passage(page.title, page.subject), _passage("", page.finding)]
    warnings = [_passage("Warning", warning) for warning in page.warnings]
    if table := next((t for section in page.sections for t in section.tables if t.label), None):
        # A paper gets nothing but the table.
        return _document(page, [*opening, *warnings, r"\fi", *_for_a_paper(table)])
    blocks = [*opening, r"\fi"]
    count = 0
    for section in page.sections:
        text, tables = " ".join(section.paragraphs), tables_of(section)
        if not tables:
            blocks.append(_passage(section.title, text))
        for place, table in enumerate(tables):
            title = table.title or section.title
            caption = f"{title and title + '.'} {'' if place else text}"
            for block in _floats(table, caption):
                count += 1
                blocks += [block, "" if count % _WAITING_TABLES else r"\clearpage"]
        for example in section.examples:
            shown = (*example.passages, *example.alternatives, *example.details)
            blocks += [_passage(example.title, ""), *(_passage(p.label, p.text) for p in shown)]
    return _document(page, [*blocks, *warnings])
