import click

from rmtui.cli.options import OUTPUT, current_store, given, refuse_figure, shared, under
from rmtui.experiments.slices import ENCODED


@under("Test it further", 0)
@click.command("explain")
@click.argument("run")
@click.option("--row", type=click.IntRange(min=0), metavar="N", help="The item to explain.")
@shared(
    "--limit",
    type=click.IntRange(0, 10_000),
    help="Without --row: encode up to this many prompts, and as many images, to find clusters. "
    f"0 loads no model.  [default: {ENCODED}]",
)
@shared("--reviews", *OUTPUT)
def command(run: str, row: int | None, limit: int | None, reviews: bool) -> None:
    """Find where RUN's model is weakest, or what drives the scores of one item.

    Without --row, it ranks slices of the data by columns, lengths, formatting, words and clusters.
    With it, it shows the effect of each span of text and each region of an image.
    """
    from rmtui.cli.terminal import follow, show_result

    if row is None:
        from rmtui.experiments.slices.report import slices_report

        limit = ENCODED if limit is None else limit
        work = slices_report(current_store(), run, reviews=reviews, limit=limit)
        show_result(follow(work, "The encodings"))
        return
    if reviews or limit is not None:
        raise click.UsageError("--reviews and --limit are for slices. Leave them out, or --row.")
    refuse_figure(given("--page"))
    from rmtui.experiments.explanation.explaining import explain
    from rmtui.experiments.explanation.stored import report_of
    from rmtui.store.runs import find_run

    store = current_store()
    show_result(report_of(store, follow(explain(store, find_run(store, run), row))))
