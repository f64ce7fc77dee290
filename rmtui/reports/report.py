"""What a report holds, its JSON and its page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rmtui.analysis.calibration import Calibration
from rmtui.analysis.criteria import CriterionFigures
from rmtui.analysis.harnesses import Treatment
from rmtui.analysis.judges import Position, ValidMass
from rmtui.analysis.labels import Annotators, Separation
from rmtui.analysis.rules.registry import RULES
from rmtui.analysis.rules.terms import Published
from rmtui.analysis.states import Treated
from rmtui.items import Work
from rmtui.pages.model import NextStep, Page, Section, Table
from rmtui.pages.wording import counted, share
from rmtui.reports.criteria import criteria_section
from rmtui.reports.labels import annotators_section, separation_section
from rmtui.reports.marks import Group, group_json
from rmtui.reports.quantisation import QuantisationDoubt
from rmtui.reports.sections import (
    beside_published,
    group_plot,
    group_table,
    interval,
    lost_answers,
    reliability,
    under_harnesses,
)
from rmtui.reports.steps import StepFindings, quantised_section, score_section
from rmtui.runs.caveats import Outcome
from rmtui.store.runs import Run

if TYPE_CHECKING:
    from rmtui.policies.optimisation_report import OptimisationReport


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
    treated: dict[str, Treated]
    harnesses: list[Treatment]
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
    quantisation: QuantisationDoubt | None = None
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

    @property
    def is_reviewed(self) -> bool:
        """It follows the reviewers' labels."""
        return "confirmed_by_review" in self.counts

    def page(self) -> Page:
        run = self.run
        sections = list(self.optimisation.page().sections if self.optimisation else ())
        if self.total and self.overall:
            sections.append(_accuracy(self, self.total, self.overall))
        if self.separation:
            sections.append(separation_section(self.separation))
        if self.annotators:
            sections.append(annotators_section(self.annotators))
        if self.steps:
            sections.append(self.steps.section(self.overall))
        if self.treated or any(self.counts.values()):
            sections.append(lost_answers(self.counts, self.treated))
        if self.criteria:
            sections.append(criteria_section(self.criteria))
        if self.quantisation and RULES[self.rules].figure:
            sections.append(quantised_section(self.quantisation.quant))
        elif self.quantisation:
            sections.append(self.quantisation.section(self.headline, run.done))
        if self.harnesses:
            sections.append(under_harnesses(self.harnesses))
        if self.published and self.headline is not None:
            sections.append(beside_published(self.published, run.name, self.headline, self.groups))
        if self.calibration:
            sections.append(reliability(self.calibration, fitted=self.run.kind == "implicit"))
        if lines := [*_answers(self), *_work(self)]:
            sections.append(Section("The model", lines))
        how = "imported" if run.is_imported else f"as {run.kind} on {run.device}"
        if run.is_jury:
            how = f"from {', '.join(run.settings['jury']['members'])}"
        subject = f"{run.model}, {how}; {run.data}; {self.rules} rules"
        return Page(
            run.name,
            subject,
            sections,
            self.warnings,
            finding=self.finding,
            next_step=self.next_step,
        )

    def as_json(self) -> dict[str, Any]:
        doubt = self.quantisation
        overall = group_json(self.overall)
        empty = {name: group_json(None) | {"dropped": n} for name, n in self.dropped_groups.items()}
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
            "groups": {name: group_json(group) for name, group in self.groups.items()} | empty,
            "breakdowns": {
                kind: {name: group_json(group) for name, group in groups.items()}
                for kind, groups in self.breakdowns.items()
            },
            "counts": self.counts,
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
            "next": asdict(self.next_step) if self.next_step else None,
        }


def _published_json(entry: Published) -> dict[str, Any]:
    return {
        "model": entry.model,
        "headline": round(entry.headline / 100, 4),
        "groups": {name: round(value / 100, 4) for name, value in entry.groups.items()},
        "source": entry.source,
    }


def _accuracy(report: Report, total: Group, overall: Group) -> Section:
    rules = RULES[report.rules]
    kind = "group" if "subsets" in report.breakdowns else "subset"
    several = len(report.groups) > 1
    groups = list(report.groups.items())
    if several:
        if rules.headline == "macro":
            groups.append(("macro", overall))
        groups.append(("pooled", total))
    table = group_table(kind, groups)
    if several and rules.headline == "pooled":
        macro = [share(report.macro) if title == "accuracy" else "" for title in table.header[1:]]
        table = Table(table.header, [*table.rows[:-1], ["macro", *macro], table.rows[-1]])
    tables = [table]
    for name, found in report.breakdowns.items():
        if found:
            tables.append(
                group_table(name.replace("_", " ").removesuffix("s"), list(found.items()))
            )
    partial = f" Partial: {report.partial}." if report.partial else ""
    headline = f"Headline: {share(report.headline)} ({interval(overall.accuracy)}).{partial}"
    words = [headline, rules.summary]
    if ties := report.counts["labelled_ties"]:
        words.append(f"It leaves out {counted(ties, 'labelled tie')}, with no better response.")
    if rules.figure:
        return score_section(words, report.groups, overall)
    if share(report.plain_accuracy) != share(report.accuracy):
        words.append(
            f"Under the plain rules, the pooled accuracy is {share(report.plain_accuracy)}."
        )
    return Section("Accuracy", words, tables, [group_plot(kind, report.groups)])


def _answers(report: Report) -> Iterator[str]:
    if position := report.position:
        yield (
            f"Position: the same winner in every order in {share(position.consistency)}; "
            f"{share(position.first_rate)} of verdicts go to the first response; right in "
            f"{share(position.chosen_first)} with the chosen one first, and "
            f"{share(position.chosen_later)} otherwise."
        )
    if report.valid_mass:
        yield f"Probability on valid verdicts: {share(report.valid_mass.mean)} on average."
    if report.answers:
        answers = (f"{count:,} {name.replace('_', ' ')}" for name, count in report.answers.items())
        yield f"Written answers: {', '.join(answers)}."
    if report.by_votes:
        votes = (f"{k}: {share(value)}" for k, value in report.by_votes.items())
        each = "" if report.run.is_imported else " per order"
        yield f"Accuracy by votes{each}: {', '.join(votes)}."
    if report.mean_scores:
        means = (f"{side} {value:.3f}" for side, value in report.mean_scores.items())
        yield f"Mean score: {', '.join(means)}."


def _work(report: Report) -> Iterator[str]:
    work = report.work
    if work.tokens_requested:
        saved = 1 - work.tokens_evaluated / work.tokens_requested
        tiles = f"{work.images_encoded:,} of {work.images_requested:,} image tiles encoded, "
        if work.images_cached:
            tiles += f"{work.images_cached:,} read from the cache, "
        yield (
            f"Work: {tiles if work.images_requested else ''}{work.tokens_evaluated:,} of "
            f"{work.tokens_requested:,} tokens evaluated (reuse saved {saved:.0%}), "
            f"in {work.seconds:,.1f} s."
        )
    if work.items_reused:
        yield f"{work.items_reused:,} items have the results of an earlier run of the same scorer."
    if "facts" in report.run.settings:
        if (verified := report.verification) is None:
            yield "The model was not verified against its source: see `rmtui verify`."
        else:
            outcome = "passed" if verified["passed"] else "FAILED"
            yield f"Verification {outcome}: {verified['summary']}"
