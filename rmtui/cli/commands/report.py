from pathlib import Path

import click

from rmtui.cli.options import GATES, OUTPUT, check_gates, choice, current_store, shared, under
from rmtui.pages import FORMATS
from rmtui.reports import REPORT_FORMATS


@under("Read the results", 1)
@click.command("report")
@click.argument("run")
@shared("--rules")
@click.option("--by", metavar="FIELD", help="Group by a column of the data, or by error_type.")
@click.option("--harnesses", is_flag=True, help="Add the accuracy under each harness's tie rules.")
@shared("--reviews")
@shared(*OUTPUT)
@click.option(
    "--format",
    "output",
    type=choice(*REPORT_FORMATS),
    metavar="NAME",
    help=f"{', '.join(REPORT_FORMATS)}. csv and parquet hold one row per item.",
)
@shared("--out", *GATES)
def command(
    run: str,
    rules: str | None,
    by: str | None,
    harnesses: bool,
    reviews: bool,
    output: str | None,
    out: Path | None,
    fail_under: float | None,
    baseline: str | None,
    max_drop: float | None,
) -> None:
    """Show a run's accuracy with intervals, and what to do next. RUN is its name, or `latest`."""
    from dataclasses import replace
    from functools import partial

    from rmtui.cli.terminal import chosen_format, render_report, show_page, show_result, warn
    from rmtui.reports import gates
    from rmtui.reports.building import build_report
    from rmtui.reports.comparing import compare_runs

    check_gates(baseline, max_drop)
    store, output = current_store(), chosen_format(output, out, REPORT_FORMATS)
    of_items = output == "csv" or output not in (None, *FORMATS)
    harnesses = harnesses or output in ("html", "markdown")
    report = build_report(store, run, rules, harnesses=harnesses, reviews=reviews, by=by)
    unmet = [] if fail_under is None else [*gates.under(report.run, report.headline, fail_under)]
    comparison = None
    if baseline is not None:
        comparison = compare_runs(store, [report.run.name], report.rules, baseline, reviews=reviews)
        unmet += gates.regressions(comparison, max_drop)
    shown = replace(report, next_step=None) if comparison else report  # it would not be last
    show_result(shown, partial(render_report, report), output, out)
    if of_items:  # such a file has no place for them
        warn(report.warnings)
    if comparison and not output:
        show_page(comparison.page())
    gates.enforce(unmet)
    if comparison:
        warn(gates.not_ruled_out(comparison))
