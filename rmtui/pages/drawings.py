"""How one plot is laid out and drawn with matplotlib: as lines, as dots, or as panels."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation
from rich.cells import cell_len

from rmtui.pages import axes
from rmtui.pages.folding import folded
from rmtui.pages.model import Plot, Point, Series

_LINE, _APART = 0.115, 0.075
"""In inches: a line of text, and the step between two dots of a row."""
_ACROSS, _BESIDE = 54, 22
"""The characters that fit across the figure, and beside an axis."""
_MOST_SERIES, _MOST_MARKS = 3, 12
"""More series than these get a panel for each category, and more points a band."""

# Shapes and dashes alone tell the series apart, in grey and for readers who see no colour.
_COLOURS = ("#0b4f8a", "#d55e00", "#00845f", "#222222", "#b0568d", "#a67c00", "#3d96cf")
_MARKERS, _DASHES = "os^Dv<>PXp*h", ("-", "--", "-.", ":")
_GUIDE_MARKERS = "xdph8H"


def _folded(text: str, width: int) -> str:
    return "\n".join(folded(text, width))


def _lines_of(texts: Sequence[str]) -> int:
    return 1 + max((text.count("\n") for text in texts), default=0)


def _looks(series: Sequence[Series]) -> list[dict[str, Any]]:
    looks: list[dict[str, Any]] = []
    for place, one in enumerate(series):
        n = sum(other.guide == one.guide for other in series[:place])
        colour, marker = _COLOURS[n % len(_COLOURS)], _MARKERS[n % len(_MARKERS)]
        dash = _DASHES[n % len(_DASHES)]
        look: dict[str, Any] = {"color": colour, "marker": marker, "linestyle": dash}
        if one.guide:
            marker, dash = (
                _GUIDE_MARKERS[n % len(_GUIDE_MARKERS)],
                _DASHES[1 + (n + n // len(_GUIDE_MARKERS)) % 3],
            )
            look = {"color": "0.4", "marker": marker, "linestyle": dash, "linewidth": 0.7}
        looks.append(look | {"markerfacecolor": "white" if n % 2 or one.guide else colour})
    return looks


def _number_axis(axis: Axis, ticks: int, *, percent: bool = False, whole: bool = False) -> None:
    unit = 100 if percent else 1
    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=whole))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{unit * value:z,.6g}"))
    axis.grid(True)


def _value_label(plot: Plot) -> str:
    return plot.y_label + " (%)" * (plot.percent and not plot.y_label.endswith(")"))


def _ends(points: Sequence[Point]) -> list[Any]:
    """The places among the points, the lows and the highs of those that have an interval."""
    known = [(n, p.low, p.high) for n, p in enumerate(points) if p.low is not None]
    return list(zip(*known, strict=True)) or [(), (), ()]


class Drawing:
    """One plot. It knows its height before there is a figure to draw it on."""

    height: float

    def __init__(self, plot: Plot) -> None:
        self.plot = plot
        self.key: list[tuple[Artist, str]] = []

    def draw(self, sheet: SubFigure) -> None:
        raise NotImplementedError

    @property
    def title(self) -> str:
        return _folded(self.plot.title, _ACROSS - 8)

    @property
    def title_height(self) -> float:
        return _LINE * _lines_of([self.title])

    @property
    def _key_columns(self) -> int:
        return max(1, min(4, _ACROSS // (6 + max(cell_len(name) for _, name in self.key))))

    @property
    def key_height(self) -> float:
        lines = sum(_lines_of([_folded(name, _ACROSS - 6)]) for _, name in self.key)
        return lines and 0.05 + 1.1 * _LINE * math.ceil(lines / self._key_columns)

    def draw_key(self, sheet: SubFigure) -> None:
        if self.key:
            handles, names = zip(*self.key, strict=True)
            texts = [_folded(name, _ACROSS - 6) for name in names]
            sheet.legend(handles, texts, loc="center", ncols=self._key_columns, borderaxespad=0)


class _Lines(Drawing):
    height = 1.9

    def __init__(self, plot: Plot) -> None:
        super().__init__(plot)
        self._looks = _looks(plot.series)
        for series, look in zip(plot.series, self._looks, strict=True):
            if len(series.points) == 1:
                look["linestyle"] = "none"
                if any(other.points[1:] for other in plot.series):  # it may mark a line's point
                    look.update(markersize=8, markerfacecolor="none")
            elif series.guide and not _ends(series.points)[0]:
                look["marker"] = "none"
            if len(plot.series) > 1:
                self.key.append((Line2D([], [], **look), series.name))

    def draw(self, sheet: SubFigure) -> None:
        plot, panel = self.plot, sheet.subplots()
        barred = [s for s in plot.series if not s.guide and 1 < len(s.points) <= _MOST_MARKS]
        barred = [s for s in barred if _ends(s.points)[0]]
        for series, look in zip(plot.series, self._looks, strict=True):
            xs, ys = [p.x for p in series.points], [p.y for p in series.points]
            places, lows, highs = _ends(series.points)
            marked = list(places) if series.guide and places else math.ceil(len(xs) / _MOST_MARKS)
            (line,) = panel.plot(xs, ys, markevery=marked, zorder=4 - series.guide, **look)
            at, colour = [xs[place] for place in places], look["color"]
            if len(places) > _MOST_MARKS:
                panel.fill_between(at, lows, highs, color=colour, alpha=0.18, linewidth=0)
                continue
            bars = panel.vlines(at, lows, highs, colour, linewidth=0.6)
            if series in barred:  # side by side, or one would hide the others
                points = (barred.index(series) - (len(barred) - 1) / 2) * min(2, 12 / len(barred))
                shift = ScaledTranslation(points / 72, 0, sheet.figure.dpi_scale_trans)
                for artist in (line, bars):
                    artist.set_transform(panel.transData + shift)
        own = [series for series in plot.series if not series.guide] or plot.series
        every = [float(point.x) for series in own for point in series.points]
        panel.update_datalim([(every[0], y) for y in plot.reaches])
        panel.autoscale_view()
        _number_axis(panel.xaxis, 7, whole=all(x.is_integer() for x in every))
        _number_axis(panel.yaxis, 6, percent=plot.percent)
        panel.set(xlabel=_folded(plot.x_label, 44), ylabel=_folded(_value_label(plot), 28))


def _dots(panel: Axes, points: Sequence[Point], ys: Sequence[float], look: dict[str, Any]) -> None:
    places, lows, highs = _ends(points)
    panel.hlines([ys[place] for place in places], lows, highs, look["color"], linewidth=0.8)
    panel.plot([point.y for point in points], ys, **look, clip_on=False)


def _rows(panel: Axes, plot: Plot, heights: Sequence[float], ticks: int) -> list[float]:
    """Lays out rows of these heights, and returns their middles.

    A dot needs no bar from zero, so the axis spans just the values, unless they are changes.
    """
    points = [point for series in plot.series for point in series.points]
    values = [v for p in points for v in (p.y, p.low, p.high, *plot.reaches) if v is not None]
    if not plot.percent or min(values) < 0:
        values.append(0)
        panel.axvline(0, color="0.3", linewidth=0.5, zorder=1)
    room = 0.04 * (max(values) - min(values)) or 0.05
    spans = list(pairwise(accumulate(heights, initial=0.0)))
    panel.set(xlim=(min(values) - room, max(values) + room), ylim=(sum(heights), 0))
    for top, bottom in spans[::2] if spans[1:] else ():
        panel.axhspan(top, bottom, color="0.955", linewidth=0, zorder=0)
    _number_axis(panel.xaxis, ticks, percent=plot.percent)
    panel.tick_params(axis="y", length=0)
    return [(top + bottom) / 2 for top, bottom in spans]


class _Dots(Drawing):
    """A row for each category, in which the series stand below each other."""

    def __init__(self, plot: Plot) -> None:
        super().__init__(plot)
        self._names = [_folded(axes.x_text(x), _BESIDE) for x in axes.categories(plot)]
        self._own = [n for n, series in enumerate(plot.series) if not series.guide]
        least = _APART * len(self._own)
        self._heights = [0.05 + max(_LINE * _lines_of([name]), least) for name in self._names]
        self.height = 0.45 + max(sum(self._heights), 0.3)
        self._looks = _looks(plot.series)
        for series, look in zip(plot.series, self._looks, strict=True):
            look.update(linestyle="none", zorder=4 - series.guide)
            if len(plot.series) > 1:
                self.key.append((Line2D([], [], **look), series.name))

    def draw(self, sheet: SubFigure) -> None:
        plot, panel, own = self.plot, sheet.subplots(), self._own
        row = dict(zip(axes.categories(plot), _rows(panel, plot, self._heights, 5), strict=True))
        for n, (series, look) in enumerate(zip(plot.series, self._looks, strict=True)):
            offset = 0 if series.guide else _APART * (own.index(n) - (len(own) - 1) / 2)
            _dots(panel, series.points, [row[p.x] + offset for p in series.points], look)
        panel.set_yticks(list(row.values()), self._names)
        panel.set_xlabel(_folded(_value_label(plot), 30))


class _Panels(Drawing):
    """A panel for each category, with a row for each series."""

    def __init__(self, plot: Plot) -> None:
        super().__init__(plot)
        count, names = len(axes.categories(plot)), [series.name for series in plot.series]
        margin = min(max(map(cell_len, names)), _BESIDE if count < 3 else 16)
        self._numbered: list[str] = []
        if count > 6 and margin > 10:  # names beside each row of panels would leave no room
            for number, name in enumerate(names, 1):
                entry, last = f"({number}) {name}", self._numbered[-1:]
                if last and cell_len(joined := f"{last[0]}   {entry}") <= _ACROSS:
                    self._numbered[-1] = joined
                else:
                    self._numbered += folded(entry, _ACROSS)
            names, margin = [f"({number})" for number in range(1, len(names) + 1)], 3
        self._names = [_folded(name, margin + 1) for name in names]
        self._down = math.ceil(count / ((_ACROSS - margin) // (10 if count > 8 else 12)))
        self._across = math.ceil(count / self._down)
        self._size, width = 7 if self._across < 3 else 6, (_ACROSS - margin) // self._across
        self._titles = [_folded(axes.x_text(x), width) for x in axes.categories(plot)]
        line, gap = _LINE * self._size / 7, 0.04 if self._down < 3 else -0.008
        self._heights = [gap + line * _lines_of([name]) for name in self._names]
        starts = range(0, count, self._across)
        titles = sum(_lines_of(self._titles[start : start + self._across]) for start in starts)
        self.height = 0.2 + self._down * (sum(self._heights) + 0.22)
        self.height += line * (titles + len(self._numbered) + bool(self._numbered))

    def draw(self, sheet: SubFigure) -> None:
        plot = self.plot
        look = {"color": _COLOURS[0], "marker": "o", "markersize": 2.4, "linestyle": "none"}
        grid = sheet.add_gridspec(self._down, self._across)
        for place, (x, title) in enumerate(zip(axes.categories(plot), self._titles, strict=True)):
            panel = sheet.add_subplot(grid[divmod(place, self._across)])
            ys = _rows(panel, plot, self._heights, max(3, 7 - 2 * self._across))
            found = [(p, ys[n]) for n, s in enumerate(plot.series) for p in s.points if p.x == x]
            _dots(panel, [point for point, _ in found], [y for _, y in found], look)
            panel.set_yticks(*([], []) if place % self._across else (ys, self._names))
            panel.tick_params(labelsize=self._size, pad=1.5)
            panel.set_title(title, size=self._size)
        key = ["", *self._numbered] if self._numbered else []
        sheet.supxlabel("\n".join([_value_label(plot), *key]), size=self._size)


def drawing_of(plot: Plot) -> Drawing:
    if plot.kind == "lines":
        return _Lines(plot)
    own = sum(not series.guide for series in plot.series)
    return (
        _Panels(plot) if own > (_MOST_SERIES if axes.categories(plot)[1:] else 1) else _Dots(plot)
    )
