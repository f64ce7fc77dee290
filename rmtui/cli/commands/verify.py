from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import TEXT_OUTPUT, read_data, shared, under
from rmtui.errors import GateError


@under("Prepare a model", 2)
@click.command("verify")
@click.argument("bundles", metavar="DIR...", nargs=-1, required=True, type=Path)
@shared("--data", help="[default: a few built-in items]")
@shared("--image-root", "--encoding")
@shared("--limit", "--as", "--recipe", "--image-size")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1e9),
    metavar="X",
    help="The largest score error that passes, for quantised bundles too.",
)
@click.option("--source", metavar="DIR", help="The checkpoint, if it has moved.")
@shared("--head FILE", help="The head given at export, if it has moved.")
@shared("--adapter", help="The adapter given at export, if it has moved.")
@shared("--chat-template", help="Give the source this template, not its own.")
@click.option("--fresh", is_flag=True, help="Run the source again, though its scores are saved.")
@shared("--device", *TEXT_OUTPUT)
def command(
    bundles: tuple[Path, ...],
    data: Path | None,
    source: str | None,
    head: Path | None,
    adapter: Path | None,
    **options: Any,
) -> None:
    """Check that a bundle scores as its source does in transformers.

    Several bundles of one source are shown side by side. The source's scores are saved in each
    bundle, so the same command later works without torch and without the source.
    """
    from rmtui.cli.terminal import follow, show_result
    from rmtui.models.verify.reference import Moved
    from rmtui.models.verify.verify import VerifyOptions, verify

    settings = VerifyOptions(moved=Moved(source, head, adapter), **options)
    dataset = read_data([data], mapped=False) if data else None
    result = follow(verify(bundles, dataset, settings))
    show_result(result)
    if result.failed:
        lines = [
            f"Verification failed for {each.bundle}. {each.remedy or each.failures[-1]}"
            for each in result.bundles
            if not each.passed
        ]
        raise GateError("\n".join(lines))
