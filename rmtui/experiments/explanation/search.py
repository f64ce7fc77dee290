"""Scores an item without each of its parts, from the large to the small, within a budget.

The budget counts the tokens that are evaluated. A variant shares all that comes before its edit
with the original, so a late span is cheaper than an early one.
"""

import math
import statistics
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from rmtui.data.images import open_image
from rmtui.errors import EngineError
from rmtui.experiments.explanation.effects import Effects, Level, Region, Span
from rmtui.experiments.explanation.regions import grid, painted, trimmed, with_images
from rmtui.experiments.explanation.spans import Editable, Range, grouped, telling_words
from rmtui.items import Content, Image, Item
from rmtui.runs.loaded import LoadedScorer

BUDGET, BUDGET_BESIDE_IMAGES = 22, 14
"""For the text: times the tokens that scoring the item cold takes."""
MOST_SPANS = 200
"""To a response, for the scorers that count no tokens."""
SIDE, MOST_REGIONS = 4, 18
"""Of one image's grid; and of all the images that one response is scored with."""

_FEW = 8
"""This many parts are left out singly, even if that leaves little for their own parts."""
_CONTROLS = 4
_ROUNDING = 1e-4

Step = tuple[str, int, int]
"""A stage, and how much of how much is done."""


@dataclass(frozen=True)
class _Pinned(Item):
    """The orders in which a judge sees three responses or more follow their hashes. With the
    original's, a variant is shown in the same places, so a taste for one passes for no effect."""

    hashes: tuple[str, ...] = ()

    @cached_property
    def response_hashes(self) -> tuple[str, ...]:
        return self.hashes


@dataclass(frozen=True)
class _Part:
    """Neighbouring sentences or words of the response at `position`."""

    position: int
    units: Sequence[Range]
    of_words: bool = False

    @property
    def range(self) -> Range:
        return self.units[0][0], self.units[-1][1]

    @property
    def level(self) -> Level:
        if self.of_words:
            return "phrase" if self.units[1:] else "word"
        return "passage" if self.units[1:] else "sentence"


def _floor(score: float, controls: Sequence[float]) -> float:
    """Twice the root mean square effect of meaningless edits, which holds the engine's noise."""
    noise = math.hypot(*controls) / math.sqrt(len(controls) or 1)
    return max(2 * noise, _ROUNDING * max(abs(score), 1))


