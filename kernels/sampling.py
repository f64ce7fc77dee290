"""From logits to log-probabilities and to sampled tokens."""

import math

import numpy as np

from rmtui.kernels.requests import Floats, Sampling

_BLOCK = 256


def log_total(logits: Floats) -> float:
    """Subtract this from a logit to get its log-probability."""
    top = logits.max()
    weights = logits - top
    return float(top) + math.log(np.exp(weights, out=weights).sum())


class Sampler:
    """Each continuation has its own random stream, so its batch mates cannot change its draws."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampling = sampling
        self._random = np.random.default_rng(sampling.seed)

    def pick(self, logits: Floats) -> int:
        if self.sampling.temperature == 0:
            return int(logits.argmax())
        weights = np.exp((logits - logits.max()) / np.float32(self.sampling.temperature))
        if self.sampling.top_p < 1:
            ranked = np.sort(weights)[::-1]
            running = np.cumsum(ranked, dtype=np.float64)
            last = np.searchsorted(running, self.sampling.top_p * running[-1])
            weights[weights < ranked[min(int(last), len(ranked) - 1)]] = 0
        # Among blocks of tokens first, which takes far fewer random numbers.
        start = _BLOCK * self._race(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._race(weights[start : start + _BLOCK])

    def _race(self, weights: Floats) -> int:
        """An exponential race. Unlike a walk along the cumulative sum, its winner rarely changes
        when rounding moves the logits a little."""
        delays = self._random.standard_exponential(max(len(weights), _BLOCK), dtype=np.float32)
        return int((weights / np.maximum(delays[: len(weights)], np.float32(1e-30))).argmax())
