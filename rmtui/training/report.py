"""What a training found, as figures, as JSON and as a page."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rmtui.analysis.intervals import Mean, accuracy_difference, proportion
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
    """`accuracy` follows the plain rules. `lead` is the trained model's, on the same items."""

    n: int
    accuracy: float
    interval: tuple[float, float]
    pair_accuracy: float
    lead: Mean | None
    run: str | None


def figures_of(
    items: Sequence[Item], scores: Scores, trained: Scores | None = None, run: str | None = None
) -> ScorerFigures:
    """Over the items whose rows are in `scores`. An item with None counts as wrong."""
    items = [item for item in items if item.row in scores]
    clusters = [item.cluster for item in items]
    credits = [plain_credit(scores[item.row], item.n_chosen) for item in items]
    scored = {item.row: merits(item) for item in items if scores[item.row]}
    pairs = for_each_prompt(
        pair_accuracy, [scores[row] or () for row in scored], [*scored.values()]
    )
    lead = None
    if trained is not None:
        ahead = [plain_credit(trained[item.row], item.n_chosen) for item in items]
        gap = accuracy_difference([a - b for a, b in zip(ahead, credits, strict=True)], clusters)
        lead = Mean(gap.value, *((gap.low, gap.high) if gap.clusters > 1 else (None, None)))
    found = proportion(credits, clusters)
    in_pairs = sum(value or 0 for value in pairs) / len(items)
    return ScorerFigures(len(items), found.value, (found.low, found.high), in_pairs, lead, run)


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
    """What every training reports. The first of `scorers` is the trained model."""

    bundle: Path
    failed: int
    scorers: Mapping[str, ScorerFigures]
    subsets: Mapping[str, ScorerFigures]
    notes: Sequence[str]

    def as_json(self) -> dict[str, Any]:
        found = {k: str(v) if isinstance(v, Path) else v for k, v in asdict(self).items()}
        accuracy = next(iter(self.scorers.values())).accuracy
        return {"accuracy": accuracy, "standings": found.pop("scorers"), **found}

    def comparison(self, summary: Sequence[str], titles: Mapping[str, str]) -> Section:
        tables = [_table("scorer, held out", {titles[name]: f for name, f in self.scorers.items()})]
        if len(self.subsets) > 1:
            tables.append(_table("subset, held out", self.subsets))
        unclear = [name for name, f in self.scorers.items() if f.lead and (f.lead.low or 0) <= 0]
        doubts = []
        if rivals := "; ".join(titles[name] for name in unclear if name != "swapped"):
            doubts.append(f"The trained model is not clearly ahead of: {rivals}.")
        if "swapped" in unclear:
            doubts.append("Wrong images do not clearly hurt it, so it may judge by text alone.")
        return Section("", [*summary, *doubts, *self.notes], tables)


@dataclass(frozen=True)
class HeadReport(TrainingReport):
    head: str
    setting: str
    folds: int
    groups: int
    items: Sequence[ItemScores]

    def page(self) -> Page:
        summary = (
            f"The {self.head} head ({self.setting}) learnt from "
            f"{counted(len(self.items), 'item')} on {self.groups:,} distinct images or prompts. "
            f"Held-out figures come from {self.folds} other heads, each trained without one fold."
        )
        return Page(f"Trained: {self.bundle}", "", [self.comparison([summary], TITLES)])


def _table(first: str, named: Mapping[str, ScorerFigures]) -> Table:
    figures = named.values()
    accuracies = [share(each.accuracy) for each in figures]
    columns = [
        [first, *named],
        ["items", *(f"{each.n:,}" for each in figures)],
        ["accuracy", *accuracies],
        ["95% interval", *(between(each.interval, share) for each in figures)],
    ]
    # On pairs the two accuracies are the same figure.
    if (in_pairs := [share(each.pair_accuracy) for each in figures]) != accuracies:
        columns.append(["in pairs", *in_pairs])
    if any(leads := [each.lead for each in figures]):
        columns.append(["training's lead", *(points(m.value) if m else "-" for m in leads)])
        ends = ((m.low, m.high) if m else None for m in leads)
        columns.append(["95% interval", *(between(each, points) for each in ends)])
    header, *rows = map(list, zip(*columns, strict=True))
    return Table(header, rows)
