"""Differences between two measurements of the same items."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from rmtui.analysis.intervals import spread


@dataclass(frozen=True)
class Difference:
    """A mean with its 95% interval, and the two-sided p-value of its being 0.

    With fewer than two clusters nothing is known of the error: `low` and `high` are infinite.
    """

    value: float
    low: float
    high: float
    p_value: float
    n: int
    clusters: int


def paired_difference(
    differences: Sequence[float],
    clusters: Sequence[Hashable],
    weights: Sequence[float] | None = None,
) -> Difference:
    """The mean of at least one per-item difference, where items of a cluster are dependent."""
    from scipy.special import stdtr  # slow to load, and most reports compare nothing

    found, n = spread(differences, clusters, weights), len(differences)
    if found.clusters < 2:
        return Difference(found.mean, -math.inf, math.inf, 1.0, n, found.clusters)
    half = found.t * found.error
    if found.error > 1e-12 * abs(found.mean):
        p_value = 2 * float(stdtr(found.freedom, -abs(found.mean) / found.error))
    else:
        # All clusters agree exactly, which leaves a t-test nothing to divide by. A sign test works.
        p_value = 0.5 ** (found.clusters - 1) if found.mean else 1.0
    return Difference(found.mean, found.mean - half, found.mean + half, p_value, n, found.clusters)


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p-value raised so that the chance of any false finding among them all is kept."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted
