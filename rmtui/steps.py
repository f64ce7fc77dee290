"""The steps of a solution: how a response holds them, their labels, and their scores as one."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import itemgetter
from statistics import fmean

from rmtui.items import Content, Image, Item, Reading, Result, messages_of

THRESHOLD = 0.5
"""A step with at least this score is judged valid."""
LABELS = "step_labels"
"""The item's column that says of each step whether it is valid, or has None where nobody did."""
HARNESS = "harness"
"""The item's column that names a benchmark whose own code lays its steps out in another way."""
STEP_RULES = ("stepwise", "processbench", "prmbench")
"""The rules of data whose labels are on steps. The first are rmtui's own."""

Labels = Sequence[bool | None]

REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "min": min,
    "product": math.prod,
    "mean": fmean,
    "last": itemgetter(-1),
}

BLANK_LINE = r"\n\s*\n"
_BREAK = "\n\n"


def from_steps(steps: Iterable[str]) -> Content:
    """A response that reads as the steps with blank lines between them.

    Each step and each break is a part of its own, and an empty part ends them. So the store and
    the item's hash keep where a step ends, whatever it holds.
    """
    parts = [part for step in steps for part in (step, _BREAK)]
    return (*parts[:-1], "")


def given_steps(response: Content) -> list[Content] | None:
    """Those of a response that `from_steps` made."""
    steps = [part for part in response[::2] if isinstance(part, str)]
    return [(step,) for step in steps] if steps and from_steps(steps) == response else None


def steps_of(response: Content, split: str) -> list[Content]:
    """The given steps, or else the pieces of its text between matches of the pattern `split`."""
    if given := given_steps(response):
        return given
    steps: list[Content] = []
    images: list[Image] = []
    for part in (part for message in messages_of(response) for part in message.written):
        if isinstance(part, Image):
            images.append(part)
            continue
        for piece in filter(str.strip, re.split(split, part)):
            steps.append((*images, piece.rstrip().lstrip("\r\n")))
            images = []
    return [*steps, (*images, "")] if images or not steps else steps


def labels_of(item: Item) -> Labels | None:
    labels = item.extra.get(LABELS)
    return labels if isinstance(labels, list) and len(item.responses) == 1 else None


def reduced(result: Result, reduce: str) -> Result:
    """With each response's score made from those of its steps."""
    return replace(result, scores=tuple(_score(reading, reduce) for reading in result.readings))


def _score(reading: Reading, reduce: str) -> float:
    assert reading.step_scores
    # `min` and `last` would pass over a step whose score is not a number.
    sound = all(map(math.isfinite, reading.step_scores))
    return REDUCTIONS[reduce](reading.step_scores) if sound else math.nan
