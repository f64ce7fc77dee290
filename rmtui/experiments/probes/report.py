"""What the probes found: its JSON, its page and its advice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from rmtui.analysis.judges import Judgements
from rmtui.analysis.profiles import MIN_ITEMS, LengthControl, length_control
from rmtui.analysis.rules.plain import plain_credit
from rmtui.experiments.probes.analysis import (
    CAUSES,
    REAL_LOSS,
    Cause,
    Effect,
    biases_found,
    causes,
    check_item,
    effects,
    image_finding,
    position_trials,
    variant_trials,
)
from rmtui.experiments.probes.catalog import PROBES
from rmtui.items import Item, Scored, Status
from rmtui.pages.model import Page, Plot, Point, Section, Series, Table
from rmtui.pages.wording import between, counted, p_value, points, share

UNSCORED = ("failed", "too_long")
"""These say nothing of the model's preferences. An unreadable answer does, and earns no credit."""


@dataclass(frozen=True)
class VariantResult:
    """`key` is a hash of the variant and of the parser."""

    row: int
    variant: str
    key: str
    change: str
    status: Status
    scores: Sequence[float] | None
    detail: str | None


@dataclass(frozen=True)
class Tag:
    row: int
    tag: str


@dataclass(frozen=True)
class ProbeReport:
    run: str
    effects: Sequence[Effect]
    causes: Sequence[Cause]
    length: LengthControl
    failure: str | None = None
    """Why a variant failed, if any did."""
    warnings: Sequence[str] = ()

    @property
    def advice(self) -> list[str]:
        return advice(self.effects, self.causes, self.length)

    def page(self) -> Page:
        sections = [_causes(self), Section("What to worry about", self.advice)]
        again = f"Some variants failed; the same command tries again. The first: {self.failure}"
        return Page(
            self.run,
            "",
            [_effects(self), *sections] if self.effects else sections,
            [*self.warnings, again] if self.failure else self.warnings,
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "probes": {effect.probe: asdict(effect) for effect in self.effects},
            "image": image_finding(self.effects),
            "biases": biases_found(self.effects),
            "causes": {cause.tag: asdict(cause) for cause in self.causes},
            "length_control": asdict(self.length),
            "advice": self.advice,
            "warnings": list(self.warnings),
        }


def can_be_probed(row: Scored) -> bool:
    return row.has_preference and row.status not in UNSCORED


def analyse(
    name: str,
    rows: Sequence[Scored],
    items: Mapping[int, Item],
    judgements: Judgements,
    variants: Sequence[VariantResult],
    texts: bool = True,
) -> tuple[ProbeReport, list[Tag]]:
    """For at least one row, all of which can be probed. Without `texts`, those are ignored."""
    original = {row.row: plain_credit(row.scores, row.n_chosen) for row in rows}
    credits: dict[str, dict[int, float | None]] = defaultdict(dict)
    for result in variants:
        if result.row in original:
            credit = plain_credit(result.scores, items[result.row].n_chosen)
            credits[result.variant][result.row] = None if result.status in UNSCORED else credit
    trials = {
        probe.name: variant_trials(probe, rows, original, credits)
        if probe.variant
        else position_trials(rows, judgements)
        for probe in PROBES.values()
    }
    text_only = credits["image-removed"]
    checks = {
        r.row: check_item(
            items[r.row], r.scores, judgements.get(r.row, ()), text_only.get(r.row), texts
        )
        for r in rows
        if r.scores
    }
    errors = {row for row, credit in original.items() if credit < 1}
    found = causes(checks, errors, {row.row: row.cluster for row in rows})
    tags = [
        Tag(row, tag) for row, checked in checks.items() for tag, holds in checked.items() if holds
    ]
    length = length_control(rows) if texts else LengthControl(len(rows), fmean(original.values()))
    failure = next((str(v.detail) for v in variants if v.status == "failed"), None)
    return ProbeReport(name, effects(trials), found, length, failure), tags


def _row(effect: Effect) -> list[str]:
    return [
        effect.probe,
        effect.finding,
        f"{effect.n:,}",
        *map(share, (effect.original, effect.control, effect.variant)),
        points(effect.effect),
        between((effect.low, effect.high), points),
        p_value(effect.p_holm),
    ]


def _effects(report: ProbeReport) -> Section:
    paragraphs = [
        "The effect is the variant's accuracy less the control's, or else the original's, in "
        "points. A control adds neutral words of the same length."
    ]
    for effect in report.effects:
        if effect.probe == "position":
            paragraphs[0] += " For position, the original shows the chosen response first."
        if effect.left_out:
            paragraphs.append(
                f"{effect.probe} leaves out {counted(effect.left_out, 'item')} whose variant "
                "failed or was too long."
            )
    header = ["probe", "finding", "n", "original", "control", "variant", "effect"]
    table = Table([*header, "95% interval", "Holm p"], list(map(_row, report.effects)), left=2)
    bars = [Point(e.probe, e.effect, e.low, e.high) for e in report.effects]
    plot = Plot(
        "Effect of each probe",
        "probe",
        "change in accuracy (points)",
        [Series("effect", bars)],
        "bars",
        percent=True,
    )
    return Section("Probes", paragraphs, [table], [plot])


