"""What a training found, as figures, as JSON and as a page."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rmtui.analysis.differences import accuracy_difference
from rmtui.analysis.intervals import Mean, proportion
from rmtui.analysis.metrics import pair_accuracy
from rmtui.analysis.preferences import merits
from rmtui.analysis.ranking import for_each_prompt
from rmtui.analysis.rules.plain import plain_credit
from rmtui.items import Item
from rmtui.pages.model import Page, Section, Table
from rmtui.pages.wording import between, counted, points, share

Scores = Mapping[int, Sequence[float] | None]
"""By row. None for an item that got no scores."""

TITLES = {
    "head": "trained head, held out",
    "swapped": "trained head, held out, wrong images",
    "rating": "untrained, pointwise",
    "judge": "untrained, pairwise",
    "shorter": "always the shorter",
    "longer": "always the longer",
}


@dataclass(frozen=True)
class ScorerFigures:
    """`accuracy` follows the plain rules. `lead` is the head's over it, on the same items."""

    n: int
    accuracy: float
    interval: tuple[float, float]
    pair_accuracy: float
    lead: Mean | None
    run: str | None


def figures_of(
    items: Sequence[Item], scores: Scores, head: Scores | None = None, run: str | None = None
) -> ScorerFigures:
    """Over the items that `scores` names. One without scores earns nothing."""
    items = [item for item in items if item.row in scores]
    clusters = [item.cluster for item in items]
    credits = [plain_credit(scores[item.row], item.n_chosen) for item in items]
    scored = {item.row: merits(item) for item in items if scores[item.row]}
    pairs = for_each_prompt(
        pair_accuracy, [scores[row] or () for row in scored], [*scored.values()]
    )
    lead = None
    if head is not None:
        ahead = [plain_credit(head[item.row], item.n_chosen) for item in items]
        gap = accuracy_difference([a - b for a, b in zip(ahead, credits, strict=True)], clusters)
        lead = Mean(gap.value, *((gap.low, gap.high) if gap.clusters > 1 else (None, None)))
    found = proportion(credits, clusters)
    in_pairs = sum(value or 0 for value in pairs) / len(items)
    return ScorerFigures(len(items), found.value, (found.low, found.high), in_pairs, lead, run)


def length_figures(items: Sequence[Item], head: Scores) -> dict[str, ScorerFigures]:
    return {
        name: figures_of(items, {i.row: [sign * n for n in i.lengths] for i in items}, head)
        for name, sign in (("shorter", -1.0), ("longer", 1.0))
    }


def subset_figures(items: Sequence[Item], scores: Scores) -> dict[str, ScorerFigures]:
    return {
        name: figures_of([item for item in items if item.subset == name], scores)
        for name in sorted({item.subset for item in items})
    }


@dataclass(frozen=True)
class ItemScores:
    """`scores` come from the bundle's head, `held_out` from the one that lacked this fold."""

    row: int
    fold: int
    scores: Sequence[float]
    held_out: Sequence[float]


@dataclass(frozen=True)
class TrainingReport:
    bundle: Path
    head: str
    setting: str
    folds: int
    groups: int
    failed: int
    standings: Mapping[str, ScorerFigures]
    subsets: Mapping[str, ScorerFigures]
    notes: Sequence[str]
    items: Sequence[ItemScores]

    def as_json(self) -> dict[str, Any]:
        accuracy = self.standings["head"].accuracy
        return {"accuracy": accuracy, **asdict(self), "bundle": str(self.bundle)}

    def page(self) -> Page:
        summary = (
            f"The {self.head} head ({self.setting}) learnt from "
            f"{counted(len(self.items), 'item')} on {self.groups:,} distinct images or prompts. "
            f"Held-out figures come from {self.folds} other heads, each trained without one fold."
        )
        named = {TITLES[name]: own for name, own in self.standings.items()}
        tables = [standings_table(named, "scorer")]
        if len(self.subsets) > 1:
            tables.append(standings_table(self.subsets, "subset, held out"))
        paragraphs = [summary, *findings(self.standings, TITLES, "head"), *self.notes]
        return Page(f"Trained: {self.bundle}", "", [Section("", paragraphs, tables)])


def standings_table(
    standings: Mapping[str, ScorerFigures], first: str, leader: str = "head"
) -> Table:
    interval = "95% interval"
    header = [first, "items", "accuracy", interval, "in pairs", f"{leader}'s lead", interval]
    rows = [
        [
            name,
            f"{own.n:,}",
            share(own.accuracy),
            between(own.interval, share),
            share(own.pair_accuracy),
            points(own.lead.value if own.lead else None),
            between((own.lead.low, own.lead.high) if own.lead else None, points),
        ]
        for name, own in standings.items()
    ]
    shown = [0, 1, 2, 3]
    # On pairs the two accuracies are the same figure.
    if any(row[2] != row[4] for row in rows):
        shown.append(4)
    if any(own.lead for own in standings.values()):
        shown += [5, 6]
    return Table([header[n] for n in shown], [[row[n] for n in shown] for row in rows])


def findings(
    standings: Mapping[str, ScorerFigures], titles: Mapping[str, str], leader: str
) -> list[str]:
    unclear = [name for name, own in standings.items() if own.lead and not (own.lead.low or 0) > 0]
    found = []
    if rivals := [titles[name] for name in unclear if name != "swapped"]:
        found.append(f"The {leader} is not clearly ahead of: {'; '.join(rivals)}.")
    if "swapped" in unclear:
        found.append("It does about as well with the wrong images, so it may judge by text alone.")
    return found
