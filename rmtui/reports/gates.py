"""Conditions on a run that give a CI job its exit code. Each returns what is not met."""

from collections.abc import Iterable, Iterator

from rmtui.analysis.intervals import SIGNIFICANCE, Difference
from rmtui.errors import GateError
from rmtui.pages.wording import counted, points
from rmtui.reports.comparison import Comparison, Contrast, span
from rmtui.reports.warnings import listed
from rmtui.runs.commands import command_of
from rmtui.runs.stored_scorer import spec_of
from rmtui.store.runs import Run

_ROUNDING = 1e-9
"""Keeps a mean of exactly 0.8 from failing at 0.8 because of the order of its sum."""
_LARGE_FALL = 0.2
"""A gate that passes says so if it could not rule out a fall of this size."""
_COLLAPSE = 0.5
"""So large a fall of the headline is never put down to chance."""


def _unfinished(run: Run) -> Iterator[str]:
    if run.done < run.selected:
        yield f"{run.name} is unfinished: {run.done:,} of {run.selected:,} items are done."
    elif "refine" in run.identity and run.status in ("running", "interrupted"):
        yield f"{run.name} is unfinished: its close calls are not all refined."


def under(run: Run, headline: float | None, threshold: float) -> Iterator[str]:
    yield from _unfinished(run)
    if headline is None:
        yield f"{run.name} has no item that counts, so it cannot reach {threshold:g}."
    elif headline < threshold - _ROUNDING:
        yield f"The headline of {run.name} is {headline:.6g}, under {threshold:g}."


def _too_few(found: Difference, tests: int) -> bool:
    """Whether even the loss of every item would not be significant, among that many tests."""
    return tests * 0.5 ** (found.clusters - 1) >= SIGNIFICANCE


def _undecided(name: str, baseline: str, place: str, found: Difference) -> str:
    return (
        f"{name} is {points(found.value)} points from {baseline}{place}, and the gate cannot "
        f"tell that from chance on {counted(found.clusters, 'cluster')}. Add items with other "
        "images or prompts, or give --max-drop to gate on the size of the fall."
    )


def _coverage(contrast: Contrast, comparison: Comparison, max_drop: float | None) -> Iterator[str]:
    if contrast.lost / comparison.n > (max_drop or 0) + _ROUNDING:
        yield (
            f"{contrast.run} has no scores for {counted(contrast.lost, 'item')} that "
            f"{comparison.baseline} answered, because they failed or were too long. Score them, or "
            "give a --max-drop that allows for their share."
        )


def _drops(contrast: Contrast, baseline: str, max_drop: float | None) -> Iterator[str]:
    name, total = contrast.run, contrast.headline
    if contrast.missing:
        yield f"{name} lacks {contrast.missing:,} items of {baseline}, or labels them differently."
    if total is None:
        yield f"The rules count no item in both {name} and {baseline}."
    elif max_drop is not None:
        if total.value < -max_drop - _ROUNDING:
            yield (
                f"{name} is {points(total.value)} points from {baseline}, beyond --max-drop "
                f"{max_drop:g}."
            )
    else:
        fell = total.value < -_ROUNDING
        if fell and total.p_value < SIGNIFICANCE:
            yield f"{name} is worse than {baseline}: {points(total.value)} points ({span(total)})."
        elif fell and (_too_few(total, 1) or total.value < _ROUNDING - _COLLAPSE):
            yield _undecided(name, baseline, "", total)
        for group, found in contrast.groups.items() if len(contrast.groups) > 1 else ():
            fell = found.value < -_ROUNDING
            if fell and contrast.adjusted[group] < SIGNIFICANCE:
                yield f"{name} is worse in {group}: {points(found.value)} points ({span(found)})."
            elif fell and _too_few(found, len(contrast.groups)):
                yield _undecided(name, baseline, f" in {group}", found)


def regressions(comparison: Comparison, max_drop: float | None = None) -> Iterator[str]:
    """Drops that chance does not explain; or with `max_drop`, any larger drop of the headline."""
    for standing in comparison.standings:
        run = standing.run
        yield from _unfinished(run)
        if run.name == comparison.baseline and run.status == "failed" and not run.is_imported:
            yield (
                f"Items of the baseline {run.name} failed. They are not compared, which could hide "
                f"a fall. Repeat its command to try them again.{command_of(run, spec_of(run))}"
            )
    for contrast in comparison.contrasts:
        yield from _coverage(contrast, comparison, max_drop)
        yield from _drops(contrast, comparison.baseline, max_drop)


def not_ruled_out(comparison: Comparison) -> Iterator[str]:
    """For a gate that passed: the large falls that its items are too few to exclude."""
    for contrast in comparison.contrasts:
        groups = contrast.groups if len(contrast.groups) > 1 else {}
        places = {"the headline": contrast.headline, **groups}
        if weak := [name for name, found in places.items() if found and found.low < -_LARGE_FALL]:
            yield (
                f"{contrast.run} passed the gate, but the items are too few to rule out a fall of "
                f"{100 * _LARGE_FALL:g} points in: {listed(weak)}."
            )


def enforce(unmet: Iterable[str]) -> None:
    if reasons := list(dict.fromkeys(unmet)):
        raise GateError("The gate failed. " + "\n".join(reasons))
