"""A bundle is built beside its destination and renamed into place, so it is whole or absent."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from rmtui import __version__
from rmtui.bundle import MANIFEST, Bundle, Manifest, file_hash
from rmtui.errors import InputError
from rmtui.files import check_output


def _is_bundle(folder: Path) -> bool:
    try:
        Bundle.open(folder)
    except InputError:
        return False
    return True


def check_free(out: Path, overwrite: bool) -> None:
    refusal = (
        "exists and is not a model bundle, so it was left as it is. Give --out a new or empty "
        "folder."
    )
    check_output(out, refusal, _is_bundle, folder=True)
    if _is_bundle(out) and not overwrite:
        raise InputError(f"{out} already holds a bundle. Add --force, or give another --out.")


def _move_in(new: Path, out: Path, aside: Path) -> None:
    """The user's files in `out` are never moved, so not even a kill can lose them."""
    old = Bundle.open(out) if _is_bundle(out) else None
    replaced = old.own_files() if old else []
    arriving = sorted(new.iterdir(), key=lambda path: path.name == MANIFEST)
    refusal = "is yours, and the new bundle needs that name. Move it away, or give another --out."
    for path in arriving:
        if out / path.name not in replaced:
            check_output(out / path.name, refusal)
    with ExitStack() as undo:
        for number, path in enumerate(replaced[:-1]):  # the manifest is replaced in one step
            undo.callback(_move_back, aside / str(number), path)
            path.rename(aside / str(number))
        for path in arriving:
            if path.name != MANIFEST:
                undo.callback(_move_back, out / path.name, path)
            path.replace(out / path.name)
        undo.pop_all()
    if old:
        old.remove_empty_folders()


def _move_back(path: Path, place: Path) -> None:
    with suppress(FileNotFoundError):  # it had not been moved yet
        path.replace(place)


def scratch_for(folder: Path) -> Path:
    """Room for large files beside a staged folder. It goes when the export ends."""
    return folder.with_name("scratch")


def kept_for(folder: Path) -> Path:
    """Room for work that is worth resuming. It stays until the bundle is whole."""
    return folder.with_name("kept")


def _workplace(out: Path) -> Path:
    out = out.expanduser().resolve()
    return out.parent / f".{out.name}.exporting"


def _has_kept(work: Path) -> bool:
    return any(files for _, _, files in os.walk(kept_for(work / "new")))


def unfinished(out: Path) -> Path | None:
    """The folder in which an export to `out` has left work to resume, unless one is running."""
    work = _workplace(out)
    if _has_kept(work):
        with suppress(OSError), FileLock(work / "lock", timeout=0):  # Timeout is one too
            return work
    return None


def _clear(folders: Iterable[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staged(out: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yields an empty folder, which becomes `out` if the block ends without an error."""
    out = out.expanduser().resolve()
    check_free(out, overwrite)
    work = _workplace(out)
    new, aside = work / "new", work / "replaced"
    passing = new, aside, scratch_for(new)
    try:
        with ExitStack() as stack:
            work.mkdir(parents=True, exist_ok=True)
            lock = FileLock(work / "lock")
            lock.acquire(timeout=0)
            stack.callback(lambda: _clear([] if _has_kept(work) else [work]))
            stack.callback(lock.release)
            stack.callback(_clear, passing)
            _clear(passing)  # of an export that was killed
            for folder in passing:
                folder.mkdir()
            yield new
            check_free(out, overwrite)  # again, since hours may have passed
            if out.exists():
                _move_in(new, out, aside)
            else:
                new.rename(out)
            _clear([kept_for(new)])
    except Timeout:
        raise InputError(f"Another export is writing {out}. Wait for it to end.") from None
    except OSError as error:
        raise InputError(
            f"Could not write {out}: {error}\nNo bundle was written. Free some disk space, or "
            "give --out another place."
        ) from error


def seal(folder: Path, manifest: Manifest) -> Bundle:
    """Hash what the folder holds, and write the manifest."""
    files = {}
    for path in sorted(folder.iterdir()):
        if path.name != MANIFEST:
            with path.open("r+b") as file:
                os.fsync(file.fileno())
            files[path.name] = file_hash(path)
    sealed = replace(manifest, files=files, made_by=f"rmtui {__version__}")
    sealed.save(folder)
    return Bundle(folder, sealed)
