"""The geometry and the figures of a plot, which are the same in every format."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rmtui.errors import InputError
from rmtui.pages import NO_PLOT
from rmtui.pages.model import Page, Plot, Point, Section, Series, Table


def _finite(*values: float | str | None) -> bool:
    return all(v is not None and (isinstance(v, str) or math.isfinite(v)) for v in values)


def drawable(plot: Plot) -> Plot | None:
    """Without the points and the intervals that are not finite. None if no point is left."""

    def kept(series: Series) -> Series:
        points = [point for point in series.points if _finite(point.x, point.y)]
        points = [p if _finite(p.low, p.high) else Point(p.x, p.y) for p in points]
        return replace(series, points=points)

    series = [kept(one) for one in plot.series]
    return replace(plot, series=series) if any(one.points for one in series) else None


def _name(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.lower()))


def chosen_plots(page: Page, asked: str = "") -> list[Plot]:
    """For a figure: the main ones, or those whose title is `asked`, in whole or in part."""
    named: dict[str, list[tuple[str, Plot]]] = {}
    for section in page.sections:
        for plot in filter(None, map(drawable, section.plots)):
            named.setdefault(_name(plot.title), []).append((section.title, plot))
    if not named:
        raise InputError(NO_PLOT)
    if not asked and (main := [p for same in named.values() for _, p in same if p.main]):
        return main
    wanted = _name(asked) if asked else next(iter(named))
    names = [wanted] if wanted in named else [name for name in named if wanted in name]
    if len(names) != 1:
        raise InputError(
            f"This result has {'several plots' if names else 'no plot'} called {asked}. After the "
            f"colon, name one of: {', '.join(names or named)}."
        )
    same = named[names[0]]
    return [replace(plot, title=section) if same[1:] else plot for section, plot in same]


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    """Round numbers that enclose the values."""
    percent: bool = False

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def label(self, tick: float) -> str:
        return f"{100 * tick:z,.10g}%" if self.percent else f"{tick:z,.10g}"


def _ticks(values: Sequence[float]) -> list[float]:
    low, high = min(values), max(values)
    if math.isclose(low, high, rel_tol=1e-7, abs_tol=1e-12):
        room = abs(low) / 2 if abs(low) > 1e-12 else 0.5
        low, high = low - room, high + room
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * m for m in (1, 2, 5, 10, 20) if (high - low) / (unit * m) <= 5.001)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [step * index for index in range(first, last + 1)]


def x_axis(plot: Plot) -> Axis:
    return Axis(_ticks([float(point.x) for series in plot.series for point in series.points]))


def y_axis(plot: Plot) -> Axis:
    points = [point for series in plot.series for point in series.points]
    values = [y for point in points for y in (point.y, point.low, point.high) if y is not None]
    base = [0.0] if plot.kind == "bars" else []
    return Axis(_ticks([*base, *plot.reaches, *values]), plot.percent)


def categories(plot: Plot) -> list[float | str]:
    return list(dict.fromkeys(point.x for series in plot.series for point in series.points))


def x_text(x: float | str) -> str:
    return x if isinstance(x, str) else f"{x:.4g}"


def figure(plot: Plot, y: float) -> str:
    if plot.percent:
        return f"{y:z.1%}" if abs(y) < 100 else f"{100 * y:.3g}%"
    return f"{y:z.4g}"


def interval_text(plot: Plot, point: Point) -> str:
    if point.low is None or point.high is None:
        return ""
    return f"{figure(plot, point.low)} to {figure(plot, point.high)}"


def y_text(plot: Plot, point: Point) -> str:
    ends = interval_text(plot, point)
    return f"{figure(plot, point.y)} ({ends})" if ends else figure(plot, point.y)


def tables_of(section: Section) -> Sequence[Table]:
    """For formats without plots. Tables hold what the plots show, so plots only stand in."""

    def as_table(plot: Plot) -> Table:
        rows = [[s.name, x_text(p.x), y_text(plot, p)] for s in plot.series for p in s.points]
        return Table(["", plot.x_label, plot.y_label], rows, plot.title)

    return section.tables or list(map(as_table, section.plots))
