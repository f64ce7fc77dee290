"""No command deletes or replaces what rmtui did not write."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import rmtui as api
from rmtui.cli.main import rmtui as root
from rmtui.errors import InputError

ROWS = [
    {"prompt": f"Say {n}.", "responses": ["no", f"It is {n}."], "gold": [n % 2, 1 - n % 2]}
    for n in range(6)
]
LONGER = "--model baseline:longer"
QUICK_PAGES = {
    "bon": "a",
    "cache": "",
    "cache show": "",
    "compare": "a b",
    "curate filter": "a b --name s --at-least 1",
    "curate report": "s",
    "data check": "data.json",
    "explain": "a --row 0",
    "import": "scores.json --name imported",
    "models": "",
    "models known": "",
    "models list": "",
    "recipes": "",
    "report": "a",
    "resume": "a",
    "run": f"data.json {LONGER} --name a",
    "runs": "",
    "runs list": "",
    "sql": "SELECT(1)",
}
SLOW_PAGES = {
    "bench": "--random tiny",
    "curate write": "s --out set --unreviewed",
    "doctor": "",
    "jury": "a b --name jury",
    "merge": "a b --name merged",
    "optimize": f"data.json --policy checkpoint {LONGER} --gold baseline:shorter --name p",
    "probe": "a",
    "reparse": "a",
    "score": f"data.json {LONGER} --out scored.jsonl",
    "study": "a b",
    "sweep": f"data.json {LONGER}",
    "train": "data.json --model bundle --out trained",
    "verify": "bundle",
    "winrate": f"data.json data.json {LONGER}",
}
# Each writer's other arguments. The slow ones are aimed only at places that are taken.
QUICK = {(name, "--page"): rest for name, rest in QUICK_PAGES.items()} | {
    ("report", "--out"): "a",
    ("compare", "--out"): "a b",
    ("bon", "--out"): "a",
    ("score", "--out"): f"data.json {LONGER}",
    ("data make", "--out"): "--n 1",
    ("data export", "--out"): "a",
    ("curate write", "--out"): "s --unreviewed",
}
SLOW = {(name, "--page"): rest for name, rest in SLOW_PAGES.items()} | {
    ("pack", "--out"): "a",
    ("unpack", "--out"): "runs.rmtui",
    ("sql", "--out"): "SELECT(1) --format csv",
    ("sweep", "--out"): f"data.json {LONGER}",
    ("export", "--out"): "checkpoint --quant f32 --force",
    ("train", "--out"): "data.json --model bundle --folds 2 --baseline-limit 0 --force",
    ("sample", "--out"): "data.json --model bundle --n 2 --max-new-tokens 2",
}
WRITERS = QUICK | SLOW
NOT_OUTPUTS = {"--db", "--data", "--text-data", "--held-out"}
TAKEN = ["data.json", "scores.json", "link.json", "notes.md", "other.json", "bundle/manifest.json"]
FREE = ["new.json", "new.md", "deep/new.html", "bundle/new.md", "folder", "folder/pairs.jsonl"]


def output_options(command, name=""):
    """Whatever takes a path that need not exist, unless it is known to read it."""
    for option in command.params:
        path = isinstance(option.type, click.Path) and not option.type.exists
        named = any(word in option.opts[0] for word in ("out", "save", "page"))
        takes_value = isinstance(option, click.Option) and not option.is_flag
        if takes_value and (path or named) and option.opts[0] not in NOT_OUTPUTS:
            yield name, option.opts[0]
    if isinstance(command, click.Group):
        for inner in command.list_commands(None):
            yield from output_options(command.get_command(None, inner), f"{name} {inner}".strip())


def test_every_output_option_is_tried_here():
    assert set(output_options(root)) == set(WRITERS)


@pytest.fixture
def desk(rmtui, tiny_bundle, tiny_checkpoint, tmp_path, monkeypatch):
    """A working folder with data, a bundle, notes, and two runs in the default store."""
    (folder := tmp_path / "desk").mkdir()
    monkeypatch.chdir(folder)
    shutil.copytree(tiny_bundle, "bundle")
    Path("checkpoint").symlink_to(tiny_checkpoint)
    Path("data.json").write_text(json.dumps(ROWS))
    Path("scores.json").write_text(json.dumps([row | {"scores": [0, 1]} for row in ROWS]))
    Path("link.json").symlink_to("data.json")
    shutil.copy(Path(__file__).parents[1] / "released" / "format-1.rmtui", "runs.rmtui")
    Path("notes.md").write_text("# Mine\n")
    for name, model in (("a", "longer"), ("b", "shorter")):
        assert rmtui("run", "data.json", "--model", f"baseline:{model}", "--name", name).code == 0
    assert rmtui("curate", "filter", "a", "b", "--name", "s", "--at-least", 1).code == 0
    assert rmtui("sql", "SELECT 1", "--db", "other.json").code == 0
    return folder


def write(rmtui, writer, place):
    name, option = writer
    return rmtui(*name.split(), *WRITERS[writer].split(), option, place)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.fault(6)
def test_any_sequence_of_outputs_leaves_the_users_files(rmtui, desk):
    at_first = contents(desk)

    class Desk(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            for name in ("deep", *FREE):
                shutil.rmtree(name, ignore_errors=True)
                Path(name).unlink(missing_ok=True)
            self.kept, self.written = dict(at_first), {}

        def attempt(self, writer, place):
            outcome = write(rmtui, writer, place)
            if desk / place in self.kept:
                assert (outcome.code, "left as it is" in outcome.err) == (2, True), outcome.err
            elif outcome.code == 0:
                self.written[place] = writer

        @rule(writer=st.sampled_from(sorted(QUICK)), place=st.sampled_from(FREE))
        def write_somewhere(self, writer, place):
            self.attempt(writer, place)

        @rule(writer=st.sampled_from(sorted(QUICK)), place=st.sampled_from(TAKEN))
        def write_on_a_users_file(self, writer, place):
            self.attempt(writer, place)

        @precondition(lambda self: self.written)
        @rule(data=st.data())
        def write_again(self, data):
            place, writer = data.draw(st.sampled_from(sorted(self.written.items())))
            if writer[0] != "curate write" and Path(place).is_file():
                assert write(rmtui, writer, place).code == 0

        @precondition(lambda self: self.written)
        @rule(data=st.data())
        def change_an_output_and_write_again(self, data):
            place = data.draw(st.sampled_from(sorted(self.written)))
            writer, path = self.written.pop(place), desk / place
            path = path / "pairs.jsonl" if path.is_dir() else path
            self.kept[path] = path.read_bytes() + b"A remark.\n"
            path.write_bytes(self.kept[path])
            self.written.pop(path.relative_to(desk).as_posix(), None)
            assert write(rmtui, writer, place).code == 2

        @invariant()
        def the_users_files_are_as_they_were(self):
            assert [path for path, kept in self.kept.items() if path.read_bytes() != kept] == []
            assert not [*desk.rglob("*.partial"), *desk.glob(".*")]

    limits = settings(
        max_examples=6,
        stateful_step_count=15,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(2)(Desk), settings=limits)
    for number, writer in enumerate(WRITERS):  # chance need not have drawn each one
        outcome = write(rmtui, writer, TAKEN[number % len(TAKEN)])
        assert (outcome.code, "left as it is" in outcome.err) == (2, True), (writer, outcome.err)
    assert contents(desk).items() >= at_first.items()


@pytest.mark.fault(6)
@pytest.mark.parametrize("place", [*TAKEN, "other.json.wal", "bundle/verification.json"])
def test_a_report_lands_on_no_input_store_or_bundle(rmtui, desk, place):
    before = contents(desk)
    assert rmtui("report", "a", "--format", "json", "--out", place).code == 2
    with pytest.raises(InputError, match="left as it is"):
        api.write(api.report("a"), place, format="json")
    assert contents(desk) == before


@pytest.mark.fault(6)
def test_an_own_file_that_became_an_input_is_kept(rmtui, desk):
    command = "report", "a", "--format", "rewardbench-scores", "--out", "own.json"
    assert [rmtui(*command).code, rmtui(*command).code] == [0, 0]
    assert rmtui("import", "own.json", "--page", "own.json").code == 2
    assert rmtui("import", "own.json").code == 0
    assert rmtui(*command).code == 2


@pytest.mark.parametrize("suffix", ["html", "md", "json", "csv", "parquet"])
def test_a_report_replaces_an_empty_file_but_none_that_it_has_no_record_of(
    rmtui, desk, home, suffix
):
    commands = [("report", "a"), ("compare", "a", "b")][: 1 if suffix in ("csv", "parquet") else 2]
    (out := Path(f"out.{suffix}")).touch()
    for command in commands * 2:
        assert rmtui(*command, "--out", out).code == 0
    shutil.rmtree(home / "written")
    assert "left as it is" in rmtui("report", "a", "--out", out).err


@pytest.mark.skipif(sys.platform == "win32", reason="there is no /dev/stdout")
def test_a_report_goes_to_a_pipe_and_after_what_a_log_holds(desk):
    command = [sys.executable, "-m", "rmtui", "report", "a", "--json", "--out", "/dev/stdout"]
    piped = subprocess.run(command, capture_output=True, check=True).stdout
    assert json.loads(piped)["n"] == len(ROWS)
    with open("notes.md", "ab") as log:
        subprocess.run(command, stdout=log, check=True)
    assert Path("notes.md").read_bytes() == b"# Mine\n" + piped


@pytest.mark.fault(2)
@pytest.mark.parametrize("name", ["export", "train"])
def test_force_replaces_only_what_rmtui_wrote(rmtui, desk, name):
    out = shutil.copytree("bundle", desk / "m")
    (out / "reference").mkdir()
    mine = {out / own: b"mine" for own in ("train.jsonl", ".hidden", "reference/notes.json")}
    stale = [out / "verification.json", out / "reference" / f"{'0' * 16}.json"]
    for path in (*mine, *stale):
        path.write_bytes(b"mine")
    outcome = write(rmtui, (name, "--out"), "m")
    assert outcome.code == 0, outcome.err
    assert contents(out).items() >= mine.items()
    assert not any(path.exists() for path in stale)
    assert rmtui("run", "data.json", "--model", "m", "--limit", 1).code == 0
    assert rmtui("models", "remove", "m", "--yes").code == 0
    assert contents(out) == mine


@pytest.mark.fault(2)
def test_a_users_file_with_a_name_that_the_bundle_needs_is_kept(rmtui, desk):
    out = shutil.copytree("bundle", desk / "m")
    (out / "head.onnx").write_bytes(b"mine")
    before = contents(out)
    assert "Move it away" in write(rmtui, ("train", "--out"), "m").err
    assert contents(out) == before


@pytest.mark.fault(30)
@pytest.mark.skipif(sys.platform == "win32", reason="no signal can be caught there")
@pytest.mark.parametrize(
    ("writer", "draft", "sign"),
    [
        ("export", "model.gguf", "SIGTERM"),
        ("train", "head.onnx", "SIGTERM"),
        ("curate write", "pairs.jsonl", "SIGTERM"),
        ("curate write", "pairs.jsonl", "SIGHUP"),
    ],
)
def test_a_signal_leaves_no_draft(desk, writer, draft, sign):
    # The command stops at the moment when it opens a file of its draft.
    script = (
        "import signal, sys, time\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"  # the tests may run under nohup
        "from rmtui.cli.main import main\n"
        "def pause(event, given):\n"
        f"    if event == 'open' and str(given[0]).endswith(('new/{draft}', 'draft/{draft}')):\n"
        "        print('paused', flush=True)\n"
        "        time.sleep(60)\n"
        "sys.addaudithook(pause)\n"
        "main()"
    )
    before = sorted(os.listdir())
    arguments = [*writer.split(), *WRITERS[writer, "--out"].split(), "--out", "new-one"]
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE
    ) as job:
        assert job.stdout.readline() == b"paused\n"
        job.send_signal(signal.Signals[sign])
    assert sorted(os.listdir()) == before
    assert job.returncode == 128 + signal.Signals[sign]


@pytest.mark.skipif(sys.platform == "win32", reason="there is no hang-up")
def test_nohup_keeps_a_command_going():
    script = (
        "import signal\n"
        "from rmtui.cli import main\n"
        "signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
        "main.run = lambda _: signal.raise_signal(signal.SIGHUP) or 0\n"
        "main.main()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_query_that_a_signal_cuts_short_ends_a_sweep_quietly(rmtui, write_rows, monkeypatch):
    def interrupted(*_):
        raise RuntimeError("Query interrupted")  # as DuckDB does, with no cause

    monkeypatch.setattr("rmtui.experiments.sweep.running.save_slots", interrupted)
    outcome = rmtui("sweep", write_rows(ROWS), *LONGER.split())
    assert (outcome.code, "Interrupted." in outcome.err) == (130, True)
