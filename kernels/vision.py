"""A bundle's vision tower, on whichever engine is the faster for it."""

import threading
from collections.abc import Callable
from importlib import metadata
from typing import TYPE_CHECKING

from PIL.Image import Image

from rmtui.bundle import PROJECTOR, Bundle
from rmtui.kernels import native
from rmtui.kernels.arithmetic import uses_own_kernels
from rmtui.kernels.devices import Device
from rmtui.kernels.layouts import NATIVE
from rmtui.kernels.onnx_session import runtime
from rmtui.kernels.projector import Encoded, Prepared, Projector
from rmtui.kernels.requests import Tile
from rmtui.kernels.schedule import Tiling

if TYPE_CHECKING:
    from rmtui.kernels.onnx_tower import OnnxTower


def prefers_onnx(bundle: Bundle, device: Device) -> bool:
    return device.kind == "cpu" and (bundle.manifest.vision or {}).get("layout") == "idefics3"


def tiling_of(bundle: Bundle) -> Tiling:
    """Gemma 3's rows all see each other. An unknown family's may, or may not mix with text."""
    layout = (bundle.manifest.vision or {}).get("layout")
    if layout == "gemma3":
        return "whole" if native.PATCHED else "apart"
    return "apart" if layout == NATIVE else "split"


def engine_versions(bundle: Bundle, device: Device) -> str:
    versions = f"llama-cpp-python {metadata.version('llama-cpp-python')}"
    onnx = prefers_onnx(bundle, device)
    return f"{versions}, onnxruntime {runtime().__version__}" if onnx else versions


class Vision:
    """`load_projector` gives mtmd's, which is loaded only if it is needed."""

    def __init__(
        self, bundle: Bundle, device: Device, load_projector: Callable[[], Projector]
    ) -> None:
        self._path, self._load_projector = bundle.path(PROJECTOR), load_projector
        # ONNX Runtime is faster than llama.cpp's own kernels, and slower than rmtui's.
        self._onnx = prefers_onnx(bundle, device) and not uses_own_kernels(device)
        self._tower: OnnxTower | None = None
        self._projector: Projector | None = None
        self._loading = threading.Lock()
        self._causal = None if (bundle.manifest.vision or {}).get("layout") == NATIVE else False

    def projector(self) -> Projector:
        with self._loading:
            if self._projector is None:
                self._projector = self._load_projector()
            return self._projector

    def load(self) -> None:
        if self._onnx and self._tower is None:
            from rmtui.kernels.onnx_tower import OnnxTower

            self._tower = OnnxTower.open(self._path)
            self._onnx = self._tower is not None
        if not self._onnx:
            self.projector()

    def prepare(self, pixels: Image) -> Prepared | Image:
        """The part of encoding that another thread can do, once the tower is loaded."""
        return self._projector.prepare(pixels) if self._projector and not self._onnx else pixels

    def encode(self, tile: Tile, image: Prepared | Image) -> Encoded:
        if self._tower and isinstance(image, Image):
            return Encoded(self._tower.encode(image))
        return self.projector().encode(tile, image)

    def is_causal(self) -> bool:
        """For tiles that take a batch apart."""
        if self._causal is None:
            self._causal = self.projector().is_causal
        return self._causal

    def unload(self) -> None:
        if self._projector:
            self._projector.close()
        self._tower = self._projector = None
