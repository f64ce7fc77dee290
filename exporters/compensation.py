"""Rounding that lets the other weights of a row make up for each one's error.

This is GPTQ (Frantar et al., arXiv 2210.17323). With the second moment of the inputs factored as
L L', a row's errors e cost |e L|^2. L is triangular, so going from the last column to the first,
each weight can be rounded towards the value that cancels its own entry of e L.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rmtui.exporters.blocks import RUN, BlockFormat, Bytes, quantise_rows
from rmtui.exporters.moments import Panel, factor
from rmtui.exporters.recording import MatrixInputs
from rmtui.kernels.requests import Floats

DAMPING = 0.01
"""Of the mean channel's power, which is added to every channel's."""
_FEW = 16
"""Columns that are rounded one by one."""
_STRIP = 64
_Number = TypeVar("_Number", bound=np.generic)


@dataclass(frozen=True)
class Compensation:
    order: NDArray[np.intp]
    """The columns from the weakest inputs to the strongest, which have the most left to help."""
    feedback: list[Panel]
    """L in that order, with each column divided by its diagonal entry."""
    importance: Floats
    """What a squared error costs in each column, after the others have made up for it."""

    @classmethod
    def of(
        cls, inputs: MatrixInputs, power: Floats, scales: Floats, damping: float
    ) -> Compensation:
        """For inputs with this mean square per channel, once they are divided by `scales`."""
        power = power / scales**2
        order = np.argsort(power, kind="stable")
        panels = factor(inputs, power, scales, order, damping)
        diagonals = [panel.square.diagonal().copy() for panel in panels]
        for (square, _, right), diagonal in zip(panels, diagonals, strict=True):
            square /= diagonal
            right /= diagonal
        return cls(order, panels, (np.concatenate(diagonals) ** 2)[np.argsort(order)])

    def round(self, rows: Floats, format: BlockFormat) -> Bytes:
        stored = quantise_rows(rows, format.type, self.importance)
        columns = _Columns(rows, stored, format)
        owed = np.zeros((self.feedback[0].left.shape[1], len(rows)), np.float32)
        end = len(self.order)
        for square, left, right in reversed(self.feedback):
            errors = right.T @ owed
            columns.round(self.order[end - len(square) : end], square, errors)
            owed += left.T @ errors
            end -= len(square)
        return format.with_codes(stored, _transposed(columns.codes))


class _Columns:
    """Some rows of a matrix, transposed, so that a column's weights lie together."""

    def __init__(self, rows: Floats, stored: Bytes, format: BlockFormat) -> None:
        self._weights = _transposed(rows)
        self._lowest, self._step = map(_transposed, format.grid(stored, rows.shape[1]))
        self._halves = 2 / np.where(self._step, self._step, np.inf)  # a block of zeros has no step
        self.codes = np.empty(self._weights.shape, np.uint8)
        # Levels are whole numbers, so the nearest one changes only at multiples of a half.
        levels = format.levels
        nearest = np.searchsorted(levels[1:] + levels[:-1], np.arange(2 * levels[-1] + 1), "right")
        self._code, self._level = nearest.astype(np.uint8), levels[nearest]

    def round(self, columns: NDArray[np.intp], feedback: Floats, errors: Floats) -> None:
        """`errors` comes with what each weight has to make up for, and leaves with its own."""
        if len(columns) > _FEW:  # by halves, which puts most of the work into large products
            half = len(columns) // 2
            self.round(columns[half:], feedback[half:, half:], errors[half:])
            errors[:half] += feedback[half:, :half].T @ errors[half:]
            self.round(columns[:half], feedback[:half, :half], errors[:half])
            return
        heights = self._weights[columns] - self._lowest[columns // RUN]
        errors += heights
        places = np.empty(errors.shape, np.intp)
        for n, run in reversed(list(enumerate((columns // RUN).tolist()))):
            places[n] = (feedback[n:, n] @ errors[n:]) * self._halves[run]
            errors[n] = heights[n] - self._step[run] * self._level.take(places[n], mode="clip")
        self.codes[columns] = self._code.take(places, mode="clip")


def _transposed(array: NDArray[_Number]) -> NDArray[_Number]:
    """By strips, which stay in the processor's cache."""
    turned = np.empty(array.shape[::-1], array.dtype)
    for start in range(0, len(array), _STRIP):
        turned[:, start : start + _STRIP] = array[start : start + _STRIP].T
    return turned
