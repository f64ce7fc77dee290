import math
from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import (
    OUTPUT,
    SCORER,
    current_store,
    data_arguments,
    given,
    read_data,
    refuse_figure,
    shared,
    under,
)


def _shard(_: click.Context, __: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    index, _slash, count = value.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise click.BadParameter("write I/N, with I from 0 to N-1, such as 0/4.")
    return int(index), int(count)


@under("Evaluate", 1)
@click.command("run")
@data_arguments
@shared(*SCORER, "--name", "--limit")
@click.option("--shard", callback=_shard, metavar="I/N", help="Part I of N, counted from 0.")
@click.option(
    "--precision",
    type=click.FloatRange(0.1, 50),
    metavar="P",
    help="Go in random order, and stop once the accuracy is known to within P points.",
)
@click.option(
    "--refine",
    multiple=True,
    metavar="DIR",
    help="Score the close calls again with this more exact bundle of the same model. "
    "A second one stands for --reference.",
)
@click.option("--no-reuse", is_flag=True, help="Evaluate every sequence cold, with no cache.")
@click.option("--dry-run", is_flag=True, help="Print the work, memory and time; store nothing.")
@shared(*OUTPUT)
def command(
    data: tuple[Path, ...],
    name: str | None,
    limit: int | None,
    shard: tuple[int, int] | None,
    precision: float | None,
    no_reuse: bool,
    dry_run: bool,
    **scorer: Any,
) -> int:
    """Evaluate a reward model on DATA, and print the report. The same command again resumes."""
    from rmtui.cli.terminal import follow, report_on, show_result
    from rmtui.runs.evaluation import evaluate
    from rmtui.runs.selection import Selection
    from rmtui.runs.stored_scorer import resumed_spec
    from rmtui.scorers.hosted import opening_scorer
    from rmtui.scorers.spec import ScorerSpec

    if precision is not None and math.isnan(precision):
        raise click.UsageError("--precision must be a number of points, such as 2.")
    if precision and shard:
        raise click.UsageError("--precision needs all rows in one run. Leave out --shard.")
    spec = ScorerSpec(reuse=not no_reuse, **scorer)
    store, selection = current_store(), Selection(limit, shard, spec.seed, precision)
    if dry_run:
        from rmtui.runs.dry_run import dry_run as foresee

        refuse_figure(given("--page"))
        show_result(follow(foresee(store, read_data(data), spec, selection)))
        return 0
    with opening_scorer(resumed_spec(store, name, spec)) as opening:
        dataset = read_data(data)
        run = follow(evaluate(store, dataset, opening.result(), name, selection), "Finished items")
    return report_on(run)
