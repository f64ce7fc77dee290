"""Any result in any format that a file can have."""

import json
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from rmtui.errors import InputError
from rmtui.pages import FIGURES, FORMATS
from rmtui.pages.axes import chosen_plots
from rmtui.pages.model import Page, Showable

_SUFFIXES = {
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".tex": "latex",
    ".csv": "csv",
    ".parquet": "parquet",
    **{f".{name}": name for name in FIGURES},
}
_WITH_PLOT = re.compile(rf"(.*\.(?:{'|'.join(FIGURES)}))(:[^./]+)", re.IGNORECASE)


def format_for(asked: str | None, out: Path | None, known: Sequence[str] = FORMATS) -> str:
    """The format that was asked for, or else the one that the file's suffix names."""
    found = _SUFFIXES.get(out.suffix.lower()) if asked is None and out else asked
    if found is None or found not in known:
        if asked:
            raise InputError(f"There is no format {asked!r}. Choose from {', '.join(known)}.")
        suffixes = ", ".join(suffix for suffix, name in _SUFFIXES.items() if name in known)
        raise InputError(f"{out} has no suffix of a format. End its name in one of {suffixes}.")
    if found in ("parquet", "pdf", "png") and out is None:
        raise InputError(f"The format {found} is not text. Name a file with --out.")
    if found in FIGURES and not find_spec("matplotlib"):
        raise InputError(
            "A figure needs the extra `figures`, for matplotlib.\n"
            "  pip install '.[figures]'  # in rmtui's source"
        )
    return found


def split_plot(given: Path) -> tuple[Path, str]:
    """`fig.pdf:calibration` as its file and `:calibration`, which may follow a figure's format."""
    found = _WITH_PLOT.fullmatch(given.name)
    return (given.with_name(found[1]), found[2]) if found else (given, "")


def json_text(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def render_page(page: Page, format: str) -> bytes:
    format, _, plot = format.partition(":")
    if format in FIGURES:
        plots = chosen_plots(page, plot)
        from rmtui.pages import figure  # matplotlib is an extra

        return figure.render(plots, format)
    from rmtui.pages import csv, html, latex, markdown  # Jinja is slow to load

    writers = {"markdown": markdown, "html": html, "latex": latex, "csv": csv}
    return str(writers[format].render(page)).encode()


def render(result: Showable, format: str) -> bytes:
    if format == "json":
        return json_text(result.as_json()).encode()
    return render_page(result.page(), format)
