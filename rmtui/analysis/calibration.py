"""Scores read as Bradley-Terry strengths: how sure a model is, against how often it is right.

Only differences within one prompt are used. Adding a constant to a prompt's scores changes
nothing that such a model was trained on, so scores of different prompts cannot be compared.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rmtui.analysis.best_of_n import Floats
from rmtui.analysis.intervals import numbered, proportion
from rmtui.analysis.metrics import divide
from rmtui.items import Scored


@dataclass(frozen=True)
class Bin:
    """The pairs in which the model gave its favourite a probability from `low` to `high`."""

    low: float
    high: float
    pairs: int
    confidence: float
    accuracy: float
    interval: tuple[float, float]
    """Of the accuracy."""


@dataclass(frozen=True)
class Calibration:
    """Over every chosen-rejected pair, weighted so that each item counts once."""

    items: int
    pairs: int
    probability: float
    """The mean probability that the chosen response wins."""
    log_loss: float
    """In nats. Always answering one half costs ln 2."""
    brier: float
    error: float
    """Expected calibration error."""
    bins: tuple[Bin, ...]
    """Those that hold any pair."""
    scale: float = 1.0
    """What turned a difference of scores into log-odds."""


def win_probability(margin: float) -> float:
    """That a response beats one whose score is lower by `margin`."""
    return (1 + math.tanh(margin / 2)) / 2


def margins(row: Scored) -> list[float]:
    """Chosen minus rejected, for every such pair of the item. Empty without scores or labels."""
    scores = row.scores or ()
    return [a - b for a in scores[: row.n_chosen] for b in scores[row.n_chosen :]]


def margin_credit(margin: Floats) -> Floats:
    """What each pair earns. A tie earns one half."""
    credit: Floats = (1 + np.sign(margin)) / 2
    return credit


def _confidence(margin: Floats, bins: int) -> tuple[Floats, NDArray[np.intp]]:
    """The probability that the model gives to its favourite in each pair, and the bin of that."""
    lead = np.tanh(np.abs(margin) / 2)
    return (1 + lead) / 2, np.minimum((lead * bins).astype(int), bins - 1)


def calibration_error(margin: Floats, labellings: Floats, bins: int = 10) -> Floats:
    """The mean gap between the bins' confidence and accuracy, for each row of `labellings`.

    A label's sign says which response of the pair is better, and its size what the pair weighs.
    """
    confidence, place = _confidence(margin, bins)
    weights = np.abs(labellings)
    excess = weights * (confidence - margin_credit(margin * labellings))
    gaps = [np.abs(np.bincount(place, row)).sum() for row in excess]
    return divide(gaps, weights.sum(axis=1))


def fitted_scale(rows: Sequence[Scored]) -> float | None:
    """The positive scale with the least log loss. None if no pair has a margin.

    As in Platt's method, each label is doubted a little, so a model that is always right still
    gets a finite scale.
    """
    from scipy.optimize import minimize_scalar  # slow to load, and few runs need it

    found = [pairs for row in rows if (pairs := margins(row))]
    margin = np.clip([value for pairs in found for value in pairs], -1e100, 1e100)
    if not margin.any():
        return None
    weight = np.array([1 / len(pairs) for pairs in found for _ in pairs])
    unit, doubt = float(np.median(np.abs(margin[margin != 0]))), 1 / (len(found) + 2)

    def loss(log_scale: float) -> float:
        odds = math.exp(log_scale) * margin / unit
        return float(weight @ (np.logaddexp(0, -odds) + doubt * odds))

    return math.exp(minimize_scalar(loss, bounds=(-14, 7), method="bounded").x) / unit


def calibration(rows: Sequence[Scored], bins: int = 10, scale: float = 1) -> Calibration | None:
    """None if no row has a scored pair. The bins divide the range from 0.5 to 1 evenly.

    `scale` turns a difference of scores into log-odds.
    """
    found = [margins(row) for row in rows]
    sizes = np.array([len(pairs) for pairs in found], dtype=int)
    flat = np.array([value for pairs in found for value in pairs])
    clusters = np.repeat(numbered([row.cluster for row in rows]), sizes)
    return calibration_of(flat, np.repeat(sizes, sizes), clusters, bins, scale)


def calibration_of(
    margins: NDArray[Any],
    pairs: NDArray[Any],
    clusters: NDArray[Any],
    bins: int = 10,
    scale: float = 1,
) -> Calibration | None:
    """`pairs` tells for each margin how many its item has, and `clusters` that item's cluster."""
    if not len(margins):
        return None
    # Clipped, so that a score near the largest float cannot make the loss infinite.
    margin = scale * np.clip(margins, -1e100, 1e100)
    items = round(float(np.sum(1 / pairs)))
    weight = 1 / pairs / items
    confidence, place = _confidence(margin, bins)
    probability = np.where(margin > 0, confidence, 1 - confidence)
    counts, mass, sure, right = (
        np.bincount(place, weights).tolist()
        for weights in (None, weight, weight * confidence, weight * margin_credit(margin))
    )
    edges = [(bins + n) / (2 * bins) for n in range(bins + 1)]

    def interval(inside: NDArray[Any]) -> tuple[float, float]:
        found = proportion(margin_credit(margin[inside]), clusters[inside], weight[inside])
        return found.low, found.high

    filled = (
        Bin(
            edges[n],
            edges[n + 1],
            count,
            sure[n] / mass[n],
            right[n] / mass[n],
            interval(place == n),
        )
        for n, count in enumerate(counts)
        if count
    )
    return Calibration(
        items=items,
        pairs=len(margin),
        probability=float(weight @ probability),
        log_loss=float(weight @ np.logaddexp(0, -margin)),
        brier=float(weight @ (1 - probability) ** 2),
        error=float(calibration_error(margin, weight[None], bins)[0]),
        bins=tuple(filled),
        scale=scale,
    )
