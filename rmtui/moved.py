"""Where a file or a folder may be after a move. Whoever asks checks each place by its content.

No folder is walked: two are listed, and the rest is a few hundred paths that are tried.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from rmtui.items import Image

_MOST_LISTED = 200
_MOST_SEARCHES = 8
"""That may fail under one folder, before its other images are taken to be gone too."""


def subfolders(folder: Path) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(islice((entry.path for entry in entries if entry.is_dir()), _MOST_LISTED))
    return []


def _standing(old: Path) -> Path:
    return next((folder for folder in old.parents if os.path.isdir(folder)), Path())


def _moves(old: Path, store: str) -> Iterator[tuple[str, str]]:
    """Each is a beginning of the old path, and a folder that may have taken its place."""
    near = [*Path(store).parents]
    for folder in dict.fromkeys([Path.cwd(), _standing(old)]):
        near += [folder, *(map(Path, subfolders(folder)) if folder != folder.parent else ())]
    starts = [str(start) for start in (old, *old.parents) if start.name]
    return ((start, root) for root in dict.fromkeys(map(str, near)) for start in starts)


def places_for(old: str, store: str) -> Iterator[str]:
    """Every ending of the path, under the folders around the store, the old place and this one."""
    return (root + old.removeprefix(start) for start, root in _moves(Path(old), store))


class ImageFinder:
    """Images move together, so a move that explained one is tried first for the next."""

    def __init__(self, store: str) -> None:
        self._store, self._known = store, list[tuple[str, str]]()
        self._failed = Counter[Path]()

    def find(self, image: Image) -> str | None:
        old = Path(image.path)
        for start, root in self._candidates(old):
            path = root + image.path.removeprefix(start)
            if image.path.startswith(start) and Image(path, image.hash).is_intact():
                self._known += [(start, root)] * ((start, root) not in self._known)
                return path
        self._failed[_standing(old)] += 1
        return None

    def _candidates(self, old: Path) -> Iterator[tuple[str, str]]:
        yield from self._known
        if self._failed[_standing(old)] < _MOST_SEARCHES:
            yield from _moves(old, self._store)
