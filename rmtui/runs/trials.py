"""Tries an edited recipe, or an edited item, with a run's model. Nothing of a trial is stored."""

import random
import threading
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path

from rmtui.analysis.rules.plain import plain_credit
from rmtui.analysis.rules.steps import solved, step_margin
from rmtui.data.recipes.recipe import Recipe, parse_recipe
from rmtui.data.recipes.writing import recipe_text
from rmtui.errors import InputError
from rmtui.files import check_output, write_output
from rmtui.identity import differences
from rmtui.items import Item, Result
from rmtui.runs.loaded import LoadedScorer
from rmtui.runs.stored_scorer import recipe_of, require_models, require_unchanged, spec_of
from rmtui.steps import Labels, labels_of
from rmtui.store.database import Store
from rmtui.store.loading import StoredRun
from rmtui.store.results import load_results
from rmtui.store.runs import Run

FEWEST_PASSES, MOST_PASSES = 20, 200
"""The sample of passes is as large as the list of failures, within these."""

_ITEMS_AT_ONCE = 4
"""A trial stops only between calls, since interrupting one would unload the model."""


def _step_scores(result: Result) -> Sequence[float] | None:
    return result.readings[0].step_scores if result.readings else None


@dataclass(frozen=True)
class Attempt:
    """An item's result in the run, and with the recipe or the text on trial."""

    item: Item
    before: Result
    after: Result
    labels: Labels | None = None
    """Those of its steps, where the run scores steps."""

    def credit(self, result: Result) -> float | None:
        if self.labels:
            return solved(_step_scores(result), self.labels)
        chosen, count = self.item.n_chosen, len(self.item.responses)
        return plain_credit(result.scores, chosen) if 0 < chosen < count else None

    def margin(self, result: Result) -> float | None:
        if self.labels:
            return step_margin(_step_scores(result), self.labels)
        scores, chosen = result.scores or (), self.item.n_chosen
        return max(scores[:chosen]) - max(scores[chosen:]) if 0 < chosen < len(scores) else None

    def moved(self, position: int) -> float | None:
        before, after = self.before.scores, self.after.scores
        return after[position] - before[position] if before and after else None

    @property
    def change(self) -> str:
        """A tie is a failure, as in the lists."""
        if self.credit(self.before) is None:
            return "no label"
        if self.credit(self.before) == 1:
            return "still right" if self.credit(self.after) == 1 else "broken"
        return "fixed" if self.credit(self.after) == 1 else "still wrong"


@dataclass(frozen=True)
class TrialPlan:
    rows: list[int]
    passes: int = 0
    """How many the whole run has."""

    def summary(self, attempts: Collection[Attempt]) -> str:
        count = Counter(attempt.change for attempt in attempts)
        failures, sampled = (count[a] + count[b] for a, b in _KINDS)
        words = f"Fixed {count['fixed']:,} of {failures:,} failures. "
        words += f"Broke {count['broken']:,} of {sampled:,} passes"
        if count["broken"] and sampled < self.passes:
            words += f", so about {count['broken'] / sampled * self.passes:,.0f} of {self.passes:,}"
        return f"{words}."


_KINDS = (("fixed", "still wrong"), ("broken", "still right"))


