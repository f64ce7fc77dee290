"""The parts of a report's page that are tables and plots."""

from collections.abc import Mapping, Sequence

from rmtui.analysis.calibration import Calibration
from rmtui.analysis.harnesses import Treatment
from rmtui.analysis.intervals import Estimate
from rmtui.analysis.rules.terms import Published
from rmtui.analysis.states import STATES, Treated
from rmtui.pages.model import Plot, Point, Section, Series, Table
from rmtui.pages.wording import counted, share
from rmtui.reports.marks import Group


def interval(found: Estimate) -> str:
    return f"{found.low:.1%} to {found.high:.1%}"


def bars(name: str, estimates: Mapping[str, Estimate]) -> Series:
    return Series(name, [Point(x, e.value, e.low, e.high) for x, e in estimates.items()])


def group_table(kind: str, groups: list[tuple[str, Group]]) -> Table:
    parts = list(groups[0][1].parts)
    dropped = ["dropped"] if any(group.dropped for _, group in groups) else []
    rows = [
        [
            name,
            f"{group.accuracy.n:,}",
            *(f"{group.dropped:,}" for _ in dropped),
            share(group.accuracy.value),
            interval(group.accuracy),
            *map(share, (*group.parts.values(), group.longer, group.shorter)),
        ]
        for name, group in groups
    ]
    return Table(
        [kind, "n", *dropped, "accuracy", "95% interval", *parts, "longer", "shorter"], rows
    )


def group_plot(kind: str, groups: Mapping[str, Group]) -> Plot:
    series = [bars("this run", {name: group.accuracy for name, group in groups.items()})]
    for side in ("longer", "shorter"):
        values = {name: getattr(group, side) for name, group in groups.items()}
        if None not in values.values():
            series.append(Series(f"the {side} response", [Point(*pair) for pair in values.items()]))
    return Plot(
        f"Accuracy by {kind}",
        kind,
        "accuracy",
        series,
        "bars",
        percent=True,
        repeats_table=True,
        reaches=[1],
    )


def lost_answers(counts: Mapping[str, int], treated: Mapping[str, Treated]) -> Section:
    listed = ", ".join(
        counted(count, name[:-1].replace("_", " "))
        if name.endswith("ties")
        else f"{count:,} {name.replace('_', ' ')}"
        for name, count in counts.items()
        if count or name in ("ties", "unparsed", "too_long", "failed")
    )
    rows = [
        [STATES[state], f"{found.items:,}", f"{found.dropped:,}", share(found.credit)]
        for state, found in treated.items()
    ]
    table = Table(["items with", "n", "dropped", "credit for the rest"], rows)
    return Section("Ties and lost answers", [f"Items: {listed}."], [table] if rows else [])


def under_harnesses(treatments: Sequence[Treatment]) -> Section:
    header = ["harness", "equal scores", "unreadable verdict", "order", "n", "accuracy"]
    rows = [
        [t.harness, t.equal_scores, t.unreadable, t.order, f"{t.n:,}", share(t.accuracy)]
        for t in treatments
    ]
    words = "The same answers, pooled as each harness would credit them. A coin flip is one half."
    return Section("Under other harnesses", [words], [Table(header, rows, left=4)])


def beside_published(
    published: Sequence[Published], run: str, headline: float, groups: Mapping[str, Group]
) -> Section:
    names = list(published[0].groups)
    sources = list(dict.fromkeys(entry.source for entry in published))
    ours = [100 * groups[n].accuracy.value if n in groups else None for n in names]
    entries = [(100 * headline, f"{run} (this run)", ours)]
    entries += [
        (e.headline, f"{e.model} [{sources.index(e.source) + 1}]", [e.groups.get(n) for n in names])
        for e in published
    ]
    rows = [
        [name, *("-" if value is None else f"{value:.1f}%" for value in (total, *parts))]
        for total, name, parts in sorted(entries, key=lambda entry: -entry[0])
    ]
    words = ["These were measured elsewhere, with other prompts and precision."]
    words += [f"[{number}] {source}" for number, source in enumerate(sources, 1)]
    return Section("Beside published figures", words, [Table(["model", "headline", *names], rows)])


def reliability(found: Calibration, *, fitted: bool = False) -> Section:
    words = (
        f"By Bradley-Terry, the chosen response wins with probability {share(found.probability)} "
        f"on average. Log loss {found.log_loss:.3f} (a coin: 0.693), Brier score "
        f"{found.brier:.3f}, calibration error {found.error:.3f}."
    )
    if fitted:
        words += (
            f" The scores are multiplied by a beta of {found.scale:.3g}, fitted to these items."
        )
    rows = [
        [f"{b.low:.0%} to {b.high:.0%}", f"{b.pairs:,}", share(b.confidence), share(b.accuracy)]
        for b in found.bins
    ]
    series = [
        Series("this run", [Point(b.confidence, b.accuracy) for b in found.bins]),
        Series("calibrated", [Point(0.5, 0.5), Point(1.0, 1.0)]),
    ]
    return Section(
        "Calibration",
        [words],
        [Table(["probability of the favourite", "pairs", "mean", "right"], rows)],
        [
            Plot(
                "Reliability",
                "probability of the favourite",
                "right",
                series,
                percent=True,
                repeats_table=True,
            )
        ],
    )
