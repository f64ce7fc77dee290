"""The one table of a comparison or a sweep, and its plot: models against sections."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rmtui.analysis.intervals import Estimate
from rmtui.items import digest
from rmtui.pages.model import BEST, TIED, Plot, Table
from rmtui.pages.wording import share
from rmtui.reports.marks import Group, bars

Rank = Literal["best", "close"]
"""`close` cannot be told from the best."""
Ranks = Mapping[str | None, Rank]
"""By section. None stands for the headline."""

_SIGNS: dict[Rank | None, str] = {"best": BEST, "close": TIED, None: ""}
LEGEND = "* marks the best of a column, and † those that a paired test cannot tell from it."
_CAPTION = (
    "Bold marks the best of a column, and † those that a paired test cannot tell from it "
    "(p ≥ 0.05 after Holm's correction, or within the error of quantisation)."
)
_LONGEST_LABEL = 60


def figure_text(figure: Estimate, rank: Rank | None) -> str:
    ends = f"{100 * figure.low:z.1f}\N{EN DASH}{100 * figure.high:z.1f}"
    return f"{_SIGNS[rank]}{share(figure.value)} ({ends})"


@dataclass(frozen=True)
class Scores:
    """One model on one data set."""

    headline: Estimate | None = None
    groups: Mapping[str, Group] = field(default_factory=dict)
    ranks: Ranks = field(default_factory=dict)
    text: str = ""
    """Stands in for a headline that is missing or not final."""

    def figure(self, section: str | None) -> Estimate | None:
        if section is None:
            return self.headline
        return self.groups[section].accuracy if section in self.groups else None

    def cell(self, section: str | None) -> str:
        figure, rank = self.figure(section), self.ranks.get(section)
        if section is None:
            return figure_text(figure, rank) if figure else self.text or "-"
        return _SIGNS[rank] + share(figure.value if figure else None)


@dataclass(frozen=True)
class Row:
    name: str
    scores: Mapping[str, Scores]
    """By data set. A comparison has one, without a name."""
    details: Sequence[str] = ()
    """The cells between the name and the figures."""

    def on(self, data: str) -> Scores:
        return self.scores.get(data, Scores())


def _columns(rows: Sequence[Row], data: Iterable[str]) -> list[tuple[str, str | None]]:
    """A single section would only repeat the headline."""
    found: list[tuple[str, str | None]] = []
    for name in data:
        sections = list(dict.fromkeys(s for row in rows for s in row.on(name).groups))
        found += [(name, s) for s in (*(sections if len(sections) > 1 else ()), None)]
    return found


def _titles(columns: Sequence[tuple[str, str | None]]) -> list[tuple[str, str]]:
    """For each column, the data set that spans it, if any, and its whole title."""
    several = len({data for data, _ in columns}) > 1
    divided = {data for data, section in columns if section is not None}

    def title(data: str, section: str | None) -> tuple[str, str]:
        if data and data not in divided:
            return "", data
        own = "headline" if section is None else section
        # A subset may be called that too, and a plot needs to tell the two apart.
        own += " (subset)" * (section == "headline")
        return (data, f"{data} {own}") if several else ("", own)

    return [title(*column) for column in columns]


def _label(name: str) -> str:
    """LaTeX allows few signs in one, and two names must not get the same."""
    safe = re.sub(r"[^A-Za-z0-9.-]+", "-", name)[:_LONGEST_LABEL].strip("-")
    return f"tab:{safe}" if safe == name else f"tab:{safe}-{digest(name)[:6]}"


def leaderboard(
    header: Sequence[str], rows: Sequence[Row], data: Iterable[str], caption: str, name: str
) -> Table:
    """`header` titles the rows' names and details, and `name` gives the label."""
    columns, left = _columns(rows, data), len(header)
    spans, titles = zip(*_titles(columns), strict=True) if columns else ((), ())
    strong = {
        (number, left + place)
        for number, row in enumerate(rows)
        for place, (data, section) in enumerate(columns)
        if row.on(data).ranks.get(section) == "best"
    }
    return Table(
        [*header, *titles],
        [[row.name, *row.details, *(row.on(d).cell(s) for d, s in columns)] for row in rows],
        left=left,
        strong=strong,
        spans=[""] * left + list(spans),
        caption=f"{caption} {_CAPTION}" if strong else caption,
        label=_label(name),
    )


def leaderboard_plot(rows: Sequence[Row], data: Iterable[str]) -> Plot:
    columns = _columns(rows, data)
    titled = [
        (title, *column) for (_, title), column in zip(_titles(columns), columns, strict=True)
    ]
    series = [
        bars(row.name, {title: found for title, d, s in titled if (found := row.on(d).figure(s))})
        for row in rows
    ]
    title = "Models by section"
    return Plot(title, "section", "accuracy", series, "bars", percent=True, repeats_table=True)
