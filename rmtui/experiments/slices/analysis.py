"""Finds weak slices on one half of the items, and confirms them on the other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtr, xlogy

from rmtui.analysis.intervals import Estimate, numbered, proportion

Array = NDArray[Any]

FALSE_FINDINGS = 0.02
"""The most that the chance may be of confirming any slice where there is none."""
FEWEST = 5
"""Clusters in each half, both inside a slice and outside it."""
_TESTED = 10
"""From each half."""
_PROMISING, _DISTINCT = 2.0, 3.0
"""In standard errors: what earns a test, and what a slice must add to those above it."""
_ALIKE = 0.7
"""The share of their union that two slices have in common, from which they are one."""


class Candidate(NamedTuple):
    """It is described without the outcomes. `places` are distinct, and `typical` are some."""

    kind: str
    description: str
    places: Array
    typical: Sequence[int] = ()


@dataclass(frozen=True)
class Finding:
    candidate: Candidate
    inside: Estimate
    outside: Estimate
    held_out: Estimate
    """On the half that had no part in choosing it."""
    p_value: float
    """On that half, corrected for the number of tests."""
    also: list[Candidate]
    """Nearly the same items: the closest of each other kind."""


@dataclass(frozen=True)
class Search:
    findings: list[Finding]
    candidates: int
    """Those that were large enough."""
    tested: int


class _Items:
    """`slices` have a line for each slice and a column for each item. `among` is a mask."""

    def __init__(self, credits: Array, clusters: Sequence[str]) -> None:
        self.errors, self.cluster = 1 - np.clip(credits, 0, 1), numbered(clusters)
        # By a hash, so that a cluster keeps its half when a run grows or its labels change.
        halves = [sha256(name.encode()).digest()[0] % 2 for name in dict.fromkeys(clusters)]
        self.half = np.array(halves, dtype=bool)[self.cluster]

    def spread(self, slices: csr_array, among: Array) -> tuple[Array, Array]:
        """Whether each has enough clusters, and how many of its items are worth one free one."""
        places = np.flatnonzero(among)
        cluster = self.cluster[places]
        sizes, n = np.bincount(cluster, minlength=len(among)), max(1, len(places))
        belonging = csr_array((np.ones(len(places), "f"), (places, cluster)), (len(among),) * 2)
        counts = (slices @ belonging).tocsr()
        whole = counts.copy()
        whole.data = whole.data == sizes[whole.indices]
        inside, outside = np.diff(counts.indptr), np.count_nonzero(sizes) - whole.sum(axis=1)
        residuals = self.errors[places] - self.errors[places].sum() / n
        own = residuals @ residuals
        shared = np.sum(np.bincount(cluster, residuals) ** 2) - own
        likeness = np.clip(shared / max(1e-9, own / n * (sizes @ (sizes - 1))), 0, 1)
        share = (slices @ among.astype(float)) / n
        squares = counts.power(2).sum(axis=1) - 2 * share * (counts @ sizes)
        squares = (squares + share**2 * (sizes @ sizes)) / np.maximum(n * share * (1 - share), 1e-9)
        return np.minimum(inside, outside) >= FEWEST, np.maximum(1, 1 + likeness * (squares - 1))

    def weakness(
        self, slices: csr_array, among: Array, inflation: Array, spared: float = 0
    ) -> Array:
        """How far each lies below the rest, in standard errors: the root of the G-test. `spared`
        errors are moved to the rest."""
        n, total = among.sum(), self.errors[among].sum()
        size, errors = slices @ among.astype(float), slices @ (self.errors * among)
        errors = np.maximum(errors - spared, 0)

        def fit(errors: Any, size: Any) -> Any:
            right = np.maximum(size - errors, 0)
            return (
                xlogy(errors, np.maximum(errors, 1e-300)) + xlogy(right, right) - xlogy(size, size)
            )

        gain = fit(errors, size) + fit(total - errors, n - size) - fit(total, n)
        signs = np.sign(errors * n - total * size)
        return np.asarray(signs * np.sqrt(2 * np.maximum(gain, 0) / inflation))

    def test(self, one: csr_array, among: Array) -> float:
        """The weakness of one slice, whose clusters may be more alike than those of the rest."""
        if self.weakness(one, among, np.ones(1))[0] < _PROMISING:  # and clusters only lower it
            return 0.0
        enough, inflation = self.spread(one, among)
        if not enough[0]:
            return 0.0
        inside, errors = one.toarray()[0][among], self.errors[among]
        means = np.where(inside, errors[inside > 0].mean(), errors[inside == 0].mean())
        terms = (inside - inside.mean()) * (errors - means)
        observed = np.sum(np.bincount(self.cluster[among], terms) ** 2) / max(terms @ terms, 1e-9)
        inflation = np.maximum(inflation, observed)
        # Yates's correction, without which a handful of errors would pass too easily.
        return float(self.weakness(one, among, inflation, inflation[0] / 2)[0])


def _overlap(slices: csr_array, number: int) -> Array:
    sizes, common = np.diff(slices.indptr), slices @ slices[[number]].toarray()[0]
    return np.asarray(common / (sizes + sizes[number] - common))


def _promising(
    items: _Items, slices: csr_array, among: Array, inflation: Array, handicap: Array
) -> Iterator[int]:
    """The weakest slice, then the weakest among the items that are left, and so on."""
    among = among.copy()
    for _ in range(_TESTED):
        weakness = items.weakness(slices, among, inflation)
        if weakness.max() < _PROMISING:
            return
        best = np.argmax(np.where(weakness < _PROMISING, -np.inf, weakness**2 / 2 - handicap))
        # Of equal descriptions, the first is the plainest.
        best = np.argmax(np.where(_overlap(slices, int(best)) >= _ALIKE, weakness, -np.inf))
        among[slices[[best]].indices] = False
        yield int(best)


def _matrix(candidates: Sequence[Candidate], size: int) -> csr_array:
    places = np.concatenate([each.places for each in candidates], dtype=np.int32, casting="unsafe")
    starts = np.cumsum([0, *(len(each.places) for each in candidates)])
    return csr_array((np.ones(len(places)), places, starts), (len(candidates), size))


def search(credits: Array, clusters: Sequence[str], candidates: Sequence[Candidate]) -> Search:
    """The confirmed slices, with the strongest evidence first. Each half takes both parts."""
    size = len(credits)
    candidates = [c for c in candidates if 2 * FEWEST <= len(c.places) <= size - 2 * FEWEST]
    if not candidates:
        return Search([], 0, 0)
    items, slices = _Items(credits, clusters), _matrix(candidates, size)
    halves = [items.half, ~items.half]
    enough, inflations = zip(*(items.spread(slices, half) for half in halves), strict=True)
    usable = enough[0] & enough[1]
    # One of thousands of words looks weak by chance more easily than one of a few columns.
    kinds = Counter(each.kind for each, used in zip(candidates, usable, strict=True) if used)
    handicap = np.log([kinds[each.kind] or 1 for each in candidates])
    confirmed: dict[int, tuple[float, Array]] = {}
    tested = 0
    for half, inflation in zip(halves, inflations, strict=True):
        left = ~half
        found = _promising(items, slices, half, np.where(usable, inflation, np.inf), handicap)
        for rank, number in enumerate(found, 1):
            tested += 1
            # Bonferroni's correction, with weights that sum to less than 1 over both halves.
            p_value = float(ndtr(-items.test(slices[[number]], left))) * 2 * rank * (rank + 1)
            if p_value < FALSE_FINDINGS:
                left[candidates[number].places] = False
                if p_value < confirmed.get(number, (1,))[0]:
                    confirmed[number] = p_value, ~half

    def estimate(among: Array) -> Estimate:
        return proportion(credits[among], items.cluster[among])

    findings: list[Finding] = []
    left = np.ones(size, dtype=bool)
    for number in sorted(confirmed, key=lambda n: (-_strength(items, slices[[n]]), n)):
        if findings and items.test(slices[[number]], left) < _DISTINCT:
            continue
        inside, (p_value, half) = slices[[number]].toarray()[0] > 0, confirmed[number]
        overlap, left = _overlap(slices, number), left & ~inside
        alike = np.argsort(-overlap, stable=True)[: np.count_nonzero(overlap >= _ALIKE)]
        also = {candidates[n].kind: candidates[n] for n in alike[::-1]}
        del also[candidates[number].kind]
        estimates = estimate(inside), estimate(~inside), estimate(inside & half)
        findings.append(Finding(candidates[number], *estimates, p_value, list(also.values())))
    return Search(findings, int(usable.sum()), tested)


def _strength(items: _Items, one: csr_array) -> float:
    everything = np.ones(len(items.errors), dtype=bool)
    return float(items.weakness(one, everything, items.spread(one, everything)[1])[0])
