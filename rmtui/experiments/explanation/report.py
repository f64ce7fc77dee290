"""An explanation in words, as JSON and as a page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

from rmtui.experiments.explanation.effects import Effects, Explanation, Region, Span
from rmtui.items import Item
from rmtui.pages.model import Example, HeatMap, Page, Passage, Section, Shaded, Table
from rmtui.pages.printable import single_line
from rmtui.pages.wording import number

_LISTED = 6
_KEY = (
    "An effect is the score with a part less the score without it, so a part with + raises the "
    "score. Only effects that stand out from those of meaningless edits are coloured."
)


def signed(effect: float) -> str:
    """To three digits."""
    return f"{effect:+z,.0f}" if abs(effect) >= 100 else f"{effect:+z.3g}"


def _quoted(span: Span) -> str:
    text = single_line(span.text)
    return f'"{text}"' if len(text) <= 60 else f'"{text[:40]}…{text[-19:]}"'


def _strongest(spans: Sequence[Span]) -> list[Span]:
    return sorted((span for span in spans if span.clear), key=lambda span: -abs(span.effect))


def findings(effects: Effects) -> Iterator[str]:
    """What was found about one response, in sentences."""
    if strongest := _strongest(effects.finest) or _strongest(effects.spans):
        for verb, sign in (("lowers", -1), ("raises", 1)):
            if span := next((each for each in strongest if each.effect * sign > 0), None):
                yield f"{_quoted(span)} {verb} its score most ({signed(span.effect)})."
    elif effects.spans:
        yield (
            "The text's effects are too small to mean anything: none is above "
            f"{number(effects.span_floor)}, which a stray space could reach."
        )
    if (blind := effects.score_without_images) is not None:
        change = effects.score - blind
        is_small = abs(change) <= (effects.region_floor or 0)
        verdict = ", a change too small to mean anything" * is_small
        yield f"With no image it scores {number(blind)}{verdict}."
    if (top := max(effects.regions, key=lambda r: abs(r.effect), default=None)) and top.clear:
        left, upper, right, lower = top.box
        row, column = round(lower / (lower - upper)), round(right / (right - left))
        yield (
            f"The strongest region is in row {row}, column {column} of image {top.image + 1} "
            f"({signed(top.effect)})."
        )
    elif top:
        yield (
            "No region stands out: their effects are too small to mean anything, with none above "
            f"{number(effects.region_floor)}."
        )


def _shade(part: Span | Region, among: Sequence[Span | Region]) -> float:
    return part.effect / max(abs(each.effect) for each in among) if part.clear else 0


def _shaded(effects: Effects) -> Iterator[str | Shaded]:
    at, spans = 0, effects.finest
    for span in spans:
        yield effects.text[at : span.start]
        yield Shaded(span.text, signed(span.effect), _shade(span, spans))
        at = span.end
    yield effects.text[at:]


@dataclass(frozen=True)
class ExplanationReport:
    found: Explanation
    item: Item
    previews: Mapping[str, bytes | None]

    def as_json(self) -> dict[str, Any]:
        return asdict(self.found)

    def _name(self, effects: Effects) -> str:
        side = "chosen" if effects.position < self.item.n_chosen else "rejected"
        return f"{effects.position + 1}. {side if self.item.has_preference else 'response'}"

    def _maps(self, effects: Effects) -> Iterator[str | HeatMap]:
        for place, group in groupby(effects.regions, lambda region: region.image):
            # Figures that mean nothing stand in brackets, for those who cannot see the colours.
            cells = [
                Shaded(text if r.clear else f"({text})", "", _shade(r, effects.regions))
                for r in group
                for text in [signed(float(f"{r.effect:.2g}"))]
            ]
            side = math.isqrt(len(cells))
            rows = [cells[at : at + side] for at in range(0, len(cells), side)]
            yield f"\n\nRegions of image {place + 1}:\n"
            yield HeatMap(self.previews[self.item.images[place].key], rows)

    def _response(self, effects: Effects) -> Passage:
        label = f"{self._name(effects)}, score {number(effects.score)}"
        passage = Passage(label, [*_shaded(effects), *self._maps(effects)])
        if not self.item.has_preference:
            return passage
        return replace(passage, tone="good" if effects.position < self.item.n_chosen else "bad")

    def section(self) -> Section:
        responses = self.found.responses
        said = [f"{self._name(e)}: {text}" for e in responses if (text := " ".join(findings(e)))]
        rows = [
            [self._name(each), span.level, _quoted(span), signed(span.effect)]
            for each in responses
            for span in _strongest(each.spans)[:_LISTED]
        ]
        table = Table(["Response", "Part", "Text", "Effect"], rows, "The largest effects", left=3)
        prompt = [
            Passage(
                m.speaker, [p if isinstance(p, str) else self.previews[p.key] for p in m.written]
            )
            for m in self.item.prompt
        ]
        title = " · ".join(filter(None, [f"Row {self.item.row}", self.item.id]))
        return Section(
            f"What drives the scores of row {self.item.row}",
            [*said, *self.found.notes, _KEY],
            [table] if rows else [],
            examples=[Example(title, prompt, list(map(self._response, responses)))],
        )

    def page(self) -> Page:
        return Page(self.found.run, "", [self.section()])
