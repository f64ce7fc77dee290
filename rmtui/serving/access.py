"""Where the server listens, and whom it answers."""

import base64
import errno
import hmac
import ipaddress
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from rmtui.errors import InputError
from rmtui.serving.limits import RefusalError

TOKEN = "RMTUI_TOKEN"
"""An environment variable, because every user of a machine can read a command's arguments."""
_SHORTEST_TOKEN = 16
_BACKLOG = 4096

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def _address(host: str) -> Address | None:
    """No name is looked up."""
    with suppress(ValueError):
        return ipaddress.ip_address("127.0.0.1" if host.lower() == "localhost" else host)
    return None


@dataclass(frozen=True)
class Access:
    address: Address
    token: str = field(repr=False)

    @classmethod
    def of(cls, host: str) -> "Access":
        token = os.environ.pop(TOKEN, "").strip()  # the model's process has no use for it
        if (address := _address(host)) is None:
            raise InputError(f"--host {host} is not an IP address. Give one such as 127.0.0.1.")
        if (token or not address.is_loopback) and len(token) < _SHORTEST_TOKEN:
            cause = f"{TOKEN} is too short" if token else f"Other machines could reach {host}"
            raise InputError(
                f"{cause}. Set {TOKEN} to a secret of {_SHORTEST_TOKEN} characters or more, "
                "which clients must then send. Or stay on 127.0.0.1, behind an SSH tunnel."
            )
        return cls(address, token)

    def listen(self, port: int) -> socket.socket:
        family = socket.AF_INET if self.address.version == 4 else socket.AF_INET6
        try:
            return socket.create_server((str(self.address), port), family=family, backlog=_BACKLOG)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                problem = f"Port {port} is in use. Stop the program that has it, or give"
            else:
                cause = os.strerror(error.errno or 0)
                problem = f"Cannot listen on {self.address}, port {port}: {cause}. Give"
            raise InputError(f"{problem} another --port. 0 takes a free one.") from None

    def url(self, port: int) -> str:
        host = self.address if self.address.version == 4 else f"[{self.address}]"
        return f"http://{host}:{port}"

    def check(self, headers: Mapping[str, str]) -> None:
        """A web page can make a browser call this machine, even under the page's own name."""
        host = headers.get("Host", "")
        if not self._is_ours(host):
            raise RefusalError(403, "The Host header is foreign. Call the server by its address.")
        if headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise RefusalError(403, "The Origin header is foreign. Web pages are not answered.")
        given = _secret(headers.get("Authorization", ""))
        if self.token and not hmac.compare_digest(given, os.fsencode(self.token)):
            raise RefusalError(401, f"Send the server's {TOKEN} as Authorization: Bearer TOKEN.")

    def _is_ours(self, host: str) -> bool:
        """Whatever the port, which a tunnel changes."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        if address := _address(name):
            return address.is_loopback or not self.address.is_loopback
        return not self.address.is_loopback and name == socket.gethostname().lower()


def _secret(authorization: str) -> bytes:
    """OpenRLHF can only put it in its URL, from where it is sent as a password."""
    scheme, _, given = authorization.partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(given).partition(b":")[2]
        if scheme.lower() == "bearer":
            return os.fsencode(given.strip())
    return b""
