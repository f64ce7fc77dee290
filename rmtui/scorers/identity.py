"""Everything that can change a model's scores, and what a run should know about the model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rmtui.bundle import HEAD, RECIPE, UNQUANTISED, Bundle
from rmtui.data.recipes.recipe import PARSER_KEYS
from rmtui.events import Note
from rmtui.items import digest
from rmtui.kernels.backend import capabilities
from rmtui.kernels.devices import ROUNDED, Device
from rmtui.kernels.layouts import unasked_native
from rmtui.scorers.protocol import ScorerInfo
from rmtui.scorers.spec import Setup
from rmtui.settings import ErrorModel, ModelFacts, RunSettings

_UNCHANGED = {"token_error": 0.0, "token_drift": 0.0}


def model_identity(bundle: Bundle) -> dict[str, Any]:
    manifest = bundle.manifest
    return {
        **{name: hash for name, hash in manifest.files.items() if name != RECIPE},
        "special tokens": manifest.special_tokens,
        "stop tokens": manifest.stop_tokens,
        "bos": manifest.bos,
        "vision": manifest.vision,
        "head": manifest.head,
    }


def describe_recipe(setup: Setup, model: str, device: str, stated: Mapping[str, Any]) -> ScorerInfo:
    """All that does not depend on what runs the model. `stated` is the spec to remember."""
    spec, recipe = setup.spec, setup.recipe
    parser = () if recipe.probabilities else PARSER_KEYS  # which then finds where they are read
    not_scoring = ("name", "description", "prompt_at", "absolute", *parser)
    scoring = {key: value for key, value in recipe.stated().items() if key not in not_scoring}
    identity = {**stated, "recipe": scoring, "device": device}
    if braces := recipe.braces():
        # The first release left these unfilled, so its results must not stand in.
        identity["placeholders"] = sorted(set(braces))
    return ScorerInfo(
        model=model,
        kind=recipe.kind,
        device=device,
        identity=identity,
        settings={"scorer": stated},
        reusable=spec.reuse,
        columns=recipe.columns,
        rubric_columns=recipe.rubric_columns,
        writes=recipe.generate,
        requests_per_pair=2 * spec.votes if recipe.compares_pairs else 0,
    )


def describe(setup: Setup, device: Device, device_note: str, engine: str) -> ScorerInfo:
    spec, manifest, recipe = setup.spec, setup.bundle.manifest, setup.recipe
    arithmetic = None if capabilities(setup.bundle).float32 else device.arithmetic
    stated = replace(spec, arithmetic=arithmetic).stated()
    about = describe_recipe(setup, manifest.name, device.kind, stated)
    identity = {**about.identity, "model": model_identity(setup.bundle), "engine": engine}
    if setup.reference:
        identity["reference"] = model_identity(setup.reference)
    if exact := setup.exact:
        identity["refine"] = [model_identity(b) for b in exact.bundles]
    facts: ModelFacts = {
        "family": manifest.family,
        "quant": manifest.quant,
        "parameters": manifest.parameters,
        "bytes": setup.bundle.size,
        "device": str(device),
        "bos": recipe.bos or manifest.bos,
        "outputs": manifest.head["outputs"] if manifest.head and recipe.uses_head else None,
        "verification": setup.bundle.verification(),
    }
    if error := error_model(setup, device.arithmetic):
        facts["error"] = error
    if exact and (error := error_model(exact, device.arithmetic)):
        facts["refined_error"] = error
    settings: RunSettings = {"scorer": stated, "facts": facts}
    if training := _training(setup):
        settings["training"] = training
    refusal = unasked_native(manifest.vision)
    return replace(
        about,
        identity=identity,
        settings=settings,
        notes=[Note(device_note), *(Note(text, warning=True) for text in _warnings(setup))],
        needs_images=manifest.vision is not None and not spec.no_images,
        refuses_images=(manifest.vision is None or bool(refusal)) and not spec.no_images,
        why_no_images=refusal,
    )


def _training(setup: Setup) -> Mapping[str, Any] | None:
    """A trained head changes only its own scores, and an adapter all."""
    manifest = setup.bundle.manifest
    return manifest.training if manifest.lora or setup.recipe.kind == "head" else None


def _warnings(setup: Setup) -> list[str]:
    manifest = setup.bundle.manifest
    warnings = [
        f"{bundle.folder} FAILED verification: {outcome['summary']}."
        for bundle in setup.bundles
        if (outcome := bundle.verification()) and not outcome["passed"]
    ]
    if manifest.head and not setup.recipe.uses_head:
        warnings.append(
            f"This model has a reward head, which --as {setup.recipe.kind} does not use. "
            "Its trained scores come from --as head."
        )
    if (training := _training(setup)) and training["had_images"]:
        size, blind = training["image_size"], training["no_images"]
        if (size, blind) != (setup.spec.image_size, setup.spec.no_images):
            sized = f"--image-size {size}" if size else "images at the checkpoint's size"
            warnings.append(
                f"This {'model' if manifest.lora else 'head'} was trained with "
                f"{'--no-images' if blind else sized}. It may not suit the hidden states that "
                "other settings give."
            )
    if setup.reference and setup.reference.manifest.quant != manifest.quant:
        warnings.append(
            f"The policy is {manifest.quant} and the reference {setup.reference.manifest.quant}, "
            "so their rounding errors enter the reward. Export both with the same --quant."
        )
    return warnings


def recipe_hash(setup: Setup) -> str:
    """Of what sets a score's scale: the recipe, and the head, which `rmtui train` may replace."""
    stated = setup.recipe.stated()
    recipe = {key: stated[key] for key in stated.keys() - {"name", "description"}}
    head = setup.bundle.manifest.files.get(HEAD) if setup.recipe.uses_head else None
    return digest([recipe, head])


def _measured(bundle: Bundle, kind: str, arithmetic: str | None) -> dict[str, Any] | None:
    found = (bundle.manifest.quantisation or {}).get("errors", {}).get(kind)
    # Beside a quantisation's error, float16's is too small to count.
    alike = found and (
        not arithmetic or (arithmetic == ROUNDED) == (found["arithmetic"] == ROUNDED)
    )
    return dict(found) if alike else None


def error_model(setup: Setup, arithmetic: str | None = None) -> ErrorModel | None:
    """How far quantisation is expected to move the margin between two responses' scores.

    None if nothing is quantised, or if the error was not measured for this way of scoring.
    Give the `arithmetic` that the engine turns out to have: an error that was measured with
    rounded activations does not hold without them, nor the other way round.
    """
    bundles, kind = setup.bundles, setup.recipe.kind
    found = [
        _UNCHANGED if bundle.manifest.quant in UNQUANTISED else _measured(bundle, kind, arithmetic)
        for bundle in bundles
    ]
    models = [model for model in found if model]
    if len(models) < len(bundles) or all(model is _UNCHANGED for model in models):
        return None
    if kind != "implicit":
        if models[0]["recipe_hash"] != recipe_hash(setup):
            return None
        return ErrorModel(
            margin=models[0]["margin_error"], token=0, drift=0, tokens=1, per_token=False
        )
    # The policy's and the reference's errors count as independent, and their drifts subtract.
    return ErrorModel(
        margin=0,
        token=math.hypot(*(model["token_error"] for model in models)),
        drift=models[0]["token_drift"] - sum(model["token_drift"] for model in models[1:]),
        tokens=round(max(model.get("tokens", 0) for model in models)),
        per_token=setup.recipe.reduce == "mean",
    )
