"""Decoding images. Every model and every preview gets its pixels from here,
and only from the bytes that the image's hash names, since all that is cached goes by that hash."""

import hashlib
import io
import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from rmtui.data.files.limits import MAX_PIXELS
from rmtui.errors import InputError
from rmtui.items import Image as HashedImage

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP")
PREVIEW_EDGE, _LEAST_PREVIEW_EDGE = 512, 384

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"has more than {MAX_PIXELS:,} pixels. Scale it down."
CHANGED = (
    "has changed since the data was read. Put the earlier file back, or run the data again "
    "under another name."
)


def open_image(source: HashedImage) -> Image.Image:
    """The first frame, upright, as 8-bit RGB, with transparency on white."""
    with _opened(source) as image:
        return _decoded(image)


def image_size(source: HashedImage) -> tuple[int, int]:
    """The width and height that `open_image` gives, from the header alone."""
    with _opened(source) as image:
        width, height = image.size
        return (height, width) if _orientation(image) >= 5 else (width, height)


def pixel_count(file: os.PathLike[str] | io.BytesIO) -> int:
    """From the header alone. 0 if it is no image, as `open_image` will explain."""
    try:
        with _quiet, Image.open(file, formats=FORMATS) as image:
            return image.width * image.height
    except Image.DecompressionBombError:
        return MAX_PIXELS + 1
    except Exception:  # as in `_opened`
        return 0


def lossless_bytes(image: Image.Image) -> bytes:
    """A file from which `open_image` gives the pixels that the image's own file would."""
    encoded = io.BytesIO()
    try:
        _decoded(image.copy()).save(encoded, "BMP")
    except (OSError, ValueError) as error:
        raise InputError(f"An image cannot be read ({error}). Replace it.") from error
    return encoded.getvalue()


def preview(source: HashedImage) -> bytes | None:
    """A small JPEG, or None if the image cannot be read."""
    try:
        with _opened(source) as image:
            # A JPEG shrinks by halves as it is decoded, for less than resampling would cost.
            scale = _LEAST_PREVIEW_EDGE / max(image.size)
            image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            small = _decoded(image)
    except InputError:
        return None
    small.thumbnail((PREVIEW_EDGE, PREVIEW_EDGE))
    encoded = io.BytesIO()
    small.save(encoded, "JPEG", quality=85)
    return encoded.getvalue()


class _QuietPillow:
    """Ignores Pillow's warnings while any thread is inside, as `catch_warnings` alone cannot."""

    def __init__(self) -> None:
        self._lock, self._inside, self._catching = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._catching.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL\.")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._catching.close()


_quiet = _QuietPillow()


@contextmanager
def _opened(source: HashedImage) -> Iterator[Image.Image]:
    path = source.path

    def refusal(problem: str) -> InputError:
        return InputError(f"The image {path} {problem}")

    if not os.path.isfile(path):
        raise refusal("is missing. Image paths start at the data file, or at --image-root DIR.")
    try:
        with open(path, "rb") as file:
            if source.hash is None:
                raise refusal("was missing when the data was read. Run the data again.")
            written = os.fstat(file.fileno()).st_mtime_ns
            if hashlib.file_digest(file, "sha256").hexdigest() != source.hash:
                raise refusal(CHANGED)
            # Pillow warns about odd metadata, and about sizes that are refused here anyway.
            with _quiet, Image.open(file, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
            if os.fstat(file.fileno()).st_mtime_ns != written:
                raise refusal(CHANGED)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise refusal(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise refusal("is not JPEG, PNG, WebP, GIF, TIFF or BMP. Convert it to one.") from None
    except Exception as error:  # Pillow's decoders raise many types for a damaged file
        raise refusal(f"cannot be read ({error}). Replace the file.") from error


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":
        return 1  # Pillow turns these itself
    try:
        # PNG's own getexif decodes the pixels, to look for a tag where the standard forbids one.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a picture whose metadata is damaged, and so do we
        return 1
    return int(orientation) if orientation in _UPRIGHT else 1


def _decoded(image: Image.Image) -> Image.Image:
    turn = _UPRIGHT.get(_orientation(image))
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image.load()
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info.clear()  # or a later step would apply the orientation again
    return image if turn is None else image.transpose(turn)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:
        # 32-bit files do not say what white is: take the usual range that holds them.
        top = float(values.max())
        white = next((usual for usual in (1.0, 255.0, 65535.0) if top <= usual), top)
    if "transparency" in image.info:
        values[values == image.info["transparency"]] = white
    return Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
