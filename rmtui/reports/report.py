"""What a report holds, its JSON and its page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rmtui.analysis.calibration import Calibration
from rmtui.analysis.criteria import CriterionFigures
from rmtui.analysis.harnesses import HarnessAccuracy, StateCounts
from rmtui.analysis.judges import Position, ValidMass
from rmtui.analysis.labels import Annotators, Separation
from rmtui.analysis.rules.registry import RULES
from rmtui.analysis.rules.terms import Published
from rmtui.items import Work
from rmtui.pages.model import NextStep, Page, Repeat, Section
from rmtui.reports.grouping import Grouping
from rmtui.reports.marks import Group, group_json
from rmtui.reports.quantisation import Quantisation
from rmtui.reports.steps import StepFindings
from rmtui.runs.caveats import Outcome
from rmtui.runs.kinds import kind_of
from rmtui.runs.repeating import repeat_of
from rmtui.store.runs import Run

if TYPE_CHECKING:
    from rmtui.training.policy.report import OptimisationReport


@dataclass(frozen=True)
class Report:
    run: Run
    rules: str
    total: Group | None
    """The items pooled. None while no labelled item counts."""
    overall: Group | None
    """The items weighted as the benchmark's own total weights them."""
    plain_accuracy: float | None
    """Under the plain rules, as a run's progress and the view `outcomes` show it."""
    groups: dict[str, Group]
    dropped_groups: dict[str, int]
    """Groups of which the rules dropped every item, with their sizes."""
    breakdowns: dict[str, dict[str, Group]]
    """Other ways to divide the items: `subsets`, where they are not the groups, `error_types`."""
    partial: str | None
    """Why this is not the whole benchmark, or under plain rules the whole data set."""
    published: list[Published]
    counts: dict[str, int]
    treated: dict[str, StateCounts]
    harnesses: list[HarnessAccuracy]
    calibration: Calibration | None
    position: Position | None
    valid_mass: ValidMass | None
    answers: dict[str, int]
    by_votes: dict[int, float]
    """Accuracy from the first K votes of each order."""
    mean_scores: dict[str, float]
    """Only for scores on an absolute scale."""
    work: Work
    warnings: list[str]
    quantisation: Quantisation | None = None
    verification: Outcome | None = None
    against_length: int | None = None
    """1 if the headline is clearly above the better length baseline's, -1 if clearly below."""
    finding: str = ""
    next_step: NextStep | None = None
    criteria: Sequence[CriterionFigures] = ()
    annotators: Annotators | None = None
    separation: Separation | None = None
    steps: StepFindings | None = None
    optimisation: OptimisationReport | None = None
    """The rest is then about the first policy's responses, with gold as their label."""
    by: Grouping | None = None
    sections: Sequence[Section] = ()

    @property
    def accuracy(self) -> float | None:
        return self.total.accuracy.value if self.total else None

    @property
    def headline(self) -> float | None:
        return self.overall.accuracy.value if self.overall else None

    @property
    def macro(self) -> float | None:
        names = RULES[self.rules].own_groups(self.groups)
        return fmean(self.groups[name].accuracy.value for name in names) if names else None

    @cached_property
    def repeat(self) -> Repeat:
        return repeat_of(self.run, self.rules, by=self.by and self.by.field)

    def page(self) -> Page:
        run, step, finding = self.run, self.next_step, self.finding
        if step:
            finding += f" {step.reason}: the command is at the end."
        subject = f"{run.model}, {kind_of(run).origin(run)}; {run.data}; {self.rules} rules"
        return Page(
            run.name,
            subject,
            self.sections,
            self.warnings,
            finding=finding,
            next_step=step,
            repeats=[self.repeat],
        )

    def as_json(self) -> dict[str, Any]:
        doubt = self.quantisation
        overall = group_json(self.overall)
        empty = {name: group_json(None) | {"dropped": n} for name, n in self.dropped_groups.items()}
        groups = {name: group_json(group) for name, group in self.groups.items()} | empty
        return {
            "run": self.run.name,
            "model": self.run.model,
            "kind": self.run.kind,
            "device": self.run.device,
            "status": self.run.status,
            "data": self.run.data,
            "rules": self.rules,
            **group_json(self.total),
            "dropped": self.counts["dropped"],
            "headline": self.headline,
            "headline_interval": overall["interval"],
            "headline_baselines": overall["baselines"],
            "parts": overall["parts"],
            "macro": self.macro,
            "plain_accuracy": self.plain_accuracy,
            "partial": self.partial is not None,
            "stopped": self.run.settings.get("stopped"),
            "by": self.by.field if self.by else None,
            "groups": self.by.as_json() if self.by else groups,
            "breakdowns": {
                kind: {name: group_json(group) for name, group in groups.items()}
                for kind, groups in self.breakdowns.items()
            },
            "counts": self.counts,
            "reviews": self.run.reviews.as_json(),
            "treated": {state: asdict(found) for state, found in self.treated.items()},
            "harnesses": [asdict(treatment) for treatment in self.harnesses],
            "published": [_published_json(entry) for entry in self.published],
            "calibration": asdict(self.calibration) if self.calibration else None,
            "position": asdict(self.position) if self.position else None,
            "valid_mass": asdict(self.valid_mass) if self.valid_mass else None,
            "answers": self.answers,
            "votes": [{"k": k, "accuracy": value} for k, value in self.by_votes.items()],
            "mean_scores": self.mean_scores,
            "annotators": asdict(self.annotators) if self.annotators else None,
            "separation": asdict(self.separation) if self.separation else None,
            "criteria": [asdict(figures) for figures in self.criteria],
            "steps": self.steps.as_json() if self.steps else None,
            "optimisation": self.optimisation.as_json() if self.optimisation else None,
            "verification": self.verification,
            "quantisation": doubt.as_json() if doubt else None,
            "work": asdict(self.work) | {"refined": doubt.refined if doubt else 0},
            "warnings": self.warnings,
            "finding": self.finding,
            "repeat": self.repeat.as_json(),
            "next": asdict(self.next_step) if self.next_step else None,
        }


def _published_json(entry: Published) -> dict[str, Any]:
    return {
        "model": entry.model,
        "headline": round(entry.headline / 100, 4),
        "groups": {name: round(value / 100, 4) for name, value in entry.groups.items()},
        "source": entry.source,
    }
