from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import COUNT, PATH, TEXT_OUTPUT, choice, read_data, shared, under

_WORKLOADS = [
    "pair",
    "shared",
    "head",
    "recipe",
    "quant",
    "votes",
    "text",
    "rollouts",
    "rubric",
    "memory",
]


@under("Look after runs and this machine", 5)
@click.command("bench")
@click.option(
    "--model",
    "source",
    metavar="SOURCE",
    help="A checkpoint folder, or a hub name in the local cache.  [default: SmolVLM-256M]",
)
@click.option(
    "--random",
    type=choice("tiny", "256m", "500m", "2b", "tiny-qwen", "3b", "7b"),
    help="Make a model of this size with random weights instead. The first four are SmolVLM's, "
    "and the others Qwen2.5-VL's.",
)
@shared("--data", help="Pairs on images.  [default: generated]")
@click.option("--text-data", type=PATH, help="Pairs of text.  [default: generated]")
@shared("--image-root", "--encoding")
@click.option("--only", type=click.Choice(_WORKLOADS), multiple=True, help="Repeatable.")
@shared("--quant", default="f16", show_default=True, help="That of rmtui's bundle.")
@shared("--image-size", help="[default: that of one tile]")
@click.option("--rounds", type=COUNT, default=3, show_default=True, metavar="N")
@click.option(
    "--size",
    type=COUNT,
    metavar="N",
    help="Images or prompts in a round, or half its text pairs.  [default: 5, and 128 on a GPU]",
)
@shared("--device", *TEXT_OUTPUT)
def command(data: Path | None, text_data: Path | None, **options: Any) -> None:
    """Time rmtui against transformers and llama-cpp-python's chat handler, on this machine."""
    from rmtui.cli.terminal import follow, show_result
    from rmtui.experiments.bench.benchmark import BenchOptions, bench

    if options["source"] and options["random"]:
        raise click.UsageError("Give --model or --random, not both.")
    images, texts = (
        read_data([path], mapped=False) if path else None for path in (data, text_data)
    )
    show_result(follow(bench(BenchOptions(data=images, text_data=texts, **options))))
