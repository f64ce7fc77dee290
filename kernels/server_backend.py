"""A server as a back end: requests run side by side, and outlast a restart of the server.

Replies are held back until the model is seen to be still the same, which is checked every few
seconds.
"""

import math
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from rmtui.errors import ServerError
from rmtui.kernels.backend import RunEstimate, refuse_estimate
from rmtui.kernels.devices import Device, whole_number
from rmtui.kernels.requests import Counters, Failure
from rmtui.kernels.served_model import ChatRequest, Reply, ServedModel, distance
from rmtui.kernels.server_client import RejectedError, UnreachableError
from rmtui.kernels.server_protocol import ChatServer, Tops

Event = tuple[int, Reply | Failure] | str
Outcome = tuple[ChatRequest, Reply | Failure | Exception]

_LEAST_GAP, _MOST_GAP = 0.02, 0.3
_ATTEMPTS = 2
_LEAST_SECONDS, _MOST_SECONDS = 2, 60
"""Between two checks of the model. Within these, the checks take a twentieth of the time."""
_ESCAPED = (
    "The data spells control tokens, which a server would obey. Each is sent with a zero-width "
    "space in it, as the view `inputs` shows."
)


def fingerprint(server: ChatServer) -> tuple[Tops, float]:
    """The model's answer to a fixed text, and how far its other answers to that may lie from it.

    That is measured, since a busy server's sums depend on what else is in the batch. It is empty
    if the server never answers alike, and then only what it says of its model can be compared.
    """
    first, second = server.probe(), server.probe()
    if len(first) == len(second) == 1 and first.keys() != second.keys():
        return {}, 0
    return second, min(max(3 * distance(first, second), _LEAST_GAP), _MOST_GAP)


def chains(requests: Iterable[ChatRequest], lanes: int) -> list[list[ChatRequest]]:
    """Requests that begin alike follow each other, so that each finds the last one's cache."""
    groups = defaultdict(list)
    for request in requests:
        groups[request.group].append(request)
    most = math.ceil(sum(map(len, groups.values())) / lanes)
    ordered = (sorted(group, key=lambda r: repr(r.turns)) for group in groups.values())
    return [
        group[start : start + most] for group in ordered for start in range(0, len(group), most)
    ]


