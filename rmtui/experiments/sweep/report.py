"""What a sweep's table holds, its JSON and its page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from rmtui.analysis.intervals import Estimate
from rmtui.pages.model import Page, Plot, Point, Section, Series, Table
from rmtui.pages.wording import counted
from rmtui.reports.leaderboard import (
    LEGEND,
    Rank,
    Ranks,
    Row,
    Scores,
    figure_text,
    leaderboard,
    leaderboard_plot,
)
from rmtui.reports.marks import Group, group_json
from rmtui.runs.repeating import repeat_of
from rmtui.store.runs import Run
from rmtui.store.sweeps import Slot


@dataclass(frozen=True)
class Summary:
    """What a cell takes from its run's report."""

    figure: Estimate | None
    groups: Mapping[str, Group]
    counts: Mapping[str, int]
    partial: str | None
    warnings: Sequence[str]


@dataclass(frozen=True)
class Cell:
    slot: Slot
    run: Run | None = None
    summary: Summary | None = None
    ranks: Ranks = field(default_factory=dict)

    @property
    def rank(self) -> Rank | None:
        return self.ranks.get(None)

    @property
    def row(self) -> str:
        return " with ".join(filter(None, (self.slot.model, self.slot.recipe)))

    @property
    def figure(self) -> Estimate | None:
        return self.summary.figure if self.summary else None

    @property
    def status(self) -> str:
        return "failed" if self.slot.error else self.run.status if self.run else "waiting"

    @property
    def whole(self) -> bool:
        """Only such a cell is ranked or plotted."""
        return bool(self.figure and self.summary and not self.summary.counts["pending"])

    @property
    def text(self) -> str:
        if self.figure:
            return ("" if self.whole else "so far ") + figure_text(self.figure, self.rank)
        return "failed" if self.slot.error else "-"


@dataclass(frozen=True)
class Halves:
    """Rows of one data set."""

    choosing: list[int]
    reporting: list[int]


@dataclass(frozen=True)
class Choice:
    """A model's best recipe on the choosing half of a data set."""

    slot: Slot
    run: str
    choosing: Estimate
    reporting: Estimate
    groups: Mapping[str, Group]
    """On the reporting half, as are the ranks."""
    ranks: Ranks

    @property
    def rank(self) -> Rank | None:
        return self.ranks.get(None)


@dataclass(frozen=True)
class Sweep:
    name: str
    cells: list[Cell]
    choices: list[Choice]
    """Empty unless recipes compete."""
    halves: Mapping[str, Halves]
    warnings: list[str]

    @property
    def data(self) -> list[str]:
        return list(dict.fromkeys(cell.slot.data for cell in self.cells))

    @property
    def rows(self) -> dict[tuple[str, str | None], dict[str, Cell]]:
        """By model and recipe, and then by data set. A cell whose run was deleted is absent."""
        found: dict[tuple[str, str | None], dict[str, Cell]] = {}
        for cell in self.cells:
            found.setdefault((cell.slot.model, cell.slot.recipe), {})[cell.slot.data] = cell
        return found

    @property
    def failed(self) -> bool:
        return any(cell.status == "failed" for cell in self.cells)

    def choice_of(self, cell: Cell) -> Choice | None:
        return next((choice for choice in self.choices if choice.slot == cell.slot), None)

    def page(self) -> Page:
        sections = [_chosen(self), _every_cell(self)] if self.choices else [_every_cell(self)]
        models = counted(len({cell.slot.model for cell in self.cells}), "model")
        subject = f"{models} on {counted(len(self.data), 'data set')}"
        repeats = [repeat_of(cell.run) for cell in self.cells if cell.run]
        opening = self.name, subject, sections, self.warnings
        return Page(*opening, _records(self), _finding(self), repeats=repeats)

    def as_json(self) -> dict[str, Any]:
        return {
            "sweep": self.name,
            "cells": [_cell_json(cell) for cell in self.cells],
            "choices": list(map(_choice_json, self.choices)),
            "halves": {data: asdict(split) for data, split in self.halves.items()},
            "warnings": self.warnings,
        }


