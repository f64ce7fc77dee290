import io
import sys
from pathlib import Path

import click

from rmtui.cli.options import OUTPUT, TEXT_OUTPUT, choice, current_store, given, shared, under


@under("Read the results", 4)
@click.command("sql")
@click.argument("query")
@click.option(
    "--format",
    "output",
    type=choice("table", "csv", "json"),
    default="table",
    show_default=True,
)
@shared("--out", help="Write the answer to this .csv or .json file.")
@shared(*TEXT_OUTPUT)
def command(query: str, output: str, out: Path | None) -> None:
    """Query the store, read-only. QUERY is SQL, or - to read it from standard input.

    The main views are runs, scores, judgements, outcomes and failures.
    """
    from rmtui.cli.terminal import save_output, show_result
    from rmtui.pages.writing import format_for
    from rmtui.reports.tabular import QueryResult, write_csv
    from rmtui.store.query import ask

    if output != "table" and any(map(given, OUTPUT)):
        raise click.UsageError(f"Leave out --format {output} when you give --json or --page.")
    if out:
        if any(map(given, OUTPUT)):
            raise click.UsageError("Leave out --json and --page when you give --out.")
        output = format_for(None if output == "table" else output, out, ("csv", "json"))
    text = sys.stdin.read() if query == "-" else query
    with current_store().read() as connection:
        answer = ask(connection, text)
    if out and output == "csv":
        write_csv(answer, stream := io.StringIO())
        save_output(stream.getvalue().encode("utf-8-sig"), out)
    elif output == "csv":
        write_csv(answer, sys.stdout)
    else:
        show_result(QueryResult(answer), format="json" if output == "json" else None, out=out)
