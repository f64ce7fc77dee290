"""What must be said wherever a run's figures are: a failed verification, and what was left out."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rmtui.bundle import Bundle
from rmtui.errors import InputError
from rmtui.files import write_whole
from rmtui.items import digest
from rmtui.pages.printable import without_home
from rmtui.pages.wording import counted
from rmtui.places import verifications_folder
from rmtui.runs.kinds import kind_of
from rmtui.runs.locating import located, unchanged_bundle
from rmtui.scorers.identity import model_identity
from rmtui.store.runs import Run

Outcome = Mapping[str, Any]
"""`passed` and `summary`."""


def _record(identity: Mapping[str, Any]) -> Path:
    return verifications_folder() / f"{digest(identity)}.json"


def remember_verification(bundle: Bundle, passed: bool, summary: str) -> None:
    """Outside the bundle too, since its runs outlast its being moved, replaced or removed."""
    content = json.dumps({"passed": passed, "summary": summary}).encode()
    with suppress(OSError):  # a read-only home leaves the bundle's own record
        write_whole(_record(model_identity(bundle)), content)


def _latest(folder: str, identity: Mapping[str, Any]) -> Outcome | None:
    """The bundle's own record and this machine's can differ, and then a failure counts."""
    found = []
    with suppress(InputError, OSError):
        if bundle := unchanged_bundle(folder, identity):
            found.append(bundle.verification())
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(_record(identity).read_bytes())
        found.append({key: stored[key] for key in ("passed", "summary")})
    return min(filter(None, found), key=lambda outcome: bool(outcome["passed"]), default=None)


def verification_of(run: Run) -> Outcome | None:
    """The latest of the run's model, or else the one that it had when the run began."""
    facts, folder = run.settings.get("facts"), located(run).get("model")
    latest = _latest(folder, run.identity["model"]) if facts and folder else None
    return latest or (facts["verification"] if facts else None)


def _verifications(run: Run) -> Iterator[tuple[str, Outcome | None]]:
    stated, identity = located(run), run.identity
    yield "model", verification_of(run)
    if "reference" in stated:
        yield "reference", _latest(stated["reference"], identity["reference"])
    for folder, exact in zip(stated.get("refine", ()), identity.get("refine", ()), strict=False):
        yield "--refine bundle", _latest(folder, exact)


def rows_left_out(run: Run) -> int:
    return sum(run.settings.get("left_out", {}).values())


def omissions_of(model: str, items: Mapping[str, int]) -> str:
    """`items` counts, by kind of part, those in which the chat template left one out."""
    kinds = ", ".join(f"{kind} in {counted(items[kind], 'item')}" for kind in sorted(items))
    return f"{model} did not see everything: its chat template leaves out {kinds}."


def _reviews(run: Run) -> Iterator[str]:
    found = run.reviews
    counts = ", ".join(f"{count:,} {name}" for name, count in found.counts.items() if count)
    reviews = f"the reviews of {counted(found.items, 'item')} of {run.data} ({counts})"
    if not found.applied:
        if found.agree:
            yield f"The labels already agree with {reviews}, so --reviews would change none."
        elif found.items:
            yield (
                f"These figures do not follow {reviews}. Where a command has --reviews, that "
                "applies them, and `rmtui data export` writes the corrected data."
            )
        return
    rules = f" The {run.rules} rules do not apply." * (run.rules != run.usual_rules)
    if found.items:
        yield f"These figures follow {reviews}, and not the data's labels alone.{rules}"
    else:
        yield f"--reviews changes no label: no item of {run.data} in these figures has one.{rules}"


def _caveats(run: Run) -> Iterator[str]:
    yield from _reviews(run)
    yield from kind_of(run).caveats(run)
    for role, outcome in _verifications(run):
        if outcome and not outcome["passed"]:
            yield f"The {role} of {run.name} FAILED verification: {outcome['summary']}."
    for reason, count in run.settings.get("left_out", {}).items():
        yield f"Left out of the data of {run.name}: {counted(count, 'row')}, where {reason}."
    yield from (f"In the data {run.data}: {note}" for note in run.settings.get("data_notes", ()))
    if run.omitted:
        yield f"{omissions_of(f'The model of {run.name}', run.omitted)} See the view `inputs`."


def caveats(runs: Iterable[Run]) -> list[str]:
    return list(dict.fromkeys(without_home(caveat) for run in runs for caveat in _caveats(run)))
