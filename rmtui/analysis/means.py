"""Means and ratios of means, with clustered 95% intervals where there can be one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rmtui.analysis.intervals import spread


@dataclass(frozen=True)
class Mean:
    """A single cluster gives no interval."""

    value: float
    low: float | None
    high: float | None


def mean_of(values: ArrayLike, clusters: Sequence[Hashable]) -> Mean:
    found = spread(np.asarray(values, dtype=float), clusters)
    if found.clusters < 2:
        return Mean(found.mean, None, None)
    half = found.t * found.error
    return Mean(found.mean, found.mean - half, found.mean + half)


def ratio_of(above: ArrayLike, below: ArrayLike, clusters: Sequence[Hashable]) -> Mean | None:
    """The ratio of two means, with the delta method's interval. None unless `below` is positive."""
    top, bottom = np.asarray(above, dtype=float), np.asarray(below, dtype=float)
    if bottom.mean() <= 0:
        return None
    ratio = top.mean() / bottom.mean()
    return mean_of(ratio + (top - ratio * bottom) / bottom.mean(), clusters)
