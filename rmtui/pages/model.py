"""What a page of results holds, apart from how it is drawn. No string here is ever markup."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

BEST, TIED = "* ", "† "
"""They open the cell of a column's best figure, and of one that cannot be told from it."""
_LONGEST_SHOWN = 500
"""A terminal leaves out a longer command, which would push the figures off the screen."""


@dataclass(frozen=True)
class Point:
    """`x` is a number on a line and a category's name on a bar. `low` to `high` is an interval."""

    x: float | str
    y: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    guide: bool = False
    """It is there to be compared with, as a baseline is, so a figure draws it more lightly."""


@dataclass(frozen=True)
class Plot:
    """For bars, `x_label` names the categories and `y_label` the values."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    kind: Literal["lines", "bars"] = "lines"
    percent: bool = False
    """The y values are fractions, to be shown as percentages."""
    repeats_table: bool = False
    """It shows nothing that its section's table does not, so the command line leaves it out."""
    reaches: Sequence[float] = ()
    """Values that the y axis includes whatever the points are, such as 1 for accuracies."""
    main: bool = False
    """A figure shows the plots that have this, or else the page's first."""


@dataclass(frozen=True)
class Table:
    """Cells are ready to show. The first `left` columns are text, and the others figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    left: int = 1
    strong: Collection[tuple[int, int]] = ()
    """The row and the column of each cell to set in bold."""
    elided: Collection[int] = ()
    """The columns that a terminal cuts short, so that each row stays on one line."""
    spans: Sequence[str] = ()
    """For each column, the opening words of its title that its neighbours share, if any."""
    caption: str = ""
    label: str = ""
    """A table that has one is meant for a paper, so LaTeX gives it alone, under its caption."""


@dataclass(frozen=True)
class Shaded:
    """Text with a figure after it. `shade` runs from -1 to 1, and at 0 it has no colour."""

    text: str
    figure: str
    shade: float

    def __str__(self) -> str:
        return f"{self.text}[{self.figure}]" if self.shade and self.figure else self.text


@dataclass(frozen=True)
class HeatMap:
    """Rows of equal cells, laid over a JPEG image if there is one. A cell's text is its figure."""

    image: bytes | None
    rows: Sequence[Sequence[Shaded]]

    @property
    def cells(self) -> list[Shaded | str]:
        """As lines of text."""
        width = max(len(cell.text) for row in self.rows for cell in row) + 1
        parts: list[Shaded | str] = []
        for row in self.rows:
            parts += ["\n", *(Shaded(cell.text.rjust(width), "", cell.shade) for cell in row)]
        return parts[1:]


@dataclass(frozen=True)
class Passage:
    label: str
    parts: Sequence[str | bytes | Shaded | HeatMap | None]
    """Text and JPEG images. None is an image that could not be opened."""
    tone: Literal["plain", "good", "bad"] = "plain"

    @property
    def pieces(self) -> list[str | Shaded]:
        """For the writers that show no images."""
        parts = (p for each in self.parts for p in getattr(each, "cells", [each]))
        return [part if isinstance(part, str | Shaded) else "[image]\n" for part in parts]

    @property
    def text(self) -> str:
        return "".join(map(str, self.pieces))


@dataclass(frozen=True)
class Example:
    """One case in full. Where a format allows, alternatives stand side by side and details fold."""

    title: str
    passages: Sequence[Passage]
    alternatives: Sequence[Passage] = ()
    details: Sequence[Passage] = ()
    details_title: str = "Details"


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    examples: Sequence[Example] = ()


@dataclass(frozen=True)
class NextStep:
    reason: str
    """What the command is for, as an order without a full stop."""
    command: str


def _flat(facts: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for key, value in facts.items():
        if isinstance(value, Mapping):
            yield from _flat(value, prefix if key == "files" else f"{prefix}{key}: ")
        elif value is not None:
            yield [prefix + (key if prefix else key.replace("_", " ")), str(value)]


@dataclass(frozen=True)
class Repeat:
    """How to get a run's figures again, and what they rest on."""

    run: str
    command: str | None
    """Lines for a shell. None where no command can give the figures."""
    original: str | None
    """The one that made the run, where that may no longer give them."""
    notes: Sequence[str]
    recipe: str | None
    facts: Mapping[str, Any]

    def as_json(self) -> dict[str, Any]:
        commands = {"command": self.command, "original": self.original, "notes": list(self.notes)}
        return {**commands, "recipe": self.recipe, **self.facts}

    def section(self) -> Section:
        texts = {"Command": self.command, "First made by": self.original, "Recipe": self.recipe}
        example = Example("", [Passage(label, [text]) for label, text in texts.items() if text])
        table = Table(["setting", "value"], list(_flat(self.facts)), left=2)
        return Section(f"How to repeat {self.run}", self.notes, [table], examples=[example])

    def brief(self) -> tuple[str, list[str]]:
        """For a terminal: a sentence or two, and lines that must not be folded."""
        hashes = (f"{key} {self.facts[key]['hash'][:8]}" for key in ("model", "data"))
        opening = f"To repeat it ({', '.join(filter(None, [self.facts['precision'], *hashes]))})"
        if self.command and len(self.command) <= _LONGEST_SHOWN:
            return " ".join([*self.notes, f"{opening}:"]), self.command.splitlines()
        where = [f"{opening}, take the command from --json or --page."] if self.command else []
        return " ".join([*self.notes, *where]), []


@dataclass(frozen=True)
class Page:
    title: str
    subject: str
    sections: Sequence[Section]
    warnings: Sequence[str] = ()
    records: Table | None = None
    """The same figures unrounded, one to a cell, for CSV."""
    finding: str = ""
    """What comes before all else, in a sentence or two."""
    next_step: NextStep | None = None
    repeats: Sequence[Repeat] = ()

    @property
    def all_sections(self) -> list[Section]:
        return [*self.sections, *(repeat.section() for repeat in self.repeats)]


class Showable(Protocol):
    """What every command ends in. The writers make all formats from these two methods."""

    def as_json(self) -> Any: ...

    def page(self) -> Page: ...
