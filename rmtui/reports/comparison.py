"""What a comparison holds, its JSON and its page."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from rmtui.analysis.intervals import SIGNIFICANCE, Difference
from rmtui.pages.model import Page, Section, Table
from rmtui.pages.wording import p_value, points, share
from rmtui.reports.leaderboard import LEGEND, Ranks, Row, Scores, leaderboard, leaderboard_plot
from rmtui.reports.marks import Group, group_json, interval
from rmtui.runs.caveats import Outcome, rows_left_out
from rmtui.runs.repeating import repeat_of
from rmtui.store.runs import Run

SHOWN_REGRESSIONS = 10


@dataclass(frozen=True)
class RankedRun:
    """One run's figures on the shared items."""

    run: Run
    total: Group | None
    overall: Group | None
    groups: dict[str, Group]
    parameters: int | None
    bytes: int | None
    items_per_second: float | None
    """Over the whole run. None for imported scores and baselines."""
    verification: Outcome | None
    ranks: Ranks = field(default_factory=dict)

    @property
    def headline(self) -> float | None:
        return self.overall.accuracy.value if self.overall else None


@dataclass(frozen=True)
class Change:
    """An item whose credit differs. `row` is its number in the later run's data."""

    row: int
    item: str
    id: str | None
    subset: str
    before: float
    after: float
    prompt: str


@dataclass(frozen=True)
class Contrast:
    """A run minus the baseline, on the items that both answered and the rules count in both."""

    run: str
    headline: Difference | None
    groups: dict[str, Difference]
    adjusted: dict[str, float]
    """Each group's p-value, corrected for the number of groups by Holm's method."""
    regressed: list[Change]
    """The largest loss first."""
    improved: int
    worsened: int
    missing: int
    """Items of the baseline that this run lacks, or labels differently."""
    quantised: Collection[str | None] = ()
    """The groups whose difference quantisation could explain. None stands for the headline."""
    lost: int = 0
    """Items that the baseline answered, and that failed or were too long in this run."""
    gained: int = 0
    """The reverse."""


@dataclass(frozen=True)
class Comparison:
    rules: str
    n: int
    baseline: str
    standings: list[RankedRun]
    """The best first."""
    contrasts: list[Contrast]
    warnings: list[str]

    def page(self) -> Page:
        contrasts = (contrast_section(contrast, self.baseline) for contrast in self.contrasts)
        subject = f"{self.n:,} shared items; {self.rules} rules"
        finding = " ".join(_answer(contrast, self.baseline) for contrast in self.contrasts)
        sections = [_leaderboard(self), _runs(self.standings), *contrasts]
        repeats = [repeat_of(standing.run, self.rules) for standing in self.standings]
        return Page(
            "Comparison", subject, sections, self.warnings, finding=finding, repeats=repeats
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "rules": self.rules,
            "n": self.n,
            "baseline": self.baseline,
            "reviews": next(
                s.run for s in self.standings if s.run.name == self.baseline
            ).reviews.as_json(),
            "runs": [_standing_json(standing, self.rules) for standing in self.standings],
            "differences": [_contrast_json(contrast) for contrast in self.contrasts],
            "warnings": self.warnings,
        }


def _standing_json(standing: RankedRun, rules: str) -> dict[str, Any]:
    run = standing.run
    return {
        "run": run.name,
        "model": run.model,
        "kind": run.kind,
        "device": run.device,
        **_figures(standing.total),
        "headline": standing.headline,
        "headline_interval": group_json(standing.overall)["interval"],
        "rank": standing.ranks.get(None),
        "groups": {
            name: _figures(group) | {"rank": standing.ranks.get(name)}
            for name, group in standing.groups.items()
        },
        "parameters": standing.parameters,
        "bytes": standing.bytes,
        "items_per_second": standing.items_per_second,
        "verification": standing.verification,
        "left_out": rows_left_out(run),
        "reviews": run.reviews.as_json(),
        "repeat": repeat_of(run, rules).as_json(),
    }


def _figures(group: Group | None) -> dict[str, Any]:
    return {key: value for key, value in group_json(group).items() if key != "baselines"}


def difference_json(found: Difference | None) -> dict[str, Any]:
    if found is None:
        return {"n": 0, "clusters": 0, "difference": None, "interval": None, "p_value": None}
    return {
        "n": found.n,
        "clusters": found.clusters,
        "difference": found.value,
        "interval": [found.low, found.high] if math.isfinite(found.low) else None,
        "p_value": found.p_value,
    }


