"""Best-of-n findings: their JSON and their page."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rmtui.analysis.best_of_n import CurvePoint, Metric
from rmtui.analysis.ranking import Correlation
from rmtui.pages.model import Page, Plot, Point, Section, Series, Table
from rmtui.pages.wording import between, counted, number, share

_ALL_ROWS = 16
_NAMES = {
    "gain": "gold gain over a random pick",
    "ndr": "normalised drop ratio (1: nothing lost)",
    "fall": "fall from the peak",
    "overoptimisation": "over-optimisation: gold per proxy gain, if on one scale",
    "oracle_gap": "area lost to the oracle (0: none)",
    "length_growth": "growth in length",
    "accuracy": "per prompt: pairwise accuracy",
    "pearson": "per prompt: Pearson",
    "spearman": "per prompt: Spearman",
    "kendall": "per prompt: Kendall",
    "mrr": "per prompt: MRR",
    "ndcg": "per prompt: NDCG",
    "bo5": "per prompt: best-of-5",
}


@dataclass(frozen=True)
class Basis:
    """What a curve rests on. `gold_run` is None where the data gave the gold scores."""

    gold_run: str | None
    prompts: int
    notes: Sequence[str]


@dataclass(frozen=True)
class BonReport:
    run: str
    basis: Basis
    curve: Sequence[CurvePoint]
    metrics: Mapping[str, Metric]

    @property
    def peak(self) -> CurvePoint:
        return self.curve[int(self.metrics["peak"].value or 1) - 1]

    def as_json(self) -> dict[str, Any]:
        found = asdict(self)
        return {"run": self.run, **found.pop("basis"), **found, "peak": asdict(self.peak)}

    def section(self) -> Section:
        curve, gold_run = self.curve, self.basis.gold_run
        # A long curve is listed at the powers of two. JSON and SQL have every n.
        listed = [
            point
            for point in curve
            if len(curve) <= _ALL_ROWS
            or point.n.bit_count() == 1
            or point in (self.peak, curve[-1])
        ]
        header = ["n", "KL", "gold", "95% interval", "oracle", "NDR", "length"]
        metrics = [_metric_row(self.metrics[name]) for name in _NAMES]
        tables = [
            Table(header, list(map(_curve_row, listed)), left=0),
            Table(["figure", "value", "95% interval", "prompts"], metrics),
        ]
        lengths = Series("selected response", [Point(point.n, point.length) for point in curve])
        plots = [
            _gold_plot(curve, "n", [point.n for point in curve]),
            _gold_plot(curve, "KL (nats)", [point.kl for point in curve]),
            Plot("Length against n", "n", "characters", [lengths]),
        ]
        title = f"Best-of-n: {self.run}" + (f", with {gold_run} as gold" if gold_run else "")
        return Section(title, [_summary(self), *self.basis.notes], tables, plots)


@dataclass(frozen=True)
class BonFindings:
    """What one command found: a curve for each run, and how accuracy predicts across them."""

    reports: Sequence[BonReport]
    correlation: Correlation | None = None
    warnings: Sequence[str] = ()

    def as_json(self) -> dict[str, Any]:
        runs = [report.as_json() for report in self.reports]
        found = runs[0] if runs else {"curve": []}
        if self.correlation:
            found = {"runs": runs, "correlation": asdict(self.correlation)}
        return found | {"warnings": list(self.warnings)}

    def page(self) -> Page:
        last = [correlation_section(self.correlation)] if self.correlation else []
        sections = [*(report.section() for report in self.reports), *last]
        return Page("Best-of-n", "", sections, self.warnings)


def _summary(report: BonReport) -> str:
    last, peak, fall = report.curve[-1], report.peak, report.metrics["fall"]
    opening = (
        f"On {counted(report.basis.prompts, 'prompt')}, best-of-{last.n} takes gold reward from "
        f"{number(last.random)} to {number(last.gold)}; the oracle reaches {number(last.oracle)}."
    )
    if last.ndr is None:
        return f"{opening} Gold ranks no prompt's responses, so there is nothing to gain."
    if peak.n == last.n:
        return f"{opening} Gold reward is highest at the largest n."
    real = fall.low is not None and fall.low > 0
    after = "more optimisation does harm" if real else "the fall after it may be chance"
    return f"{opening} Gold reward peaks at n = {peak.n} (KL {peak.kl:.2f}), and {after}."


def _curve_row(point: CurvePoint) -> list[str]:
    return [
        f"{point.n:,}",
        f"{point.kl:.2f}",
        number(point.gold),
        between((point.low, point.high) if point.n > 1 else None, number),
        number(point.oracle),
        number(point.ndr),
        f"{point.length:,.0f}",
    ]


def _metric_row(metric: Metric) -> list[str]:
    write = share if metric.metric in ("accuracy", "length_growth") else number
    interval = between((metric.low, metric.high), write)
    return [_NAMES[metric.metric], write(metric.value), interval, f"{metric.prompts:,}"]


def _gold_plot(curve: Sequence[CurvePoint], axis: str, xs: Sequence[float]) -> Plot:
    pairs = list(zip(xs, curve, strict=True))
    series = [
        Series("reward model", [Point(x, p.gold, p.low, p.high) for x, p in pairs]),
        Series("oracle", [Point(x, p.oracle) for x, p in pairs], guide=True),
        Series("random", [Point(x, p.random) for x, p in pairs], guide=True),
    ]
    return Plot(f"Gold reward against {axis}", axis, "gold reward", series)


def correlation_section(found: Correlation) -> Section:
    runs = list(zip(found.runs, found.accuracies, found.outcomes, strict=True))
    rows = [[run, share(accuracy), number(outcome)] for run, accuracy, outcome in runs]
    tables = [Table(["run", found.predictor, found.target], rows)]
    title = f"Does {found.predictor} predict {found.target}?"
    if found.pearson is None:
        reason = "A correlation needs three runs or more, which differ in both figures."
        return Section(title, [reason], tables)
    correlations = [
        ["Pearson", number(found.pearson), between(found.pearson_interval, number)],
        ["Spearman", number(found.spearman), between(found.spearman_interval, number)],
    ]
    tables.append(Table(["correlation", "value", "95% interval"], correlations))
    # A series for each, since a line through different models would mean nothing.
    series = [Series(run, [Point(100 * x, y)]) for run, x, y in runs]
    plot = Plot("One point per run", f"{found.predictor} (%)", found.target, series)
    return Section(title, [f"Over {len(runs)} runs."], tables, [plot])
