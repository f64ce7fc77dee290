"""HTTP to a server on this machine. `http.client` knows no proxies and follows no redirects."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from rmtui.errors import InputError, ServerError
from rmtui.kernels.address import loopback
from rmtui.kernels.devices import whole_number

T = TypeVar("T")

_ANSWER_SECONDS = 3600
"""A large model on a CPU writes slowly. That the server is alive is checked meanwhile."""
_PASSING = (408, 429, 502, 503, 504)
_HICCUPS = (0.05, 0.25)
"""The pauses after a fault that may be over at once. A check of the server takes many requests."""


class UnreachableError(ServerError):
    """The server is gone, starting or overloaded, which is no request's fault."""


class RejectedError(ServerError):
    """The server will not answer this request."""

    status = 0


class Client:
    def __init__(self, address: str) -> None:
        self.address = loopback(address)
        self.patience = whole_number("RMTUI_SERVER_PATIENCE") or 30
        self._key = os.environ.get("RMTUI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("RMTUI_API_KEY has characters that no key has. Set it again.")

    def pauses(self) -> Iterator[float]:
        """Ever longer, until the patience has run out."""
        end, pause = time.monotonic() + self.patience, 0.25
        while (left := end - time.monotonic()) > 0:
            yield min(pause, left)
            pause = min(2 * pause, 10)

    def call(self, path: str, shape: type[T], body: Mapping[str, object] | None = None) -> T:
        """A path that begins with `..` is one of the server's own, beside the protocol's."""
        for pause in _HICCUPS:
            try:
                return self._call(path, shape, body)
            except ServerError as error:
                is_final = isinstance(error, RejectedError) and error.status != 500
                if is_final or isinstance(error.__cause__, ConnectionRefusedError | TimeoutError):
                    raise
            time.sleep(pause)
        return self._call(path, shape, body)

    def _call(self, path: str, shape: type[T], body: Mapping[str, object] | None) -> T:
        parts, headers = urlsplit(self.address), {"Content-Type": "application/json"}
        base = parts.path.rpartition("/")[0] if path.startswith("..") else f"{parts.path}/"
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        method, seconds = ("POST", _ANSWER_SECONDS) if body else ("GET", self.patience)
        try:
            with closing(HTTPConnection(parts.netloc, timeout=seconds)) as connection:
                content = json.dumps(body).encode() if body else None
                connection.request(method, base + path.removeprefix(".."), content, headers)
                response = connection.getresponse()
                status, text = response.status, response.read().decode(errors="replace")
        except (OSError, HTTPException) as error:
            raise UnreachableError(self._told("does not answer", str(error))) from error
        if status != 200:
            raise self._error(status, text)
        try:
            return msgspec.convert(json.loads(text), shape)
        except (ValueError, RecursionError) as error:
            raise RejectedError(self._told("is not speaking OpenAI's protocol", error)) from None

    def _told(self, problem: str, words: object) -> str:
        said = str(words).replace(self._key, "[key]") if self._key else str(words)
        return (
            f"The server at {self.address} {problem}: {' '.join(said.split())[:300].rstrip('.')}."
        )

    def _error(self, status: int, text: str) -> Exception:
        if 300 <= status < 400:
            return InputError(
                f"The server at {self.address} redirects, and rmtui follows no redirect. "
                "Give the address of the server itself."
            )
        if status in (401, 403):
            return InputError(f"The server at {self.address} wants its key in RMTUI_API_KEY.")
        with suppress(ValueError, LookupError, TypeError):
            text = json.loads(text)["error"]["message"]
        if status in _PASSING:
            return UnreachableError(self._told(f"is not ready (HTTP {status})", text))
        error = RejectedError(self._told(f"answered HTTP {status}", text))
        error.status = status
        return error
