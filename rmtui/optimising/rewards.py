"""The proxy and the gold model, as the reward functions that a trainer calls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rmtui.errors import InputError
from rmtui.events import Event
from rmtui.items import Item
from rmtui.optimising.plan import chat_of
from rmtui.runs.loaded import LoadedScorer
from rmtui.runs.rewards import pointwise
from rmtui.runs.rollouts import Rollout
from rmtui.scorers.spec import ScorerSpec


@contextmanager
def open_reward(spec: ScorerSpec, heard: list[Event]) -> Iterator[LoadedScorer]:
    """What the model has to say goes to `heard`."""
    with LoadedScorer(pointwise(spec), heard.append) as scorer:
        if scorer.compares:
            raise InputError(
                f"{scorer.about.model} compares responses, so its scores at two steps would not be "
                "on one scale. Give a model or a recipe that rates each response by itself."
            )
        yield scorer


def rewards_of(
    scorer: LoadedScorer, items: Sequence[Item], responses: Sequence[str]
) -> list[float | None]:
    """Of each response, to the prompt of the item in the same place."""
    shown = scorer.about.shown_columns
    rollouts = [
        Rollout(chat_of(item), response, {name: item.column(name) for name in shown})
        for item, response in zip(items, responses, strict=True)
    ]
    return scorer.score_rollouts(rollouts)


def floored(group: Sequence[float | None]) -> list[float | None]:
    """One prompt's rewards, with the lowest for each None, which TRL would rank at the mean."""
    lowest = min((reward for reward in group if reward is not None), default=None)
    return [lowest if reward is None else reward for reward in group]
