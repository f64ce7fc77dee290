import math
from pathlib import Path

import click

from rmtui.cli.options import NEW_FILE, OUTPUT, SEVERAL, current_store, shared, under


def _scores(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    scores: dict[str, float] = {}
    for value in values:
        run, _equals, score = value.rpartition("=")
        try:
            number = float(score)
        except ValueError:
            number = math.nan
        if not run or run in scores or not math.isfinite(number):
            raise click.BadParameter(f"write RUN=SCORE once for each run, not {value!r}.")
        scores[run] = number
    return scores


@under("Test it further", 2)
@click.command("bon")
@click.argument("runs", metavar="RUN...", nargs=-1)
@click.option("--gold", metavar="RUN", help="Take gold from this run's scores, not from the data.")
@click.option(
    "--min-responses",
    type=SEVERAL,
    default=2,
    metavar="N",
    help="Leave out prompts with fewer responses.",
)
@click.option(
    "--out",
    type=NEW_FILE,
    help="Write each prompt's top response to this file. It needs no gold.",
)
@click.option(
    "--benchmark",
    multiple=True,
    metavar="RUN",
    help="The same model's run on a benchmark, once for each RUN: its accuracy is set against "
    "the gain.  [default: pairwise accuracy on RUN's own data]",
)
@click.option(
    "--downstream",
    multiple=True,
    metavar="RUN=SCORE",
    callback=_scores,
    help="Set these runs' accuracies against your own scores, with no curve. Repeatable.",
)
@shared("--reviews", help="Use the reviewers' labels for --benchmark and --downstream.")
@shared(*OUTPUT)
def command(
    runs: tuple[str, ...],
    gold: str | None,
    min_responses: int,
    out: Path | None,
    benchmark: tuple[str, ...],
    downstream: dict[str, float],
    reviews: bool,
) -> None:
    """Show the gold reward of the response that RUN picks out of n, for every n.

    With several runs, also show how well accuracy predicts the gain.
    """
    from rmtui.cli.terminal import say, show_result
    from rmtui.experiments.best_of_n.report import BonFindings
    from rmtui.experiments.best_of_n.selecting import (
        NoGoldError,
        bon,
        predict_downstream,
        predict_gain,
        write_selected,
    )
    from rmtui.runs.caveats import caveats
    from rmtui.store.reviews import with_reviews
    from rmtui.store.runs import find_runs

    if not (runs or downstream):
        raise click.UsageError("Give a RUN, or --downstream RUN=SCORE for each of several.")
    if downstream and (gold or out or benchmark or (runs and set(runs) != set(downstream))):
        raise click.UsageError(
            "--downstream needs a score for each RUN, and takes no --gold, --out or --benchmark."
        )
    if out and len(runs) > 1:
        raise click.UsageError("--out writes the selection of one RUN. Give one at a time.")
    if reviews and not (benchmark or downstream):
        raise click.UsageError(
            "A review gives no gold, so --reviews needs --benchmark or --downstream."
        )
    store, reports, correlation = current_store(), [], None
    if out:
        written, unscored = write_selected(store, runs[0], out)
        say(f"Wrote {written:,} responses to {out}; {unscored:,} prompts have no scores.")
    if downstream:
        correlation = predict_downstream(store, downstream, reviews=reviews)
    else:
        try:
            reports = bon(store, runs, gold, min_responses)
        except NoGoldError as error:
            if gold or not out:
                raise
            say(f"There is no curve. {error}", "yellow")
        if reports and (len(reports) > 1 or benchmark):
            correlation = predict_gain(store, reports, benchmark, reviews=reviews)
    used = find_runs(store, [*runs, *([gold] if gold else [])])
    used += with_reviews(store, find_runs(store, [*benchmark, *downstream]), reviews)
    show_result(BonFindings(reports, correlation, caveats(used)))