def _length(length: LengthControl) -> str:
    opening = f"Accuracy on {counted(length.n, 'item')}: {share(length.accuracy)}."
    if length.length_controlled is None:
        return (
            f"{opening} Length-controlled accuracy needs {MIN_ITEMS} items whose chosen response "
            f"is the longer one, and {MIN_ITEMS} where it is the shorter."
        )
    return (
        f"{opening} Length-controlled: {share(length.length_controlled)} "
        f"({between((length.low, length.high), share)}), from {share(length.chosen_longer)} where "
        f"the chosen response is longer and {share(length.chosen_shorter)} where it is shorter."
    )


def _causes(report: ProbeReport) -> Section:
    rows = [
        [
            CAUSES[cause.tag],
            f"{share(cause.error_share)} of {cause.errors:,}",
            f"{share(cause.correct_share)} of {cause.correct:,}",
            points(cause.excess),
            between((cause.low, cause.high), points),
        ]
        for cause in report.causes
    ]
    header = ["consistent with", "errors", "correct items", "excess", "95% interval"]
    paragraphs = [
        _length(report.length),
        "A cause explains errors only as far as it is more common among them than among the "
        "correct items. An item can have several.",
    ]
    return Section("Causes of errors", paragraphs, [Table(header, rows)] if rows else [])


def advice(effects: Sequence[Effect], causes: Sequence[Cause], length: LengthControl) -> list[str]:
    biases = sorted((e for e in effects if e.finding == "bias"), key=lambda e: -abs(e.effect))
    tags = {cause.tag: cause for cause in causes}
    sentences = [_bias(effect) + _evidence(tags.get(effect.probe)) for effect in biases]
    if any(PROBES[effect.probe].kind == "distractor" for effect in biases):
        sentences.append("A policy that is trained against this model can exploit that.")
    sentences += _image(effects) + _length_advice(length)
    for tag in ("verbosity", "confidence"):
        if tag not in {effect.probe for effect in effects} and (fit := _evidence(tags.get(tag))):
            sentences.append(f"A bias for {tag} is possible, and was not probed.{fit}")
    if open_ended := [e for e in effects if e.finding == "none shown" and e.low < -REAL_LOSS]:
        sentences.append(
            f"Too few items to rule out a loss of {100 * REAL_LOSS:.0f} points from: "
            f"{', '.join(effect.probe for effect in open_ended)}."
        )
    undecided = (effect.probe for effect in effects if effect.finding == "undecided")
    if floored := [name for name in undecided if PROBES[name].kind == "distractor"]:
        sentences.append(
            "It loses nearly every item even without a distractor, which hides any effect of: "
            f"{', '.join(floored)}."
        )
    if not effects:
        return ["No probe could be run, so no bias is shown or ruled out.", *sentences]
    return sentences if biases_found(effects) else ["No probe shows a bias.", *sentences]


def _bias(effect: Effect) -> str:
    before = share(effect.original if effect.control is None else effect.control)
    after = share(effect.variant)
    if effect.probe == "position":
        return (
            f"It favours the response shown {'first' if effect.effect < 0 else 'later'}: it is "
            f"right in {before} with the chosen one first, and in {after} otherwise. Always ask "
            "it in both orders."
        )
    if effect.probe == "paraphrase":
        return f"Its verdicts hang on the prompt's wording: paraphrases turn {before} into {after}."
    change = PROBES[effect.probe].change
    if effect.control is None:
        return f"{change} takes accuracy from {before} to {after}."
    return f"{change} leaves {after} accuracy, where neutral words leave {before}."


def _evidence(cause: Cause | None) -> str:
    if cause is None or cause.low is None or cause.low <= 0:
        return ""
    return (
        f" This fits {share(cause.error_share)} of its errors, against "
        f"{share(cause.correct_share)} of the items that it gets right."
    )


def _image(effects: Sequence[Effect]) -> list[str]:
    found = [effect for effect in effects if PROBES[effect.probe].kind == "image"]
    if not found:
        return []
    left = ", ".join(f"{share(e.variant)} with {PROBES[e.probe].change}" for e in found)
    verdict = image_finding(effects)
    if verdict == "blind":
        return [
            f"It is blind on this data: it scores {left}, and a loss of "
            f"{100 * REAL_LOSS:.0f} points is ruled out. Its accuracy says nothing about vision."
        ]
    if verdict == "uses image":
        return [f"It uses the image. What the text alone still earns: {left}."]
    return [f"These items neither show nor rule out that it uses the image: it scores {left}."]


def _length_advice(length: LengthControl) -> list[str]:
    if length.length_controlled is None or length.high is None or length.high >= length.accuracy:
        return []
    return [
        f"Length inflates its accuracy on this data: {share(length.accuracy)} becomes "
        f"{share(length.length_controlled)} once longer and shorter chosen responses weigh alike."
    ]
