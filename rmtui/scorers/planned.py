"""The base of the scorers with a model: each plans an item's requests, and a back end runs them."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from typing import Generic, Protocol, TypeVar

from rmtui.data.images import image_size, open_image
from rmtui.errors import InputError
from rmtui.events import Note
from rmtui.items import Image, Item, Message, ModelInput, Result, Status, Work
from rmtui.kernels.backend import Backend, RunEstimate
from rmtui.kernels.background import run_ahead
from rmtui.kernels.chat import Prompt, Turn
from rmtui.kernels.memory import peak_bytes, resident_bytes
from rmtui.kernels.requests import Failure, Picture, count_tokens
from rmtui.kernels.template import REASONING_FIELDS
from rmtui.scorers.prompts import Shown
from rmtui.scorers.protocol import Finished, ScorerInfo
from rmtui.scorers.spec import Setup


class _Sized(Protocol):
    @property
    def length(self) -> int:
        """The context that a request needs, in tokens."""


Ask = TypeVar("Ask", bound=_Sized)
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class ItemPlan(Generic[Ask, Answer]):
    """An item's requests, and how their outputs, in the same order, become its result."""

    row: int
    requests: Sequence[Ask]
    finish: Callable[[Sequence[Answer]], Result]

    @property
    def longest(self) -> int:
        return max(request.length for request in self.requests)


Planned = tuple[list[ItemPlan[Ask, Answer]], list[Result]]
"""The plans of some items, and the results of those that were refused."""


def outputs_of(
    backend: Backend[Ask, Answer], requests: Sequence[Ask]
) -> Iterator[tuple[int, Answer | Failure] | Note]:
    for event in backend.run(requests):
        yield Note(event, warning=True) if isinstance(event, str) else event


@lru_cache(maxsize=4096)
def _picture(image: Image) -> Picture:
    return Picture(image.key, image_size(image), partial(open_image, image))


def parts_of(message: Message) -> tuple[str | Picture, ...]:
    return tuple(part if isinstance(part, str) else _picture(part) for part in message.content)


def turn_of(message: Message, parts: Sequence[str | Picture]) -> Turn:
    return Turn(message.role, parts, {} if message.is_plain else message.fields(REASONING_FIELDS))


def model_input(shown: Shown, prompt: Prompt) -> ModelInput:
    tokens = count_tokens(prompt.units)
    return ModelInput(shown, prompt.text, tokens, prompt.image_tokens, prompt.omitted or None)


