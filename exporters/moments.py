"""The second moment of a matrix's inputs, factored as L L' with a lower triangular L.

Where there are fewer tokens than channels, only the strongest directions can be told from chance.
The moment is then taken to be those and a diagonal, which is also far less work.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, cholesky, qr, solve_triangular

from rmtui.exporters.recording import MatrixInputs
from rmtui.kernels.requests import Floats

DOUBT = 0.5
"""Of a channel's own power, when there are as many tokens as channels: correlations that were
seen on few tokens are partly chance."""
RANK = 512
"""The directions that are kept. With no more tokens than this, nothing is left out."""
_PANEL = 256


class Panel(NamedTuple):
    """Successive columns of L. Where a later panel's rows cross them, L is its `left` times this
    one's `right`."""

    square: Floats
    """On the diagonal."""
    left: Floats
    right: Floats


def is_dense(inputs: MatrixInputs) -> bool:
    return inputs.count >= inputs.width


def factor(
    inputs: MatrixInputs, power: Floats, scales: Floats, order: NDArray[np.intp], damping: float
) -> list[Panel]:
    """For the channels in `order`. `power` is their mean square once divided by `scales`."""
    extra = (damping * power.mean() + DOUBT * min(inputs.width / inputs.count, 1) * power)[order]
    if is_dense(inputs):
        return [_dense(inputs, scales, order, extra)]
    directions = (_strongest(inputs, power * scales**2) / scales[:, None])[order]
    rest = np.maximum(power[order] - np.einsum("ij,ij->i", directions, directions), 0)
    return list(_panels(directions, rest + extra))


def _dense(inputs: MatrixInputs, scales: Floats, order: NDArray[np.intp], extra: Floats) -> Panel:
    # One matrix throughout, in LAPACK's order: it can take over a gigabyte.
    moment = np.zeros((inputs.width, inputs.width), np.float32, order="F")
    for rows in inputs.chunks():
        rows /= scales
        rows = rows.take(order, axis=1)
        moment = blas.ssyrk(1 / inputs.count, rows.T, 1, moment, lower=1, overwrite_c=1)
    moment[np.diag_indices_from(moment)] += extra
    none = np.empty((inputs.width, 0), np.float32)
    return Panel(cholesky(moment, lower=True, overwrite_a=True, check_finite=False), none, none.T)


def _strongest(inputs: MatrixInputs, power: Floats) -> Floats:
    """B, with a row for each channel, such that B B' is much of the moment and never more.

    Sums of tokens lean towards the strongest directions, and one step of subspace iteration leans
    further. Every channel has the same say in that, however loud it is.
    """
    rank = min(RANK, inputs.count)
    sums = np.zeros((rank, inputs.width), np.float32)
    for rows in inputs.chunks(rank):
        sums[: len(rows)] += rows
    sums /= power + 1e-6 * power.mean()
    shares = np.concatenate([rows @ sums.T for rows in inputs.chunks(rank)])
    basis = qr(shares, mode="economic", check_finite=False)[0] / inputs.count**0.5
    found = np.zeros((inputs.width, rank), np.float32, order="F")
    for start, rows in zip(range(0, inputs.count, rank), inputs.chunks(rank), strict=True):
        found = blas.sgemm(1, rows.T, basis[start : start + rank], 1, found, overwrite_c=1)
    return found


def _panels(directions: Floats, diagonal: Floats) -> Iterator[Panel]:
    """Cholesky's method on B B' and a diagonal. What is left to factor is always B M B' and it."""
    middle = np.eye(directions.shape[1], dtype=np.float32)
    for start in range(0, len(diagonal), _PANEL):
        left = directions[start : start + _PANEL]
        product = left @ middle
        moment = product @ left.T + np.diag(diagonal[start : start + _PANEL])
        square = cholesky(moment, lower=True, check_finite=False)
        right = np.asarray(solve_triangular(square, product, lower=True).T, np.float32)
        middle -= right @ right.T
        yield Panel(square, left, right)
