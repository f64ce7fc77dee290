import click

from rmtui.cli.options import OUTPUT, current_store, shared, under


@under("Test it further", 0)
@click.command("explain")
@click.argument("run")
@click.option("--row", type=click.IntRange(min=0), metavar="N", help="The item to explain.")
@shared(*OUTPUT)
def command(run: str, row: int | None) -> None:
    """Show which words and which regions of an image drive the scores of one of RUN's items."""
    from rmtui.cli.terminal import follow, show_result

    if row is None:
        raise click.UsageError("Give --row N.")
    from rmtui.experiments.explanation.explaining import explain
    from rmtui.experiments.explanation.stored import report_of
    from rmtui.store.runs import find_run

    store = current_store()
    show_result(report_of(store, follow(explain(store, find_run(store, run), row))))
