"""Painting out a region of an image.

The pixels are changed, and not the image's tokens: a vision tower spreads what it sees over all
of them, so a region would stay visible without its own.
"""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import count, product
from pathlib import Path

from PIL import Image as Pillow
from PIL import ImageStat

from rmtui.data.images import lossless_bytes
from rmtui.items import Content, Image, Item

_TRIMMED = 1 / 256


def grid(side: int) -> list[list[float]]:
    """Boxes, row by row."""
    cells = product(range(side), repeat=2)
    return [[x / side, y / side, (x + 1) / side, (y + 1) / side] for y, x in cells]


def painted(pixels: Pillow.Image, box: Sequence[float]) -> Pillow.Image | None:
    """In the image's median colour, or None if that changes nothing.

    On a plain background that is the background, where a grey patch would be one more object.
    """
    left, top, right, bottom = (round(at * n) for at, n in zip(box, pixels.size * 2, strict=True))
    result, corners = pixels.copy(), (left, top, right, bottom)
    result.paste(tuple(ImageStat.Stat(pixels).median), corners)
    return None if result.crop(corners) == pixels.crop(corners) else result


def trimmed(pixels: Pillow.Image) -> Pillow.Image:
    """A change that nobody would see: a sliver is cut off two edges."""
    width, height = pixels.size
    box = (width * _TRIMMED, height * _TRIMMED, width, height)
    return pixels.resize(pixels.size, Pillow.Resampling.BICUBIC, box)


def with_images(item: Item, changed: Mapping[int, Pillow.Image], folder: Path) -> Item:
    """`changed` is by place in `item.images`. The files of the call before are overwritten."""
    places = count()

    def saved(image: Image) -> Image:
        if (place := next(places)) not in changed:
            return image
        path = folder / f"{place}.bmp"
        path.write_bytes(content := lossless_bytes(changed[place]))
        return Image(str(path), hashlib.sha256(content).hexdigest())

    def edit(content: Content) -> Content:
        return tuple(part if isinstance(part, str) else saved(part) for part in content)

    return item.with_contents(edit)
