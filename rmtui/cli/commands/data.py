from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import (
    MODEL_INPUT,
    TEXT_OUTPUT,
    current_store,
    data_arguments,
    given,
    read_data,
    shared,
    under,
)
from rmtui.errors import GateError


@under("Prepare data", 1)
@click.group("data")
def command() -> None:
    """Check a data set, generate one, or export a run's."""


@command.command()
@data_arguments
@shared("--model", required=False, help="Also find the rows that are too long for this bundle.")
@shared("--as", "--recipe", *MODEL_INPUT)
@click.option("--strict", is_flag=True, help="Exit with 1 if anything is found.")
@shared(*TEXT_OUTPUT)
def check(
    data: tuple[Path, ...],
    model: str | None,
    device: str,
    strict: bool,
    **scoring: Any,
) -> None:
    """Find faults in DATA before any model time is spent.

    Counts each subset, finds duplicates, contradictory labels and bad images, and shows how far
    position or length alone would get. DATA is one or more files or folders.
    """
    from rmtui.cli.terminal import show_result
    from rmtui.pages.wording import counted
    from rmtui.reports.data_check import check_data

    if model is None and any(scoring.values()):
        raise click.UsageError("The options for measuring lengths need --model DIR.")
    dataset = read_data(data)
    too_long = None
    if model is not None:
        from rmtui.runs.dry_run import measure_lengths
        from rmtui.scorers.spec import ScorerSpec

        too_long = measure_lengths(dataset, ScorerSpec(model=model, device=device, **scoring))
    result = check_data(dataset, too_long)
    show_result(result)
    if strict and result.n_findings:
        found = counted(result.n_findings, "finding")
        raise GateError(
            f"The check has {found}, and --strict allows none. "
            "Mend the rows that it names, or leave out --strict."
        )


@command.command()
@click.argument("run")
@shared("--out DIR")
@shared("--image-root", help="A folder beside the data's own, whose images may be copied.")
@shared("--json")
def export(run: str, out: Path) -> None:
    """Write RUN's items, with the reviewers' labels, as a folder that `rmtui run` reads.

    They keep their images and their columns. Scores that the store has are reused on them.
    """
    from rmtui.cli.terminal import show_result
    from rmtui.runs.extracts import export_run

    roots = [root] if (root := given("--image-root")) else []
    show_result(export_run(current_store(), run, out, roots))


@command.command()
@shared("--out DIR")
@click.option("--n", default=120, show_default=True, help="How many pairs.")
@shared("--seed", show_default=True, help="The same seed gives the same suite.")
def make(out: Path, n: int, seed: int) -> None:
    """Draw a suite of image preference pairs whose labels are true by construction."""
    from rmtui.cli.terminal import say
    from rmtui.data.suite import make_suite
    from rmtui.pages.wording import counted

    say(f"Wrote {counted(n, 'pair')} to {make_suite(out, n, seed)}")
