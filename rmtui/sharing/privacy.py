"""Takes absolute paths and login names out of text."""

import getpass
import re
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

SOMEONE = "someone"
_ROOT = r"(?:file://|~\w*)?/|[A-Za-z]:[\\/]|\\\\"
_WHOLE = re.compile(rf"(?:{_ROOT})[^\s/\\]+(?:[/\\](?:\S[^\n/\\]*)?)+|[A-Za-z]:[\\/].*")
_LEADS_OUT = re.compile(r"^(?:[/\\~]|[A-Za-z]:)|(?:^|[/\\])\.\.(?:[/\\]|$)")
_PSEUDONYM = re.compile(r"reviewer-[0-9a-f]{6}")
_SCORING = ("special tokens", "special_tokens", "head", "vision", "files")
"""The objects of an identity or a manifest that can change a score."""
_FREE_TEXT = re.compile(
    "name|run|members|merged|policy|gold|data|backbone|served_model|owner|description|summary"
    "|stopped|warnings|notes|data_notes"
)
"""The keys that people fill. Elsewhere, a login such as `rm` would spoil `rm-bench`."""
_HOMES = ("/home/", "/Users/", "/root/", "\\Users\\")


def leads_out(path: str) -> bool:
    """Whether, on any system, it could name something outside the folder that it starts from."""
    return bool(_LEADS_OUT.search(path))


def _logins() -> list[str]:
    names = set()
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.add(getpass.getuser())
    return sorted(name for name in names if name not in ("", "root") and not name.isdecimal())


class Scrubber:
    """A path keeps its last name, under a folder's number, so that different paths stay different.

    `folders` are this machine's. They tell where a path with spaces ends.
    """

    def __init__(self, folders: Iterable[str]) -> None:
        deep = sorted(filter(_WHOLE.fullmatch, set(folders)), key=len, reverse=True)
        spaced = "".join(f"{re.escape(folder)}|" for folder in deep if " " in folder)
        self._path = re.compile(
            rf"""(?<![\w/\\.<-])(?:{spaced}(?:{_ROOT})[^\s/\\'"]+(?=[/\\]))[^\s'"]*"""
        )
        logins = "|".join(map(re.escape, _logins())) or "(?!)"
        self._login = re.compile(rf"(?<![^\W_])(?:{logins})(?![^\W_])", re.IGNORECASE)
        self._own_folder = re.compile(rf"(?<![^/\\])(?:{logins})(?![^/\\])")
        self._tops = {*_HOMES} | {re.split(r"(?<=[^/\\][/\\])", folder)[0] for folder in deep}
        self._folders: dict[str, int] = {}
        self._reviewers: dict[str, str] = {}

    def path(self, path: str) -> str:
        *folder, name = re.split(r"[/\\]", path.rstrip("/\\"))
        number = self._folders.setdefault("/".join(folder), len(self._folders) + 1)
        return f"folder-{number}/{self._login.sub(SOMEONE, name.replace('..', '__'))}"

    def _paths_in(self, text: str) -> str:
        return self._path.sub(lambda found: self.path(found[0]), text)

    def prose(self, text: str) -> str:
        return self._login.sub(SOMEONE, self._paths_in(text))

    def value(self, text: str) -> str:
        """Of the user's data, where other words, and paths that a text speaks of, must stay."""
        if _WHOLE.fullmatch(text):
            return self.path(text)
        if any(top in text for top in self._tops):
            text = self._paths_in(text)
        return self._own_folder.sub(SOMEONE, text)

    def reviewer(self, name: str) -> str:
        """Any name may be a login somewhere. Chance keeps those of different packs apart."""
        new = name if _PSEUDONYM.fullmatch(name) else f"reviewer-{uuid.uuid4().hex[:6]}"
        return self._reviewers.setdefault(name, new)

    def columns(self, value: Any, shown: Collection[str], name: str = "") -> Any:
        """An item's other fields, apart from those that a model was `shown`."""
        if name.casefold() in shown:
            return value
        if isinstance(value, dict):
            return {self._paths_in(k): self.columns(v, shown, k) for k, v in value.items()}
        if isinstance(value, list):
            return [self.columns(each, shown, name) for each in value]
        if isinstance(value, str):
            return self.reviewer(value) if name == "reviewer" else self.value(value)
        return value

    def record(self, value: Any, name: str = "") -> Any:
        """A run's settings or identity, or a bundle's manifest."""
        if isinstance(value, dict):
            if name == "recipe":
                return value | {
                    k: self.prose(value[k]) for k in value.keys() & {"name", "description"}
                }
            if name in _SCORING:
                return value
            return {self._paths_in(key): self.record(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return [self.record(each, name) for each in value]
        if isinstance(value, str):
            return self.prose(value) if _FREE_TEXT.fullmatch(name) else self._paths_in(value)
        return value
