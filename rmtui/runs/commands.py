"""The command that makes a run, derived from what the run stored."""

import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any

from rmtui.data.plan import ReadOptions
from rmtui.data.recipes.recipe import Recipe, builtin_recipes
from rmtui.pages.printable import join_command
from rmtui.places import default_store
from rmtui.runs.selection import Selection
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.runs import Run

_SET_BY_OPTIONS = ("generate", "temperature", "top_p", "max_new_tokens", "reduce")
"""The keys of a recipe for which `run` has an option."""


def option_words(options: Mapping[str, Any]) -> list[str]:
    """Each key is an option's name. None and False give none, and a list gives several."""
    words = []
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                words += [flag] if value is True else [flag, str(value)]
    return words


def recipe_options(recipe: Recipe) -> dict[str, Any]:
    """A built-in recipe goes by its name. Any other is spelt out, since its file may change."""
    if text := builtin_recipes().get(recipe.name):
        usual = Recipe(recipe.name, **tomllib.loads(text))
        if recipe.generate and usual.temperature is None:  # the default depends on --votes
            usual = replace(usual, temperature=-1)
        options = {
            key: getattr(recipe, key)
            for key in _SET_BY_OPTIONS
            if getattr(recipe, key) != getattr(usual, key)
        }
        if replace(usual, **options) == recipe and usual.generate <= recipe.generate:
            return {"recipe": recipe.name, **options}
    return {"recipe": json.dumps(recipe.stated())}


def whole_recipe(recipe: Recipe) -> str:
    """For a command that has no options to change a recipe with."""
    options = recipe_options(recipe)
    return str(options["recipe"]) if len(options) == 1 else json.dumps(recipe.stated())


def scorer_options(run: Run, spec: ScorerSpec) -> dict[str, Any]:
    """With the device and the arithmetic that it had, whatever this machine would choose."""
    options = spec.stated()
    options["no_reuse"] = not options.pop("reuse", True)
    if isinstance(spec.recipe, Recipe):
        options |= recipe_options(spec.recipe)
    if "device" in run.identity and not spec.is_served:
        options.setdefault("device", run.identity["device"])
    return options | {"arithmetic": run.identity.get("arithmetic")}


def reading_words(run: Run) -> list[str]:
    plan = run.settings.get("reading", {})
    others = ReadOptions(image_root=plan.get("image_root"), encoding=plan.get("encoding"))
    return [*plan.get("options", ()), *others.arguments()]


def selection_of(run: Run, spec: ScorerSpec) -> Selection | None:
    """One that gives the run's rows. None if it grew by several, or has a second seed."""
    last = Selection.of(run)
    if run.selected == run.data_rows:
        last = replace(last, limit=None, shard=None)
    elif run.selected == last.limit:
        last = replace(last, shard=None)
    elif not last.shard or run.selected != run.settings.get("rows_selected", run.selected):
        return None
    if not (last.limit or last.precision):
        return replace(last, seed=spec.seed)
    draws = spec.model.endswith(":random") or getattr(spec.recipe, "temperature", None)
    return None if draws and spec.seed != last.seed else last


def why_not_the_files(run: Run, spec: ScorerSpec) -> str | None:
    """Why its data's files and options may not give the run's items. None if they do."""
    plan = run.settings.get("reading")
    if not run.data_path or (not plan and "versions" in run.settings):
        return f"The items of {run.name} were read from no file"
    if not plan or "options" not in plan:
        return f"{run.name} did not keep the options with which its data was read"
    if not all(map(os.path.exists, [*plan["files"], *run.data_path.split(os.pathsep)])):
        return f"The data of {run.name} has moved"
    if max(map(os.path.getmtime, plan["files"])) > run.updated.replace(tzinfo=UTC).timestamp():
        return f"The data of {run.name} was written to after the run"
    return None if selection_of(run, spec) else f"No one selection gives the rows of {run.name}"


def stored_items(run: Run) -> str:
    return f"{run.store}:{run.name}"


def run_words(
    run: Run, spec: ScorerSpec, data: str | None = None, name: str = "", *, exported: bool = False
) -> list[str]:
    """`data` stands for the run's files and its selection. It holds the rows that were selected,
    or if it is `exported` those that were finished."""
    options, words, chosen = scorer_options(run, spec), [data or ""], Selection.of(run)
    if data is None:
        chosen = selection_of(run, spec) or chosen
        words = [*(run.data_path or "DATA").split(os.pathsep), *reading_words(run)]
        shard = chosen.shard and "{}/{}".format(*chosen.shard)
        options |= {**chosen.stated(), "shard": shard, "seed": chosen.seed or None}
    elif chosen.precision and not exported:
        options |= {"precision": chosen.precision, "seed": chosen.seed or None}
    return ["rmtui", "run", *words, *option_words(options | {"name": name or run.name})]


def import_words(run: Run) -> list[str]:
    record = run.settings["import"]
    data = None if run.data_path == os.pathsep.join(record["files"]) else run.data_path or "DATA"
    options = {"image_root": record.get("image_root"), "data": data, "model": run.model}
    words = [*record["files"], *record.get("options", ())]
    return ["rmtui", "import", *words, *option_words(options | {"name": run.name})]


def optimise_words(run: Run, spec: ScorerSpec) -> list[str] | None:
    """None for a run that did not keep its options."""
    if (options := run.settings["optimisation"].get("options")) is None:
        return None
    proxy = {key: getattr(spec, key) for key in ("model", "reference", "no_images", "max_tokens")}
    proxy["recipe"] = isinstance(spec.recipe, Recipe) and whole_recipe(spec.recipe)
    words = [*(run.data_path or "DATA").split(os.pathsep), *reading_words(run)]
    return ["rmtui", "optimize", *words, *option_words({**proxy, **options, "name": run.name})]


def in_own_store(run: Run, words: Sequence[str]) -> str:
    """The command for a message, which goes on with the run."""
    is_default = Path(run.store) == default_store().resolve()
    return join_command([*words, *([] if is_default else ["--db", run.store])])


def command_of(run: Run, spec: ScorerSpec | None) -> str:
    """To end a message that asks for the run's command. Nothing, if no command made it."""
    words = import_words(run) if run.is_imported else None
    if spec and "optimisation" in run.settings:
        words = optimise_words(run, spec)
    elif spec:
        words = run_words(run, spec, stored_items(run) if why_not_the_files(run, spec) else None)
    return f"\n  {in_own_store(run, words)}" if words else ""
