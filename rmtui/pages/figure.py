"""A page's main plot as SVG, PDF or PNG, one column of a paper wide."""

import io
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from matplotlib import style
from matplotlib.backends import backend_agg, backend_pdf, backend_svg
from matplotlib.figure import Figure, SubFigure

from rmtui.errors import InputError
from rmtui.pages import axes
from rmtui.pages.drawings import drawing_of
from rmtui.pages.fonts import fonts_for
from rmtui.pages.model import Plot, Point, Series
from rmtui.pages.printable import single_line

WIDTH, TALLEST = 3.3, 24
"""In inches."""
_LONGEST_NAME = 100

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
# matplotlib has one style for the whole process.
_STYLE_LOCK = threading.Lock()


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
    drawings = list(map(drawing_of, plots))
    parts: list[tuple[float, Callable[[SubFigure], None], str]] = []
    for drawing, following in zip(drawings, [*drawings[1:], None], strict=True):
        if plots[1:]:
            parts.append((drawing.height + drawing.title_height, drawing.draw, drawing.title))
        else:
            parts.append((drawing.height, drawing.draw, ""))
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
