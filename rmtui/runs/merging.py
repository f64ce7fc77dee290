"""Joins the shards of a run, from this store or from others, into one run."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from rmtui.data.stored import file_and_run
from rmtui.errors import InputError
from rmtui.events import Event, Note, Progress, Started
from rmtui.identity import Identity, require_same
from rmtui.runs.commands import command_of
from rmtui.runs.refining import Refinement
from rmtui.runs.registration import with_data
from rmtui.runs.selection import Selection
from rmtui.runs.stored_scorer import parser_of, spec_of
from rmtui.settings import RunSettings
from rmtui.store.database import Store
from rmtui.store.housekeeping import copy_run, left_behind
from rmtui.store.journal import Journal
from rmtui.store.loading import StoredRun
from rmtui.store.runs import (
    Run,
    RunStatus,
    create_run,
    find_run,
    hold_run,
    list_runs,
    pending_rows,
    read_runs,
    set_status,
    update_run,
)


@dataclass(frozen=True)
class Part:
    given: str
    store: Store
    run: Run


def _find(store: Store, given: str) -> Part:
    """`given` is a run of this store, a store with one run, or FILE:RUN."""
    if given in {run.name for run in list_runs(store)}:
        return Part(given, store, find_run(store, given))
    if Path(given).is_file():
        other = Store(given, store.save_headlines)
        if len(runs := list_runs(other)) != 1:
            names = "".join(f" {given}:{run.name}" for run in runs[:3])
            raise InputError(f"{given} holds {len(runs)} runs. Name one as FILE:RUN.{names}")
        return Part(given, other, runs[0])
    if named := file_and_run(given):
        other = Store(named[0], store.save_headlines)
        return Part(given, other, find_run(other, named[1]))
    raise InputError(
        f"{given} is neither a run in {store.path} nor another store's file. "
        "`rmtui runs` lists the runs."
    )


def _check(parts: Sequence[Part]) -> None:
    first = parts[0]
    for part in parts:
        run = part.run
        if (run.is_jury and run.identity != first.run.identity) or first.run.is_jury != run.is_jury:
            raise InputError(
                f"{first.given} and {part.given} are not parts of one run, because a jury is made "
                "on all its items at once. Merge its members' shards, and make a jury of those."
            )
        if "scorer" not in run.settings and not run.is_jury:
            raise InputError(
                f"{part.given} was not made by `rmtui run`, so it cannot be merged. "
                "Leave it out, or give `rmtui import` all the result files at once."
            )
        if run.settings.get("stopped"):
            selection = replace(Selection.of(run), precision=None).stated()
            whole = replace(run, settings={**run.settings, "selection": selection})
            raise InputError(
                f"--precision stopped {part.given}, and its interval would not hold for a merged "
                f"run. Repeat its command without --precision.{command_of(whole, spec_of(run))}"
            )
        refusal = f"{first.given} and {part.given} are not parts of one run"
        remedy = "Run every shard with the same model, options and data."
        require_same(_identity(first.run), _identity(run), refusal, remedy)


def _identity(run: Run) -> Identity:
    return {**with_data(run.identity, run.dataset, run.rules), "the parser": parser_of(run)}


def _absent_shards(parts: Sequence[Part]) -> Iterator[Note]:
    shards = [shard for part in parts if (shard := Selection.of(part.run).shard)]
    counts = {count for _, count in shards}
    if len(shards) == len(parts) and len(counts) == 1:
        (count,) = counts
        absent = sorted(set(range(count)) - {index for index, _ in shards})
        if absent:
            names = ", ".join(f"{index}/{count}" for index in absent)
            yield Note(f"Not given, so the run is partial: shard {names}.", warning=True)


def merge(store: Store, sources: Sequence[str], name: str) -> Generator[Event, None, str]:
    """Adds to the run `name`, if it exists. The parts are left as they are."""
    if not name.strip():
        raise InputError("--name is empty. Give the merged run a name.")
    parts = [_find(store, given) for given in sources]
    with hold_run(store, name):
        if name in {run.name for run in list_runs(store)}:
            parts.insert(0, _find(store, name))
        _check(parts)
        yield from _absent_shards(parts)
        first = parts[0].run
        is_target = [part.store.path == store.path and part.run.name == name for part in parts]
        for part, in_place in zip(parts, is_target, strict=True):
            # Takes in what a killed shard left behind, and refuses one that is still running.
            with nullcontext() if in_place else hold_run(part.store, part.run.name):
                Journal(part.store, part.run.run_id).flush()
        run_id = first.run_id if is_target[0] else _create(store, name, first)
        yield Started(name)
        for number, (part, in_place) in enumerate(zip(parts, is_target, strict=True), 1):
            if not in_place:
                copy_run(part.store, part.run, store, run_id)
                if part.store.path != store.path and (left := left_behind(part.store, part.run)):
                    words = f"These rest on other runs too, and stay in {part.store.path}"
                    yield Note(f"{words}: {', '.join(left)}.", warning=True)
            yield Progress("Merging", number, len(parts))
        with store.write() as connection:
            pending = pending_rows(connection, run_id)
            merged = read_runs(connection, [name])[0]
            added = (_in_words(p.run) for p, same in zip(parts, is_target, strict=True) if not same)
            sources = list(dict.fromkeys([*merged.settings.get("merged", ()), *added]))
            update_run(connection, merged, {**merged.settings, "merged": sources})
            unfinished: RunStatus = "failed" if merged.done == merged.selected else "interrupted"
            if not pending and "refine" in merged.identity:
                pending = Refinement(StoredRun(connection, merged)).pending()
                unfinished = "interrupted"
            set_status(connection, run_id, unfinished if pending else "done")
        if pending:
            yield Note(f"{len(pending):,} items are left: `rmtui resume {name}` scores them.", True)
    return name


def _in_words(part: Run) -> str:
    shard = Selection.of(part).shard
    return f"{part.name} (shard {shard[0]}/{shard[1]})" if shard else part.name


def _create(store: Store, name: str, first: Run) -> str:
    selection = replace(Selection.of(first), shard=None, precision=None)
    settings: RunSettings = {**first.settings, "selection": selection.stated()}
    with store.write() as connection:
        return create_run(connection, replace(first, name=name, settings=settings))
