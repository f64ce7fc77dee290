"""One still image, in the terminal's own graphics or in half-blocks."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from PIL import ImageDraw, ImageFont
from PIL.Image import Image, Resampling
from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.strip import Strip
from textual.widget import Widget

_LEAST_PIXELS = 640
"""A smaller picture is enlarged before figures are drawn on it."""


class Patch(NamedTuple):
    """A part of an image, tinted and with a signed figure on it."""

    box: Sequence[float]
    """Left, top, right and bottom, as fractions."""
    figure: str
    style: Style

    def corners(self, width: int, height: int) -> tuple[int, int, int, int]:
        left, top, right, bottom = self.box
        return (
            round(left * width),
            round(top * height),
            round(right * width),
            round(bottom * height),
        )


def _patched(image: Image, patches: Sequence[Patch], *, figures: bool) -> Image:
    scale = max(1, _LEAST_PIXELS / max(image.size))
    image = image.resize((round(image.width * scale), round(image.height * scale)))
    draw = ImageDraw.Draw(image, "RGBA")
    for patch in patches:
        left, top, right, bottom = box = patch.corners(*image.size)
        colour = (patch.style.bgcolor or Color.default()).get_truecolor()
        draw.rectangle(box, (*colour, 140), colour, max(image.size) // 160)
        if figures:
            font = ImageFont.load_default(max(8, min((right - left) / 3.4, (bottom - top) / 2)))
            middle = (left + right) / 2, (top + bottom) / 2
            draw.text(
                middle, patch.figure, "black", font, "mm", stroke_width=4, stroke_fill="white"
            )
    return image


class HalfBlocks(Widget):
    """Two pixels to a cell."""

    def __init__(self) -> None:
        super().__init__()
        self._image: Image | None = None
        self._fitted: Image | None = None
        self._fitted_to = (0, 0)
        self.patches: Sequence[Patch] = ()

    @property
    def image(self) -> Image | None:
        return self._image

    @image.setter
    def image(self, image: Image | None) -> None:
        self._image, self._fitted = image, None
        self.refresh()

    def render_line(self, y: int) -> Strip:
        (width, height), style = self.size, self.rich_style
        if self._image is None or not (width and height):
            return Strip.blank(width, style)
        if self._fitted is None or self._fitted_to != self.size:
            self._fitted_to = self.size
            scale = min(width / self._image.width, 2 * height / self._image.height)
            columns, rows = round(self._image.width * scale), round(self._image.height * scale / 2)
            self._fitted = self._image.resize((max(1, columns), 2 * max(1, rows)), Resampling.BOX)
        columns, rows = self._fitted.width, self._fitted.height // 2
        row = y - (height - rows) // 2
        if not 0 <= row < rows:
            return Strip.blank(width, style)
        pixels = self._fitted.crop((0, 2 * row, columns, 2 * row + 2)).tobytes()
        colours = [pixels[n : n + 3] for n in range(0, len(pixels), 3)]
        cells = [Segment(" " * ((width - columns) // 2), style)]
        for upper, lower in zip(colours[:columns], colours[columns:], strict=True):
            both = Style.from_color(Color.from_rgb(*upper), Color.from_rgb(*lower))
            # Some fonts leave a seam around the block, which a plain space does not have.
            cells.append(Segment(" " if upper == lower else "▀", both))
        for column, letter in self._letters(row, columns, rows):
            cells[1 + column] = letter
        return Strip(cells).simplify().crop_extend(0, width, style)

    def _letters(self, row: int, columns: int, rows: int) -> Iterator[tuple[int, Segment]]:
        """Figures are written as text, since blocks could not spell them."""
        for patch in self.patches:
            left, top, right, bottom = patch.corners(columns, rows)
            if row == min((top + bottom) // 2, rows - 1) and left < right:
                figure = patch.figure if len(patch.figure) <= right - left else patch.figure[0]
                for column, letter in enumerate(figure, (left + right - len(figure)) // 2):
                    yield column, Segment(letter, patch.style)


class ImagePane(Widget):
    ALLOW_MAXIMIZE = True

    def __init__(self, graphics: type[Widget] | None) -> None:
        super().__init__()
        self._canvas: Any = graphics(classes="graphics") if graphics else HalfBlocks()
        self.image: Image | None = None
        self.patches: Sequence[Patch] = ()

    def compose(self) -> ComposeResult:
        yield self._canvas

    def show(self, image: Image | None, patches: Sequence[Patch] = ()) -> None:
        if image is self.image and tuple(patches) == self.patches:
            return
        self.image, self.patches = image, tuple(patches)
        if in_blocks := isinstance(self._canvas, HalfBlocks):
            self._canvas.patches = patches
        if image and patches:
            image = _patched(image, patches, figures=not in_blocks)
        self._canvas.image = image
