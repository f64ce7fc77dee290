"""Gives each model of a sweep those of the shared options that fit it, and its own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rmtui.bundle import RECIPE, Bundle
from rmtui.data.recipes.recipe import REDUCTIONS_OF_KIND, Recipe, load_recipe
from rmtui.errors import InputError
from rmtui.experiments.sweep.models import SweptModel, named_recipes
from rmtui.exporters.checkpoint import class_has_head, read_json
from rmtui.scorers.spec import ScorerSpec

Specs = dict[str | None, ScorerSpec]
"""One model's, by the label of the recipe."""

_WRITERS = ("judge", "rating")
_SAMPLING = ("temperature", "top_p", "max_new_tokens")
_FOR_BUNDLES = ("device", "arithmetic", "refine")


@dataclass(frozen=True)
class Traits:
    """What a model is, as far as that shows without loading or exporting it."""

    head: str | None = None
    """The kind of scoring that its reward head gives."""
    predicts_tokens: bool = True
    recipe: Recipe | None = None
    """The one that it was trained with."""
    family: str | None = None
    parameters: int | None = None

    @property
    def usual_kind(self) -> str:
        return self.recipe.kind if self.recipe else self.head or "judge"

    def has_shape_of(self, other: "Traits") -> bool:
        pairs = (self.family, other.family), (self.parameters, other.parameters)
        return all(ours == theirs or None in (ours, theirs) for ours, theirs in pairs)


def traits_of(source: str) -> Traits | None:
    """None for what is damaged, gone or no folder. Its cells will say what is wrong."""
    folder = Path(source).expanduser()
    with suppress(InputError, OSError):
        bundle = Bundle.open(folder)
        manifest, recipe = bundle.manifest, bundle.has(RECIPE) and load_recipe(bundle.path(RECIPE))
        head = ("steps" if "steps" in manifest.head else "head") if manifest.head else None
        shape = manifest.family, manifest.parameters
        return Traits(head, manifest.predicts_tokens, recipe or None, *shape)
    with suppress(InputError, OSError):
        config, adapter = (read_json(folder / f"{n}config.json") for n in ("", "adapter_"))
        classes = str([config.get("architectures"), adapter.get("auto_mapping")])
        task = f"{adapter.get('task_type')} {adapter.get('modules_to_save')}"
        if "TOKEN_CLS" in task or any(n in classes for n in ("ForToken", "ProcessReward", "Prm")):
            return Traits("steps")
        headed = class_has_head(classes) or "SEQ_CLS" in task or "'score'" in task
        if headed or "value_head_prefix" in config or any(folder.glob("value_head.*")):
            return Traits("head")
        if config or adapter:
            return Traits(family=config.get("model_type"))
    return None