class PlannedScorer(ABC, Generic[Ask, Answer]):
    """Lives in a worker process.

    The model has a thread to itself. Meanwhile one thread plans the next batch, and another makes
    results of the outputs.
    """

    plans_ahead = True
    """`plan` may be called while `run` is at work."""

    def __init__(self, setup: Setup, about: ScorerInfo, backend: Backend[Ask, Answer]) -> None:
        self.setup, self.recipe, self.about, self.backend = setup, setup.recipe, about, backend
        self._reported = asdict(backend.counters)
        self._running, self._planning = (ThreadPoolExecutor(1, n) for n in ("model", "planning"))
        self._tokenizer_lock = threading.Lock()
        self._omitted: set[str] = set()

    @abstractmethod
    def plan(self, item: Item) -> ItemPlan[Ask, Answer]:
        """Raises InputError for an item that cannot be put to the model."""

    def run(self, requests: Sequence[Ask]) -> Iterator[tuple[int, Answer | Failure] | Note]:
        return outputs_of(self.backend, requests)

    def describe(self) -> ScorerInfo:
        return self.about

    def measure(self, items: Sequence[Item]) -> list[tuple[int, int]]:
        """(row, tokens needed) for each item that can be put to the model."""
        found = []
        for item in items:
            try:
                found.append((item.row, self.plan(item).longest))
            except InputError:
                continue
        return found

    def count(self, items: Sequence[Item]) -> list[str]:
        """Adds the items' work to the estimate. Returns what would become of each."""
        plans, refused = self._plan_all(items)
        self._count_requests([request for plan in plans for request in plan.requests])
        return [*(result.status for result in refused), *["to_score"] * len(plans)]

    def _count_requests(self, requests: Sequence[Ask]) -> None:
        self.backend.count(requests)

    def estimate(self) -> RunEstimate:
        resident = resident_bytes()  # before a trial loads the weights
        found = self._estimate_requests()
        return replace(found, host_bytes=resident + found.host_bytes)

    def _estimate_requests(self) -> RunEstimate:
        return self.backend.estimate()

    def peak_memory(self) -> int:
        return peak_bytes()

    def score(self, items: Sequence[Item]) -> Iterator[Finished | Note]:
        """Planning starts at once. The model starts when the iterator is first read."""
        plan = partial(self._plan_and_prefetch, items)
        return self._results(self._planning.submit(plan).result if self.plans_ahead else plan)

    def _plan_and_prefetch(self, items: Sequence[Item]) -> Planned[Ask, Answer]:
        plans, refused = self._plan_all(items)
        self.backend.prefetch([request for plan in plans for request in plan.requests])
        return plans, refused

    def _plan_all(self, items: Sequence[Item]) -> Planned[Ask, Answer]:
        plans, refused = [], []
        limit = self.setup.token_limit
        for item in items:
            try:
                with self._tokenizer_lock:
                    plan = self.plan(item)
            except InputError as error:
                refused.append(Result(item.row, "failed", detail=str(error)))
                continue
            if (tokens := plan.longest) > limit:
                detail = f"It needs {tokens:,} tokens, and the limit is {limit:,}."
                refused.append(Result(item.row, "too_long", detail=detail))
            else:
                plans.append(plan)
        return plans, refused

    def _results(self, planned: Callable[[], Planned[Ask, Answer]]) -> Iterator[Finished | Note]:
        plans, refused = planned()
        if refused:
            yield Finished(refused)
        owners = [(n, place) for n, plan in enumerate(plans) for place in range(len(plan.requests))]
        waiting: dict[int, dict[int, Answer | Failure]] = {}
        requests = [request for plan in plans for request in plan.requests]
        for event in run_ahead(self._running, self.run(requests)):
            if isinstance(event, Note):
                yield event
                continue
            owner, place = owners[event[0]]
            outputs = waiting.setdefault(owner, {})
            outputs[place] = event[1]
            if len(outputs) == len(plans[owner].requests):
                del waiting[owner]
                result = self._finish(plans[owner], [outputs[n] for n in range(len(outputs))])
                yield from self._new_omissions(result)
                yield Finished([result], self._work())

    def _new_omissions(self, result: Result) -> Iterator[Note]:
        kinds = result.omitted - self._omitted
        self._omitted |= kinds
        if kinds:
            yield Note(
                f"The chat template of {self.about.model} leaves out {', '.join(sorted(kinds))}, "
                f"first in row {result.row}. The model does not see them.",
                warning=True,
            )

    def _finish(self, plan: ItemPlan[Ask, Answer], outputs: Sequence[Answer | Failure]) -> Result:
        answers = []
        for output in outputs:
            if isinstance(output, Failure):
                status: Status = "too_long" if output.too_long else "failed"
                return Result(plan.row, status, detail=output.reason)
            answers.append(output)
        with self._tokenizer_lock:
            return _checked(plan.finish(answers))

    def _work(self) -> Work:
        before, self._reported = self._reported, asdict(self.backend.counters)
        return Work(**{name: value - before[name] for name, value in self._reported.items()})


def _checked(result: Result) -> Result:
    if all(map(math.isfinite, result.scores or ())):
        return result
    detail = "The model's output is not a number. Try another --quant or --device."
    return Result(result.row, "failed", detail=detail, inputs=result.inputs)
