"""How to repeat a run's figures: the commands that give them, and what they rest on."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rmtui import __version__
from rmtui.items import digest
from rmtui.kernels.address import EXAMPLE
from rmtui.pages.model import Repeat
from rmtui.pages.printable import join_command, without_home
from rmtui.runs.commands import (
    import_words,
    optimise_words,
    option_words,
    run_words,
    stored_items,
    why_not_the_files,
)
from rmtui.runs.stored_scorer import recipe_of, spec_of
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.database import Store
from rmtui.store.runs import Run, list_runs

_SHA_256 = re.compile("[0-9a-f]{64}")


def _on(command: str, runs: list[str], **options: Any) -> list[str]:
    """A name that begins like an option has to come last, after `--`."""
    if any(name.startswith("-") for name in runs):
        return ["rmtui", *command.split(), *option_words(options), "--", *runs]
    return ["rmtui", *command.split(), *runs, *option_words(options)]


def members_of(jury: Run) -> Iterator[Run | None]:
    """One whose run is gone is scored on the jury's items, if the jury has its scorer."""
    record = jury.settings["jury"]
    names = [juror["run"] for juror in record["scorers"]] or record["members"]
    stored = {run.name: run for run in list_runs(Store(jury.store), names)}
    if not record["scorers"]:
        yield from (
            each if each and each.created < jury.created else None
            for each in map(stored.get, names)
        )
    for juror in record["scorers"]:
        if (run := stored.get(juror["run"])) and run.identity == juror["identity"]:
            yield run
        else:
            yield replace(jury, identity=juror["identity"], settings={"scorer": juror["scorer"]})


class _Script:
    """The commands that make a run again, and what their reader must know.

    A new store has no reviews, so a run that follows them is made on an export of its items.
    """

    def __init__(self, run: Run) -> None:
        self.lines: list[list[str]] = []
        self.notes: list[str] = []
        self.original: list[str] | None = None
        self.name, self._run, self._export = run.name, run, None
        own_scores = run.is_jury and not run.settings["jury"]["scorers"]
        if (
            run.corrections
            and not own_scores
            and "optimisation" not in run.settings
            and (run.is_jury or spec_of(run))
        ):
            self._export = re.sub(r"[^\w.]+", "-", f"{run.name}-reviewed").lstrip("-")
            self.lines.append(_on("data export", [run.name], out=self._export, db=run.store))
            self.notes.append(
                "The command takes the reviews from the run's store, as they are then."
            )
            self.name += "-reviewed"
        elif run.corrections:
            self.notes.append("The reviews are in the run's store, which `rmtui pack` hands on.")
        self.is_whole = self._make(run, self.name)

    @property
    def has_reviews(self) -> bool:
        return self._export is not None

    def _make(self, run: Run, name: str) -> bool:
        if run.is_jury:
            return self._jury(run, name)
        if run.is_imported:
            return self._import(run)
        if (spec := spec_of(run)) is None and recipe_of(run):
            self.notes.append(f"A pack keeps no server's address, so give that of {run.model}.")
            spec = ScorerSpec.from_stated({**run.settings["scorer"], "model": EXAMPLE})
        if spec is None:
            self.notes.append(
                f"The scores of {run.name} come from the Python function {run.model}. Give it to "
                "rmtui.evaluate again."
            )
            return False
        if "optimisation" in run.settings:
            if not (words := optimise_words(run, spec)):
                self.notes.append(
                    f"`rmtui optimize` made {run.name}, and kept too few of its options."
                )
            self.lines += [words] if words else []
            return bool(words)
        if run.done < run.selected and not (run.settings.get("stopped") or self._export):
            self.notes.append(f"{run.name} is unfinished, and the command scores all its items.")
        if "facts" in run.settings and run.settings.get("versions", {}).get("rmtui") != __version__:
            self.notes.append(f"Another version of rmtui made {run.name}, so scores may differ.")
        if parts := run.settings.get("merged"):
            self.notes.append(f"{run.name} was merged from {', '.join(parts)}.")
        if why := not self._export and why_not_the_files(run, spec):
            self.notes.append(f"{why}, so the command takes the items from the run's store.")
        data = self._export or (stored_items(run) if why else None)
        is_files = "reading" in run.settings or "versions" not in run.settings
        if data and run is self._run and run.data_path and is_files:
            self.original = run_words(run, spec)
        self.lines.append(run_words(run, spec, data, name, exported=self.has_reviews))
        return True

    def _import(self, run: Run) -> bool:
        self.notes.append(f"The scores of {run.name} were made elsewhere, and imported.")
        files = run.settings["import"]["files"]
        if "options" not in run.settings["import"]:
            from rmtui.runs.importing.storing import holds_its_data  # it loads every reader

            # The first release kept one path for all runs on equal data.
            if holds_its_data(Path(files[0])):
                run = replace(run, data_path=os.pathsep.join(files))
            self.notes.append("Add any --column, --label or --encoding, which it did not keep.")
        if not all(map(os.path.exists, files)):
            self.notes.append("Its files have moved since, so correct their paths.")
        self.lines.append(import_words(run))
        return True

    def _jury(self, run: Run, name: str) -> bool:
        record, names = run.settings["jury"], []
        called = [juror["run"] for juror in record["scorers"]] or record["members"]
        self.notes.append(f"{run.name} is a jury of {', '.join(record['members'])}.")
        for member, own in zip(members_of(run), called, strict=True):
            names.append(own + "-reviewed" * self.has_reviews)
            if member is None:
                self.notes.append(f"The store no longer has {own}, which cannot be made again.")
            if member is None or not self._make(member, names[-1]):
                return False
        method, learnt = record["method"], record.get("corrections", [])
        options = {"by": method["by"], "complete": record.get("complete")}
        if method["by"] == "weights":
            options |= {key: method[key] for key in ("folds", "seed", "rules") if key in method}
            if digest(learnt) != digest([(row, *c) for row, c in run.corrections.items()]):
                self.notes.append(
                    "Its weights were learnt on other labels than these figures follow, so the "
                    "command learns other weights."
                )
        self.lines.append(_on("jury", names, name=name, **options))
        return True