@dataclass(frozen=True)
class _Fitter:
    shared: ScorerSpec
    recipes: Mapping[str, Recipe]
    generous: bool
    """A model then takes all that it can run, and not only what it was made for."""

    def _runs(self, model: SweptModel, traits: Traits | None, kind: str | Recipe) -> bool:
        recipe = kind if isinstance(kind, Recipe) else load_recipe(kind)
        if model.is_served:
            return recipe.kind in _WRITERS
        if traits is None:
            return True
        if recipe.uses_head or (recipe.kind == "steps" and not recipe.labels and traits.head):
            return bool(traits.head) and (self.generous or recipe.kind == traits.head)
        return traits.predicts_tokens and (self.generous or not traits.head)

    def _is_policy(self, model: SweptModel, traits: Traits | None) -> bool:
        """Whether the shared reference can be what it was trained from."""
        if not (self.shared.reference and self._runs(model, traits, "implicit")):
            return False
        reference = Path(self.shared.reference).expanduser()
        if self.generous or traits is None:
            return True
        alike = traits.has_shape_of(traits_of(str(reference)) or Traits())
        is_other = reference.resolve() != Path(model.source).resolve()
        return alike and is_other and traits.usual_kind in ("judge", "implicit")

    def _ways(self, model: SweptModel, traits: Traits | None) -> Specs:
        """With only the kind, the recipe and the reference decided."""
        own, shared = model.entry.options, self.shared
        base = ScorerSpec(model.source, own.get("kind"), reference=own.get("reference"))
        if model.entry.recipes:
            recipes = named_recipes(model.entry.recipes)
            return {name: replace(base, recipe=recipe) for name, recipe in recipes.items()}
        policy, stated = (
            self._is_policy(model, traits),
            base.kind or (base.reference and "implicit"),
        )

        def takes(kind: str, recipe: Recipe | None = None) -> bool:
            if not self._runs(model, traits, recipe or kind):
                return False
            if stated:
                return kind == stated
            if shared.reference and not self.generous:
                return (kind == "implicit") == policy
            return True

        if shared.kind and takes(shared.kind):
            base = replace(base, kind=shared.kind)
        ways: Specs = {
            name: replace(base, recipe=recipe)
            for name, recipe in self.recipes.items()
            if takes(recipe.kind, recipe) and base.kind in (None, recipe.kind)
        }
        if not ways and (base.kind or not policy):
            ways[None] = base
        if policy and not stated and "implicit" not in map(_kind, ways.values()):
            ways["implicit" if ways else None] = replace(
                base, kind=None, reference=shared.reference
            )
        return ways

    def _fits(self, name: str, spec: ScorerSpec, traits: Traits) -> bool:
        kind = _kind(spec) or traits.usual_kind
        recipe = spec.recipe if isinstance(spec.recipe, Recipe) else None
        if recipe is None and traits.recipe and traits.recipe.kind == kind:
            recipe = traits.recipe
        if name in ("generate", "votes"):
            return kind in _WRITERS and (recipe is None or bool(recipe.pattern))
        if name in _SAMPLING:
            writes = spec.generate or spec.votes > 1 or bool(recipe and recipe.generate)
            return kind in _WRITERS and writes
        if name == "reduce":
            return self.shared.reduce in REDUCTIONS_OF_KIND.get(kind, ())
        if name == "reference":
            return kind == "implicit"
        if name == "served_model":
            return spec.is_served and "#" not in spec.model
        return not (spec.is_served and name in _FOR_BUNDLES)

    def specs(self, model: SweptModel, traits: Traits | None) -> Specs:
        if model.is_baseline:
            return {None: ScorerSpec(model.source, seed=self.shared.seed)}
        found, own = {}, model.entry.options
        for label, way in self._ways(model, traits).items():
            spec = replace(way, **own)
            for name in _options(self.shared):  # in the order of their fields: writing comes first
                if name not in (*own, "kind") and self._fits(name, spec, traits or Traits()):
                    spec = replace(spec, **{name: getattr(self.shared, name)})
            found[label] = spec
        return found

    def idle(self, models: Sequence[SweptModel], specs: Sequence[Specs]) -> list[str]:
        """The shared options that reach no model, unless each model has its own."""
        ways = [
            (model.entry, label, spec)
            for model, each in zip(models, specs, strict=True)
            for label, spec in each.items()
            if not model.is_baseline
        ]
        reached = {name for _, _, spec in ways for name in _options(spec)}
        idle = [_flag(name) for name in _options(self.shared) if name not in reached]
        used = {label for entry, label, _ in ways if not entry.recipes}
        idle += [f"--recipe {name}" for name in self.recipes if used and name not in used]
        return idle if ways else []


def _kind(spec: ScorerSpec) -> str | None:
    if isinstance(spec.recipe, Recipe):
        return spec.recipe.kind
    return spec.kind or ("implicit" if spec.reference else None)


def _options(spec: ScorerSpec) -> dict[str, Any]:
    return {name: value for name, value in spec.stated().items() if name not in ("model", "recipe")}


def _flag(name: str) -> str:
    return "--as" if name == "kind" else f"--{name.replace('_', '-')}"


def fit(models: Sequence[SweptModel], shared: ScorerSpec, recipes: Sequence[str]) -> list[Specs]:
    """Beside the models. An option that fits none is refused, since it would do nothing."""
    own = [None if m.is_baseline or m.is_served else traits_of(m.source) for m in models]
    # A checkpoint that is gone or half written is like the others of its training.
    siblings = {m.training: each for m, each in zip(models, own, strict=True) if each}
    traits = [
        each or (None if m.step is None else siblings.get(m.training))
        for m, each in zip(models, own, strict=True)
    ]
    for generous in (False, True):
        fitter = _Fitter(shared, named_recipes(recipes), generous)
        specs = list(map(fitter.specs, models, traits))
        if not (idle := fitter.idle(models, specs)):
            return specs
    raise InputError(
        f"{idle[0]} fits none of the sweep's models, as its other options have them score. Leave "
        "it out, or see docs/sweeps.md for what each option reaches."
    )


def described(specs: Specs) -> str:
    """How a model scores, as the options of `rmtui run`."""

    def words(label: str | None, spec: ScorerSpec) -> str:
        flags = [f"--recipe {label}"] if spec.recipe else []
        flags += [_flag(n) + f" {v}" * (v is not True) for n, v in _options(spec).items()]
        return " ".join(flags) or "its defaults"

    return ", and ".join(words(label, spec) for label, spec in specs.items())
