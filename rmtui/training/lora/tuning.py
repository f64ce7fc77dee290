"""From a data set and a checkpoint to a verified bundle with an adapter merged, and its report."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from rmtui.analysis.preferences import assign_folds
from rmtui.bundle import HEAD, RECIPE, TEMPLATE, TOKENIZER, Bundle, Manifest
from rmtui.data.dataset import Dataset
from rmtui.data.recipes.recipe import Recipe, builtin_recipes, load_recipe
from rmtui.errors import InputError, RmtuiError
from rmtui.events import Event, Note
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.staging import check_free
from rmtui.items import Item, digest
from rmtui.models.verify.verify import VerifyOptions, verify
from rmtui.runs.driver import check_columns
from rmtui.runs.exported import export_once
from rmtui.scorers.hidden import backbone_setup
from rmtui.scorers.identity import model_identity
from rmtui.scorers.spec import ScorerSpec, Setup, resolve
from rmtui.store.database import Store
from rmtui.training.evaluation import Evaluation, with_wrong_images
from rmtui.training.examples import (
    TrainingOptions,
    data_record,
    group_numbers,
    labelled_items,
    open_backbone,
    unranked_notes,
)
from rmtui.training.loop import offline_checkpoint, open_checkpoints
from rmtui.training.lora.examples import examples_of, stated_critique
from rmtui.training.lora.fitting import TrainerState, estimate_training, fit_adapter, load_state
from rmtui.training.lora.job import FROZEN_SHARE, Estimate, LoraOptions, TrainingJob
from rmtui.training.lora.report import LoraReport
from rmtui.training.report import subset_figures

VERIFIED_ITEMS = 6
_UNTRAINABLE = ("internvl", "internvl_chat", "mistral3", "gemma4", "gemma4_text")
"""`AdaptedModel` does not know their images' features, nor Gemma 4's embeddings for each layer."""


def untrained_bundle(
    source: Path, name: str, options: ExportOptions
) -> Generator[Event, None, Bundle]:
    """It stays in rmtui's folder, because stored runs name it and later trainings need it too."""
    bundle = yield from export_once(source, name, replace(options, to="gguf"))
    if not bundle.has(TEMPLATE):
        raise InputError(
            f"{source} has no chat template, as is usual for a base model. Give one as "
            "--chat-template FILE, or train the model's instruct version."
        )
    return bundle


def trainable_recipe(spec: ScorerSpec) -> Recipe:
    """The recipe that was asked for, or else the judge's. Refuses one that --lora cannot train."""
    recipe = load_recipe(str(spec.recipe or spec.kind or "judge"))
    if recipe.kind not in ("judge", "rating", "head") or recipe.text or recipe.text_pair:
        raise InputError(
            f"--lora trains a judge, a rater or a head on a causal model, and the recipe "
            f"{recipe.name} is for none of them. `rmtui recipes` lists others."
        )
    if recipe.has_rubric:
        raise InputError(
            f"The recipe {recipe.name} asks about each criterion of a rubric, and a preference "
            "does not say which criteria are met. Train with another --recipe."
        )
    return recipe


def training_setup(spec: ScorerSpec) -> Setup:
    """The setup that a run would use, except that the model need not have its head yet."""
    recipe, manifest = trainable_recipe(spec), Bundle.open(Path(spec.model)).manifest
    if "steps" in (manifest.head or {}):
        raise InputError(
            "The model's head scores each step of a solution, and a preference does not say which "
            "steps are valid. Train the model that it was built on."
        )
    if manifest.family in _UNTRAINABLE:
        raise InputError(
            f"--lora cannot train a {manifest.family} model. Leave it out to train a head."
        )
    if manifest.is_gated or manifest.head_prompts or (recipe.kind == "head" and recipe.prompt):
        raise InputError(
            "A gated head cannot be fine-tuned, nor one with a prompt. Train the model that it "
            "was built on."
        )
    if recipe.kind != "head" or spec.kind not in (None, "head") or manifest.head:
        return resolve(spec)
    if recipe.weights:
        raise InputError(f"A new head has one output. Take `weights` out of {spec.recipe}.")
    return replace(backbone_setup(spec), recipe=recipe)


def export_adapter(
    source: Path, adapter: Path, out: Path, options: ExportOptions, training: dict[str, Any]
) -> None:
    """Merges the adapter into the source. The adapter's folder holds the recipe."""

    def recorded(bundle: Bundle, _: Bundle | None) -> Manifest:
        return replace(bundle.manifest, training=training)

    merging = replace(options, adapter=adapter, recipe=adapter / RECIPE, overwrite=True)
    export(source, out, merging, improve=recorded)


