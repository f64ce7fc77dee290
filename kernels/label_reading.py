"""The probability of each of several answers, which may be more than one token long."""

import math
from collections.abc import Iterable, Sequence

from rmtui.errors import InputError
from rmtui.kernels.prefix_tree import common_length
from rmtui.kernels.requests import Output, Request, Unit

_FLOOR = 1e-12


class LabelReading:
    """Takes the whole sequence for each answer. Answers of one token each cost one request."""

    def __init__(self, answers: Sequence[tuple[Unit, ...]]) -> None:
        start = min(common_length(answers), min(map(len, answers)) - 1)
        self.stem = answers[0][:start]
        self._tails = [tuple(u for u in answer[start:] if isinstance(u, int)) for answer in answers]
        if len(set(self._tails)) < len(answers):
            raise InputError("Two labels of the recipe are the same tokens. Choose other labels.")
        # An answer's last token is read, never evaluated. Longer paths serve the shorter too.
        served: dict[tuple[int, ...], list[int]] = {}
        for label in sorted(range(len(answers)), key=lambda label: -len(self._tails[label])):
            path = self._tails[label][:-1]
            through = next((other for other in served if other[: len(path)] == path), path)
            served.setdefault(through, []).append(label)
        self._labels = list(served.values())
        self.requests = [
            Request(
                self.stem + path,
                tuple(
                    pair for label in labels for pair in enumerate(self._tails[label], start - 1)
                ),
            )
            for path, labels in served.items()
        ]

    def logprobs(self, outputs: Iterable[Output]) -> tuple[float, ...]:
        """Takes one output for each of `requests`, and leaves the rest of an iterator."""
        begins = [0.0] * len(self._tails)
        waiting = iter(outputs)
        for labels in self._labels:
            values = iter(next(waiting).logprobs)
            for label in labels:
                begins[label] = sum(next(values) for _ in self._tails[label])
        return without_longer(self._tails, begins)


def without_longer(tails: Sequence[Sequence[object]], begins: Sequence[float]) -> tuple[float, ...]:
    """Where digits are single tokens, the answers that begin with "1" include "10"."""
    exact = list(begins)
    for label in sorted(range(len(begins)), key=lambda label: -len(tails[label])):
        tail = tails[label]
        longer = [
            math.exp(exact[other] - begins[label])
            for other, tokens in enumerate(tails)
            if other != label and tokens[: len(tail)] == tail
        ]
        exact[label] += math.log(max(1 - sum(longer), _FLOOR))
    return tuple(exact)
