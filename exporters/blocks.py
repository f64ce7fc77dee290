"""ggml's block formats: the values that each weight can take, and where its code is kept.

ggml's own quantiser chooses every block's scales, so only the codes are written here. What calls
ggml is for a worker only.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type
from gguf.quants import IQ4_NL
from numpy.typing import NDArray

from rmtui.kernels.requests import Floats

Bytes = NDArray[np.uint8]

RUN = 16
"""In every format, so many successive weights share their scales."""
_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_int64
_WIDENERS = {Type.F16: "ggml_fp16_to_fp32_row", Type.BF16: "ggml_bf16_to_fp32_row"}


class Plane(NamedTuple):
    """Some bits of each code. `run` codes go to successive bytes, then as many to higher bits."""

    start: int
    bits: int
    run: int


@dataclass(frozen=True)
class BlockFormat:
    """A weight is `lowest + step * levels[code]`. The first plane has the code's lowest bits."""

    type: Type
    planes: tuple[Plane, ...]

    @property
    def levels(self) -> Floats:
        if self.type == Type.IQ4_NL:
            return np.array(IQ4_NL.kvalues, np.float32) - IQ4_NL.kvalues[0]
        return np.arange(1 << sum(plane.bits for plane in self.planes), dtype=np.float32)

    def with_codes(self, stored: Bytes, codes: Bytes) -> Bytes:
        """The stored rows with the same scales, and these codes."""
        length, size = GGML_QUANT_SIZES[self.type]
        blocks = stored.reshape(-1, size).copy()
        if self.type == Type.Q8_0:  # signed
            codes = codes ^ np.uint8(128)
        for start, bits, run in self.planes:
            parts = (codes & (1 << bits) - 1).reshape(len(blocks), -1, 8 // bits, run)
            packed = sum(parts[:, :, n] << n * bits for n in range(8 // bits))
            blocks[:, start : start + length * bits // 8] = np.reshape(packed, (len(blocks), -1))
            codes = codes >> np.uint8(bits)
        return blocks.reshape(stored.shape)

    def grid(self, stored: Bytes, width: int) -> tuple[Floats, Floats]:
        """`lowest` and `step` for each run of weights, as the two extreme codes show them."""
        blank, size = np.zeros((1, stored.shape[1]), np.uint8), (1, width)
        extremes = np.resize(np.array([0, len(self.levels) - 1], np.uint8), size)
        scale_bits = self.with_codes(~blank, extremes) ^ self.with_codes(blank, extremes)
        shown = widened(stored & scale_bits | self.with_codes(blank, extremes), self.type)
        lowest, highest = shown[:, ::RUN].copy(), shown[:, 1::RUN]
        return lowest, (highest - lowest) / self.levels[-1]


FORMATS = {
    type: BlockFormat(type, tuple(Plane(*plane) for plane in planes))
    for type, planes in {
        Type.Q8_0: [(2, 8, 32)],
        Type.Q5_1: [(8, 4, 16), (4, 1, 1)],
        Type.Q5_0: [(6, 4, 16), (2, 1, 1)],
        Type.Q4_1: [(4, 4, 16)],
        Type.Q4_0: [(2, 4, 16)],
        Type.IQ4_NL: [(2, 4, 16)],
        Type.Q6_K: [(0, 4, 64), (128, 2, 32)],
        Type.Q5_K: [(48, 4, 32), (16, 1, 32)],
        Type.Q4_K: [(16, 4, 32)],
        Type.Q3_K: [(32, 2, 32), (0, 1, 32)],
        Type.Q2_K: [(16, 2, 32)],
    }.items()
}


def widened(stored: Bytes, type: Type) -> Floats:
    """The rows in float32. ggml is several times as fast at this as NumPy, even from float16."""
    from rmtui.kernels.native import function

    if type == Type.F32:
        return stored.view(np.float32)
    length, size = GGML_QUANT_SIZES[type]
    rows = np.empty((len(stored), stored.shape[1] // size * length), np.float32)
    name = _WIDENERS.get(type, f"dequantize_row_{type.name.lower().replace('_k', '_K')}")
    stored = np.ascontiguousarray(stored)
    function(name, None, _POINTER, _POINTER, _COUNT)(stored.ctypes, rows.ctypes, rows.size)
    return rows


def quantise_rows(rows: Floats, type: Type, importance: Floats) -> Bytes:
    """By ggml, which searches for the scales that suit the important columns."""
    from rmtui.kernels.native import function

    arguments = ctypes.c_int, _POINTER, _POINTER, _COUNT, _COUNT, _COUNT, _POINTER
    quantise = function("ggml_quantize_chunk", ctypes.c_size_t, *arguments)
    rows, importance = (np.ascontiguousarray(each, np.float32) for each in (rows, importance))
    (height, width), (length, size) = rows.shape, GGML_QUANT_SIZES[type]
    stored = np.empty((height, width // length * size), np.uint8)
    quantise(type, rows.ctypes, stored.ctypes, 0, height, width, importance.ctypes)
    return stored
