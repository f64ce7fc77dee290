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

from rmtui.items import Scored


@dataclass(frozen=True)
class Bin:
    """The pairs in which the model gave its favourite a probability from `low` to `high`."""

    low: float
    high: float
    pairs: int
    confidence: float
    accuracy: float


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
    """Expected calibration error: the mean gap between the bins' confidence and accuracy."""
    bins: tuple[Bin, ...]
    """Those that hold any pair."""


def win_probability(margin: float) -> float:
    """That a response beats one whose score is lower by `margin`."""
    return (1 + math.tanh(margin / 2)) / 2


def margins(row: Scored) -> list[float]:
    """Chosen minus rejected, for every such pair of the item. Empty without scores or labels."""
    scores = row.scores or ()
    return [a - b for a in scores[: row.n_chosen] for b in scores[row.n_chosen :]]


def calibration(rows: Sequence[Scored], bins: int = 10, scale: float = 1) -> Calibration | None:
    """None if no row has a scored pair. The bins divide the range from 0.5 to 1 evenly.

    `scale` turns a difference of scores into log-odds.
    """
    found = [margins(row) for row in rows]
    sizes = np.array([len(pairs) for pairs in found], dtype=int)
    flat = np.array([value for pairs in found for value in pairs])
    return calibration_of(flat, np.repeat(sizes, sizes), bins, scale)


def calibration_of(
    margins: NDArray[Any], pairs: NDArray[Any], bins: int = 10, scale: float = 1
) -> Calibration | None:
    """`pairs` tells for each margin how many its item has."""
    if not len(margins):
        return None
    # Clipped, so that a score near the largest float cannot make the loss infinite.
    margin = scale * np.clip(margins, -1e100, 1e100)
    items = round(float(np.sum(1 / pairs)))
    weight = 1 / pairs / items
    probability = (1 + np.tanh(margin / 2)) / 2
    confidence = np.maximum(probability, 1 - probability)
    right = (1 + np.sign(margin)) / 2
    place = np.minimum(((confidence - 0.5) * 2 * bins).astype(int), bins - 1)
    filled, error = [], 0.0
    for index in map(int, np.unique(place)):
        inside = place == index
        sure, hit = (
            float(np.average(values[inside], weights=weight[inside]))
            for values in (confidence, right)
        )
        edges = (bins + index) / (2 * bins), (bins + index + 1) / (2 * bins)
        filled.append(Bin(*edges, int(inside.sum()), sure, hit))
        error += float(weight[inside].sum()) * abs(sure - hit)
    return Calibration(
        items=items,
        pairs=len(margin),
        probability=float(weight @ probability),
        log_loss=float(weight @ np.logaddexp(0, -margin)),
        brier=float(weight @ (1 - probability) ** 2),
        error=error,
        bins=tuple(filled),
    )
