"""The address of a server, which must be on this machine. No name is ever looked up."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from rmtui.errors import InputError

EXAMPLE = "http://127.0.0.1:8080/v1"


def is_address(model: str) -> bool:
    """Whether `--model` is meant as a server, be it one that is allowed or not."""
    return bool(re.match(r"(?i)[a-z][a-z0-9+]+://|(localhost|[0-9.]{7,}|\[::1\]):[0-9]", model))


def loopback(address: str) -> str:
    """In its one spelling, with a numeric host. A refusal repeats none of it: it may hold a key."""
    host, port, path = None, None, ""
    if "@" in address or "?" in address:
        raise InputError(
            f"A server's address is stored with its runs, so it takes no key and no query: write "
            f"it as {EXAMPLE}, and put a key in RMTUI_API_KEY."
        )
    with suppress(ValueError):
        parts = urlsplit(address)
        if parts.scheme == "http" and re.fullmatch(r"[\w./~-]*", parts.path, re.ASCII):
            port, path = 80 if parts.port is None else parts.port, parts.path.rstrip("/")
            host = ip_address("127.0.0.1" if parts.hostname == "localhost" else str(parts.hostname))
    if not (host and port and host.is_loopback) or "%" in str(host):
        raise InputError(
            f"rmtui calls only a server on this machine, in plain HTTP, such as {EXAMPLE}. "
            "Reach another machine through a tunnel: ssh -N -L 8080:127.0.0.1:8080 HOST."
        )
    return f"http://{host if host.version == 4 else f'[{host}]'}:{port}{path or '/v1'}"