def _contrast_json(contrast: Contrast) -> dict[str, Any]:
    return {
        "run": contrast.run,
        **difference_json(contrast.headline),
        "groups": {
            name: difference_json(found)
            | {
                "p_adjusted": contrast.adjusted[name],
                "quantisation_could_explain": name in contrast.quantised,
            }
            for name, found in contrast.groups.items()
        },
        "quantisation_could_explain": None in contrast.quantised,
        "improved": contrast.improved,
        "regressed": [asdict(change) for change in contrast.regressed],
        "missing": contrast.missing,
        "lost": contrast.lost,
        "gained": contrast.gained,
    }


def span(found: Difference) -> str:
    return f"{points(found.low)} to {points(found.high)}" if math.isfinite(found.low) else "unknown"


def _amount(value: int | None, million: str, billion: str) -> str:
    if not value:
        return "-"
    return f"{value / 1e9:.1f}{billion}" if value >= 1e9 else f"{value / 1e6:.1f}{million}"


def _leaderboard(comparison: Comparison) -> Section:
    rows = [
        Row(s.run.name, {"": Scores(s.overall.accuracy if s.overall else None, s.groups, s.ranks)})
        for s in comparison.standings
    ]
    data = ", ".join(dict.fromkeys(standing.run.data for standing in comparison.standings))
    caption = (
        f"Accuracy on {comparison.n:,} items of {data} under the {comparison.rules} rules, with "
        "the headline's 95% interval."
    )
    name = "-".join([comparison.baseline, *(contrast.run for contrast in comparison.contrasts)])
    table = leaderboard(["run"], rows, [""], caption, name)
    words = [LEGEND] if table.strong else []
    return Section("Leaderboard", words, [table], [leaderboard_plot(rows, [""])])


def _runs(standings: list[RankedRun]) -> Section:
    def row(standing: RankedRun) -> list[str]:
        speed = standing.items_per_second
        return [
            standing.run.name,
            standing.run.model,
            share(standing.headline),
            interval(standing.overall.accuracy) if standing.overall else "-",
            _amount(standing.parameters, "M", "B"),
            _amount(standing.bytes, " MB", " GB"),
            "-" if speed is None else f"{speed:,.2f} on {standing.run.device}",
        ]

    header = ["run", "model", "headline", "95% interval", "parameters", "size", "items/s"]
    return Section("Runs", (), [Table(header, list(map(row, standings)), left=2)])


def _finding(value: float, p: float, quantisation: bool) -> str:
    if p >= SIGNIFICANCE:
        return "no clear difference"
    if quantisation:
        return "quantisation could explain it"
    return "better" if value > 0 else "worse"


def _answer(contrast: Contrast, baseline: str) -> str:
    if (total := contrast.headline) is None:
        return f"{contrast.run} cannot be compared with {baseline}."
    finding = _finding(total.value, total.p_value, None in contrast.quantised)
    return f"{contrast.run} is {points(total.value)} points from {baseline}: {finding}."


def coverage(contrast: Contrast) -> list[str]:
    """A sentence on the items that only one of the two runs answered, if there are any."""
    if not (contrast.lost or contrast.gained):
        return []
    return [
        f"Items that failed or were too long are left out: {contrast.lost:,} in {contrast.run} "
        f"alone, and {contrast.gained:,} in the other run alone."
    ]


def contrast_section(contrast: Contrast, baseline: str) -> Section:
    title, total = f"{contrast.run} against {baseline}", contrast.headline
    if total is None:
        return Section(title, ["The rules count no item in both runs.", *coverage(contrast)])
    finding = _finding(total.value, total.p_value, None in contrast.quantised)
    words = [
        f"Headline: {points(total.value)} points ({span(total)}, p {p_value(total.p_value)}), "
        f"{finding}. Of {total.n:,} items, {contrast.improved:,} "
        f"improved and {contrast.worsened:,} regressed.",
        *coverage(contrast),
    ]
    tables = []
    if len(contrast.groups) > 1 and (contrast.improved or contrast.worsened):
        header = ["group", "n", "points", "95% interval", "p", "corrected p", "finding"]
        rows = [
            [
                name,
                f"{d.n:,}",
                points(d.value),
                span(d),
                p_value(d.p_value),
                p_value(p),
                _finding(d.value, p, name in contrast.quantised),
            ]
            for (name, d), p in zip(
                contrast.groups.items(), contrast.adjusted.values(), strict=True
            )
        ]
        tables.append(Table(header, rows))
    if worst := contrast.regressed[:SHOWN_REGRESSIONS]:
        rows = [
            [
                str(change.row),
                change.id or "",
                change.subset,
                " ".join(change.prompt.split())[:50],
                f"{change.before:.2f} to {change.after:.2f}",
            ]
            for change in worst
        ]
        more = f", {len(worst)} of them; --json lists all" if worst != contrast.regressed else ""
        header = ["row", "id", "subset", "prompt", "credit"]
        tables.append(Table(header, rows, f"Items that regressed{more}", left=4))
    return Section(title, words, tables)