def verify_adapted(
    out: Path, setup: Setup, items: Sequence[Item], options: VerifyOptions
) -> Generator[Event, None, dict[str, Any]]:
    """Compares the bundle with the checkpoint with its adapter, on the shortest of the items.

    Returns `passed`, which is None if they could not be compared, and a `summary`.
    """
    if earlier := Bundle.open(out).verification():
        return earlier
    sound = [item for item in items if all(image.hash for image in item.images)]
    shortest = sorted(sound or items, key=lambda item: max(item.lengths))[:VERIFIED_ITEMS]
    sample = Dataset([examples_of(i, setup.recipe, 0)[0].narrowed for i in shortest], name="sample")
    try:
        (outcome,) = (yield from verify([out], sample, options)).bundles
    except RmtuiError as error:  # a large model may not fit the memory in float32
        return {"passed": None, "summary": str(error)}
    return {"passed": outcome.passed, "summary": outcome.summary}


def split(items: list[Item], folds: int, seed: int) -> tuple[list[Item], list[Item]]:
    """The training items, and the one fold that is held out."""
    assigned = assign_folds(np.array(group_numbers(items)), folds, seed)
    held_out = {item.row for item, fold in zip(items, assigned, strict=True) if fold == 0}
    return [i for i in items if i.row not in held_out], [i for i in items if i.row in held_out]


