"""What one request may ask for, and how much may wait. docs/serve.md states each limit."""

from collections.abc import Sequence
from dataclasses import dataclass

from rmtui.data.files.limits import MAX_ROW_SIZE
from rmtui.data.recipes.placeholders import column_text
from rmtui.data.recipes.recipe import Recipe
from rmtui.data.recipes.rubrics import criteria_of
from rmtui.errors import InputError
from rmtui.items import Item, Message, messages_of
from rmtui.scorers.protocol import ScorerInfo
from rmtui.steps import steps_of

MAX_BODY = MAX_ROW_SIZE
MAX_HELD = 8 * MAX_BODY
"""Bytes in the bodies of all requests that are not yet answered."""
BODY_SECONDS = 60
MAX_SEQUENCES = 1024
MAX_CHARACTERS = 8_000_000
MAX_IMAGES = 256


class RefusalError(InputError):
    """With its HTTP status. Any other `InputError` is a 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise RefusalError(413, f"A request may have {limit:,} {unit}. Send less at a time.")


@dataclass(frozen=True)
class Load:
    """About how much the model is asked to read, before anything is shared."""

    sequences: int = 0
    characters: int = 0

    def __add__(self, other: "Load") -> "Load":
        return Load(self.sequences + other.sequences, self.characters + other.characters)


def recipe_of(about: ScorerInfo) -> Recipe | None:
    stated = about.settings["scorer"].get("recipe")
    return Recipe(**stated) if stated else None


def checked_load(items: Sequence[Item], about: ScorerInfo, recipe: Recipe | None) -> Load:
    """A small body can ask for much: a judge reads the prompt for every two responses."""
    load = sum((_load(item, about, recipe) for item in items), Load())
    check_size(load.sequences, MAX_SEQUENCES, "sequences for the model to read")
    check_size(load.characters, MAX_CHARACTERS, "characters for the model to read")
    return load


def _size(messages: Sequence[Message]) -> int:
    """An empty message still takes its template's words."""
    return sum(message.length + 20 + len(message.content) for message in messages)


def _load(item: Item, about: ScorerInfo, recipe: Recipe | None) -> Load:
    count, answers = len(item.responses), sum(_size(messages_of(each)) for each in item.responses)
    texts = (*item.tools, *(column_text(item, name) or "" for name in about.shown_columns))
    asked = _size(item.prompt) + sum(map(len, texts))
    times = about.settings["scorer"].get("votes", 1)
    if about.requests_per_pair or about.kind == "judge":
        count, answers = count * (count - 1), 2 * (count - 1) * answers
    if recipe and recipe.has_rubric:
        times *= len(criteria_of(item, recipe.rubric_columns, recipe.criteria))
    if recipe and recipe.kind == "steps" and not recipe.uses_head:
        times *= max(len(steps_of(response, recipe.split)) for response in item.responses)
    return Load(times * count, times * (count * asked + answers))
