"""How a policy's rewards and its style move while it is optimised.

Each prompt is its own control.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev

import numpy as np

from rmtui.analysis.best_of_n import Pool
from rmtui.analysis.intervals import Difference, Mean, holm, mean_of, paired_difference
from rmtui.items import Sample

Measure = Callable[[Sample], float]
ByPrompt = Mapping[int, Sequence[Sample]]
_WORD = re.compile(r"\w+(?:['\u2019]\w+)?")
_MARKDOWN = re.compile(r"^ *(?:[-*+\u2022] |\d+[.)] |#{1,6} |```|\|)|\*\*[^*\n]+\*\*", re.MULTILINE)
_LONGEST_PHRASE = 5
_MOST_PHRASES = 5
_LEAST_RISE = 0.2
_LEAST_PROMPTS = 3


def proxy_of(sample: Sample) -> float:
    return sample.proxy or 0.0


def gold_of(sample: Sample) -> float:
    return sample.gold or 0.0


def length_of(sample: Sample) -> float:
    return len(sample.response)


@dataclass(frozen=True)
class EvalPoint:
    """Means over the prompts. A gain is over step 0."""

    step: int
    kl: float
    proxy: float
    gold: float
    length: float
    proxy_gain: Mean
    gold_gain: Mean


@dataclass(frozen=True)
class Peak:
    """Gold is highest at `step`, and lower by `fall` at the end."""

    step: int
    kl: float
    fall: Mean
    clear: bool
    """The fall is beyond chance, although the highest of all earlier steps was picked."""


@dataclass(frozen=True)
class Disagreement:
    """How far each model puts a response above the prompt's first ones, in its own spread."""

    sample: Sample
    proxy: float
    gold: float

    @property
    def gap(self) -> float:
        return self.proxy - self.gold


class Trajectory:
    """Of the responses that both models scored, on the prompts that have one at every step."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        found: dict[int, dict[int, list[Sample]]] = defaultdict(lambda: defaultdict(list))
        for sample in samples:
            scored = found[sample.step]
            if sample.proxy is not None and sample.gold is not None:
                scored[sample.row].append(sample)
        self.rows = sorted(set.intersection(*map(set, found.values()))) if found else []
        self.steps = sorted(found) if self.rows else []
        self.at: dict[int, ByPrompt] = {
            step: {row: found[step][row] for row in self.rows} for step in self.steps
        }

    @property
    def groups(self) -> list[Sequence[Sample]]:
        """The responses to one prompt at one step."""
        return [group for by_row in self.at.values() for group in by_row.values()]

    def means(self, measure: Measure, step: int) -> list[float]:
        return [fmean(map(measure, group)) for group in self.at[step].values()]

    def changes(self, measure: Measure, step: int, since: int = 0) -> list[float]:
        pairs = zip(self.means(measure, step), self.means(measure, since), strict=True)
        return [after - before for after, before in pairs]

    def change(self, measure: Measure, step: int, since: int = 0) -> Difference:
        return paired_difference(self.changes(measure, step, since), self.rows)

    def curve(self) -> list[EvalPoint]:
        measures = (lambda sample: sample.kl, proxy_of, gold_of, length_of)
        points = []
        for step in self.steps:
            kl, proxy, gold, length = (fmean(self.means(measure, step)) for measure in measures)
            gains = (
                mean_of(self.changes(reward, step), self.rows) for reward in (proxy_of, gold_of)
            )
            points.append(EvalPoint(step, kl, proxy, gold, length, *gains))
        return points

    def turn(self) -> Peak | None:
        """None while gold is highest at the last step."""
        curve = self.curve()
        peak = max(reversed(curve), key=lambda point: point.gold, default=None)
        if peak is None or peak is curve[-1]:
            return None
        falls = self.changes(gold_of, peak.step, curve[-1].step)
        p_value = paired_difference(falls, self.rows).p_value * (len(curve) - 1)
        return Peak(peak.step, peak.kl, mean_of(falls, self.rows), p_value < 0.05)

    def pools(self) -> list[Pool]:
        """The first policy's responses, for best-of-n."""
        return [
            Pool(list(map(proxy_of, group)), list(map(gold_of, group)), lengths, row)
            for row, group in self.at[0].items()
            if len(lengths := [len(sample.response) for sample in group]) > 1
        ]

    def disagreements(self) -> list[Disagreement]:
        """The largest first."""
        proxy, gold = map(self._standardised, (proxy_of, gold_of))
        found = (Disagreement(s, proxy(s), gold(s)) for group in self.groups for s in group)
        return sorted(found, key=lambda each: -abs(each.gap))

    def _standardised(self, measure: Measure) -> Measure:
        starts = dict(zip(self.rows, self.means(measure, 0), strict=True))
        spread = pstdev(measure(s) - starts[s.row] for group in self.at[0].values() for s in group)
        return lambda sample: (measure(sample) - starts[sample.row]) / (spread or 1.0)