def _figure_json(figure: Estimate | None) -> dict[str, Any]:
    if figure is None:
        return {"headline": None, "interval": None, "n": 0}
    return {"headline": figure.value, "interval": [figure.low, figure.high], "n": figure.n}


def _place_json(slot: Slot) -> dict[str, Any]:
    return {"model": slot.model, "step": slot.step, "recipe": slot.recipe, "data": slot.data}


def _groups_json(groups: Mapping[str, Group], ranks: Ranks) -> dict[str, Any]:
    return {name: group_json(group) | {"rank": ranks.get(name)} for name, group in groups.items()}


def _cell_json(cell: Cell) -> dict[str, Any]:
    return {
        **_place_json(cell.slot),
        "run": cell.run.name if cell.run else None,
        "rules": cell.run.usual_rules if cell.run else None,
        "status": cell.status,
        **_figure_json(cell.figure),
        "rank": cell.rank,
        "groups": _groups_json(cell.summary.groups if cell.summary else {}, cell.ranks),
        "reviews": cell.run.reviews.as_json() if cell.run else None,
        "repeat": repeat_of(cell.run).as_json() if cell.run else None,
        "error": cell.slot.error,
    }


def _choice_json(choice: Choice) -> dict[str, Any]:
    halves = {name: _figure_json(getattr(choice, name)) for name in ("choosing", "reporting")}
    marks = {"rank": choice.rank, "groups": _groups_json(choice.groups, choice.ranks)}
    return {**_place_json(choice.slot), "run": choice.run, **halves, **marks}


def _records(sweep: Sweep) -> Table:
    def columns(figure: Estimate | None, prefix: str = "") -> dict[str, object]:
        names = {"headline": "value", "low": "low", "high": "high", "n": "n"}
        return {prefix + name: figure and getattr(figure, key) for name, key in names.items()}

    records = []
    for cell in sweep.cells:
        found, choice = _cell_json(cell), sweep.choice_of(cell)
        record = _place_json(cell.slot) | columns(cell.figure) | {"rank": cell.rank}
        if sweep.choices:
            record |= columns(choice.reporting if choice else None, "reporting_")
        records.append(record | {key: found[key] for key in ("run", "rules", "status", "error")})
    rows = [["" if value is None else str(value) for value in each.values()] for each in records]
    return Table(list(records[0]) if records else [], rows)


def _finding(sweep: Sweep) -> str:
    """By the half that reports, where recipes compete."""
    sentences = []
    for data in sweep.data:
        ranked = [each for each in sweep.choices or sweep.cells if each.slot.data == data]
        best = [each.slot.model for each in ranked if each.rank == "best"]
        close = len(best) - 1 + sum(each.rank == "close" for each in ranked)
        if best:
            leads = "shares the lead, and" if len(best) > 1 else "leads, but"
            doubt = f"{leads} {counted(close, 'other')} cannot be told from it"
            sentences.append(f"On {data}, {best[0]} {doubt if close else 'is clearly the best'}.")
    return " ".join(sentences)


def _bases(sweep: Sweep) -> Iterator[str]:
    """What each column was measured on."""
    for data, cell in {c.slot.data: c for c in sweep.cells if c.whole}.items():
        assert cell.run and cell.summary
        partial = cell.summary.partial
        size = f"partial, {partial}" if partial else counted(cell.run.done, "item")
        labels = " with the reviewers' labels" * cell.run.reviews.applied
        yield f"{data}: {cell.run.usual_rules} rules{labels}; {size}."


