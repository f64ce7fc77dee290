"""A page's main plot as SVG, PDF or PNG, one column of a paper wide."""

import io
import math
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends import backend_agg, backend_pdf, backend_svg
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation
from rich.cells import cell_len

from rmtui.errors import InputError
from rmtui.pages import axes
from rmtui.pages.folding import folded
from rmtui.pages.fonts import fonts_for
from rmtui.pages.model import Plot, Point, Series
from rmtui.pages.printable import single_line

WIDTH, TALLEST = 3.3, 24
"""In inches, as are the other lengths."""
_LINE, _APART, _LONGEST_NAME = 0.115, 0.075, 100
_ACROSS, _BESIDE = 54, 22
"""The characters that fit across the figure, and beside an axis."""
_MOST_SERIES, _MOST_MARKS = 3, 12
"""More series than these get a panel for each category, and more points a band."""

_STYLE = {
    "font.size": 7,
    "text.parse_math": False,
    "axes.titlesize": 7,
    "axes.titlepad": 3,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.88",
    "grid.linewidth": 0.4,
    "lines.linewidth": 0.9,
    "lines.markersize": 3.2,
    "lines.markeredgewidth": 0.7,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "xtick.major.width": 0.5,
    "ytick.major.width": 0.5,
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.25,
    "legend.borderpad": 0,
    "pdf.fonttype": 42,  # TrueType. Many publishers refuse matplotlib's usual Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "rmtui",
}
_WRITERS = {
    "svg": (backend_svg.FigureCanvasSVG, ("Creator", "Date")),
    "pdf": (backend_pdf.FigureCanvasPdf, ("Creator", "Producer", "CreationDate")),
    "png": (backend_agg.FigureCanvasAgg, ("Software",)),
}
"""With the metadata to leave out, so that the same result gives the same file."""
# Shapes and dashes alone tell the series apart, in grey and for readers who see no colour.
_COLOURS = ("#0b4f8a", "#d55e00", "#00845f", "#222222", "#b0568d", "#a67c00", "#3d96cf")
_MARKERS, _DASHES = "os^Dv<>PXp*h", ("-", "--", "-.", ":")
_GUIDE_MARKERS = "x+|1234"
# matplotlib has one style for the whole process.
_STYLE_LOCK = threading.Lock()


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
            marker, dash = _GUIDE_MARKERS[n % len(_GUIDE_MARKERS)], _DASHES[1 + (n + n // 6) % 3]
            look = {"color": "0.4", "marker": marker, "linestyle": dash, "linewidth": 0.7}
        looks.append(look | {"markerfacecolor": "white" if n % 2 else colour})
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


class _Drawing:
    """One plot. It knows its height before there is a figure to draw it on."""

    height: float

    def __init__(self, plot: Plot) -> None:
        self.plot = plot
        self.key: list[tuple[Artist, str]] = []

    def draw(self, sheet: SubFigure) -> None:
        raise NotImplementedError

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


class _Lines(_Drawing):
    height = 1.9

    def __init__(self, plot: Plot) -> None:
        super().__init__(plot)
        self._looks = _looks(plot.series)
        for series, look in zip(plot.series, self._looks, strict=True):
            if len(series.points) == 1:
                look["linestyle"] = "none"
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
        every = [float(point.x) for series in plot.series for point in series.points]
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


class _Dots(_Drawing):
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


class _Panels(_Drawing):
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


def _drawing(plot: Plot) -> _Drawing:
    if plot.kind == "lines":
        return _Lines(plot)
    own = sum(not series.guide for series in plot.series)
    return (
        _Panels(plot) if own > (_MOST_SERIES if axes.categories(plot)[1:] else 1) else _Dots(plot)
    )


def _worded(plot: Plot, word: Callable[[str], str]) -> Plot:
    """With `word` applied to each of its texts, and without the series that are empty."""

    def point(p: Point) -> Point:
        return replace(p, x=word(p.x)) if isinstance(p.x, str) else p

    series = [Series(word(s.name), list(map(point, s.points)), s.guide) for s in plot.series]
    texts: dict[str, Any] = {n: word(getattr(plot, n)) for n in ("title", "x_label", "y_label")}
    return replace(plot, series=[one for one in series if one.points], **texts)


def _tidied(text: str) -> str:
    line, half = single_line(text), _LONGEST_NAME // 2
    return line if len(line) <= _LONGEST_NAME else f"{line[:half]}…{line[-half:]}"


def _composed(plots: Sequence[Plot]) -> Figure:
    """Below each other, and titled if there are several. A key that they share comes once."""
    drawings = list(map(_drawing, plots))
    parts: list[tuple[float, Callable[[SubFigure], None], str]] = []
    for drawing, following in zip(drawings, [*drawings[1:], None], strict=True):
        title = _folded(drawing.plot.title, _ACROSS - 8) if plots[1:] else ""
        parts.append(
            (drawing.height + bool(title) * _LINE * _lines_of([title]), drawing.draw, title)
        )
        keys = [[name for _, name in each.key] if each else [] for each in (drawing, following)]
        if keys[0] and keys[0] != keys[1]:
            parts.append((drawing.key_height, drawing.draw_key, ""))
    heights = [height for height, _, _ in parts]
    if sum(heights) > TALLEST:
        raise InputError(
            f"The figure would be {sum(heights):.0f} inches tall, and the most is {TALLEST}. "
            "Give fewer runs or groups, or write the table instead."
        )
    figure = Figure((WIDTH, sum(heights)), 300)
    figure.set_layout_engine("constrained", w_pad=0.025, h_pad=0.025, wspace=0.04, hspace=0)
    sheets: Any = figure.subfigures(len(parts), height_ratios=heights, squeeze=False)
    for sheet, (_, draw, title) in zip(sheets.flat, parts, strict=True):
        sheet.set_facecolor("none")
        draw(sheet)
        if title:
            sheet.suptitle(title, size=7, weight="bold")
    return figure


def render(plots: Sequence[Plot], format: str) -> bytes:
    texts = [text for plot in plots for text in (plot.title, plot.x_label, plot.y_label)]
    texts += [series.name for plot in plots for series in plot.series]
    texts += [axes.x_text(x) for plot in plots for x in axes.categories(plot)]
    families, lacking = fonts_for("".join(map(_tidied, texts)))
    # An SVG's viewer has fonts of its own. Elsewhere a code says more than an empty box.
    codes = {} if format == "svg" else {ord(sign): f"[U+{ord(sign):04X}]" for sign in lacking}
    plots = [_worded(plot, lambda text: _tidied(text).translate(codes)) for plot in plots]
    own = _STYLE | {"font.family": [*families, "sans-serif"]}
    with _STYLE_LOCK, style.context(["default", own]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas, left_out = _WRITERS[format]
        content = io.BytesIO()
        canvas(_composed(plots)).print_figure(
            content, format=format, metadata=dict.fromkeys(left_out)
        )
    return content.getvalue()
