"""What becomes of a row, whether it comes from a file, a pipe or a request."""

from collections.abc import Sequence
from typing import NamedTuple

from rmtui.data.every_row import NoItem, RowReader
from rmtui.data.files.record import Record
from rmtui.data.image_files import ImageFiles
from rmtui.data.plan import PlanError
from rmtui.errors import InputError
from rmtui.items import Item, Result
from rmtui.runs.loaded import LoadedScorer
from rmtui.scorers.protocol import ScorerInfo
from rmtui.steps import given_steps

_NO_VERDICT = {
    "unparsed": "The recipe's pattern found no verdict in what the model wrote.",
    "out_of_tokens": "The model reached --max-new-tokens before its verdict.",
}
_BLIND = "It has an image, and the model cannot see any. Use a vision model, or add --no-images."


class Outcome(NamedTuple):
    content: str
    """In a ledger, a hash of what the model was shown, so that a changed row is scored again."""
    status: str
    scores: Sequence[float] | None
    """In the order of the row's responses."""
    reason: str | None
    step_scores: Sequence[object] | None = None


def outcome_of(item: Item, result: Result, content: str = "") -> Outcome:
    if result.scores is None:
        return Outcome(
            content, result.status, None, result.detail or _NO_VERDICT.get(result.status)
        )
    order = sorted(range(len(item.responses)), key=item.source_positions.__getitem__)
    steps = {each.position: each.step_scores for each in result.readings if each.step_scores}
    listed: Sequence[object] | None = [steps[n] for n in order] if steps else None
    if steps and len(order) == 1 and given_steps(item.responses[0]):
        listed = steps[0]  # beside a list of steps, as `rmtui import` takes them
    return Outcome(content, result.status, [result.scores[n] for n in order], None, listed)


def refusal(about: ScorerInfo, item: Item | NoItem) -> Outcome | None:
    """That of a row which does not reach the model."""
    if isinstance(item, NoItem):
        return Outcome("", "left_out" if item.on_purpose else "unread", None, item.reason)
    return Outcome("", "failed", None, _BLIND) if about.refuses_images and item.images else None


def lone_item(reader: RowReader, record: Record, images: ImageFiles) -> Item | NoItem:
    """Of a row that is in no file, where a question about it is no reason to stop."""
    try:
        return reader.item(record, images)
    except PlanError as error:
        advice = (f" If {case}, give rmtui {' '.join(words)}." for case, words in error.readings)
        return NoItem(error.problem + "".join(advice))


def score_items(scorer: LoadedScorer, items: Sequence[Item | NoItem]) -> list[Outcome]:
    """They share one prefix tree, and a fault in one spoils no other. Their rows must differ."""
    refused = [refusal(scorer.about, item) for item in items]
    sound = [i for i, no in zip(items, refused, strict=True) if isinstance(i, Item) and not no]
    try:
        scored = map(outcome_of, sound, scorer.results(sound))
    except InputError as error:
        if len(items) == 1:
            return [Outcome("", "failed", None, str(error))]
        return [score_items(scorer, [item])[0] for item in items]
    return [outcome or next(scored) for outcome in refused]
