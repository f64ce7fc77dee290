"""A stored run's scorer: what it was, starting it again, and giving it another parser."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rmtui.data.recipes.recipe import PARSER_KEYS, Recipe
from rmtui.errors import InputError
from rmtui.identity import require_same
from rmtui.items import Image
from rmtui.places import models_folder
from rmtui.runs.commands import command_of, in_own_store, run_words
from rmtui.runs.locating import UsedModel, located, models_of, remember_models
from rmtui.scorers.hosted import open_scorer
from rmtui.scorers.protocol import Scorer
from rmtui.scorers.spec import ScorerSpec
from rmtui.scorers.verdicts import conclude
from rmtui.store.database import Store
from rmtui.store.journal import Journal
from rmtui.store.loading import StoredRun
from rmtui.store.results import load_results, save_results
from rmtui.store.runs import Run, find_run, hold_run, list_runs, update_run


def spec_of(run: Run) -> ScorerSpec | None:
    """With its models where they are now. None for scores that were imported, or that came from
    a caller's own function."""
    stated = located(run)
    return ScorerSpec.from_stated(stated) if "model" in stated else None


def require_models(run: Run, spec: ScorerSpec) -> ScorerSpec:
    """Before a stored run's scorer is started."""
    for model in models_of(spec.stated(), run.identity):
        if not Path(model.folder).expanduser().exists():
            raise InputError(lost_model(run, model))
    return spec


def lost_model(run: Run, model: UsedModel) -> str:
    return (
        f"The {model.role} of the run {run.name!r} is no longer in {model.folder}, and no copy of "
        f"it was found. Put the bundle, or a link to it, into {models_folder()}.{_or(run)}"
    )


def _or(run: Run) -> str:
    command = command_of(run, spec_of(run))
    return (
        command and f" Or give the new path in this command, which scores nothing again:{command}"
    )


def resumed_spec(store: Store, name: str | None, spec: ScorerSpec) -> ScorerSpec:
    """For a run that exists, the default of `--arithmetic` is the one that it has on record."""
    if name and not (spec.arithmetic or spec.is_served) and (runs := list_runs(store, [name])):
        return replace(spec, arithmetic=runs[0].identity.get("arithmetic"))
    return spec


def recipe_of(run: Run) -> Recipe | None:
    stated = run.settings.get("scorer", {}).get("recipe")
    return Recipe(**stated) if isinstance(stated, dict) else None


def parser_of(run: Run) -> list[object] | None:
    """What reads its written verdicts, if it has any."""
    recipe = recipe_of(run)
    return (
        [getattr(recipe, key) for key in PARSER_KEYS] if recipe and recipe.writes_verdict else None
    )


@contextmanager
def reopened(run: Run, given: Scorer | str | None) -> Iterator[Scorer]:
    """`given` is an open scorer, or the folder to which the run's model has moved."""
    if given is not None and not isinstance(given, str):
        yield _checked(run, given)
        return
    spec = spec_of(run)
    assert spec is not None
    if spec.refine:
        raise InputError(
            f"The run {run.name!r} holds the scores of two bundles, so a variant's score could not "
            "be compared with the original's. Probe a run that was made without --refine."
        )
    with open_scorer(require_models(run, replace(spec, model=given or spec.model))) as scorer:
        yield _checked(run, scorer)


def _checked(run: Run, scorer: Scorer) -> Scorer:
    refusal = f"This is not the scorer that made the run {run.name!r}"
    remedy = "Give --model the run's own model, or make a new run and probe that."
    require_same(run.identity, scorer.about.identity, refusal, remedy)
    remember_models(scorer.about)
    return scorer


def require_unchanged(run: Run, images: Iterable[Image]) -> None:
    for image in {image for image in images if image.hash}:
        if not image.is_intact():
            spec = spec_of(run)
            command = f"\n  {in_own_store(run, run_words(run, spec))}" if spec else ""
            raise InputError(
                f"The image {image.path} has moved or changed since the run. Repeat the run's "
                "command on the data where it is now: that relinks the images and scores "
                f"nothing.{command}"
            )


def apply_parser(store: Store, run: Run, parser: Recipe) -> int:
    """For whoever holds the run. Returns the number of answers whose reading changed."""
    old = recipe_of(run)
    if old is None or not old.writes_verdict:
        raise InputError(
            f"The run {run.name!r} holds no written verdicts: it had no --generate, or read "
            "`probabilities`. Make one with `rmtui run --generate`."
        )
    if not parser.pattern:
        raise InputError(
            f"The recipe {parser.name} has no `pattern` to find verdicts with. "
            "Add one, or take one from `rmtui recipes brackets`."
        )
    if (parser.kind, parser.labels, parser.values) != (old.kind, old.labels, old.values):
        raise InputError(
            f"The run {run.name!r} is a {old.kind} with the labels {', '.join(old.labels)}. The "
            "new recipe must keep its `kind`, `labels` and `values`."
        )
    recipe = replace(old, **{key: getattr(parser, key) for key in PARSER_KEYS})
    Journal(store, run.run_id).flush()
    with store.write() as connection:
        counts = {row.row: len(row.lengths) for row in StoredRun(connection, run).rows}
        before = [result for result in load_results(connection, run.run_id) if result.judgements]
        after = [conclude(result, counts[result.row], recipe) for result in before]
        save_results(connection, run.run_id, after)
        spec = replace(ScorerSpec.from_stated(run.settings["scorer"]), recipe=recipe)
        update_run(connection, run, {**run.settings, "scorer": spec.stated()})
    return sum(
        old != new
        for earlier, later in zip(before, after, strict=True)
        for old, new in zip(earlier.judgements, later.judgements, strict=True)
    )


def reparse(store: Store, name: str, parser: Recipe | None = None) -> int:
    """Without `parser`, the run's own is applied again."""
    run = find_run(store, name)
    with hold_run(store, run.name):
        return apply_parser(store, run, parser or recipe_of(run) or Recipe("", "judge"))
