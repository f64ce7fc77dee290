"""The options that a user gives for a scorer, and their resolution for a given bundle."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from rmtui.bundle import RECIPE, TEMPLATE, Bundle, Manifest, compare_sources
from rmtui.data.recipes.recipe import REDUCTIONS_OF_KIND, Recipe, load_recipe
from rmtui.errors import InputError
from rmtui.items import Item
from rmtui.kernels.address import is_address, loopback
from rmtui.kernels.backend import capabilities
from rmtui.kernels.devices import ARITHMETICS
from rmtui.kernels.placement import MemoryCap
from rmtui.kernels.seams import FINAL_CHANNEL
from rmtui.scorers.prompts import with_layout
from rmtui.scorers.unrecorded_heads import check_reading

VOTING_TEMPERATURE = 0.7


@dataclass(frozen=True)
class ScorerSpec:
    """The options of `rmtui run` that concern the model. None means the default."""

    model: str
    kind: str | None = None
    recipe: str | Recipe | None = None
    reference: str | None = None
    generate: bool = False
    votes: int = 1
    temperature: float | None = None
    top_p: float | None = None
    max_new_tokens: int | None = None
    seed: int = 0
    image_size: int | None = None
    no_images: bool = False
    max_tokens: int | None = None
    device: str = "auto"
    reuse: bool = True
    arithmetic: str | None = None
    refine: str | Sequence[str] | None = None
    """A more exact bundle of the model, and optionally one of the reference."""
    reduce: str | None = None
    served_model: str | None = None
    """Which of a server's models, where `model` is its address."""

    @property
    def is_served(self) -> bool:
        return is_address(self.model)

    @classmethod
    def of(cls, model: str | PathLike[str] | ScorerSpec, options: Mapping[str, Any]) -> ScorerSpec:
        """From the keyword arguments of a Python function."""
        known = [field.name for field in fields(cls)]
        for name in options.keys() - known:
            raise InputError(f"A scorer has no option {name!r}. It has: {', '.join(known[1:])}.")
        return replace(model if isinstance(model, ScorerSpec) else cls(fspath(model)), **options)

    def stated(self) -> dict[str, Any]:
        """As JSON, without the defaults."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        if isinstance(self.recipe, Recipe):
            values["recipe"] = self.recipe.stated()
        return {f.name: values[f.name] for f in fields(self) if values[f.name] != f.default}

    @classmethod
    def from_stated(cls, stated: Mapping[str, Any]) -> ScorerSpec:
        """The spec of a stored run, from `run.settings["scorer"]`."""
        spec = cls(**stated)
        recipe = stated.get("recipe")
        return replace(spec, recipe=Recipe(**recipe)) if isinstance(recipe, dict) else spec


@dataclass(frozen=True)
class Setup:
    """A spec with every default filled in. The recipe holds the sampling settings."""

    spec: ScorerSpec
    bundle: Bundle
    recipe: Recipe
    reference: Bundle | None
    memory_caps: tuple[MemoryCap, ...] = ()
    """From earlier workers that ran out of memory."""
    exact: Setup | None = None
    """The setup of `--refine`, which scores the close calls again."""
    loaded: Any = None
    """In a worker, the back end of the scorer that this one replaces."""

    @property
    def bundles(self) -> list[Bundle]:
        """The model's, and the reference's if there is one."""
        return [self.bundle, self.reference] if self.reference else [self.bundle]

    @property
    def token_limit(self) -> int:
        limits = [bundle.manifest.context_length for bundle in self.bundles]
        return min(*limits, self.spec.max_tokens or limits[0])

    def visible(self, items: Sequence[Item]) -> list[Item]:
        return [item.without_images() if self.spec.no_images else item for item in items]

    @property
    def suffix(self) -> str:
        """What follows the conversation before a head is read."""
        if self.recipe.suffix is not None:
            return self.recipe.suffix
        return str((self.bundle.manifest.head or {}).get("suffix", ""))


def image_size_for(spec: ScorerSpec, bundle: Bundle, *, uses_head: bool = False) -> int | None:
    """By default, the size at which the weights that give the score were trained."""
    manifest = bundle.manifest
    if not manifest.vision or spec.no_images:
        return None
    training = (manifest.training if manifest.lora or uses_head else None) or {}
    if training.get("had_images") and training.get("no_images") and not spec.image_size:
        raise InputError(
            f"{bundle.folder} was trained with --no-images. Add that option, or give "
            "--image-size PX to show it images all the same."
        )
    return spec.image_size or training.get("image_size")


def resolve(spec: ScorerSpec) -> Setup:
    if spec.is_served:
        return _resolve_served(spec)
    if spec.served_model:
        raise InputError("--served-model goes with a server's address as --model. Leave it out.")
    if spec.arithmetic not in (None, *ARITHMETICS):
        raise InputError(
            f"{spec.arithmetic!r} is not an arithmetic. Give {', '.join(ARITHMETICS)}."
        )
    bundle = Bundle.open(Path(spec.model).expanduser())
    reference = Bundle.open(Path(spec.reference).expanduser()) if spec.reference else None
    writes = spec.generate or spec.votes > 1
    recipe = _with_sampling(_choose_recipe(spec, bundle, writes), spec, writes)
    if recipe.kind == "steps":
        recipe = with_layout(recipe, bundle)
    recipe = _with_reduction(recipe, spec.reduce)
    _check_model(bundle, recipe)
    check_reading(bundle, recipe)
    recipe = _outside_reasoning(recipe, bundle)
    if reference:
        if recipe.kind != "implicit":
            raise InputError("--reference goes with --as implicit. Add that, or leave it out.")
        _check_model(reference, recipe)
    resolved = ScorerSpec(
        model=str(bundle.folder),
        recipe=recipe,
        reference=str(reference.folder) if reference else None,
        votes=spec.votes,
        seed=spec.seed if recipe.temperature else 0,
        image_size=image_size_for(spec, bundle, uses_head=recipe.uses_head),
        no_images=spec.no_images,
        max_tokens=spec.max_tokens,
        device=spec.device,
        reuse=spec.reuse,
        arithmetic=spec.arithmetic,
    )
    setup = Setup(resolved, bundle, recipe, reference)
    return _with_refinement(setup, spec.refine) if spec.refine else setup


def _resolve_served(spec: ScorerSpec) -> Setup:
    """It opens no socket, so the bundle is a stand-in with no files, that sets no limit."""
    address, name = loopback(spec.model), spec.served_model or spec.model.partition("#")[2]
    bundle = Bundle(Path(address), Manifest(name, address, "", "", 0, sys.maxsize, "server"))
    writes = spec.generate or spec.votes > 1
    recipe = _choose_recipe(spec, bundle, writes)
    if recipe.kind not in ("judge", "rating"):
        raise InputError(
            f"A server can be run --as judge or --as rating. For --as {recipe.kind}, make a bundle "
            "of the model with `rmtui export`."
        )
    recipe = _with_reduction(_with_sampling(recipe, spec, writes), spec.reduce)
    for_bundles = {
        "--device": spec.device != "auto",
        "--arithmetic": spec.arithmetic,
        "--reference": spec.reference,
        "--refine": spec.refine,
        "The recipe's `bos`": recipe.bos not in (None, "template"),
        "The recipe's budget of pixels": recipe.pixel_budget,
    }
    for option in filter(for_bundles.get, for_bundles):
        raise InputError(f"{option} is for a bundle, and a server cannot follow it. Leave it out.")
    resolved = ScorerSpec(
        model=address,
        served_model=name or None,
        recipe=recipe,
        votes=spec.votes,
        seed=spec.seed if recipe.temperature else 0,
        image_size=None if spec.no_images else spec.image_size,
        no_images=spec.no_images,
        max_tokens=spec.max_tokens,
        reuse=spec.reuse,
    )
    return Setup(resolved, bundle, recipe, None)


def _with_refinement(setup: Setup, given: str | Sequence[str]) -> Setup:
    folders = [given] if isinstance(given, str | PathLike) else given
    if len(folders) > len(setup.bundles):
        raise InputError("Give --refine once for --model, and at most once more for --reference.")
    if setup.recipe.generate:
        raise InputError("Written verdicts have no margin to refine by. Leave out --refine.")
    exact = [Bundle.open(Path(folder).expanduser()) for folder in folders]
    for small, large in zip(setup.bundles, exact, strict=False):
        match = compare_sources(small.manifest, large.manifest)
        if match.verdict not in ("same", "likely"):
            raise InputError(
                f"--refine {large.folder} is not known to be the model of {small.folder}. "
                f"{match.reason} Export both from one source, with different --quant."
            )
        if large.size < small.size or large.manifest.files == small.manifest.files:
            raise InputError(
                f"--refine {large.folder} ({large.manifest.quant}) is no more exact than "
                f"{small.folder} ({small.manifest.quant}). Give the smaller bundle first."
            )
    finer = replace(setup, bundle=exact[0], reference=exact[1] if exact[1:] else setup.reference)
    refined = replace(setup.spec, refine=[str(bundle.folder) for bundle in exact])
    return replace(setup, spec=refined, exact=finer)


def _choose_recipe(spec: ScorerSpec, bundle: Bundle, writes: bool) -> Recipe:
    if spec.recipe:
        recipe = spec.recipe if isinstance(spec.recipe, Recipe) else load_recipe(spec.recipe)
        if spec.kind not in (None, recipe.kind):
            raise InputError(
                f"The recipe {recipe.name} is for --as {recipe.kind}, not --as {spec.kind}. "
                "`rmtui recipes` lists the recipes of each kind."
            )
        _require_prompt(recipe, bundle)
        return recipe
    kind = spec.kind or ("implicit" if spec.reference else None)
    if bundle.has(RECIPE):
        bundled = load_recipe(bundle.path(RECIPE))
        # No prompt of ours may stand in for a trained one.
        if kind == bundled.kind or kind not in ("head", "implicit"):
            _require_prompt(bundled, bundle)
        if kind in (None, bundled.kind):
            return bundled
    head = bundle.manifest.head
    kind = kind or ("judge" if not head else "steps" if "steps" in head else "head")
    written = {"judge": "brackets", "rating": "grade-written"} if writes else {}
    return load_recipe(written.get(kind, kind))


def awaits_prompt(bundle: Bundle) -> bool:
    return bundle.has(RECIPE) and load_recipe(bundle.path(RECIPE)).awaits_prompt


def _require_prompt(recipe: Recipe, bundle: Bundle) -> None:
    if recipe.awaits_prompt:
        shown = {"rating": ", {response}", "judge": ", {response_a} and {response_b}"}
        instead = " To ask in rmtui's own words instead, name one of `rmtui recipes`."
        raise InputError(
            f"{bundle.folder} needs the prompt that it was trained with, which is its authors' "
            f"text: {recipe.prompt_at}.\nCopy {bundle.path(RECIPE)}, add that text at the top as "
            f"prompt = '''...''', with {{prompt}}{shown.get(recipe.kind, '')} for its fields, "
            f"and give the copy as --recipe FILE.{instead * (recipe.kind != 'head')}"
        )


def _with_reduction(recipe: Recipe, reduce: Any) -> Recipe:
    if reduce is None:
        return recipe
    if reduce not in REDUCTIONS_OF_KIND.get(recipe.kind, ()):
        ways = (f"{', '.join(names)} for --as {kind}" for kind, names in REDUCTIONS_OF_KIND.items())
        raise InputError(
            f"--reduce {reduce} does not go with --as {recipe.kind}. It takes {'; '.join(ways)}."
        )
    return replace(recipe, reduce=reduce)


def _with_sampling(recipe: Recipe, spec: ScorerSpec, writes: bool) -> Recipe:
    given = {name: getattr(spec, name) for name in ("temperature", "top_p", "max_new_tokens")}
    given = {name: value for name, value in given.items() if value is not None}
    if not (writes or recipe.generate):
        if given:
            flag = next(iter(given)).replace("_", "-")
            raise InputError(f"--{flag} is for a model that writes. Add --generate.")
        return recipe
    if not recipe.pattern:
        raise InputError(
            "--generate and --votes need --as judge or --as rating, and a recipe with a "
            f"`pattern` that finds the verdict. The recipe {recipe.name} has none."
        )
    recipe = replace(recipe, generate=True, **given)
    if recipe.temperature is None:
        recipe = replace(recipe, temperature=VOTING_TEMPERATURE if spec.votes > 1 else 0.0)
    if spec.votes > 1 and not recipe.temperature:
        raise InputError("At temperature 0 all votes are the same. Raise --temperature.")
    return recipe


def _outside_reasoning(recipe: Recipe, bundle: Bundle) -> Recipe:
    """If the recipe wants its answer at once, closes a think block that the template opens, or
    opens gpt-oss's final channel.

    The tag goes into the prefill, so the scorer's identity and `verify` both have it.
    """
    at_once = not recipe.generate or recipe.template_args.get("enable_thinking") is False
    if not recipe.labels or not (at_once or recipe.prefill) or not bundle.has(TEMPLATE):
        return recipe
    from rmtui.kernels.template import ChatTemplate, closing_tag  # a report needs no Jinja

    source = bundle.path(TEMPLATE).read_text("utf-8", "replace")
    template = ChatTemplate(source, bundle.manifest.special_tokens)
    opening = template.generation_prompt(recipe.template_args)
    if FINAL_CHANNEL in source and "<|channel|>" not in opening + recipe.prefill:
        return replace(recipe, prefill=FINAL_CHANNEL + recipe.prefill)
    if at_once and closing_tag(opening) and (tag := closing_tag(opening + recipe.prefill)):
        return replace(recipe, prefill=f"\n{tag}\n\n{recipe.prefill}")
    return recipe


def _check_model(bundle: Bundle, recipe: Recipe) -> None:
    manifest, backend = bundle.manifest, capabilities(bundle)
    if recipe.kind == "steps" and not backend.hidden_states:
        raise InputError(
            f"{bundle.folder} is {backend.model}, which gives one score for a response. "
            "--as steps needs a decoder: export one without --to onnx."
        )
    if recipe.pixel_budget and manifest.vision and "max_pixels" not in manifest.vision:
        raise InputError(
            f"The recipe {recipe.name} has a budget of pixels, which only Qwen's processors take. "
            "Take `min_pixels` and `max_pixels` out of it, and use --image-size."
        )
    if recipe.uses_head and not manifest.head:
        raise InputError(
            f"{bundle.folder} has no reward head. Export the model with --head FILE, or run it "
            "--as judge, rating or implicit."
        )
    if not recipe.uses_head and not manifest.predicts_tokens:
        kind = "steps" if "steps" in (manifest.head or {}) else "head"
        raise InputError(
            f"{bundle.folder} has a reward head in place of an output layer, so it cannot run "
            f"--as {recipe.kind} with the recipe {recipe.name}. Run it --as {kind}."
        )
    if recipe.kind == "head" and (recipe.text or recipe.text_pair) and not backend.classifier:
        raise InputError(
            f"The recipe {recipe.name} is for a classifier. Export the model with --to onnx."
        )
