"""The slices that are worth a look: by columns, lengths, formatting, words and likeness."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from itertools import chain

import numpy as np
from scipy.cluster.hierarchy import linkage

from rmtui.analysis.fields import Column, by_range, by_value, is_measure, numbers_of, short
from rmtui.experiments.slices.analysis import FEWEST, Array, Candidate

_TAILS = np.array([1, 2, 4, 6, 8, 10, 12, 15, 20, 25, 33, 50]) / 100
_RATIOS = (1.25, 1.5, 2, 3, 5)
_SEPARATORS = bytes(code if code > 127 or chr(code).isalnum() else 32 for code in range(256))
_UNSPACED = "\u3400-\u9fff\U0001f300-\U0001faff"
_WIDE_WORD = re.compile(
    f"[{_UNSPACED}]|[^{_UNSPACED}\xa0-\xbf\u2000-\u206f\u3000-\u303f\ufe0f-\uff20]+"
)
"""An ideograph or an emoji is a word, and punctuation beyond ASCII parts words too."""
_FORMATS = {
    # Each begins with a fixed character, which makes searching for it many times faster.
    "bullet points": re.compile(r"\n *[-*•] "),
    "a numbered list": re.compile(r"\n *\d+[.)] "),
    "a heading": re.compile(r"\n#{1,6} "),
    "a table": re.compile(r"\n *\|.*\|"),
    "bold text": re.compile(r"\*\*\w"),
    "a code block": re.compile("```"),
    "LaTeX math": re.compile(r"\\(?:[(\[]|frac|boxed)"),
    "a link": re.compile("://"),
    "several paragraphs": re.compile(r"\n\r?\n\S"),
    "an exclamation mark": re.compile("!"),
    "a question mark": re.compile(r"\?"),
}
_EMOJI = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]")
_UNFINISHED = "no closing punctuation"
_OF_RESULTS = re.compile(
    "correct|right|wrong|error|mistake|pass|fail|success|agree|match|verdict|predict|result|"
    "outcome|chosen|rejected|"
    "^(?:acc|accuracy|credit|ok|good|bad|win|won|loss|lost|hit|miss)$",
    re.IGNORECASE,
)
_DIMENSIONS = 30


def _tails(
    kind: str, places: Array, numbers: Array, low: Callable[[str], str], high: Callable[[str], str]
) -> Iterator[Candidate]:
    """The lowest values up to several cuts, and the highest."""
    known = numbers[np.isfinite(numbers)]
    for sign, describe in ((1, low), (-1, high)) if len(known) else ():
        cuts = np.unique(np.quantile(sign * known, _TAILS, method="inverted_cdf"))
        for cut, text in zip(cuts, short((sign * cuts + 0).tolist()), strict=True):
            yield Candidate(kind, describe(text), np.unique(places[sign * numbers <= cut]))


def of_column(name: str, column: Column, size: int) -> Iterator[Candidate]:
    places, numbers = np.array([place for place, _ in column], dtype=int), numbers_of(column)
    if numbers is not None and is_measure(numbers):
        groups = by_range(places, numbers) | by_range(places, numbers, 10)
    else:
        groups = by_value(column)
    present = np.unique(places)
    verb = "is" if len(present) == len(places) else "includes"
    yield from (Candidate("column", f"{name} {verb} {v}", each) for v, each in groups.items())
    if numbers is not None and len(groups) > 2:
        low, high = (lambda n: f"{name} is at most {n}"), (lambda n: f"{name} is at least {n}")
        yield from _tails("column", places, numbers, low, high)
    yield Candidate("column", f"{name} has no value", np.setdiff1d(np.arange(size), present))


def restates(name: str, column: Column, margins: Array, scores: Sequence[Array]) -> bool:
    """Whether it records this run's results, as a column of an imported file often does.

    A column may tell right from wrong exactly and be the cause, so its words must say so too.
    """
    right, wrong = margins > 0, margins < 0
    if (fewest := min(right.sum(), wrong.sum())) < FEWEST or not column:
        return False
    places, numbers = np.array([place for place, _ in column]), numbers_of(column)
    if numbers is not None and len(np.unique(places)) == len(places):
        own = (margins, np.abs(margins), *scores)
        if is_measure(numbers) and any(_follows(numbers, each[places]) for each in own):
            return True
        order = np.argsort(numbers)
        ends = np.flatnonzero(np.diff(numbers[order], append=np.inf) != 0)
        lead = np.cumsum((right * 1 - wrong)[places[order]])[ends]
        if min((right.sum() - lead).min(), (wrong.sum() + lead).min()) <= fewest / 20:
            return bool(_OF_RESULTS.search(name))
    groups = by_value(column) | {"none": np.setdiff1d(np.arange(len(right)), places)}
    value, members = max(groups.items(), key=lambda group: right[group[1]].sum())
    exceptions = right.sum() - right[members].sum() + wrong[members].sum()
    return bool(exceptions <= fewest / 20 and any(map(_OF_RESULTS.search, (name, value))))


def _follows(ours: Array, theirs: Array) -> bool:
    """Whether one nearly rises or falls with the other."""
    known = np.isfinite(ours + theirs)
    ranks = [np.searchsorted(np.sort(each[known]), each[known]) for each in (ours, theirs)]
    varied = known.sum() > FEWEST and all(each.any() for each in ranks)
    return bool(varied and abs(np.corrcoef(ranks)[0, 1]) > 0.95)


def of_lengths(prompt: Array, chosen: Array, rejected: Array) -> Iterator[Candidate]:
    """In characters. A side without a response has NaN."""
    everyone = np.arange(len(prompt))
    for side, ours, theirs in (("chosen", chosen, rejected), ("rejected", rejected, chosen)):
        longer, lead = f"the {side} response is", np.floor(ours - theirs)
        yield Candidate("length", f"{longer} longer", everyone[ours > theirs])
        for ratio in _RATIOS:
            inside = everyone[(ours > theirs) & (ours >= ratio * theirs)]
            yield Candidate("length", f"{longer} at least {ratio} times as long", inside)
        for cut in np.unique(np.quantile(np.nan_to_num(lead), 1 - _TAILS, method="higher")):
            if cut > 1:
                words = f"{longer} longer by at least {cut:,.0f} characters"
                yield Candidate("length", words, everyone[lead >= cut])
    gap, total = np.abs(chosen - rejected), np.fmax(chosen, rejected)
    yield Candidate("length", "the responses are equally long", everyone[gap == 0])
    yield Candidate("length", "the lengths are within 10%", everyone[gap <= total / 10])
    for subject, sizes in (("the prompt", prompt), ("the longer response", np.round(total))):
        low, high = (f"{subject} has at {end} {{}} characters".format for end in ("most", "least"))
        yield from _tails("length", everyone, sizes, low, high)


def words_of(text: str) -> set[str]:
    # Bytes are translated many times faster than a pattern finds words.
    words = set(text.lower().encode().translate(_SEPARATORS).decode().split())
    if wide := not text.isascii() and {word for word in words if not word.isascii()}:
        words = words - wide | set(chain.from_iterable(map(_WIDE_WORD.findall, wide)))
    return words


class Texts:
    """Gathers the items' traits, or `only` some: words, and kinds of formatting, whose names have
    a space."""

    def __init__(self, only: Set[str] | None = None) -> None:
        self._only = only
        self._formats = {n: p for n, p in _FORMATS.items() if only is None or n in only}
        self._places: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self.traits: dict[str, str] = {}
        """By the description of a candidate."""

    def _traits_of(self, texts: Sequence[str]) -> set[str]:
        text = "\n".join(["", *texts])
        may_have = self._only is None or any(map(text.lower().__contains__, self._only))
        traits = words_of(text) if may_have else set()
        traits.update(name for name, pattern in self._formats.items() if pattern.search(text))
        if not text.isascii() and _EMOJI.search(text):
            traits.add("an emoji")
        if any(each[-1:].isalnum() for each in texts):
            traits.add(_UNFINISHED)
        return traits if self._only is None else traits.intersection(self._only)

    def add(self, place: int, prompt: str, chosen: Sequence[str], rejected: Sequence[str]) -> None:
        good, bad = self._traits_of(chosen), self._traits_of(rejected)
        found = {"the prompt has": self._traits_of([prompt])}
        if chosen and rejected:
            found["only the chosen response has"] = good - bad
            found["only the rejected response has"] = bad - good
            found["both responses have"] = good & bad & _FORMATS.keys()
        else:
            found["the response has"] = good | bad
        for where, traits in found.items():
            places = self._places[where]
            for trait in traits:
                places[trait].append(place)

    def candidates(self) -> list[Candidate]:
        found = []
        for where, traits in self._places.items():
            for trait, places in traits.items():
                if len(places) >= 2 * FEWEST:
                    kind, name = ("formatting", trait) if " " in trait else ("word", f'"{trait}"')
                    self.traits[f"{where} {name}"] = trait
                    found.append(Candidate(kind, f"{where} {name}", np.array(places)))
        # A last word also leaves a text unfinished, and the word says more.
        return sorted(found, key=lambda c: (c.description.endswith(_UNFINISHED), *c[:2]))


def of_encodings(kind: str, vectors: Array, members: Sequence[Array]) -> Iterator[Candidate]:
    """Every branch of Ward's tree of the vectors, each of which stands for some items."""
    if len(vectors) < 2 * FEWEST:
        return
    points = vectors - vectors.mean(axis=0)
    points /= points.std(axis=0) + 1e-12  # a few of a model's dimensions dwarf the others
    points = points @ np.linalg.svd(points, full_matrices=False)[2][:_DIMENSIONS].T
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
    branches = [np.array([number]) for number in range(len(points))]
    for first, second, *_ in linkage(points, "ward"):
        branches.append(branch := np.append(branches[int(first)], branches[int(second)]))
        if FEWEST <= len(branch) <= len(points) * 0.6:
            central = branch[np.argsort(-points[branch] @ points[branch].mean(axis=0))[:3]]
            places = np.unique(np.concatenate([members[number] for number in branch]))
            typical = [int(members[number][0]) for number in central]
            yield Candidate(kind, f"a cluster of similar {kind}", places, typical)


def telling_words(inside: Collection[str], outside: Collection[str]) -> list[str]:
    """Those that most set the texts inside apart."""

    def shares(texts: Collection[str]) -> Mapping[str, float]:
        counts = Counter(chain.from_iterable(map(words_of, texts)))
        return {word: count / len(texts) for word, count in counts.items()}

    ours, theirs = shares(inside), shares(outside)
    lifts = {word: share / (theirs.get(word, 0) + 0.02) for word, share in ours.items()}
    least = max(0.05, 1.5 / len(inside))
    telling = [w for w in ours if lifts[w] > 3 and ours[w] >= least and not w.isdigit()]
    return sorted(telling, key=lambda word: (-ours[word] * np.log(lifts[word]), word))[:4]
