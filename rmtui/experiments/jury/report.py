"""What `rmtui jury` found, its JSON and its page."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from rmtui.analysis.intervals import Difference, Estimate
from rmtui.experiments.jury.analysis import METHODS
from rmtui.experiments.jury.figures import Abstention, SharedErrors
from rmtui.pages.model import Page, Plot, Point, Section, Series, Table
from rmtui.pages.wording import number, points, share
from rmtui.reports.comparison import difference_json, span
from rmtui.reports.marks import interval
from rmtui.reports.report import Report

AS_WELL = 0.005
"""A subset does as well as the jury if its accuracy is at most this much lower."""

_PAIRS_SHOWN = 10


@dataclass(frozen=True)
class MemberFigures:
    name: str
    accuracy: Estimate
    seconds: float | None
    weight: float | None
    """Of its standardised scores, averaged over the folds."""


@dataclass(frozen=True)
class Cheapest:
    members: list[str]
    accuracy: float
    difference: Difference
    cost: float
    """As a share of the whole jury's."""
    cost_in: str
    exhaustive: bool


@dataclass(frozen=True)
class JuryFigures:
    members: list[MemberFigures]
    best: str
    gain: Difference
    pairs: list[SharedErrors]
    all_wrong: float
    cheapest: Cheapest
    abstention: list[Abstention]

    def as_json(self) -> dict[str, Any]:
        cheapest = self.cheapest
        return {
            "members": [
                {"run": m.name, **_json(m.accuracy), "seconds": m.seconds, "weight": m.weight}
                for m in self.members
            ],
            "best_member": self.best,
            "gain": difference_json(self.gain),
            "overlap": {"all_wrong": self.all_wrong, "pairs": list(map(asdict, self.pairs))},
            "cheapest": asdict(cheapest) | {"difference": difference_json(cheapest.difference)},
            "abstention": [asdict(step) | _json(step.accuracy) for step in self.abstention],
        }


@dataclass(frozen=True)
class JuryReport:
    report: Report
    """That of the jury's run."""
    by: str
    figures: JuryFigures | None
    """None where no item has a label."""

    def as_json(self) -> dict[str, Any]:
        found = self.figures.as_json() if self.figures else {}
        return self.report.as_json() | {"by": self.by} | found

    def page(self) -> Page:
        page, found = self.report.page(), self.figures
        if found is None:
            return page
        abstaining = _abstaining(found, self.report.steps is not None)
        added = [_gain(found, self.by), _errors(found), _needed(found), abstaining]
        return replace(page, sections=[*page.sections, *added])


def _json(found: Estimate) -> dict[str, Any]:
    return {"n": found.n, "accuracy": found.value, "interval": [found.low, found.high]}


def _gain(found: JuryFigures, by: str) -> Section:
    gain = found.gain
    verdict = "a real gain" if gain.low > 0 else "a real loss" if gain.high < 0 else "within chance"
    words = (
        f"By {METHODS[by]}, the jury gains {points(gain.value)} points ({span(gain)}) over its "
        f"best member, {found.best}. That is {verdict}."
    )
    columns = {
        "member": [m.name for m in found.members],
        "accuracy": [f"{m.accuracy.value:.2%}" for m in found.members],
        "95% interval": [interval(m.accuracy) for m in found.members],
        "weight": [number(m.weight) for m in found.members],
        "seconds per item": [number(m.seconds) for m in found.members],
    }
    known = {title: cells for title, cells in columns.items() if set(cells) != {"-"}}
    table = Table(list(known), list(zip(*known.values(), strict=True)))
    return Section("Members", [words], [table])


def _errors(found: JuryFigures) -> Section:
    pairs = sorted(found.pairs, key=lambda pair: -(pair.overlap or 0))[:_PAIRS_SHOWN]
    words = [
        f"Every member is wrong on {share(found.all_wrong)} of the items. The overlap of two is "
        "the share of their errors that both make."
    ]
    if len(pairs) < len(found.pairs):
        words.append(f"These {len(pairs)} pairs overlap most. --json has all {len(found.pairs)}.")
    rows = [[*p.members, *map(share, (p.overlap, p.both_wrong, p.if_independent))] for p in pairs]
    header = ["member", "and", "overlap", "both wrong", "if independent"]
    return Section("Shared errors", words, [Table(header, rows, left=2)])


def _needed(found: JuryFigures) -> Section:
    subset, bar = found.cheapest, f"within {100 * AS_WELL:g} points of the jury"
    if len(subset.members) == len(found.members):
        words = [f"No cheaper subset comes {bar}."]
    else:
        words = [
            f"The cheapest subset {bar} is {', '.join(subset.members)}: {share(subset.accuracy)}, "
            f"or {points(subset.difference.value)} points ({span(subset.difference)}), with "
            f"{subset.cost:.0%} of the {subset.cost_in}. It was picked on these items, so confirm "
            "it on others."
        ]
    if not subset.exhaustive:
        words.append("Not every subset was tried: members were added one by one, the best first.")
    return Section("The members needed", words)


def _abstaining(found: JuryFigures, of_steps: bool) -> Section:
    steps = [(step.abstained, step.min_gap, step.accuracy) for step in found.abstention]
    rows = [
        [share(out), number(gap), f"{e.n:,}", share(e.value), interval(e)] for out, gap, e in steps
    ]
    table = Table(["abstains on", "least gap", "n", "accuracy", "95% interval"], rows, left=0)
    line = Series("the jury", [Point(out, e.value, e.low, e.high) for out, _, e in steps])
    axes = "share abstained on", "accuracy"
    plot = Plot(
        "Accuracy against abstention", *axes, [line], percent=True, repeats_table=True, main=True
    )
    words = "The jury abstains where its two highest scores are closest. Items are pooled."
    if of_steps:
        words = (
            "The jury abstains where a step that decides its verdict is closest to the threshold. "
            "It is right where it finds the first wrong step, or that there is none."
        )
    return Section("Abstaining", [words], [table], [plot])