def _curves(sweep: Sweep) -> Iterator[Plot]:
    """A model that has no steps is a level line, with its interval at one place on it."""
    for data in sweep.data:
        lines: dict[str, list[Point]] = {}
        level: dict[str, Estimate] = {}
        for cell in sweep.cells:
            slot, found = cell.slot, cell.figure
            if slot.data != data or not (found and cell.whole):
                continue
            if slot.step is None:
                level[cell.row] = found
            else:
                name = " with ".join(filter(None, (slot.training, slot.recipe)))
                point = Point(slot.step, found.value, found.low, found.high)
                lines.setdefault(name, []).append(point)
        if all(len(line) < 2 for line in lines.values()):
            continue
        series = [Series(name, sorted(line, key=lambda p: p.x)) for name, line in lines.items()]
        first, *_, last = sorted(float(point.x) for line in lines.values() for point in line)
        for place, (name, found) in enumerate(level.items()):
            x = first + (last - first) * (place + 0.7) / (len(level) + 0.6)
            middle = Point(x, found.value, found.low, found.high)
            points = [Point(first, found.value), middle, Point(last, found.value)]
            series.append(Series(name, points, guide=True))
        yield Plot(f"{data} over the steps", "step", "headline", series, percent=True, main=True)


def _scores(cell: Cell) -> Scores:
    if not (cell.whole and cell.summary):
        return Scores(text=cell.text)
    return Scores(cell.figure, cell.summary.groups, cell.ranks)


def _way(cells: Iterable[Cell]) -> str:
    """The recipe that was named, or else the kind of scoring."""
    ways = (cell.slot.recipe or (cell.run.kind if cell.run else None) for cell in cells)
    return next((way for way in ways if way and way != "baseline"), "-")


def _every_cell(sweep: Sweep) -> Section:
    ways = [_way(cells.values()) for cells in sweep.rows.values()]
    named = any(cell.slot.recipe for cell in sweep.cells) or len(set(ways) - {"-"}) > 1
    rows = [
        Row(model, {data: _scores(cell) for data, cell in cells.items()}, [way] * named)
        for ((model, _), cells), way in zip(sweep.rows.items(), ways, strict=True)
    ]
    opening = "Each run's accuracy on all of its items, with the headline's 95% interval."
    bases = list(_bases(sweep))
    header = ["model", "recipe"][: 1 + named]
    table = leaderboard(header, rows, sweep.data, " ".join([opening, *bases]), sweep.name)
    plots = list(_curves(sweep))
    if sweep.choices:
        doubt = "The best of several recipes looks better here than it will on new data."
        return Section("Every recipe", [opening, doubt, *bases], [replace(table, label="")], plots)
    words = [opening, *[LEGEND] * bool(table.strong), *bases]
    return Section("Headlines", words, [table], [*plots, leaderboard_plot(rows, sweep.data)])


def _chosen(sweep: Sweep) -> Section:
    rows = []
    for model in dict.fromkeys(cell.slot.model for cell in sweep.cells):
        chosen = {each.slot.data: each for each in sweep.choices if each.slot.model == model}
        scores = {data: Scores(c.reporting, c.groups, c.ranks) for data, c in chosen.items()}
        cells = {
            c.slot.data: c for c in sweep.cells if c.slot.model == model and sweep.choice_of(c)
        }
        ways = [_way([cells[data]] if data in cells else []) for data in sweep.data]
        rows.append(Row(model, scores, [", ".join(ways) if len(set(ways)) > 1 else ways[0]]))
    sizes = ", ".join(
        f"{len(split.choosing):,} and {len(split.reporting):,} items of {data}"
        for data, split in sweep.halves.items()
    )
    words = (
        f"One half of each data set chose each model's recipe, and the other half gives these "
        f"figures, with the headlines' 95% intervals. The halves hold {sizes}."
    )
    if any("," in row.details[0] for row in rows):
        words += " Several recipes are in the order of the data sets."
    caption = " ".join([words, *_bases(sweep)])
    table = leaderboard(["model", "recipe"], rows, sweep.data, caption, sweep.name)
    return Section("Chosen recipes", [words, LEGEND], [table], [leaderboard_plot(rows, sweep.data)])