class ServerBackend:
    def __init__(self, model: ServedModel) -> None:
        self._model, self._server = model, model.server
        self.device, self.counters = Device("server"), Counters()
        self.versions = self._server.props.build_info
        batches = self._server.owner in ("vllm", "sglang")
        usual = self._server.props.total_slots or (
            32 if batches else 1 if self._server.is_ollama else 4
        )
        self._lanes = whole_number("RMTUI_SERVER_REQUESTS") or usual
        self._warnings, start = iter([_ESCAPED]), time.monotonic()
        self.fingerprint, self.tolerance = fingerprint(self._server)
        self._checked = time.monotonic()
        self._interval = min(max(20 * (self._checked - start), _LEAST_SECONDS), _MOST_SECONDS)

    def _is_same(self) -> bool:
        server = self._server
        try:
            is_same = server.read_facts() == server.facts
            if self.fingerprint and distance(self.fingerprint, server.probe()) > self.tolerance:
                found, tolerance = fingerprint(server)
                is_same &= distance(self.fingerprint, found) <= max(tolerance, self.tolerance)
        except RejectedError as error:
            raise UnreachableError(str(error)) from error
        self._checked = time.monotonic()
        return is_same

    def _require_same(self) -> None:
        if not self._is_same():
            self._checked = -math.inf
            raise self._server.changed()

    def _is_due(self) -> bool:
        return time.monotonic() - self._checked > self._interval

    def run(self, requests: Sequence[ChatRequest]) -> Iterator[Event]:
        # Equal requests become one, so that a real tie stays a tie.
        left = defaultdict(list)
        for index, request in enumerate(requests):
            left[request].append(index)
        errors, pauses, stuck_at = Counter[ChatRequest](), iter(list[float]()), -1
        while left:
            try:
                if self._is_due():
                    self._require_same()
                with self.counters.timing():
                    for request, output in self._round(list(left), errors):
                        if isinstance(output, Reply):
                            self._count(output, len(left[request]))
                            yield from self._warnings if output.escaped else ()
                        yield from ((index, output) for index in left.pop(request))
            except UnreachableError as error:
                self._checked = -math.inf
                if not left:
                    return
                if stuck_at < 0:
                    yield f"{error} Trying again for {self._server.client.patience} s."
                if stuck_at != len(left):
                    pauses, stuck_at = self._server.client.pauses(), len(left)
                if (pause := next(pauses, None)) is None:
                    advice = "What is finished is kept. Start the server, and repeat the command."
                    raise ServerError(f"{error}\n{advice}") from error
                time.sleep(pause)

    def _round(
        self, requests: Sequence[ChatRequest], errors: Counter[ChatRequest]
    ) -> Iterator[tuple[ChatRequest, Reply | Failure]]:
        """Until all are answered, or there is a reason to look at the server while it is idle."""
        # One that met an error goes alone, since the others may have taken the memory it needed.
        suspects = [request for request in requests if errors[request]]
        held: dict[ChatRequest, Reply | Failure] = {}
        rejected: dict[ChatRequest, RejectedError] = {}
        try:
            work = [suspects] if suspects else chains(requests, self._lanes)
            yield from self._follow(work, held, rejected)
            self._require_same()
            if rejected:
                self._model.greet()
        except (UnreachableError, RejectedError) as error:
            # No other model can have answered these, since the first one has only now gone.
            yield from ((r, output) for r, output in held.items() if isinstance(output, Reply))
            raise UnreachableError(str(error)) from error
        yield from held.items()
        errors.update(rejected.keys())
        yield from ((r, Failure(str(e))) for r, e in rejected.items() if errors[r] >= _ATTEMPTS)

    def _follow(
        self,
        work: Sequence[Sequence[ChatRequest]],
        held: dict[ChatRequest, Reply | Failure],
        rejected: dict[ChatRequest, RejectedError],
    ) -> Generator[tuple[ChatRequest, Reply | Failure], None, None]:
        done, halt = queue.SimpleQueue[Outcome | None](), threading.Event()

        def ask(chain: Sequence[ChatRequest]) -> None:
            for request in chain:
                try:
                    if not halt.is_set():
                        done.put((request, self._model.answer(request)))
                except Exception as error:
                    if not isinstance(error, RejectedError):
                        halt.set()
                    done.put((request, error))
            done.put(None)

        pool, running = ThreadPoolExecutor(self._lanes, "request"), len(work)
        problems: list[Exception] = []
        pool.map(ask, work)
        try:
            while running:
                with suppress(queue.Empty):
                    if (outcome := done.get(timeout=self._interval)) is None:
                        running -= 1
                    elif isinstance(outcome[1], RejectedError):
                        rejected[outcome[0]] = outcome[1]
                    elif isinstance(outcome[1], Exception):
                        problems.append(outcome[1])
                    else:
                        held[outcome[0]] = outcome[1]
                if not (running and done.empty() and self._is_due()) or halt.is_set():
                    continue
                try:
                    if not held:  # a server that hangs is found here
                        self._server.models()
                    elif self._is_same():
                        yield from (held.popitem() for _ in range(len(held)))
                    else:
                        halt.set()
                except UnreachableError as error:
                    if not isinstance(error.__cause__, TimeoutError):
                        halt.set()
                        problems.append(error)
                    elif done.empty():  # else it only takes its requests in turn
                        raise
        finally:
            halt.set()
            pool.shutdown(wait=False)
        if problems:
            raise min(problems, key=lambda error: isinstance(error, UnreachableError))

    def _count(self, reply: Reply, times: int) -> None:
        for usage in (answer.usage for answer in reply.answers):
            self.counters.tokens_requested += times * usage.prompt_tokens
            self.counters.tokens_evaluated += usage.prompt_tokens - usage.cached
            self.counters.tokens_generated += usage.completion_tokens * bool(reply.text)

    def prefetch(self, requests: Sequence[ChatRequest]) -> None:
        """The server keeps its own queue."""

    def count(self, requests: Sequence[ChatRequest]) -> None:
        refuse_estimate()

    def estimate(self) -> RunEstimate:
        refuse_estimate()

    def unload(self) -> None:
        """The memory is the server's."""
