"""How each family's processor turns an image into tiles and the marker tokens around them.

mtmd's own preprocessing differs from transformers' in ways that move logits by whole units. So
images are cut here, with Pillow, and mtmd gets tiles that it has no reason to resize.

A bundle's `vision.layout` names a module here, which defines a class `Layout` that takes the
other `vision` settings, with `image_size` if the user gave one.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, Protocol

from PIL.Image import Image

from rmtui.errors import InputError

NATIVE = "native"
"""No layout: mtmd prepares the images."""


class ImageLayout(Protocol):
    @property
    def placeholder(self) -> str:
        """What the chat template writes for an image, and `arrange` replaces."""

    @property
    def token_limits(self) -> tuple[int, int]:
        """The least and most tokens per image for mtmd, such that it leaves a tile as it is."""

    def arrange(self, size: tuple[int, int]) -> Sequence[str | int]:
        """Marker text, and each tile's number of tokens, for an image of (width, height)."""

    def cut(self, image: Image) -> Sequence[Image]:
        """The tiles, in the order of `arrange`."""


def layout_for(vision: Mapping[str, Any] | None, image_size: int | None) -> ImageLayout | None:
    if vision is None or vision["layout"] == NATIVE:
        return None
    settings = {key: value for key, value in vision.items() if key != "layout"}
    if image_size is not None:
        settings["image_size"] = image_size
    try:
        layout: ImageLayout = import_module(f"{__name__}.{vision['layout']}").Layout(**settings)
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(
            f"This rmtui does not know the bundle's image layout {vision['layout']!r}. "
            "Upgrade rmtui, or export the model again with --force."
        ) from error
    return layout


def unasked_native(vision: Mapping[str, Any] | None) -> str:
    """The refusal of images, for an older bundle that leaves them to llama.cpp unasked."""
    if vision is None or vision["layout"] != NATIVE or vision.get("asked_for"):
        return ""
    return (
        "llama.cpp would prepare this model's images in its own way, which for some families gives "
        "other scores than the checkpoint's processor. Add --no-images, or accept that way by "
        "repeating the model's `rmtui export` with --llama-cpp-images --force."
    )
