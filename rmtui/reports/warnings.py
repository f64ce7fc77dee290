"""What a reader must know before quoting a report's figures."""

from collections.abc import Collection, Iterator, Sequence

from rmtui.analysis.intervals import FEW_CLUSTERS
from rmtui.analysis.judges import LOW_VALID_MASS
from rmtui.analysis.overlap import overlap_warnings
from rmtui.analysis.rules.registry import RULES
from rmtui.analysis.rules.terms import Rules
from rmtui.items import Scored
from rmtui.pages.printable import without_home
from rmtui.reports.report import Report
from rmtui.runs.caveats import caveats
from rmtui.runs.kinds import kind_of
from rmtui.store.runs import Run


def listed(names: Collection[str]) -> str:
    first = ", ".join(list(names)[:6])
    return first if len(names) <= 6 else f"{first} and {len(names) - 6} more"


def why_partial(rules: Rules, run: Run, done: int, groups: Collection[str]) -> str | None:
    absent = [name for name in rules.groups if name not in groups]
    without = f", and none of {listed(absent)}" if absent else ""
    if not rules.sizes:
        whole = done >= run.data_rows and not absent
        return None if whole else f"{done:,} of the {run.data_rows:,} rows of {run.data}{without}"
    if done in rules.sizes and done >= run.data_rows and not absent:
        return None
    sizes = " or ".join(f"{size:,}" for size in rules.sizes)
    return f"{done:,} rows where {rules.title} has {sizes}{without}"


def _of_the_run(report: Report, first_failure: str | None) -> Iterator[str]:
    counts, run = report.counts, report.run
    yield from caveats([run])
    if counts["pending"]:
        state = "It is still running." if run.status == "running" else "The same command resumes."
        yield f"Only {run.done:,} of {run.selected:,} items are done. {state}"
    elif report.quantisation and (left := report.quantisation.unrefined):
        yield f"{left:,} close calls are not refined yet. The same command resumes."
    if counts["failed"]:
        again = "; the same command tries them again" if kind_of(run).has_model else ""
        failed = "item failed and counts" if counts["failed"] == 1 else "items failed and count"
        yield f"{counts['failed']:,} {failed} as wrong{again}. The first: {first_failure}"
    if counts["same_input"]:
        yield (
            f"In {counts['same_input']:,} of the ties the model was given the same text twice: the "
            "responses are equal, or differ only in what it was not shown, such as reasoning that "
            "the chat template strips. See the view `inputs`."
        )
    if counts["too_long"]:
        yield (
            f"{counts['too_long']:,} items are too long for the model. Nothing was cut: they count "
            "as wrong."
        )


def _of_stopping(report: Report) -> Iterator[str]:
    if stopped := report.run.settings.get("stopped"):
        low, high = stopped["interval"]
        yield (
            f"--precision stopped this run at {stopped['n']:,} of {report.run.selected:,} items. "
            f"The pooled accuracy under the plain rules lies within {low:.1%} to {high:.1%}, by an "
            "interval that allows for that. The other intervals do not."
        )


def _of_the_answers(report: Report) -> Iterator[str]:
    mass = report.valid_mass
    if lost := report.answers.get("out_of_tokens"):
        yield f"{lost:,} answers ran out of tokens. Raise --max-new-tokens."
    if lost := report.answers.get("unparsed"):
        reparses = kind_of(report.run).has_model
        again = ", and `rmtui reparse` applies another parser" if reparses else ""
        yield f"{lost:,} answers hold no readable verdict. See the view `judgements`{again}."
    if mass and (mass.mean < LOW_VALID_MASS or mass.low_share > 0.1):
        yield (
            f"In {mass.low_share:.0%} of its answers the model put less than half of its "
            "probability on a valid verdict. It may not follow this recipe: try another --recipe."
        )


def _of_the_rules(report: Report) -> Iterator[str]:
    rules = RULES[report.rules]
    names = [*report.groups, *report.dropped_groups]
    foreign = [name for name in names if rules.groups and name not in rules.groups]
    if foreign and foreign == names:
        yield f"No subset is one of {rules.title}'s, so the headline is not a {rules.title} score."
    elif foreign:
        counted = (
            "in the pooled figure only" if rules.headline == "macro" else "pooled with the rest"
        )
        yield f"Not part of {rules.title}, and {counted}: {listed(foreign)}."
    if report.partial and (rules.sizes or rules.groups) and foreign != names:
        yield f"This is partial: {report.partial}. Do not set it beside published figures."
    if rules.figure and report.run.kind != "steps":
        yield "This data's labels are on steps, and this run scored none. Run a model --as steps."
    if dropped := report.counts["dropped"]:
        whole = report.dropped_groups
        emptied = f", among them all of {listed(whole)}" if whole else ""
        yield f"The {rules.name} rules leave {dropped:,} items out of the denominator{emptied}."


def _of_the_intervals(report: Report) -> Iterator[str]:
    if report.total is None:
        return
    if (clusters := report.total.accuracy.clusters) < FEW_CLUSTERS:
        yield f"There are only {clusters} distinct images or prompts, so the intervals are wide."
    elif few := [n for n, group in report.groups.items() if group.accuracy.clusters < FEW_CLUSTERS]:
        yield (
            f"Fewer than {FEW_CLUSTERS} distinct images or prompts make the intervals wide in: "
            f"{listed(few)}."
        )


def _is_constant(rows: Sequence[Scored]) -> bool:
    scores = [score for row in rows for score in row.scores or ()]
    return len(scores) > 4 and min(scores) == max(scores)


def warnings_of(report: Report, rows: Sequence[Scored], first_failure: str | None) -> list[str]:
    """`rows` may leave out those that have a winner."""
    warnings = [*_of_the_run(report, first_failure), *_of_the_answers(report)]
    warnings += _of_stopping(report)
    warnings += overlap_warnings(report.run.settings.get("training"), rows)
    if len(rows) == report.run.done and _is_constant(rows):
        warnings.append("Every response got the same score, so this run ranks nothing.")
    return [*map(without_home, warnings), *_of_the_rules(report), *_of_the_intervals(report)]