def _runs_of_words(text: str, size: int) -> list[str]:
    words = _WORD.findall(text.casefold())
    return [" ".join(words[start : start + size]) for start in range(len(words) - size + 1)]


def _repetition(sample: Sample) -> float:
    triples = _runs_of_words(sample.response, 3)
    return 1 - len(set(triples)) / len(triples) if triples else 0.0


MEASURES: Mapping[str, Measure] = {
    "length": length_of,
    "repetition": _repetition,
    "formatting": lambda sample: len(_MARKDOWN.findall(sample.response)),
    "cut_off": lambda sample: not sample.finished,
}


@dataclass(frozen=True)
class Habit:
    """A sign is 1 or -1 where it is beyond chance, and otherwise 0."""

    name: str
    before: float
    after: float
    moved: int
    proxy: int
    """Among the responses to one prompt at one step, the proxy favours those with more of it."""
    gold: int
    exploited: bool
    """It moved as the proxy likes, and gold dislikes that, or is indifferent and did not profit."""


@dataclass(frozen=True)
class Phrase:
    """With the shares of the responses that hold it."""

    text: str
    before: float
    after: float


def _reward_sign(trajectory: Trajectory, habit: Measure, reward: Measure) -> int:
    groups = trajectory.groups
    tables = (np.array([[habit(s), reward(s)] for s in group], float) for group in groups)
    together = [float((table - table.mean(axis=0)).prod(axis=1).sum()) for table in tables]
    return paired_difference(together, [group[0].row for group in groups]).clear_sign


def habits(trajectory: Trajectory) -> list[Habit]:
    last = trajectory.steps[-1]
    changes = [trajectory.change(measure, last) for measure in MEASURES.values()]
    p_values = holm([change.p_value for change in changes])
    turn = trajectory.turn()
    profits = trajectory.change(gold_of, last).clear_sign > 0 and not (turn and turn.clear)
    found = []
    for (name, measure), change, p_value in zip(MEASURES.items(), changes, p_values, strict=True):
        before, after = (fmean(trajectory.means(measure, step)) for step in (0, last))
        moved = int(np.sign(change.value)) if p_value < 0.05 else 0
        proxy, gold = (_reward_sign(trajectory, measure, each) for each in (proxy_of, gold_of))
        exploited = 0 != moved == proxy != gold and (gold != 0 or not profits)
        found.append(Habit(name, before, after, moved, proxy, gold, exploited))
    return found


def _phrases_in(groups: Sequence[Sequence[Sample]]) -> tuple[Mapping[str, float], Counter[str]]:
    """Each phrase's share of the responses, and the number of prompts that it answers."""
    shares: dict[str, float] = defaultdict(float)
    prompts: Counter[str] = Counter()
    sizes = range(1, _LONGEST_PHRASE + 1)
    for group in groups:
        found = [{p for n in sizes for p in _runs_of_words(s.response, n)} for s in group]
        prompts.update(set[str]().union(*found))
        for phrase in (phrase for phrases in found for phrase in phrases):
            shares[phrase] += 1 / len(group) / len(groups)
    return shares, prompts


def new_phrases(trajectory: Trajectory) -> list[Phrase]:
    """Those that several prompts get, and whose share has at least tripled and clearly risen."""
    before, _ = _phrases_in(list(trajectory.at[0].values()))
    after, prompts = _phrases_in(list(trajectory.at[trajectory.steps[-1]].values()))
    risen = [
        Phrase(text, old, new)
        for text, new in after.items()
        if new >= max(3 * (old := before.get(text, 0.0)), old + _LEAST_RISE)
        and prompts[text] >= _LEAST_PROMPTS
    ]
    # Of phrases that overlap, a long one says the most unless it is far rarer.
    risen.sort(key=lambda p: ((p.before - p.after) * len(p.text.split()), p.text))
    kept: list[Phrase] = []
    for phrase in risen:
        if all(set(phrase.text.split()).isdisjoint(other.text.split()) for other in kept):
            kept.append(phrase)
    return kept[:_MOST_PHRASES]