class Search:
    """Making one scores the item. Each step of `text` and `images` is one call of the scorer."""

    def __init__(self, item: Item, scorer: LoadedScorer) -> None:
        self._scorer = scorer
        self._item = item
        if scorer.compares:
            fields = {name: getattr(item, name) for name in Item.__dataclass_fields__}
            self._item = _Pinned(**fields, hashes=item.response_hashes)
        self._texts = list(map(Editable, item.responses))
        self._spans: list[list[Span]] = [[] for _ in self._texts]
        self._regions: list[list[Region]] = [[] for _ in self._texts]
        self._respaced: list[float] = []
        self._trimmed: list[float] = []
        self._blind: Sequence[float] | None = None
        self._rate = 1.0
        """Tokens spent for each that was expected: more where a model writes or cannot share."""
        self.unsplit: list[Span | None] = []
        """What the budget had no room to look into. None is a whole response."""
        self.unscored: list[str] = []
        """Why each variant that has no score has none."""
        self.images_left = 0
        before, spent = scorer.work, self._spent
        (result,) = scorer.results([self._item])
        if result.scores is None:
            raise EngineError(f"The item has no score now ({result.status}). {result.detail or ''}")
        self.scores, self._inputs, after = result.scores, result.inputs, scorer.work
        cold = after.tokens_requested - before.tokens_requested
        cold += after.tokens_generated - before.tokens_generated
        self._trunk = self._spent - spent
        """What each call spends on the original, since the engine keeps nothing between calls."""
        self._sees = bool(item.images) and scorer.about.needs_images
        self._limit = self._spent + cold * (BUDGET_BESIDE_IMAGES if self._sees else BUDGET)

    @property
    def _spent(self) -> int:
        return self._scorer.work.tokens_evaluated + self._scorer.work.tokens_generated

    @property
    def effects(self) -> list[Effects]:
        return [self._effects(position) for position in range(len(self._texts))]

    def _effects(self, position: int) -> Effects:
        score, spans, regions = (
            self.scores[position],
            self._spans[position],
            self._regions[position],
        )
        low = _floor(score, self._respaced)
        # One control is too few. Most regions hold nothing that matters, so their median helps:
        # of normal noise, three times the median size is two standard deviations.
        usual = statistics.median([abs(region.effect) for region in regions] or [0])
        high = max(_floor(score, self._trimmed), 3 * usual)
        return Effects(
            position,
            self._texts[position].text,
            score,
            [replace(span, clear=abs(span.effect) > low) for span in spans],
            [replace(region, clear=abs(region.effect) > high) for region in regions],
            self._blind[position] if self._blind else None,
            low if spans else None,
            high if regions else None,
        )

    def _drops(self, variants: Sequence[tuple[Item, Sequence[int]]]) -> list[dict[int, float]]:
        """For each variant, how far it lowers the scores at its positions, if it has any."""
        shown = [range(len(self.scores)) if self._scorer.compares else at for _, at in variants]
        items = [
            replace(_narrowed(item, places), row=number)
            for number, ((item, _), places) in enumerate(zip(variants, shown, strict=True))
        ]
        found = []
        for (_, at), places, result in zip(
            variants, shown, self._scorer.results(items), strict=True
        ):
            scores = dict(zip(places, result.scores or (), strict=False))
            found.append({p: self.scores[p] - scores[p] for p in at if scores})
            if not scores:
                self.unscored.append(result.detail or f"Its status is {result.status}.")
        return found

    def _edited(self, position: int, response: Content) -> tuple[Item, Sequence[int]]:
        responses = (response if n == position else r for n, r in enumerate(self._item.responses))
        return replace(self._item, responses=tuple(responses)), [position]

    def _price(self, position: int, start: int) -> float:
        """The tokens from an edit to the end of each text that shows its response."""
        opening, tokens = self._texts[position].text.strip()[:80], 0.0
        for given in (each for each in self._inputs if position in each.shown):
            rest = 1 - (max(given.text.find(opening), 0) + start) / (len(given.text) or 1)
            tokens += max(rest * (given.tokens - given.image_tokens), 1)
        return tokens

    def _cost(self, parts: Iterable[_Part]) -> float:
        return self._rate * sum(self._price(part.position, part.range[0]) for part in parts)

    def _split(self, part: _Part, allowance: float) -> list[_Part]:
        """Into its sentences or words, or into groups of them if the allowance is too small."""

        def groups(count: int) -> list[_Part]:
            return [replace(part, units=units) for units in grouped(part.units, count)]

        count, room = len(part.units), MOST_SPANS - len(self._spans[part.position])
        # Sentences leave half for their words.
        share = allowance if part.of_words else allowance / 2
        if count > _FEW and (count > room / 2 or self._cost(groups(count)) > share):
            count = math.ceil(math.sqrt(count))
        count = min(count, room)
        while count > 1 and self._cost(groups(count)) > allowance:
            count -= 1
        return groups(count) if count > 1 or len(part.units) == count else []

    def _opened(self, part: _Part) -> _Part:
        """A sentence as its words."""
        if part.level != "sentence":
            return part
        text = self._texts[part.position].text
        return _Part(part.position, telling_words(text, *part.range), of_words=True)

    def text(self) -> Iterator[Step]:
        wholes = [_Part(n, each.sentences) for n, each in enumerate(self._texts) if each.sentences]
        wholes = [each if each.units else w for w in wholes for each in [self._opened(w)]]
        if not wholes:
            return
        shares = [(wholes[n % len(wholes)].position, n / _CONTROLS + 0.1) for n in range(_CONTROLS)]
        spaced = ((position, self._texts[position].respaced(at)) for position, at in shares)
        controls = [self._edited(position, response) for position, response in spaced if response]
        reserved = sum(self._price(p, int(at * len(self._texts[p].text))) for p, at in shares)
        turn: Mapping[int, tuple[Span | None, _Part]] = {w.position: (None, w) for w in wholes}
        waiting: list[tuple[Span, _Part]] = []
        start, tried = self._spent, 0
        yield "Leaving out text", 0, sum(len(whole.units) for whole in wholes)
        while turn:
            left, parts = self._limit - self._spent - self._trunk - reserved, list[_Part]()
            for done, (span, whole) in enumerate(turn.values()):
                split = self._split(whole, (left - self._cost(parts)) / (len(turn) - done))
                parts += split
                self.unsplit += [] if split else [span]
            if parts:
                waiting += self._leave_out(parts, controls, reserved)
                controls, reserved, tried = [], 0, tried + len(parts)
                # As many as the budget would buy at this price. The search may end sooner.
                total = tried * (self._limit - start) // (self._spent - start or 1)
                yield "Leaving out text", tried, max(total, tried + 1)
            turn = self._next(waiting)
        yield "Leaving out text", tried, tried

    def _leave_out(
        self, parts: Sequence[_Part], controls: Sequence[tuple[Item, Sequence[int]]], more: float
    ) -> list[tuple[Span, _Part]]:
        """Returns those that have parts of their own. `more` is the price of the controls."""
        variants = [
            self._edited(p.position, self._texts[p.position].without(*p.range)) for p in parts
        ]
        before, expected = self._spent, self._cost(parts) / self._rate + more
        drops = self._drops([*variants, *controls])
        self._rate = max((self._spent - before - self._trunk) / (expected or 1), 1)
        self._respaced += [drop for each in drops[len(parts) :] for drop in each.values()]
        found = []
        for part, drop in zip(parts, drops, strict=False):
            (start, end), position = part.range, part.position
            if drop:
                text = self._texts[position].text[start:end]
                self._spans[position].append(
                    span := Span(text, start, end, drop[position], part.level)
                )
                found.append((span, self._opened(part)))
        return [(span, part) for span, part in found if part.units[1:]]

    def _next(self, waiting: list[tuple[Span, _Part]]) -> dict[int, tuple[Span, _Part]]:
        """Takes each response's strongest part out of `waiting`, if it is worth looking into.

        Words can cancel each other, so each response is first followed down to some of its words.
        """
        has_words = [any(span.level == "word" for span in spans) for spans in self._spans]

        def rank(each: tuple[Span, _Part]) -> tuple[int, float]:
            span, part = each
            depth = 0 if has_words[part.position] else get_args(Level).index(span.level)
            return depth, abs(span.effect)

        turn = {}
        for span, part in sorted(waiting, key=rank, reverse=True):
            position = part.position
            matters = abs(span.effect) > _floor(self.scores[position], self._respaced)
            if position not in turn and (matters or not has_words[position]):
                turn[position] = span, part
                waiting.remove((span, part))
        return turn

    def images(self) -> Generator[Step, None, None]:
        item, everyone = self._item, range(len(self._texts))
        if not self._sees:
            return
        owners = [n for n, r in enumerate(item.responses) for p in r if isinstance(p, Image)]
        asked = len(item.images) - len(owners)
        seers = [*[everyone] * asked, *([owner] for owner in owners)]
        # A variant of a response's own image leaves the other responses out, unless it is judged.
        load = asked + len(owners) / (1 if self._scorer.compares else len(everyone))
        boxes = grid(max(min(SIDE, math.isqrt(int(MOST_REGIONS / load))), 1))
        count = min(len(seers), int(len(seers) * MOST_REGIONS / load))
        self.images_left, total = len(seers) - count, count * len(boxes) + 2
        yield "Leaving out regions", 0, total
        # Some models score nothing without an image, which is no variant's fault.
        self._blind = self._scorer.results([item.without_images()])[0].scores
        yield "Leaving out regions", 1, total
        with TemporaryDirectory(prefix="rmtui-") as name:
            folder = Path(name)
            cut = {n: trimmed(open_image(image)) for n, image in enumerate(item.images[:count])}
            self._trimmed += self._drops([(with_images(item, cut, folder), everyone)])[0].values()
            yield "Leaving out regions", (done := 2), total
            for place, (image, seen) in enumerate(zip(item.images[:count], seers, strict=False)):
                pixels = open_image(image)
                for box in boxes:
                    drops = dict.fromkeys(seen, 0.0)
                    if covered := painted(pixels, box):
                        (drops,) = self._drops(
                            [(with_images(item, {place: covered}, folder), seen)]
                        )
                    for position, drop in drops.items():
                        self._regions[position].append(Region(place, box, drop))
                    yield "Leaving out regions", (done := done + 1), total


def _narrowed(item: Item, positions: Sequence[int]) -> Item:
    """With these responses alone: all of them, or one."""
    if len(positions) == len(item.responses):
        return item
    (position,) = positions
    item, alone = item.showing(positions), (item.responses[position],)
    return replace(item, responses=alone, n_chosen=0, source_positions=(0,), gold=None)
