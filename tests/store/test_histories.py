"""Whatever else happens to the store and to the files, a finished run stays as it is."""

import itertools
import json
import re
import shutil
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from PIL import Image

import rmtui
from rmtui.events import Started, to_end
from rmtui.experiments.best_of_n.selecting import bon
from rmtui.reports.stores import open_store
from rmtui.runs.evaluation import evaluate, resume
from rmtui.runs.importing.storing import import_results
from rmtui.runs.merging import merge
from rmtui.runs.selection import Selection
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.database import records
from rmtui.store.housekeeping import delete_runs, rename_run
from rmtui.store.loading import StoredRun
from rmtui.store.runs import find_run, list_runs

SUBSETS = ["alpacaeval-easy"] * 3 + ["donotanswer", "hep-go", "mt-bench-hard"]
ROWS = [
    {"id": n, "subset": subset, "prompt": f"p{n}", "chosen": "a" * (1 + n % 3), "rejected": "bb"}
    for n, subset in enumerate(SUBSETS)
]
PICTURED = [row | {"image": f"{row['id'] % 2}.png"} for row in ROWS]
FILES = {"texts": ROWS, "pictures": PICTURED}

anyone = st.integers(0, 11)
models = st.sampled_from(["baseline:longer", "baseline:shorter"])
readings = st.sampled_from([("texts", None), ("texts", "plain"), ("pictures", None)])


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def pick(values, number):
    return list(values)[number % len(values)]


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch = TemporaryDirectory()
        self.root = Path(self.scratch.name)
        self.store = open_store(self.root / "results.duckdb")
        self.names = (f"n{number}" for number in itertools.count())
        self.folders = [self.root / next(self.names)]
        self.finished, self.stopped, self.commands, self.homes = {}, [], {}, {}
        self.folders[0].mkdir()
        for name, rows in FILES.items():
            write(self.folders[0] / f"{name}.jsonl", rows)
        for number in range(2):
            Image.new("L", (8, 8), number).save(self.folders[0] / f"{number}.png")

    def teardown(self):
        with self.scratch:
            for name in self.finished:
                assert self.report(name) == self.finished[name][0]

    def report(self, name):
        found = rmtui.report(name, db=self.store.path).as_json()
        for key in ("command", "original", "notes"):  # they follow the files to where they are
            del found["repeat"][key]
        return re.sub(rf"\b{name}\b", "RUN", json.dumps(found, default=str))

    def views(self):
        found = defaultdict(list)
        with self.store.read() as connection:
            for view in ("runs", "items", "scores", "headlines"):
                for row in records(connection, f"FROM {view} ORDER BY ALL"):
                    found[row.pop("run")].append(row)
        return found

    def remember(self, name):
        self.finished[name] = self.report(name), self.views()[name]
        report = json.loads(self.finished[name][0])
        (total,) = (row for row in self.finished[name][1] if row.get("section", "") is None)
        assert [total[key] for key in ("value", "low", "high")] == pytest.approx(
            [report["headline"], *report["headline_interval"]]
        )

    def finish(self, events):
        self.remember(to_end(events, lambda _: None))

    def start(self, folder, reading, model, selection):
        folder, name = pick(self.folders, folder), next(self.names)
        dataset = rmtui.load(folder / f"{reading[0]}.jsonl", format=reading[1])
        self.commands[name], self.homes[name] = (dataset, ScorerSpec(model)), folder
        return name, evaluate(self.store, dataset, ScorerSpec(model), name, selection)

    @initialize()
    def begin(self):
        self.finish(self.start(0, ("texts", None), "baseline:longer", Selection(2))[1])
        self.finish(self.start(0, ("pictures", None), "baseline:longer", None)[1])
        self.copy_files(0)

    @rule(folder=anyone, reading=readings, model=models, limit=st.sampled_from([None, 2]))
    def run(self, folder, reading, model, limit):
        self.finish(self.start(folder, reading, model, Selection(limit))[1])

    @rule(folder=anyone, reading=readings, model=models)
    def stop(self, folder, reading, model):
        name, events = self.start(folder, reading, model, None)
        with closing(events):
            next(event for event in events if isinstance(event, Started))
        self.stopped.append(name)

    @precondition(lambda self: self.stopped)
    @rule()
    def resume(self):
        self.finish(resume(self.store, self.stopped.pop()))

    @precondition(lambda self: self.commands.keys() & self.finished.keys())
    @rule(number=anyone)
    def grow(self, number):
        name = pick([name for name in self.commands if name in self.finished], number)
        (report,) = bon(self.store, [name])
        self.finish(evaluate(self.store, *self.commands[name], name))
        with self.store.read() as connection:
            marks = records(
                connection, "SELECT DISTINCT stale FROM bon_metrics WHERE run = ?", [name]
            )
        assert marks == [{"stale": report.basis.prompts < find_run(self.store, name).done}]

    @rule(offset=anyone)
    def import_(self, offset):
        name = next(self.names)
        rows = [row | {"score_chosen": row["id"], "score_rejected": offset} for row in ROWS]
        results = write(self.root / f"{name}.jsonl", rows)
        self.finish(import_results(self.store, [results], name))

    @rule(folder=anyone, reading=readings, model=models)
    def merge(self, folder, reading, model):
        other = open_store(self.root / f"{next(self.names)}.duckdb")
        here, events = self.start(folder, reading, model, Selection(shard=(0, 2)))
        self.finish(events)
        shard = evaluate(other, *self.commands[here], "shard", Selection(shard=(1, 2)))
        to_end(shard, lambda _: None)
        self.finish(merge(self.store, [str(other.path), here], next(self.names)))

    @precondition(lambda self: self.finished)
    @rule(number=anyone)
    def rename(self, number):
        old, new = pick(self.finished, number), next(self.names)
        rename_run(self.store, find_run(self.store, old), new)
        for known in (self.finished, self.commands, self.homes):
            if old in known:
                known[new] = known.pop(old)

    @precondition(lambda self: self.finished)
    @rule(number=anyone)
    def delete(self, number):
        del self.finished[name := pick(self.finished, number)]
        delete_runs(self.store, [find_run(self.store, name)])
        self.store.shrink()

    @rule(folder=anyone)
    def copy_files(self, folder):
        copy = self.root / next(self.names)
        self.folders.append(shutil.copytree(pick(self.folders, folder), copy))

    @rule(folder=anyone)
    def move_files(self, folder):
        self.copy_files(folder)
        shutil.rmtree(old := pick(self.folders[:-1], folder))
        self.folders.remove(old)
        self.commands = {
            name: own for name, own in self.commands.items() if self.homes[name] != old
        }

    @rule(folder=anyone, shade=st.integers(2, 255))
    def change_files(self, folder, shade):
        folder = pick(self.folders, folder)
        Image.new("L", (8, 8), shade).save(folder / "0.png")
        write(folder / "texts.jsonl", [ROWS[0] | {"chosen": "a" * shade}, *ROWS[1:]])

    @invariant()
    def finished_runs_are_unchanged(self):
        views = self.views()
        for name, (_, before) in self.finished.items():
            assert views[name] == before

    @invariant()
    def images_that_are_in_place_are_found(self):
        runs = [run for run in list_runs(self.store) if run.name in self.commands]
        with self.store.read() as connection:
            for run in runs:
                read = self.commands[run.name][0]
                for item in StoredRun(connection, run).items(
                    list(StoredRun(connection, run).scores)
                ):
                    for image, own in zip(item.images, read[item.row].images, strict=True):
                        assert image.is_intact() or not own.is_intact()


def test_a_history_with_every_kind_of_step():
    """A few random histories may leave one out."""
    history, shorter = History(), "baseline:shorter"
    for step, *arguments in [
        (history.begin,),
        (history.run, 1, ("texts", "plain"), shorter, None),
        (history.stop, 1, ("pictures", None), shorter),
        (history.change_files, 0, 9),
        (history.resume,),
        (history.move_files, 1),
        (history.merge, 1, ("pictures", None), shorter),
        (history.import_, 2),
        (history.rename, 0),
        (history.grow, -1),
        (history.delete, 0),
    ]:
        step(*arguments)
        history.finished_runs_are_unchanged()
        history.images_that_are_in_place_are_found()
    assert len(history.finished) == 6
    history.teardown()


def test_a_finished_run_never_changes():
    options = settings(
        max_examples=4,
        stateful_step_count=10,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking a failure would take many minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(1)(History), settings=options)
