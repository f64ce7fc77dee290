"""The HTTP server: admits requests, turns errors into statuses, and stops without losing any."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web
from aiohttp.typedefs import Handler

from rmtui.data.files.json_rows import row_in
from rmtui.data.files.record import Notes, Record
from rmtui.data.plan import ReadOptions
from rmtui.errors import InputError, ServerError
from rmtui.events import Event, Note
from rmtui.runs.loaded import LoadedScorer
from rmtui.scorers.spec import ScorerSpec
from rmtui.serving import limits
from rmtui.serving.access import Access
from rmtui.serving.endpoints import Endpoints, Reply
from rmtui.serving.limits import RefusalError, check_size
from rmtui.serving.rendered import template_reader

_REQUEST = Path("request")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_STOPS = (signal.SIGINT, signal.SIGTERM)
_FOR_EVER = 1e9

Listener = Callable[[Event], object]


@dataclass(frozen=True)
class ServeOptions:
    host: str
    port: int
    max_queue: int
    policy: Path | None
    reading: ReadOptions


def serve(spec: ScorerSpec, options: ServeOptions, listener: Listener) -> int:
    """Returns the signal that stopped it. What can be refused is, before the model loads."""
    access = Access.of(options.host)
    policy = template_reader(options.policy, is_policy=True) if options.policy else None
    _allow_connections(options.max_queue)
    with (
        access.listen(options.port) as listening,
        TemporaryDirectory(prefix="rmtui-") as folder,
        LoadedScorer(spec, listener) as scorer,
    ):
        endpoints = Endpoints(scorer, options.reading, Path(folder), policy)
        return asyncio.run(Server(endpoints, access, options.max_queue, listener).run(listening))


def _allow_connections(count: int) -> None:
    """verl opens one for each rollout of a step, and a process may usually open 1,024 files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * count if hard == resource.RLIM_INFINITY else min(2 * count, hard)
        with suppress(ValueError):  # macOS has a lower limit than it states
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


class Server:
    def __init__(
        self, endpoints: Endpoints, access: Access, max_queue: int, listener: Listener
    ) -> None:
        self._endpoints, self._access, self._listener = endpoints, access, listener
        self._max_queue, self._open, self._held, self._last_told = max_queue, 0, 0, ""

    async def run(self, listening: socket.socket) -> int:
        endpoints, app = self._endpoints, web.Application(middlewares=[self._guarded])
        app.router.add_get("/health", self._health)
        for answer in (endpoints.score, endpoints.get_reward, endpoints.classify):
            app.router.add_post(f"/{answer.__name__}", partial(self._answer, answer))
        runner = web.AppRunner(
            app,
            handler_cancellation=True,
            shutdown_timeout=_FOR_EVER,
            auto_decompress=False,
            access_log=None,
            logger=logging.Logger("", logging.CRITICAL),  # it quotes bad headers, token and all
        )
        await runner.setup()
        stopping, batching = _first_signal(), asyncio.create_task(endpoints.batcher.run())
        try:
            await web.SockSite(runner, listening, backlog=socket.SOMAXCONN).start()
            about, url = endpoints.scorer.about, self._access.url(listening.getsockname()[1])
            self._listener(Note(f"Serving {about.model}, as {about.kind} on {about.device}: {url}"))
            stopped_by = await stopping
            if self._open:
                self._listener(Note(f"Finishing {self._open:,} first. Ctrl-C stops at once."))
        finally:
            await runner.cleanup()
            batching.cancel()
        return stopped_by

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._access.check(request.headers)
            return await handler(request)
        except web.HTTPException as error:
            status = error.status
            problem = "The server answers GET /health, and POST /score, /get_reward and /classify."
        except InputError as error:
            status, problem = error.status if isinstance(error, RefusalError) else 400, str(error)
        except ServerError as error:
            status, problem = 503, str(error)
        except Exception as error:
            status, problem = 500, f"{type(error).__name__}: {error}"
        # The trainers' clients show only the status.
        if (words := f"Refused a request ({status}): {problem}") != self._last_told:
            self._last_told = words
            self._listener(Note(words, warning=True))
        return web.json_response({"error": problem}, status=status, headers=_HEADERS.get(status))

    async def _health(self, _: web.Request) -> web.Response:
        scorer = self._endpoints.scorer
        about = {name: getattr(scorer.about, name) for name in ("model", "kind", "device")}
        state = {"queue": self._open, "work": asdict(scorer.work)}
        return web.json_response({"status": "ok"} | about | state)

    async def _answer(
        self, answer: Callable[[Record], Awaitable[Reply]], request: web.Request
    ) -> web.Response:
        """A request has its place in the queue from its first byte to its answer."""
        check_size(request.content_length or 0, limits.MAX_BODY, "bytes")
        body = bytearray()
        self._open += 1
        try:
            self._check_room()
            try:
                async with asyncio.timeout(limits.BODY_SECONDS):
                    async for chunk in request.content.iter_any():
                        body += chunk
                        self._held += len(chunk)
                        check_size(len(body), limits.MAX_BODY, "bytes")
                        self._check_room()
            except TimeoutError:
                raise RefusalError(408, "The body did not arrive in time.") from None
            return web.json_response(await answer(_record(body)))
        finally:
            self._open, self._held = self._open - 1, self._held - len(body)

    def _check_room(self) -> None:
        if self._open > self._max_queue or self._held > limits.MAX_HELD:
            raise RefusalError(
                429,
                f"The queue is full: it takes {self._max_queue:,} requests (--max-queue) and "
                f"{limits.MAX_HELD:,} bytes. Try again, and send fewer at a time.",
            )


def _record(body: bytearray) -> Record:
    try:
        fields = row_in(body.decode(), _REQUEST)
    except UnicodeError:
        raise InputError("The body is not UTF-8. Send JSON, without compression.") from None
    if fields is None:
        raise InputError("The body is empty. Send a JSON object.")
    return Record(_REQUEST, None, 0, fields, Notes())


def _first_signal() -> asyncio.Future[int]:
    """After it, Ctrl-C ends the process. SIGTERM does not, since `timeout` sends two."""
    loop = asyncio.get_running_loop()
    received: asyncio.Future[int] = loop.create_future()

    def stop(number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        loop.call_soon_threadsafe(received.set_result, number)

    for number in _STOPS:
        signal.signal(number, stop)
    return received
