"""`make check-binary`: each form of the binary, copied to where there is no Python or network."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import pytest
from llama_server import LlamaServer
from served import Served
from walkthrough import COMMANDS, RUN, RUNS, interface, lay_out, unshared

ROOT = Path(__file__).parents[2]
DIST = ROOT / "dist"


def cut_off(empty, *files, loopback=False):
    """No network, empty folders over this Python, its packages and the source, and no `files`."""
    if not (words := unshared("--mount", *([] if loopback else ["--net"]))):
        pytest.skip("this needs Linux, with user namespaces")
    hidden = [(empty, path) for path in (sysconfig.get_path("stdlib"), sys.prefix, ROOT)]
    hidden += [(os.devnull, path) for path in files]
    mounts = "".join(f'"{shutil.which("mount")}" --bind "{a}" "{b}"; ' for a, b in hidden)
    return [*words, "/bin/sh", "-ec", f'{mounts} exec "$@"', "-"]


def test_one_binary_runs_with_and_without_vulkan(tmp_path):
    loaders = {path.resolve() for path in Path("/usr").glob("lib*/**/libvulkan.so.1")}
    if not (loaders and list(DIST.glob("rmtui-folder/**/libggml-vulkan.so"))):
        pytest.skip("this needs a Vulkan driver, and a binary with that backend")
    shutil.copy(DIST / "rmtui", tmp_path)
    lay_out(tmp_path)
    (empty := tmp_path / "empty").mkdir()
    drivers = {name: value for name, value in os.environ.items() if name == "VK_DRIVER_FILES"}
    place = {"cwd": tmp_path, "env": {"PATH": empty, "HOME": tmp_path, **drivers}, "text": True}

    def rmtui(*arguments, without=()):
        command = [*cut_off(empty, *without), tmp_path / "rmtui", *arguments]
        return subprocess.run(command, **place, capture_output=True)

    for command in COMMANDS[1:3]:
        assert rmtui(*command).returncode == 0
    run = ("run", "suite", "--limit", "2", "--model", "head")
    assert "Device: vulkan" in rmtui(*run, "--device", "vulkan").stderr
    assert "Device: cpu" in (said := rmtui(*run, without=loaders).stderr)
    assert "libvulkan.so.1, is not installed" in said
    refused = rmtui(*run, "--device", "vulkan", without=loaders)
    assert (refused.returncode, "is not installed" in refused.stderr) == (2, True)
    query = (
        "SELECT device, list(score ORDER BY row, position) AS s FROM scores JOIN runs USING (run)"
    )
    cpu, gpu = json.loads(rmtui("sql", f"{query} GROUP BY 1 ORDER BY 1", "--format", "json").stdout)
    assert (cpu["device"], gpu["device"], len(gpu["s"])) == ("cpu", "vulkan", 4)
    assert gpu["s"] == pytest.approx(cpu["s"], abs=0.05)


@pytest.mark.parametrize("form", ["rmtui", "rmtui-folder/rmtui"])
def test_the_binary_stands_alone(form, tmp_path):
    original = DIST / form.partition("/")[0]
    copy = partial(shutil.copytree, symlinks=True) if original.is_dir() else shutil.copy
    copy(original, tmp_path / original.name)
    lay_out(tmp_path)
    (empty := tmp_path / "empty").mkdir()
    (unpacked := tmp_path / "tmp").mkdir()
    program = [*cut_off(empty), tmp_path / form]
    environment = {"PATH": empty, "HOME": tmp_path, "TMPDIR": unpacked, "TERM": "xterm-256color"}
    place = {"cwd": tmp_path, "env": environment | {"RMTUI_THREADS": "1"}}

    def rmtui(*arguments):
        done = subprocess.run([*program, *arguments], **place, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    for command in COMMANDS:
        rmtui(*command)
    assert "FAIL" not in rmtui("doctor", "--self-test")
    rmtui("probe", "head", "--only", "verbosity")
    done = "SELECT run FROM runs WHERE status = 'done' AND done = 2"
    assert {row["run"] for row in json.loads(rmtui("sql", done, "--format", "json"))} == RUNS

    # Ctrl-C goes to the whole group of processes.
    long = ("run", "suite", "--model", "judge", "--generate", "--votes", "64", "--name", "long")
    streams = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*program, *long], **place, **streams) as running:
        next(line for line in running.stderr if line.startswith("Run long"))
        os.killpg(running.pid, signal.SIGINT)
        assert ("Interrupted" in running.stderr.read(), running.wait()) == (True, 130)
    rmtui("runs", "delete", "long", "--yes")

    with interface(program, **place) as terminal:
        terminal.sees("implicit")
        terminal.press("\r")
        terminal.sees("Margin")
    with interface(program, **place) as terminal:
        terminal.sees("implicit")
        terminal.press("n")
        terminal.sees("Model")
        for keys in ("suite", "\t", "head", "\r"):
            terminal.press(keys)
            time.sleep(1)  # keys that come at once would outrun the change of focus
        terminal.sees("is done")
    assert list(unpacked.iterdir()) == []


def test_the_binary_hands_over(tmp_path):
    """What is imported late: packs, explanations, figures, sweep files and both ends of HTTP."""
    shutil.copytree(DIST / "rmtui-folder", tmp_path / "program", symlinks=True)
    (work := tmp_path / "work").mkdir()
    (empty := tmp_path / "empty").mkdir()
    lay_out(work)
    environment = {"PATH": empty, "HOME": tmp_path, "RMTUI_HOME": work / "home"}
    place = {"cwd": work, "env": environment | {"RMTUI_THREADS": "1"}}

    def command(*arguments, loopback=False):
        return [*cut_off(empty, loopback=loopback), tmp_path / "program" / "rmtui", *arguments]

    def rmtui(*arguments, **options):
        done = subprocess.run(command(*arguments, **options), **place, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    for words in COMMANDS[1:3]:
        rmtui(*words)
    rmtui(*RUN, "r", "--model", "head", "--image-size", "64")
    (row,) = json.loads(rmtui("sql", "SELECT min(row) AS n FROM scores", "--format", "json"))
    assert json.loads(rmtui("explain", "r", "--row", str(row["n"]), "--json"))["responses"]
    models = "".join(f'[[model]]\nmodel = "baseline:{name}"\n' for name in ("longer", "shorter"))
    (work / "sweep.toml").write_text(f'name = "s"\n[[data]]\ndata = "suite"\n{models}')
    for ending, start in {"svg": b"<?xml", "pdf": b"%PDF", "png": b"\x89PNG"}.items():
        rmtui("sweep", "sweep.toml", "--page", f"figure.{ending}")
        assert (work / f"figure.{ending}").read_bytes().startswith(start)

    rmtui("pack", "r", "s", "--out", tmp_path / "runs.rmtui", "--with-model")
    query = ("sql", "SELECT score FROM scores WHERE run = 'r' ORDER BY row, position")
    scores = rmtui(*query)
    shutil.rmtree(work)
    place["cwd"], place["env"]["RMTUI_HOME"] = tmp_path, tmp_path / "received"
    rmtui("unpack", "runs.rmtui", "--out", "received")
    rmtui("probe", "r", "--only", "image-blank")
    repeat = json.loads(rmtui("report", "r", "--json"))["repeat"]["command"]
    rmtui(*shlex.split(repeat)[1:], "--db", "again.duckdb")
    assert rmtui(*query, "--db", "again.duckdb") == scores

    (model,) = tmp_path.glob("received/models/*")
    serve = command("serve", "--model", model, "--port", "0", loopback=True)
    with TemporaryFile("a+b") as log, subprocess.Popen(serve, **place, stderr=log) as process:
        try:
            assert len(Served(process, log).scores({"prompt": "p", "responses": ["a", "b"]})) == 2
        finally:
            process.terminate()
    with LlamaServer(model) as server:
        data = f"{tmp_path}/received/results.duckdb:r"
        rmtui("run", data, "--model", server.url, "--no-images", loopback=True)


def test_every_command_is_found():
    commands = (path.stem.rstrip("_") for path in ROOT.glob("rmtui/cli/commands/[a-z]*.py"))
    shown = subprocess.run([DIST / "rmtui-folder" / "rmtui", "--help"], capture_output=True)
    assert set(commands) <= set(shown.stdout.decode().split())


def test_what_the_binary_holds():
    names = " ".join(path.name for path in (DIST / "rmtui-folder").rglob("*"))
    for unwanted in ("torch", "providers_cuda", "providers_tensorrt", "libreadline"):
        assert unwanted not in names
    assert "libvulkan" not in names
    assert names.count("ggml-cpu-") > 2
    notices = (DIST / "THIRD-PARTY-NOTICES.txt").read_text()
    for part in ("The ggml authors", "duckdb", "onnxruntime", "LESSER GENERAL", "Python Software"):
        assert part in notices
