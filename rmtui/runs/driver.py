"""The one driver: all resumable model work goes through it.

Runs, probes, samples, paraphrases and hidden states differ only in which items are still to do
and in where a result is kept. The checks of images, the reuse of earlier results, looking ahead,
progress, the journal and interruption are here.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING

from rmtui.bundle import TOOL_CALLS
from rmtui.data.dataset import Dataset, Entry
from rmtui.data.recipes.placeholders import column_text
from rmtui.data.recipes.recipe import Recipe
from rmtui.data.recipes.rubrics import criteria_of
from rmtui.errors import InputError, StoreBusyError
from rmtui.events import Event, Note, Progress
from rmtui.identity import Identity, differences
from rmtui.items import Item, Result, Work
from rmtui.scorers.protocol import Finished, Prefetching, Scorer, ScorerInfo
from rmtui.scorers.verdicts import conclude
from rmtui.steps import REDUCTIONS, reduced

if TYPE_CHECKING:  # a loaded scorer drives without a store, and must not load DuckDB
    from rmtui.store.database import Connection, Store
    from rmtui.store.journal import Journal
    from rmtui.store.results import Place

Keep = Callable[[Finished, Mapping[int, Item]], None]
"""Takes some results, with their items by row, to where a kill cannot lose them."""

MANY_RESPONSES = 8
"""With more to an item, comparing every two of them is worth a warning."""

_HELD = "Another program holds the store. Results are kept in {} until it lets go."


def check_columns(about: ScorerInfo, dataset: Dataset) -> None:
    """Refuses a recipe that names a column which no row has, or a rubric that no row gives."""
    if about.rubric_columns:
        _check_rubrics(Recipe(**about.settings["scorer"]["recipe"]), dataset)
    for name in about.columns:
        if all(column_text(item, name) is None for item in dataset):
            others = ", ".join(sorted({key for item in dataset for key in item.extra})) or "none"
            if name == "reference":
                raise InputError(
                    f"The recipe needs a reference answer, and {dataset.name} has none in a column "
                    f'"reference". Its other columns are: {others}. Add --column reference=NAME.'
                )
            raise InputError(
                f"The recipe's {{{name}}} is not a placeholder where it stands (see "
                f"docs/recipes.md), nor one of the other columns of {dataset.name}: {others}. "
                f"Correct it, or write {{{{{name}}}}} to show the model the braces."
            )


def _check_rubrics(recipe: Recipe, dataset: Dataset) -> None:
    first = None
    for item in dataset:
        try:
            criteria_of(item, recipe.rubric_columns, recipe.criteria)
            return
        except InputError as error:
            first = first or f"Row {item.row}: {error}"
    if first:
        raise InputError(f"No row of {dataset.name} has a rubric that can be used. {first}")


def _cost_of_pairs(about: ScorerInfo, entries: Sequence[Entry]) -> Iterator[Note]:
    counts = [entry.n_responses for entry in entries] if about.requests_per_pair else []
    if (most := max(counts, default=0)) > MANY_RESPONSES:
        requests = about.requests_per_pair * sum(math.comb(count, 2) for count in counts)
        instead = "--as rating" if about.kind == "judge" else "--recipe head"
        yield Note(
            f"Items have up to {most:,} responses, and every two are compared in both orders: "
            f"{requests:,} requests. To score each of the {sum(counts):,} responses by itself, "
            f"run with {instead} in place of this recipe.",
            warning=True,
        )


class Driver:
    """Refuses at once if the scorer cannot be shown the images of `entries`, the rows of `data`.

    `notes` are what the user should know before the work starts. If no image at all can be
    opened the paths are probably wrong, and that too is refused unless `lenient`.
    """

    def __init__(
        self,
        scorer: Scorer,
        data: str = "",
        entries: Sequence[Entry] = (),
        *,
        lenient: bool = False,
    ) -> None:
        self.scorer, about = scorer, scorer.about
        self.notes = [*about.notes, *_cost_of_pairs(about, entries)]
        keys = {key for entry in entries for key in entry.image_keys}
        if keys and about.refuses_images:
            raise InputError(
                about.why_no_images
                or f"{data} has images, and {about.model} cannot see any. Use a vision model, "
                "or add --no-images to give it the text alone."
            )
        missing = [(path, entry.row) for entry in entries for path in entry.missing_images]
        if missing and about.needs_images:
            count, first = len(dict(missing)), "such as {} in row {}".format(*missing[0])
            if count == len(keys) and not lenient:
                raise InputError(
                    f"None of the {count:,} images can be opened, {first}. Image paths are "
                    "relative to the data file. Add --no-images to give the model the text alone."
                )
            words = f"{count:,} images cannot be opened, {first}. Their items fail."
            self.notes.append(Note(words, warning=True))

    def drive(
        self,
        batches: Iterable[Sequence[Item]],
        keep: Keep,
        progress: Progress,
        journal: Journal | None = None,
        *,
        ahead: bool = True,
        then: Iterable[Event] = (),
        conclude: Callable[[Connection], None] | None = None,
    ) -> Generator[Event, None, Work]:
        """Score the batches, counting on from `progress`. Close the generator to stop.

        `keep` may append to `journal`, which is moved into the store on the way, and at last in
        one transaction with `conclude`, after the events of `then`. Without `ahead`, a batch is
        asked for only once the one before it is kept.
        """
        scorer = (
            ReusingScorer(self.scorer, journal.store, journal.run_id) if journal else self.scorer
        )
        steps = pairwise(chain(batches, [()])) if ahead else ((batch, ()) for batch in batches)
        work, held, clock = Work(), False, time.perf_counter()
        try:
            yield progress
            for batch, following in steps:
                items = {item.row: item for item in batch}
                if isinstance(scorer, Prefetching):
                    scorer.prefetch(following)
                for event in scorer.score(batch) if batch else ():
                    if isinstance(event, Note):
                        yield event
                        continue
                    before, clock = clock, time.perf_counter()
                    timed = replace(event.work, seconds=clock - before)
                    keep(Finished(event.results, timed), items)
                    if journal and not journal.flush_if_due() and not held:
                        held = True
                        yield Note(_HELD.format(journal.path), warning=True)
                    work += timed
                    progress = replace(progress, done=progress.done + len(event.results))
                    yield progress
            yield from then
            if journal:
                yield from _flush_patiently(journal, conclude)
        except BaseException:
            if journal:
                # If the store cannot be written now, the journal waits for the next start.
                with suppress(InputError, OSError):
                    journal.flush(patience=2)
            raise
        return work


def _flush_patiently(journal: Journal, also: Callable[[Connection], None] | None) -> Iterator[Note]:
    try:
        journal.flush(patience=2, also=also)
        return
    except StoreBusyError:
        advice = " After Ctrl-C, the same command stores them."
        yield Note(_HELD.format(journal.path) + advice, warning=True)
    journal.flush(patience=math.inf, also=also)


def _alike(identity: Identity) -> list[Identity]:
    """The scorers that give the same score to each step, however they then combine them."""
    return [{**identity, "recipe": identity["recipe"] | {"reduce": way}} for way in REDUCTIONS]


class ReusingScorer:
    """First looks for results that runs of the same scorer already have, other than `run_id`."""

    def __init__(self, scorer: Scorer, store: Store, run_id: str = "") -> None:
        from rmtui.store.results import earlier_places

        self._scorer, self._store, self.about = scorer, store, scorer.about
        self._places: dict[str, Place] = {}
        self._expected: list[Item] = []
        if self.about.reusable and store.path.exists():
            # The first pass of `--refine` is a plain run of its smaller bundle.
            plain = {k: v for k, v in self.about.identity.items() if k != "refine"}
            alike = _alike(plain) if self.about.kind == "steps" else [plain]
            with store.read() as connection:
                self._places = earlier_places(
                    connection, lambda old: any(not differences(old, it) for it in alike), run_id
                )

    def _shown(self, item: Item) -> object:
        """What a result depends on beyond the item's hash."""
        return [column_text(item, name) for name in self.about.shown_columns]

    def recall(self, items: Sequence[Item]) -> list[Result]:
        from rmtui.store.results import load_earlier

        places = self._places
        wanted = [(item, places[item.hash]) for item in items if places and item.hash in places]
        results = []
        if wanted:
            with suppress(StoreBusyError), self._store.read(patience=2) as connection:
                results = load_earlier(connection, wanted, self._shown)
        # Earlier versions scored such items.
        results = [result for result in results if TOOL_CALLS not in result.omitted]
        if results and (recipe := Recipe(**self.about.settings["scorer"]["recipe"])).generate:
            # The parser is no part of a scorer's key, so the other run's may differ.
            counts = {item.row: len(item.responses) for item in items}
            return [conclude(r, counts[r.row], recipe) if r.judgements else r for r in results]
        if results and recipe.kind == "steps":
            return [reduced(r, recipe.reduce) if r.readings else r for r in results]
        return results

    def prefetch(self, items: Sequence[Item]) -> None:
        places = self._places
        self._expected = [item for item in items if not places or item.hash not in places]

    def score(self, items: Sequence[Item]) -> Iterator[Finished | Note]:
        known = self.recall(items)
        if known:
            yield Finished(known, Work(items_reused=len(known)))
        rows = {result.row for result in known}
        if rest := [item for item in items if item.row not in rows]:
            if isinstance(self._scorer, Prefetching):
                self._scorer.prefetch(self._expected)
            yield from self._scorer.score(rest)
