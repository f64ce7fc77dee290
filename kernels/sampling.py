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
        weights = logits - logits.max()
        weights /= np.float32(self.sampling.temperature)
        np.exp(weights, out=weights)
        starts = np.arange(0, len(weights), _BLOCK)
        blocks = np.add.reduceat(weights, starts)
        nucleus = self.sampling.top_p * blocks.sum()
        while True:
            # Among blocks of tokens first, which takes far fewer random numbers.
            start = _BLOCK * self._race(blocks)
            token = start + self._race(weights[start : start + _BLOCK])
            if self.sampling.top_p == 1:
                return token
            # It is in the nucleus unless the likelier tokens fill it. Then the draw is repeated
            # among those, which gives each its due without sorting the vocabulary.
            weights *= weights > weights[token]
            blocks = np.add.reduceat(weights, starts)
            if (likelier := blocks.sum()) < nucleus or not likelier:
                return token

    def _race(self, weights: Floats) -> int:
        """An exponential race. Unlike a walk along the cumulative sum, its winner rarely changes
        when rounding moves the logits a little."""
        delays = self._random.standard_exponential(max(len(weights), _BLOCK), dtype=np.float32)
        return int((weights / np.maximum(delays[: len(weights)], np.float32(1e-30))).argmax())
