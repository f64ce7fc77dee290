"""Merges the requests that wait into batches, each of which becomes one prefix tree."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from rmtui.errors import ServerError
from rmtui.items import Item
from rmtui.runs.loaded import LoadedScorer
from rmtui.runs.scoring.outcomes import Outcome, score_items
from rmtui.runs.selection import BATCH_ITEMS
from rmtui.serving.limits import MAX_CHARACTERS, MAX_SEQUENCES, Load

_IDLE_SHARE = 0.03
"""The model may wait for one more request for this share of the last batch's time. In seconds,
it waits at most:"""
_ALONE, _IN_A_BURST, _FOR_A_CLIENT = 0.002, 0.01, 0.25


@dataclass(eq=False)
class Job:
    items: Sequence[Item]
    load: Load
    images: Mapping[Path, bytes]
    has_waited: bool = False
    answer: asyncio.Future[list[Outcome]] = field(default_factory=asyncio.Future)

    def __post_init__(self) -> None:
        self.group = self.items[0].cluster


def next_batch(waiting: Sequence[Job], last: Sequence[str] = ()) -> list[Job]:
    """The oldest jobs, each with all later ones on its prompt or image.

    `last` has the group of each job in the batch before.
    """
    groups: defaultdict[str, list[Job]] = defaultdict(list)
    for job in waiting:
        groups[job.group].append(job)
    *older, newest = groups.values()
    # With fewer rollouts than an older prompt, the rest of the newest one's are on their way.
    sizes = Counter(last) + Counter(job.group for job in waiting)
    usual = max((sizes[group[0].group] for group in older), default=0)
    if sizes[newest[0].group] < usual and not newest[0].has_waited:
        newest[0].has_waited = True
    else:
        older.append(newest)
    batch, load = list[Job](), Load()
    for group in older:
        for job in group:
            batch.append(job)
            load += job.load
            if load.sequences >= MAX_SEQUENCES or load.characters >= MAX_CHARACTERS:
                return batch
        if load.sequences >= BATCH_ITEMS:
            break
    return batch


class Batcher:
    def __init__(self, scorer: LoadedScorer) -> None:
        self._scorer, self._arrival = scorer, asyncio.Event()
        self._waiting: dict[Job, None] = {}
        self._ended, self._clients, self._spare = 0.0, 0, _IN_A_BURST
        self._is_alone = False
        """The last two batches each had one client, and nobody waited."""

    async def score(self, job: Job) -> list[Outcome]:
        """A job whose client has left is dropped, unless the model has begun it."""
        self._waiting[job] = None
        self._arrival.set()
        try:
            return await job.answer
        finally:
            self._waiting.pop(job, None)

    async def run(self) -> None:
        last: list[str] = []
        while True:
            while not self._waiting:
                await self._arrives(None)
            # A timer cannot wait for less than a millisecond.
            while (seconds := self._patience()) >= 0.001 and await self._arrives(seconds):
                pass
            if self._waiting:
                for job in (batch := next_batch(list(self._waiting), last)):
                    del self._waiting[job]
                began, last = time.monotonic(), [job.group for job in batch]
                await self._answer(batch)
                clients = len(batch) + len(self._waiting)
                self._is_alone = clients == self._clients == 1
                self._ended, self._clients = time.monotonic(), clients
                self._spare = _IDLE_SHARE * (self._ended - began)

    def _patience(self) -> float:
        """A client that was just answered sends its next request, on a prompt that others have."""
        count = len(self._waiting)
        if count >= BATCH_ITEMS or (count == 1 and self._is_alone):
            return 0
        due = self._ended + min(self._spare, _FOR_A_CLIENT) if count < self._clients else 0
        return max(due - time.monotonic(), min(self._spare, _IN_A_BURST if count > 1 else _ALONE))

    async def _arrives(self, seconds: float | None) -> bool:
        self._arrival.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._arrival.wait()
        return self._arrival.is_set()

    async def _answer(self, batch: Sequence[Job]) -> None:
        try:
            outcomes = iter(await asyncio.to_thread(self._outcomes, batch))
        except Exception as error:  # halved until the job that caused it stands alone
            if len(batch) > 1 and not isinstance(error, ServerError):
                await self._answer(batch[: len(batch) // 2])
                await self._answer(batch[len(batch) // 2 :])
            for job in batch:
                if not job.answer.done():
                    job.answer.set_exception(error)
            return
        for job in batch:
            own = list(islice(outcomes, len(job.items)))
            if not job.answer.done():
                job.answer.set_result(own)

    def _outcomes(self, batch: Sequence[Job]) -> list[Outcome]:
        items = (item for job in batch for item in job.items)
        images = {path: content for job in batch for path, content in job.images.items()}
        try:
            for path, content in images.items():
                path.write_bytes(content)
            return score_items(self._scorer, [replace(i, row=n) for n, i in enumerate(items)])
        finally:
            for path in images:
                path.unlink(missing_ok=True)
