"""A run's items, written out as a data set in the plain format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rmtui.data.formats.plain import REVIEWED
from rmtui.data.reading import load_dataset
from rmtui.data.writing import DraftFolder, new_data_folder
from rmtui.errors import InputError
from rmtui.items import Item, text_of
from rmtui.pages.model import NextStep, Page
from rmtui.pages.wording import counted
from rmtui.places import extracted_images_folder
from rmtui.runs.commands import in_own_store, run_words
from rmtui.runs.image_roots import image_roots
from rmtui.runs.stored_scorer import spec_of
from rmtui.steps import BLANK_LINE, STEP_RULES, steps_of
from rmtui.store.database import Store
from rmtui.store.loading import StoredRun
from rmtui.store.reviews import Review, load_reviews, with_reviews
from rmtui.store.runs import Run, find_run

_ITEMS_PER_READ = 2000
_REVIEW_KEYS = ("verdict", "preferred_responses", "error_type", "note", "blind")


@dataclass(frozen=True)
class Extract:
    run: Run
    path: Path
    items: int
    missing_images: int

    def _warnings(self) -> Iterator[str]:
        run = self.run
        if self.missing_images:
            yield f"{counted(self.missing_images, 'image')} could not be copied: moved or changed."
        if run.done < run.selected:
            yield f"Only the {run.done:,} finished items of its {run.selected:,} are written."
        if run.rules != run.usual_rules:
            yield f"The folder has the {run.usual_rules} rules, and not the {run.rules} rules."

    def as_json(self) -> dict[str, Any]:
        return {
            "run": self.run.name,
            "out": str(self.path),
            "items": self.items,
            "missing_images": self.missing_images,
            "reviews": self.run.reviews.as_json(),
            "warnings": list(self._warnings()),
        }

    def page(self) -> Page:
        run, spec, step = self.run, spec_of(self.run), None
        counts = ", ".join(f"{count:,} {name}" for name, count in run.reviews.counts.items())
        finding = f"Wrote {counted(self.items, 'item')} to {self.path}. Reviews: {counts}."
        if run.reviews.counts["ambiguous"]:
            finding += " An ambiguous item has no label."
        if spec:
            words = run_words(run, spec, str(self.path), f"{run.name}-reviewed", exported=True)
            step = NextStep("Evaluate the model on these labels", in_own_store(run, words))
        return Page("", "", [], list(self._warnings()), finding=finding, next_step=step)


def export_run(store: Store, name: str, folder: Path, roots: Sequence[Path] = ()) -> Extract:
    """The run's finished items, under the reviewers' labels."""
    (run,) = with_reviews(store, [find_run(store, name)], True)
    if not run.has_texts:
        raise InputError(
            f"The run {run.name!r} comes from results that lack the responses. Import them again "
            "with --data and the benchmark, and export that run."
        )
    if not run.done:
        raise InputError(f"The run {run.name!r} has no finished item yet. Resume it first.")
    with store.read() as connection:
        rows = StoredRun(connection, run).columns.row.tolist()
    return write_extract(store, run, rows, folder, roots)


def write_extract(
    store: Store, run: Run, rows: Sequence[int], folder: Path, roots: Sequence[Path] = ()
) -> Extract:
    """`roots` are the folders, beside the data's own, whose images may be copied."""
    labels: list[tuple[str, int]] = []

    def written(draft: DraftFolder) -> Iterator[dict[str, Any]]:
        for item, reviews in _reviewed_items(store, run, rows):
            labels.append((item.hash, item.n_chosen))
            row = draft.full_row(item)
            if run.reviews.applied and run.rules in STEP_RULES:
                row = _in_steps(row, item)
            yield row | _review_columns(run, item, reviews)

    with new_data_folder(folder, image_roots([run], roots)) as draft:
        draft.write(written(draft))
        if run.reviews.applied and not draft.missing_images:
            _check(draft, rows, labels)
    return Extract(run, folder.expanduser().absolute(), len(rows), len(draft.missing_images))


def _reviewed_items(
    store: Store, run: Run, rows: Sequence[int]
) -> Iterator[tuple[Item, Sequence[Review]]]:
    for start in range(0, len(rows), _ITEMS_PER_READ):
        chunk = rows[start : start + _ITEMS_PER_READ]
        with store.read() as connection:
            items = {item.row: item for item in StoredRun(connection, run).items(chunk)}
            reviews = load_reviews(connection, (item.hash for item in items.values()), tags=True)
        yield from ((items[row], reviews.get(items[row].hash, ())) for row in chunk)


def _in_steps(row: dict[str, Any], item: Item) -> dict[str, Any]:
    read = ("steps", "completions", "labels", "error_steps")
    kept = {f"unused_{n}" if n in read else n: v for n, v in row.items() if n != "responses"}
    return kept | {"steps": list(map(text_of, steps_of(item.responses[0], BLANK_LINE)))}


def _review_columns(run: Run, item: Item, reviews: Sequence[Review]) -> dict[str, Any]:
    found = [{key: getattr(review, key) for key in _REVIEW_KEYS} for review in reviews]
    if not run.reviews.applied:
        named = [{"reviewer": r.reviewer, **each} for r, each in zip(reviews, found, strict=True)]
        return {"reviews": named} if reviews else {}
    outcome = "confirmed" if any(review.verdict != "tagged" for review in reviews) else None
    if item.row in run.corrections:
        outcome = "relabelled" if item.n_chosen else "ambiguous"
    return {REVIEWED: {"outcome": outcome, "reviews": found}}


def _check(draft: DraftFolder, rows: Sequence[int], labels: Sequence[tuple[str, int]]) -> None:
    """Scores are reused, and the accuracy is the same, only if the items read back as they were."""
    again = load_dataset([draft.path], image_folder=extracted_images_folder())
    for row, label, item in zip(rows, labels, again, strict=True):
        if (item.hash, item.n_chosen) != label:
            raise InputError(
                f"Nothing was written, as row {row} would not be read back as it is. "
                "`rmtui report --reviews --format parquet` lists the corrected items."
            )
