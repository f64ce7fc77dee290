"""Which of a run's images are its data's own, and so may be copied for others."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rmtui.items import Image
from rmtui.store.database import Store
from rmtui.store.items import image_paths, locate_images
from rmtui.store.packing import Share
from rmtui.store.runs import Run


def _folders(run: Run) -> Iterator[Path]:
    plan, imported = run.settings.get("reading"), run.settings.get("import")
    files = plan["files"] if plan else []
    for place in map(Path, filter(None, run.data_path.split(os.pathsep))):
        # What is gone may have been a folder, and then its parent was never the data's.
        is_file = place.is_file() or str(place) in files or not (place.exists() or files)
        yield place.parent if is_file and (place.suffix or place.exists()) else place
    yield from (Path(file).parent for file in files)
    yield from (Path(root) for r in (plan, imported) if r and (root := r.get("image_root")))


def _is_own(key: str, old: Path, now: Path, folder: Path, marks: Sequence[str]) -> bool:
    """The image was seen at `old`. It is still in the folder, or in the one that this moved to.

    If there are `marks`, that one must hold a file of such a name.
    """
    if old.exists():
        return old.resolve().is_relative_to(folder.resolve()) and Image(str(old), key).is_intact()
    if now.parts[-len(inner := old.relative_to(folder).parts) :] != inner:
        return False
    moved = now.parents[len(inner) - 1].resolve()
    is_marked = not marks or any((moved / name).exists() for name in marks)
    return is_marked and now.resolve().is_relative_to(moved)


def image_roots(runs: Sequence[Run], others: Iterable[Path] = ()) -> list[Path]:
    """The folders of the runs' data, `others`, and each of the data's images that is elsewhere."""
    folders = {folder for run in runs for folder in _folders(run)}
    with Store(runs[0].store).read() as connection:
        keys = Share(connection, runs).distinct("images", "image")
        seen = image_paths(connection, keys)
        paths = locate_images(connection, keys, runs[0].data_path)
    # A path that some data named may be anybody's, unless these runs' data lies beside it.
    files = [Path(file).name for run in runs for file in run.data_path.split(os.pathsep)]
    elsewhere = [
        Path(now)
        for key, now in paths.items()
        for old in map(Path, set(seen[key]) - {now})
        for folder in folders.intersection(old.parents)
        if _is_own(key, old, Path(now), folder, files if now in seen[key] else ())
    ]
    return [*folders, *others, *elsewhere]
