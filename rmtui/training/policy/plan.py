"""What an optimisation is asked to do, and which prompts it learns from and is measured on."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain, count, islice
from typing import Any

from rmtui.data.dataset import Dataset
from rmtui.errors import EngineError, InputError
from rmtui.items import Item, text_of
from rmtui.pages.wording import counted

Chat = list[dict[str, str]]

LOWER_RATE = "Start a run with another --name and a lower --learning-rate."
_FEWEST_PROMPTS = 4


class StalledError(EngineError):
    """The policy cannot learn any more: its numbers are not finite, or its rewards never vary."""


@dataclass(frozen=True)
class PolicyConfig:
    """`n` responses to each of `batch_size` prompts make a step. Held-out prompts get `n` responses
    at step 0, and `samples` later."""

    steps: int = 100
    every: int | None = None
    n: int = 8
    batch_size: int = 2
    max_new_tokens: int = 64
    learning_rate: float = 2e-4
    kl_penalty: float = 0.0
    rank: int = 16
    held_out: int = 32
    samples: int = 2
    seed: int = 0

    def identity(self) -> dict[str, Any]:
        """The rate is constant, so more steps only go on from where fewer ended."""
        return {key: value for key, value in asdict(self).items() if key not in ("steps", "every")}

    def should_evaluate(self, step: int) -> bool:
        return step == self.steps or step % (self.every or math.ceil(self.steps / 10)) == 0


@dataclass(frozen=True)
class Prompts:
    training: Sequence[Item]
    held_out: Sequence[Item]
    notes: Sequence[str]

    def schedule(self, config: PolicyConfig) -> list[Item]:
        """`batch_size` for each step. Every pass over the prompts has an order of its own."""
        draw, size = random.Random(config.seed), len(self.training)
        passes = (draw.sample(self.training, size) for _ in count())
        return list(islice(chain.from_iterable(passes), config.steps * config.batch_size))


def chat_of(item: Item) -> Chat:
    return [{"role": message.role, "content": text_of(message.content)} for message in item.prompt]


def distinct_prompts(dataset: Dataset, *, no_images: bool) -> list[Item]:
    items = [item.without_images() if no_images else item for item in dataset]
    if any(not isinstance(part, str) for i in items for m in i.prompt for part in m.content):
        raise InputError(
            f"{dataset.name} has images in its prompts, and only a policy for text can be "
            "optimised. Give text prompts, or add --no-images."
        )
    return list({item.prompt_hash: item for item in reversed(items)}.values())[::-1]


def split(items: Sequence[Item], problems: Sequence[str | None], config: PolicyConfig) -> Prompts:
    """`problems` say why the policy cannot take an item's prompt."""
    usable, left_out = [], Counter[str]()
    for item, problem in zip(items, problems, strict=True):
        if item.tools or not all(message.is_plain for message in item.prompt):
            problem = "with tools or reasoning"
        if problem:
            left_out[problem] += 1
        else:
            usable.append(item)
    notes = [f"Left out: {counted(n, 'prompt')} {why}." for why, n in left_out.items()]
    if len(usable) < _FEWEST_PROMPTS:
        raise InputError(
            f"Training and measuring need {_FEWEST_PROMPTS} different prompts, and there are "
            f"{len(usable)}. {''.join(f'{note} ' for note in notes)}Give more data."
        )
    random.Random(config.seed).shuffle(usable)
    held = min(config.held_out, len(usable) // 2)
    return Prompts(usable[held:], sorted(usable[:held], key=lambda item: item.row), notes)
