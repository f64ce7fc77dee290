"""Explains one row of a run with the run's own model, or finds that done already."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain

from rmtui.errors import InputError, StoreBusyError
from rmtui.events import Event, Note
from rmtui.experiments.explanation.effects import Explanation, Grown
from rmtui.experiments.explanation.search import Search
from rmtui.experiments.explanation.stored import load_explanation, save_explanation
from rmtui.identity import Identity, require_same
from rmtui.items import Item, messages_of
from rmtui.pages.wording import counted, number
from rmtui.runs.loaded import LoadedScorer
from rmtui.runs.stored_scorer import recipe_of, require_models, require_unchanged, spec_of
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.database import Store
from rmtui.store.loading import StoredRun
from rmtui.store.results import load_results
from rmtui.store.runs import Run

_MAY_DIFFER = {"device", "engine", "context", "arithmetic", "reuse", "refine"}
"""The item itself is scored again, so these are the same on both sides of every effect."""


def explainable(run: Run) -> ScorerSpec:
    """The scorer to ask. No model is loaded to refuse a run."""
    if (spec := spec_of(run)) is None:
        raise InputError(
            f"The run {run.name!r} has no model to ask: it is a jury, or has scores that were made "
            "elsewhere. Explain a run that `rmtui run` made."
        )
    if run.kind == "steps":
        raise InputError(
            f"The run {run.name!r} has a score for each step already, and leaving text out would "
            "change the steps. See them in `rmtui tui`, or in the SQL view `steps`."
        )
    if (recipe := recipe_of(run)) and recipe.generate and recipe.temperature:
        raise InputError(
            f"The verdicts of the run {run.name!r} were drawn at random, so an effect could not be "
            "told from luck. Explain a run that was made without --votes and --temperature."
        )
    return replace(spec, refine=None, reuse=True)


def _scored_item(store: Store, run: Run, row: int) -> tuple[Item, Sequence[float]]:
    with store.read() as connection:
        stored = StoredRun(connection, run)
        results = load_results(connection, run.run_id, [row]) if row < 1 << 31 else []
        if not results:
            raise InputError(
                f"The run {run.name!r} has no result for row {row}. Its rows count from 0, and "
                '`rmtui sql "FROM failures"` lists those that failed.'
            )
        if (result := results[0]).scores is None:
            raise InputError(
                f"Row {row} has no scores to explain: its status is {result.status}. "
                f"{result.detail or 'Choose another row.'}"
            )
        return stored.items([row])[0], stored.first_scores.get(row, result.scores)


def _essence(identity: Identity) -> Identity:
    return {key: value for key, value in identity.items() if key not in _MAY_DIFFER}


def _notes(search: Search, item: Item, run: Run, stored: Sequence[float]) -> Iterator[str]:
    if "refine" in run.identity:
        yield "These are the scores of the run's smaller bundle, from before --refine."
    pairs = zip(search.effects, stored, strict=True)
    if any(abs(now.score - then) > max(now.span_floor or 0, 0.01) for now, then in pairs):
        yield f"The run's scores were {', '.join(map(number, stored))}. The model's are these now."
    if wholes := search.unsplit.count(None):
        yield f"The budget left {counted(wholes, 'response')} unexamined."
    if spans := len(search.unsplit) - wholes:
        yield f"The budget left {counted(spans, 'span')} whole, whose words may matter too."
    if search.images_left:
        yield f"The budget left the last {counted(search.images_left, 'image')} unexamined."
    if failed := search.unscored:
        yield f"{counted(len(failed), 'variant')} got no score, and so no effect. {failed[0]}"
    if any(message.tool_calls for response in item.responses for message in messages_of(response)):
        yield "Tool calls were kept as they are."


def explain(
    store: Store, run: Run, row: int, scorer: Callable[[], LoadedScorer] | None = None
) -> Generator[Event, None, Explanation]:
    """Yields `Grown` as results come. `scorer` gives an open one, which stays open."""
    if earlier := load_explanation(store, run, row):
        return earlier
    spec = explainable(run)
    item, stored = _scored_item(store, run, row)
    heard: list[Event] = []
    with ExitStack() as opened:
        if scorer is None:
            yield Note(f"Loading {run.model}.")
            own = opened.enter_context(LoadedScorer(require_models(run, spec), heard.append))
        model = scorer() if scorer else own
        refusal = f"This is no longer the scorer that made the run {run.name!r}"
        remedy = "Make a new run, and explain that."
        require_same(_essence(run.identity), _essence(model.about.identity), refusal, remedy)
        if model.about.needs_images:
            require_unchanged(run, item.images)
        search = Search(item, model)

        def known() -> Explanation:
            return Explanation(
                run.name, row, search.effects, list(_notes(search, item, run, stored))
            )

        for step in chain(search.text(), opened.enter_context(closing(search.images()))):
            yield from (each for each in heard if isinstance(each, Note) and each.warning)
            heard.clear()
            yield Grown(*step, explanation=known())
    try:
        save_explanation(store, run, found := known())
    except StoreBusyError:
        yield Note("Another program holds the store, so this is not kept in it.", warning=True)
    return found