def _model(identity: object) -> dict[str, Any]:
    """`hash` covers all of the model that can change a score, and `files` are SHA-256 sums."""
    parts = identity if isinstance(identity, Mapping) else {}
    files = {name: sum for name, sum in parts.items() if _SHA_256.fullmatch(str(sum))}
    return {"hash": digest(identity), "files": files}


def _facts(run: Run) -> dict[str, Any]:
    identity, facts = run.identity, run.settings.get("facts")
    size = None
    if facts and identity.get("model", {}).get("vision"):
        size = (
            "no images"
            if identity.get("no_images")
            else identity.get("image_size", "the checkpoint's")
        )
    others = {"reference": identity.get("reference")}
    others |= zip(("refine", "refine_reference"), identity.get("refine", ()), strict=False)
    versions = {"rmtui": None, **run.settings.get("versions", {}), "engine": identity.get("engine")}
    return {
        "model": {"name": without_home(run.model), **_model(identity.get("model", identity))},
        **{role: _model(each) for role, each in others.items() if each},
        "data": {"name": run.data, "hash": run.dataset},
        "precision": facts["quant"] if facts else None,
        "arithmetic": identity.get("arithmetic"),
        "image_size": size,
        "device": (facts or identity).get("device"),
        "versions": versions | {"report": __version__},
    }


def repeat_of(run: Run, rules: str | None = None, **shown: Any) -> Repeat:
    """For figures under `rules`, and the run's reviews. `shown` are more options of `report`."""
    script, recipe = _Script(run), recipe_of(run)
    shown["reviews"] = run.reviews.applied and not script.has_reviews
    shown["rules"] = None if rules == run.usual_rules else rules
    if option_words(shown):
        script.lines.append(_on("report", [script.name], **shown))
    return Repeat(
        run.name,
        "\n".join(map(join_command, script.lines)) if script.is_whole else None,
        (script.original and join_command(script.original)) or None,
        list(dict.fromkeys(script.notes)),
        recipe.as_toml() if recipe else None,
        _facts(run),
    )
