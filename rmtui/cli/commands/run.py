import math
from pathlib import Path
from typing import Any

import click

from rmtui.cli.data_options import data_arguments, read_data
from rmtui.cli.options import current_store, device_option, json_option

_COUNT = click.IntRange(min=1)


def _shard(_: click.Context, __: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    index, _slash, count = value.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise click.BadParameter("write I/N, with I from 0 to N-1, such as 0/4.")
    return int(index), int(count)


@click.command("run")
@data_arguments
@click.option(
    "--model",
    required=True,
    metavar="DIR",
    help="A bundle, or baseline:longer, baseline:shorter or baseline:random.",
)
@click.option("--name", metavar="RUN", help="The run's name.  [default: from the model and data]")
@click.option(
    "--as",
    "kind",
    type=click.Choice(["judge", "rating", "head", "implicit"], case_sensitive=False),
    help="How the model scores.  [default: head if it has one, else judge]",
)
@click.option("--reference", metavar="DIR", help="The reference bundle of an implicit reward.")
@click.option("--recipe", metavar="NAME|FILE", help="The prompt and parser. See `rmtui recipes`.")
@click.option("--generate", is_flag=True, help="Let the judge write its reasoning and verdict.")
@click.option("--votes", type=_COUNT, default=1, metavar="K", help="Written answers per order.")
@click.option(
    "--temperature",
    type=click.FloatRange(0, 100),
    metavar="T",
    help="[default: the recipe's, else 0 for one vote and 0.7 for several]",
)
@click.option("--top-p", type=click.FloatRange(0, 1, min_open=True), metavar="P")
@click.option("--max-new-tokens", type=_COUNT, metavar="N", help="The budget of a written answer.")
@click.option("--limit", type=_COUNT, metavar="N", help="A seeded sample, across the subsets.")
@click.option("--shard", callback=_shard, metavar="I/N", help="Part I of N, counted from 0.")
@click.option(
    "--precision",
    type=click.FloatRange(0.1, 50),
    metavar="P",
    help="Go in random order, and stop once the accuracy is known to within P points.",
)
@click.option("--seed", type=int, default=0, help="For every random draw.")
@click.option(
    "--image-size",
    type=click.IntRange(min=16),
    metavar="PX",
    help="The longest edge given to the model's preprocessing.  [default: the checkpoint's]",
)
@click.option("--no-images", is_flag=True, help="Score the text alone.")
@click.option("--max-tokens", type=_COUNT, metavar="N", help="Set longer items aside as too long.")
@device_option
@click.option("--no-reuse", is_flag=True, help="Evaluate every sequence cold, with no cache.")
@click.option("--dry-run", is_flag=True, help="Print the work, memory and time; store nothing.")
@json_option
def command(
    data: tuple[Path, ...],
    columns: Any,
    data_format: str | None,
    name: str | None,
    limit: int | None,
    shard: tuple[int, int] | None,
    precision: float | None,
    no_reuse: bool,
    dry_run: bool,
    as_json: bool,
    **scorer: Any,
) -> int:
    """Evaluate a reward model on DATA, and print the report. The same command again resumes."""
    from rmtui.cli.progress import follow_resumable
    from rmtui.cli.running import exit_code, report_on, show_dry_run
    from rmtui.evaluation import evaluate
    from rmtui.scorers.hosted import opening_scorer
    from rmtui.scorers.spec import ScorerSpec
    from rmtui.selection import Selection

    if precision is not None and math.isnan(precision):
        raise click.UsageError("--precision must be a number of points, such as 2.")
    if precision and shard:
        raise click.UsageError("--precision needs all rows in one run. Leave out --shard.")
    spec = ScorerSpec(reuse=not no_reuse, **scorer)
    store, selection = current_store(), Selection(limit, shard, spec.seed, precision)
    if dry_run:
        show_dry_run(store, read_data(data, columns, data_format), spec, selection, as_json)
        return 0
    with opening_scorer(spec) as opening:
        dataset = read_data(data, columns, data_format)
        events = evaluate(store, dataset, opening.result(), name, selection)
        run = follow_resumable(events, "Finished items")
    return exit_code(report_on(store, run, as_json))
