import os
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import (
    SCORER,
    TEXT_OUTPUT,
    advising,
    choice,
    current_store,
    data_arguments,
    read_options,
    shared,
    under,
)

_PIPE = Path("-")


@under("Put it to use", 1)
@click.command("score")
@data_arguments
@shared(
    "--out",
    required=True,
    help="A .jsonl, .json, .csv, .tsv or .parquet file, or - for JSON Lines on standard output.",
)
@click.option(
    "--keep",
    type=choice("all", "best", "pairs", "disputed"),
    default="all",
    show_default=True,
    help="Every row, each prompt's best response, its best and worst as a pair, or the rows whose "
    "label the model disputes, firmest first.",
)
@click.option(
    "--margin",
    type=float,
    metavar="X",
    help="For pairs and disputed: only where one score leads by more than X.  [default: 0]",
)
@shared(*SCORER, *TEXT_OUTPUT)
def command(
    data: tuple[Path, ...],
    out: Path,
    keep: str,
    margin: float | None,
    **scorer: Any,
) -> int:
    """Write DATA's rows back with a model's scores. It needs no labels, and resumes.

    With - for DATA, it reads JSON Lines from standard input, and scores them as they come.
    """
    from rmtui.cli.terminal import follow, show_note, show_result
    from rmtui.data.every_row import EveryRow, RowReader
    from rmtui.data.files.piped_rows import piped_rows
    from rmtui.data.files.row_files import RowFile, RowStream
    from rmtui.pages.printable import printable
    from rmtui.runs.loaded import LoadedScorer
    from rmtui.runs.saving import check_result_file
    from rmtui.runs.scoring.score_file import ScoreOptions, score_file
    from rmtui.runs.scoring.score_pipe import score_pipe
    from rmtui.scorers.hosted import opening_scorer
    from rmtui.scorers.spec import ScorerSpec

    if margin is not None and not (keep in ("pairs", "disputed") and margin >= 0):
        raise click.UsageError("--margin takes 0 or more, with --keep pairs or --keep disputed.")
    if _PIPE in data and data[1:]:
        raise click.UsageError("Give either - or files as DATA. `cat` can join them.")
    options, spec, store = read_options(), ScorerSpec(**scorer), current_store()
    rows = RowReader(options) if _PIPE in data else EveryRow(data, options)
    if out == _PIPE:
        file: RowFile = RowStream(sys.stdout.fileno(), printable if sys.stdout.isatty() else str)
    else:
        check_result_file(out, rows.files if isinstance(rows, EveryRow) else (), store)
        file = RowFile(out.expanduser())
    wanted = ScoreOptions(file, keep, margin or 0.0)
    if isinstance(rows, EveryRow):
        with advising(), opening_scorer(spec) as opening:
            summary = follow(score_file(rows, opening.result(), wanted, store), "Finished rows")
    else:
        ready = piped_rows(partial(os.read, sys.stdin.fileno()), options.encoding)
        with LoadedScorer(spec, show_note) as loaded:
            summary = score_pipe(ready, rows, loaded, wanted, store, show_note)
    with redirect_stdout(sys.stderr if out == _PIPE else sys.stdout):
        show_result(summary)
    return 3 if summary.has_failures else 0
