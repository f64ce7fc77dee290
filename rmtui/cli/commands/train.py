from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import (
    COUNT,
    MODEL_INPUT,
    MODEL_INPUT_NAMES,
    OUTPUT,
    choice,
    current_store,
    data_arguments,
    read_data,
    refuse_figure,
    shared,
    under,
)
from rmtui.cli.training_options import RATE, number_option, refuse_options
from rmtui.errors import GateError

_LEARNING = ("epochs", "rank", "batch_size", "learning_rate", "critique_column")
_ONLY_LORA = (*_LEARNING, "kind", "recipe", "quant", "chat_template", "dry_run")


@under("Prepare a model", 3)
@click.command("train")
@data_arguments
@shared("--model", metavar="DIR|SOURCE", help="The backbone's bundle. With --lora, a checkpoint.")
@shared("--out DIR", help="The new bundle.")
@shared("--force")
@shared("--head", "--folds", "--limit", *MODEL_INPUT)
@shared("--seed", type=click.IntRange(min=0))
@number_option(
    "--baseline-limit",
    click.IntRange(min=0),
    300,
    "The most items that the untrained model judges. 0 leaves it out.",
)
@click.option(
    "--swap-images", is_flag=True, help="Also score held-out items with another item's image."
)
@click.option(
    "--lora",
    is_flag=True,
    help="Fine-tune the model itself, holding out one fold. The options below need this.",
)
@shared(
    "--as",
    type=choice("judge", "rating", "head"),
    help="What it learns to be.  [default: head if it has one, else judge]",
)
@shared("--recipe")
@number_option("--epochs", COUNT, None, "Passes over the data.  [default: 3, up to 12 if small]")
@number_option("--rank", COUNT, 16, "The adapter's rank.", "R")
@number_option("--batch-size", COUNT, 4, "Comparisons in a step.")
@number_option(
    "--learning-rate", RATE, None, "The highest rate.  [default: 0.3 divided by the model's width]"
)
@click.option(
    "--critique-column",
    metavar="NAME",
    help="The column with written critiques.  [default: critique]",
)
@shared(
    "--quant",
    type=choice("f16", "bf16", "f32"),
    default="f16",
    help="The bundle's precision: f16, bf16 or f32.  [default: f16]",
)
@shared("--chat-template")
@click.option("--dry-run", is_flag=True, help="Print the time and memory; train nothing.")
@shared(*OUTPUT)
def command(
    data: tuple[Path, ...],
    model: str,
    out: Path,
    lora: bool,
    **options: Any,
) -> int:
    """Train a reward model on DATA, and report its held-out accuracy.

    It fits a head on a frozen backbone. With --lora it fine-tunes a checkpoint as a judge, a rater
    or a head, and the same command again resumes.
    """
    from rmtui.cli.terminal import follow, show_result
    from rmtui.scorers.spec import ScorerSpec
    from rmtui.training.examples import TrainingOptions
    from rmtui.training.head import train_head
    from rmtui.training.loop import require_extra

    if not lora or options["dry_run"]:
        refuse_figure(click.get_current_context().meta.get("--page"))
    if lora:
        require_extra("rmtui train --lora")
    else:
        refuse_options(_ONLY_LORA, "goes with --lora. Add that, or leave it out.")
    lora_options = {name: options.pop(name) for name in _ONLY_LORA}
    given = {name: options.pop(name) for name in MODEL_INPUT_NAMES}
    spec = ScorerSpec(model, lora_options["kind"], lora_options["recipe"], **given)
    dataset, settings = read_data(data), TrainingOptions(**options)
    if not lora:
        fitting = train_head(current_store(), dataset, spec, out, settings)
        fitted = follow(fitting, "Finished items", "the same command with --force")
        show_result(fitted)
        return 3 if fitted.failed else 0

    from rmtui.exporters.options import ExportOptions
    from rmtui.training.lora.job import LoraOptions
    from rmtui.training.lora.tuning import LoraTraining

    learning = LoraOptions(**{name: lora_options[name] for name in _LEARNING}, seed=settings.seed)
    exporting = ExportOptions(lora_options["quant"], chat_template=lora_options["chat_template"])
    training = LoraTraining(dataset, spec, settings, learning, exporting)
    if lora_options["dry_run"]:
        show_result(follow(training.dry_run()))
        return 0
    report = follow(training.run(current_store(), out), "The steps up to the last checkpoint")
    show_result(report)
    if not report.verification["passed"]:
        raise GateError(
            f"{out} is written, but not verified. If rounding is the cause, repeat the command "
            "with --quant f32 --force, which does not train again. `rmtui verify` tells more."
        )
    return 3 if report.failed else 0