class LoraTraining:
    """`spec.model` names the checkpoint, and `exporting` says how its bundles are made."""

    def __init__(
        self,
        dataset: Dataset,
        spec: ScorerSpec,
        options: TrainingOptions,
        lora: LoraOptions,
        exporting: ExportOptions,
    ) -> None:
        self._dataset, self._spec, self._exporting = dataset, spec, exporting
        self._options, self._lora = options, lora
        self._source = offline_checkpoint(spec.model)
        trainable_recipe(spec)  # refused before the export, which may take minutes
        self._items, self._unranked = labelled_items(dataset, options)
        self._training, self._held_out = split(self._items, options.folds, options.seed)
        name = lora.critique_column
        if name and not any(stated_critique(item, name) for item in self._items):
            others = ", ".join(sorted({key for item in self._items for key in item.extra}))
            raise InputError(f"No item has a critique in {name!r}. Its other columns: {others}.")

    def _visible(self, items: list[Item]) -> list[Item]:
        return [item.without_images() if self._spec.no_images else item for item in items]

    def job(self) -> Generator[Event, None, TrainingJob]:
        name = Path(self._spec.model).expanduser().resolve().name
        base = yield from untrained_bundle(self._source, name, self._exporting)
        setup = training_setup(replace(self._spec, model=str(base.folder)))
        return TrainingJob(self._source, setup, self._visible(self._training), self._lora)

    def _for_runs(self, bundle: Path) -> ScorerSpec:
        """The engine need not have been built for the GPU that torch has. It says what it uses."""
        device = "cpu" if self._spec.device == "cpu" else "auto"
        return replace(self._spec, model=str(bundle), device=device)

    def dry_run(self) -> Generator[Event, None, Estimate]:
        return (yield from estimate_training((yield from self.job())))

    def run(self, store: Store, out: Path) -> Generator[Event, None, LoraReport]:
        out, force = out.expanduser().resolve(), self._options.force
        check_free(out, overwrite=force or _key_of(out) is not None)
        job = yield from self.job()
        check_free(out, overwrite=force or _key_of(out) == self._key(job))
        setup, untrained = job.setup, self._for_runs(job.setup.bundle.folder)
        new_head = setup.recipe.kind == "head" and not setup.bundle.has(HEAD)
        # Opened first, so that data which the engine would refuse is found before any training.
        with open_backbone(untrained, self._dataset.name, self._items) as backbone:
            check_columns(replace(backbone.about, columns=setup.recipe.columns), self._dataset)
            state, adapter = yield from self.make_bundle(job, out)
            yield from backbone.driver.notes
            template = self._exporting.chat_template
            how = VerifyOptions(device=untrained.device, chat_template=template)
            verification = yield from verify_adapted(out, setup, self._visible(self._held_out), how)
            before = replace(untrained, kind=setup.recipe.kind)
            if new_head:  # without it, the model can only rate
                before = replace(untrained, kind="rating", recipe=None)
            evaluation = Evaluation(store, self._held_out, backbone, self._options)
            yield from self._add_runs(evaluation, out, before)
            yield from evaluation.add_frozen_head(self._learnt(state))
        evaluation.add_lengths()
        scores, notes = evaluation.trained, [*unranked_notes(self._unranked), *state.notes]
        if lost := sum(not found for found in scores.values()):
            notes.append(f"Held-out items without scores count as wrong: {lost:,} after training.")
        if self._spec.no_images:
            notes.append("Run the bundle with --no-images, as it was trained.")
        return LoraReport(
            bundle=out,
            adapter=adapter,
            kind=setup.recipe.kind,
            new_head=new_head,
            device=state.device,
            settings=state.settings(self._lora),
            learnt=len(state.rows),
            critiques=state.critiques,
            failed=state.failed,
            held_out=[item.row for item in self._held_out],
            scorers=evaluation.scorers,
            subsets=subset_figures(self._held_out, scores),
            verification=verification,
            losses=state.losses,
            notes=notes,
        )

    def _add_runs(self, evaluation: Evaluation, out: Path, before: ScorerSpec) -> Iterator[Event]:
        def part(items: list[Item], name: str) -> Dataset:
            data = self._dataset
            return Dataset(items, name=f"{data.name}-{name}", format=data.format, rules=data.rules)

        after = replace(self._for_runs(out), kind=None, recipe=None)
        held_out = part(self._held_out, "held-out")
        yield from evaluation.add_run("lora", held_out, after, "after training")
        if variants := with_wrong_images(self._visible(self._held_out)):
            swapped = part(sorted(variants, key=lambda item: item.row), "wrong-images")
            yield from evaluation.add_run("swapped", swapped, after, "with wrong images")
        if self._options.baseline_limit:
            yield from evaluation.add_untrained("before", held_out, before)

    def make_bundle(
        self, job: TrainingJob, out: Path
    ) -> Generator[Event, None, tuple[TrainerState, Path]]:
        """Does what is left of training and merging. Returns the adapter's folder too."""
        # Read now, since its file may change while the model trains.
        name, builtin = str(self._spec.recipe or job.setup.recipe.name), builtin_recipes()
        if not self._spec.recipe and name not in builtin:  # a published model's own
            name = str(job.setup.bundle.path(RECIPE))
        recipe = builtin[name].encode() if name in builtin else Path(name).expanduser().read_bytes()
        kept = out.with_name(f"{out.name}-lora")
        with open_checkpoints(kept, self._settings(job), force=self._options.force) as found:
            exported = load_state(found).finished and _key_of(out) == self._key(job)
            state = yield from fit_adapter(job, found)
            adapter = found.path(len(state.losses))
            if not exported:
                yield Note(f"Merging the adapter into {out}.")
                (adapter / RECIPE).write_bytes(recipe)
                record = self._record(job, state)
                export_adapter(self._source, adapter, out, self._exporting, record)
        return state, adapter

    def _learnt(self, state: TrainerState) -> list[Item]:
        rows = set(state.rows)
        return [item for item in self._training if item.row in rows]

    def _settings(self, job: TrainingJob) -> dict[str, Any]:
        """All that decides the adapter's weights. The device may change on the way."""
        setup = job.setup
        files = model_identity(setup.bundle)
        return {
            "model": [setup.bundle.manifest.weights["source"], files[TOKENIZER]],
            "template": files.get(TEMPLATE),
            "image settings": files["vision"],
            "recipe": {k: v for k, v in setup.recipe.stated().items() if k != "name"},
            "data": self._dataset.hash,
            **{key: getattr(setup.spec, key) for key in ("image_size", "no_images", "max_tokens")},
            **{key: getattr(self._options, key) for key in ("limit", "folds")},
            **asdict(self._lora),
            "frozen layers": FROZEN_SHARE,
        }

    def _key(self, job: TrainingJob) -> str:
        return digest([self._settings(job), self._exporting.quant])

    def _record(self, job: TrainingJob, state: TrainerState) -> dict[str, Any]:
        data = data_record(self._dataset, self._learnt(state), job.setup.spec)
        return data | {"lora": state.settings(self._lora) | {"key": self._key(job)}}


def _key_of(out: Path) -> str | None:
    """The key of the training that wrote the bundle in `out`. That training may replace it."""
    with suppress(InputError):
        return Bundle.open(out).manifest.lora.get("key")
    return None
