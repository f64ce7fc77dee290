"""The command that makes a run, derived from what the run stored."""

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rmtui.data.plan import ReadOptions
from rmtui.data.recipes.recipe import Recipe, builtin_recipes
from rmtui.pages.printable import join_command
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


def run_words(run: Run, spec: ScorerSpec, data: str | None = None) -> list[str]:
    """`data` holds just the run's items, in place of its files and its selection."""
    options, words = scorer_options(run, spec), [data or ""]
    if data is None:
        chosen = selection_of(run, spec) or Selection.of(run)
        words = [*(run.data_path or "DATA").split(os.pathsep), *reading_words(run)]
        shard = chosen.shard and "{}/{}".format(*chosen.shard)
        options |= {**chosen.stated(), "shard": shard, "seed": chosen.seed or None}
    return ["rmtui", "run", *words, *option_words(options | {"name": run.name})]


def command_of(run: Run, spec: ScorerSpec, data: str | None = None) -> str:
    """For a message. In the run's own store, it resumes the run."""
    return join_command(run_words(run, spec, data))
