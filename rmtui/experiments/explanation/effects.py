"""What an explanation holds. An effect is the score with a part less the score without it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from rmtui.events import Progress

Level = Literal["passage", "sentence", "phrase", "word"]


@dataclass(frozen=True)
class Span:
    """`text` is `[start:end]` of its response's. A span lies within one of an earlier level."""

    text: str
    start: int
    end: int
    effect: float
    level: Level
    clear: bool = False
    """Its effect is large enough to mean something."""


@dataclass(frozen=True)
class Region:
    """`image` is a place in `Item.images`, and `box` is left, top, right, bottom, in fractions."""

    image: int
    box: Sequence[float]
    effect: float
    clear: bool = False


@dataclass(frozen=True)
class Effects:
    """Of one response. `text` is `text_of(response)`."""

    position: int
    text: str
    score: float
    spans: Sequence[Span] = ()
    regions: Sequence[Region] = ()
    score_without_images: float | None = None
    span_floor: float | None = None
    region_floor: float | None = None
    """Effects up to these sizes are not `clear`."""

    @property
    def finest(self) -> list[Span]:
        """The spans that hold no other, in the text's order: those to colour."""
        spans = sorted(self.spans, key=lambda span: (span.start, -span.end))
        after = [*(span.start for span in spans[1:]), len(self.text)]
        return [span for span, start in zip(spans, after, strict=False) if span.end <= start]


@dataclass(frozen=True)
class Explanation:
    run: str
    row: int
    responses: Sequence[Effects]
    notes: Sequence[str] = ()
    """Sentences on what means nothing, and on what was left out."""


@dataclass(frozen=True)
class Grown(Progress):
    """Progress, with all that is known so far."""

    explanation: Explanation = field(kw_only=True)
