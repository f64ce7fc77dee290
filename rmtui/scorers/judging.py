"""What a judge or a rater is asked about an item, whichever back end answers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

from rmtui.items import Item, Judgement, Message, ModelInput, Result, digest
from rmtui.kernels.requests import Sampling
from rmtui.scorers.planned import Answer, Ask, ItemPlan
from rmtui.scorers.prompts import askings, question
from rmtui.scorers.spec import Setup
from rmtui.scorers.verdicts import conclude, log_sum

Posed = tuple[Sequence[Ask], Callable[[Sequence[Answer]], tuple[ModelInput, Sequence[Judgement]]]]
"""One question's requests, and how their outputs become what the model read and answered."""


def sampling_for(setup: Setup, *content: object) -> Sampling:
    """Seeded by `content`, so that no row, label or number of samples changes a draw."""
    recipe, seed = setup.recipe, int(digest([setup.spec.seed, *content]), 16)
    sampling = Sampling(recipe.max_new_tokens, recipe.temperature or 0, recipe.top_p, seed)
    return replace(sampling, top_k=recipe.top_k, repetition_penalty=recipe.repetition_penalty)


def votes(setup: Setup, item: Item, blank: Judgement) -> list[Sampling]:
    shown = [item.response_hashes[position] for position in blank.shown]
    criterion = [blank.criterion] if blank.criterion else []
    numbers = range(setup.spec.votes)
    return [sampling_for(setup, item.prompt_hash, shown, vote, *criterion) for vote in numbers]


def labels_for(setup: Setup, blank: Judgement) -> Sequence[str]:
    return setup.recipe.labels[: len(blank.shown) if setup.recipe.kind == "judge" else None]


def with_logprobs(judgement: Judgement, logprobs: Sequence[float]) -> Judgement:
    return replace(judgement, logprobs=tuple(logprobs), valid_mass=math.exp(log_sum(logprobs)))


def plan_judging(
    setup: Setup, item: Item, pose: Callable[[Item, Judgement, list[Message]], Posed[Ask, Answer]]
) -> ItemPlan[Ask, Answer]:
    recipe = setup.recipe
    posed = [
        pose(item, blank, question(item, recipe, blank.shown, blank.criterion))
        for blank in askings(item, recipe)
    ]

    def finish(outputs: Sequence[Answer]) -> Result:
        waiting = iter(outputs)
        found = [read(list(islice(waiting, len(requests)))) for requests, read in posed]
        judgements = tuple(judgement for _, answers in found for judgement in answers)
        raw = Result(item.row, judgements=judgements, inputs=tuple(given for given, _ in found))
        return conclude(raw, len(item.responses), recipe)

    return ItemPlan(item.row, [request for requests, _ in posed for request in requests], finish)