class Trial:
    """The recipe as it has been edited so far, and the run's model once that has been needed."""

    def __init__(self, store: Store, run: Run) -> None:
        spec, recipe = spec_of(run), recipe_of(run)
        if spec is None:
            raise InputError(
                f"The run {run.name!r} has no model to ask: it is a jury, "
                "or has scores that were made elsewhere. Open a run of a model."
            )
        self.run, self._store, self._spec = run.without_reviews(), store, replace(spec, refine=None)
        self._own_recipe = recipe
        self.text = self.saved_text = recipe_text(recipe) if recipe else ""
        self._scorer: LoadedScorer | None = None
        self._attempts: dict[int, Attempt] = {}
        self._saved: set[Path] = set()
        self._turn = threading.Lock()

    @property
    def is_loaded(self) -> bool:
        return self._scorer is not None

    def recipe(self) -> Recipe:
        return parse_recipe(self.text, "on trial")

    def plan(self, listed: Collection[int]) -> TrialPlan:
        """The failures among `listed`, in turns with a sample of passes that is always the same."""
        with self._store.read() as connection:
            columns = StoredRun(connection, self.run).columns
        failing = set(columns.row[columns.credit < 1].tolist())
        failures, passes = (
            [r for r in listed if r in failing],
            columns.row[columns.credit == 1].tolist(),
        )
        random.Random(0).shuffle(passes)
        sample = passes[: min(max(len(failures), FEWEST_PASSES), MOST_PASSES)]
        turns = chain.from_iterable(zip_longest(failures, sample))
        return TrialPlan([row for row in turns if row is not None], len(passes))

    def _ready(self, recipe: Recipe | None) -> LoadedScorer:
        spec = replace(self._spec, recipe=recipe)
        if self._scorer is None:
            scorer = LoadedScorer(require_models(self.run, spec), on_event=lambda _: None)
            then, now = self.run.identity.get("model"), scorer.about.identity.get("model")
            if differences({"model": then}, {"model": now}):
                scorer.close()
                raise InputError(
                    f"{spec.model} is no longer the model that made this run, so a change could "
                    "not be put down to your edit. Make a new run, and try it there."
                )
            self._scorer = scorer
        elif spec != self._scorer.spec:
            self._scorer.change(spec)
            self._attempts.clear()
        return self._scorer

    @contextmanager
    def scorer(self) -> Iterator[LoadedScorer]:
        """The model with the run's own recipe. It stays loaded afterwards."""
        with self._turn:
            yield self._ready(self._own_recipe)

    def edited(self, item: Item) -> Generator[Attempt, None, None]:
        """A changed copy of one of the run's items, set against the original's result."""
        with self.scorer() as scorer:
            found = list(self._attempt(scorer, [item.row], item))
        if not found:
            raise InputError("The run has not reached this item. Resume it first.")
        yield from found

    def _attempt(
        self, scorer: LoadedScorer, rows: Sequence[int], edited: Item | None = None
    ) -> Iterator[Attempt]:
        with self._store.read() as connection:
            stored = StoredRun(connection, self.run)
            before = {r.row: r for r in load_results(connection, self.run.run_id, rows)}
            # A trial uses the smaller bundle, so it is set against that bundle's scores.
            items, first = stored.items(list(before)), stored.first_scores
        items = [edited or item for item in items]
        try:
            if scorer.about.needs_images:
                require_unchanged(self.run, (image for item in items for image in item.images))
            after = scorer.results(items)
        except InputError as error:  # these lack a column or an image, which others may have
            after = [Result(item.row, "failed", detail=str(error)) for item in items]
        for item, new in zip(items, after, strict=True):
            old = before[item.row]
            old = replace(old, scores=tuple(first[old.row])) if old.row in first else old
            yield Attempt(item, old, new, labels_of(item) if self.run.kind == "steps" else None)

    def attempts(self, recipe: Recipe, rows: Sequence[int]) -> Iterator[list[Attempt]]:
        """A few at a time. Those that this recipe has had already are not scored again."""
        for start in range(0, len(rows), _ITEMS_AT_ONCE):
            some = rows[start : start + _ITEMS_AT_ONCE]
            with self._turn:
                scorer, known = self._ready(recipe), self._attempts
                if new := [row for row in some if row not in known]:
                    known.update((each.item.row, each) for each in self._attempt(scorer, new))
                found = [known[row] for row in some if row in known]
            yield found

    def save(self, path: Path) -> None:
        """Only a file that this trial wrote is replaced."""
        self.recipe()
        check_output(
            path, "exists, and was left as it is. Name a new file.", self._saved.__contains__
        )
        write_output(path, self.text.encode())
        self._saved.add(path.expanduser().resolve())
        self.saved_text = self.text

    def close(self) -> None:
        """Frees the model. The edited recipe stays."""
        with self._turn:
            if self._scorer:
                self._scorer.close()
            self._scorer, self._attempts = None, {}
