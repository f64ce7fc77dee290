from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from rmtui.cli.options import (
    OUTPUT,
    PATH,
    READING,
    SCORER,
    checked_result_file,
    choice,
    current_store,
    given,
    read_data,
    shared,
    under,
)
from rmtui.pages import FIGURES, FORMATS

if TYPE_CHECKING:
    from rmtui.data.dataset import Dataset
    from rmtui.experiments.sweep.plan import SweepPlan


def _plan(model: Any, *, strict: bool = False, **options: Any) -> SweepPlan:
    from rmtui.experiments.sweep.plan import SweepPlan
    from rmtui.exporters.options import ExportOptions
    from rmtui.scorers.spec import ScorerSpec

    recipes, limit = options.pop("recipe", ()), options.pop("limit", None)
    export = ExportOptions(
        options.pop("quant", None), chat_template=options.pop("chat_template", None)
    )
    return SweepPlan(model, recipes, ScorerSpec("", **options), limit, export, strict)


def _from_file(path: Path, typed: dict[str, Any]) -> tuple[list[Dataset], SweepPlan, str | None]:
    """A table's own options prevail over those that were typed, and they over the file's others."""
    from rmtui.cli.sweep_file import read_sweep_file

    file, meta = read_sweep_file(path), click.get_current_context().meta
    options = file.options | typed
    names = {flag: flag[2:].replace("-", "_") for flag in READING} | {"--format": "data_format"}
    usual = {flag: meta.get(flag, options.pop(name, None)) for flag, name in names.items()}
    datasets = []
    for table in file.data:
        meta.update({flag: table.get(name, usual[flag]) for flag, name in names.items()})
        datasets.append(dataset := read_data(table["data"]))
        dataset.name = table.get("name", dataset.name)
    name = options.pop("name", None)
    return datasets, _plan(file.models, strict=True, **options), name


@under("Evaluate", 2)
@click.command("sweep")
@click.argument("data", nargs=-1, type=PATH, metavar="DATA...|FILE.toml|NAME")
@shared(
    "--model",
    multiple=True,
    required=False,
    help="A bundle, a baseline, a server, a checkpoint, or a trainer's output folder. Repeatable.",
)
@shared(
    "--recipe", multiple=True, help="A recipe to try with every model that it fits. Repeatable."
)
@shared("--name", metavar="S", help="The sweep's name.  [default: from the command]")
@shared("--limit", *READING, *(flag for flag in SCORER if flag not in ("--model", "--recipe")))
@shared("--quant", help="For the checkpoints that are exported.  [default: f16]")
@shared("--chat-template", help="A Jinja template for the checkpoints that are exported.")
@shared("--reviews", *OUTPUT)
@click.option("--format", "output", type=choice(*FORMATS))
@shared("--out", callback=checked_result_file)
def command(
    data: tuple[Path, ...], reviews: bool, output: str | None, out: Path | None, **options: Any
) -> int:
    """Evaluate every model with every recipe on each DATA, and print one table.

    Each option reaches the models that it fits, and in FILE.toml each model has its own. A
    trainer's checkpoints are exported in turn. The same command again resumes. A sweep's NAME
    alone shows it again.
    """
    from rmtui.cli.terminal import chosen_format, follow, show_result, warn
    from rmtui.experiments.sweep.building import build_sweep

    store, output = current_store(), chosen_format(output, out, FORMATS)
    source = click.get_current_context().get_parameter_source
    typed = {name: v for name, v in options.items() if source(name) == ParameterSource.COMMANDLINE}
    has_file = any(path.suffix.lower() == ".toml" for path in data)
    if has_file and (data[1:] or "model" in typed):
        raise click.UsageError("A .toml file holds all data and models. Leave the others out.")
    if has_file or (data and "model" in typed):
        from rmtui.experiments.sweep.running import sweep

        if has_file:
            datasets, plan, name = _from_file(data[0], typed)
        else:
            name = typed.pop("name", None)
            datasets, plan = [read_data([path]) for path in data], _plan(**typed)
        name = follow(sweep(store, datasets, plan, name), "Finished items and exports")
    elif len(data) + len(typed) == 1 and typed.keys() <= {"name"} and not any(map(given, READING)):
        name = typed.get("name") or str(data[0] if data else "")
    else:
        raise click.UsageError("Give DATA and --model, or a .toml file, or only a sweep's NAME.")
    result = build_sweep(store, name, reviews=reviews)
    show_result(result, format=output, out=out)
    if (out or output == "csv") and output not in FIGURES:
        warn(result.warnings)
    return 3 if result.failed else 0
