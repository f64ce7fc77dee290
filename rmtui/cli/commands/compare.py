from pathlib import Path

import click

from rmtui.cli.options import GATES, OUTPUT, check_gates, choice, current_store, shared, under
from rmtui.pages import FORMATS


@under("Read the results", 2)
@click.command("compare")
@click.argument("runs", nargs=-1, required=True, metavar="RUN RUN...")
@shared("--rules", "--reviews", *OUTPUT)
@click.option("--format", "output", type=choice(*FORMATS))
@shared("--out", *GATES)
def command(
    runs: tuple[str, ...],
    rules: str | None,
    reviews: bool,
    output: str | None,
    out: Path | None,
    fail_under: float | None,
    baseline: str | None,
    max_drop: float | None,
) -> None:
    """Rank runs on the items they share, and test each against the first.

    With --baseline, that run takes the first's place and is exempt from --fail-under.
    """
    from rmtui.cli.terminal import chosen_format, show_result, warn
    from rmtui.reports import gates
    from rmtui.reports.comparing import compare_runs

    check_gates(baseline, max_drop)
    output = chosen_format(output, out, FORMATS)
    comparison = compare_runs(current_store(), runs, rules, baseline, reviews=reviews)
    show_result(comparison, format=output, out=out)
    unmet = [] if baseline is None else [*gates.regressions(comparison, max_drop)]
    for standing in comparison.standings:
        exempt = baseline is not None and standing.run.name == comparison.baseline
        if fail_under is not None and not exempt:
            unmet += gates.under(standing.run, standing.headline, fail_under)
    gates.enforce(unmet)
    if baseline is not None:
        warn(gates.not_ruled_out(comparison))
