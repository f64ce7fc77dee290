"""`make check-install`: the README's job, from a wheel and from the last commit's git URL.

Each gets a new environment that borrows this one's dependencies, and runs outside the checkout.
"""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from walkthrough import interface

from rmtui.exporters.random_model import write_random_checkpoint

ROOT = Path(__file__).parents[1]


def wheel(folder):
    """Built from the source archive, which no file that an earlier build left can get into."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True, cwd=folder)
    return next(folder.glob("dist/*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_readmes_job(source, tmp_path):
    venv.create(prefix := tmp_path / "venv", symlinks=True)
    # A folder that a .pth file names has its own .pth files ignored, and so the editable rmtui.
    own = Path(sysconfig.get_path("purelib", vars={"base": prefix}))
    (own / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    environment = os.environ | {"PYTHONPATH": "", "RMTUI_HOME": str(tmp_path / "home")}
    place = {"cwd": tmp_path, "env": environment | {"TERM": "xterm-256color"}}

    def run(program, *arguments):
        done = subprocess.run([program, *arguments], **place, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    python, rmtui = prefix / "bin" / "python", prefix / "bin" / "rmtui"
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-compile")
    run(python, "-m", "pip", "install", "--ignore-installed", *offline, source(tmp_path))
    assert run(python, "-c", "import rmtui; print(rmtui.__file__)").startswith(str(own))

    # The job runs on a tiny random model, whose images are smaller.
    write_random_checkpoint(tmp_path / "checkpoint")
    smaller = {"HuggingFaceTB/SmolVLM-256M-Instruct": "checkpoint", "512": "64"}
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    block = next(block for block in blocks if "rmtui export" in block)
    lines = re.findall(r"^rmtui ([a-z].*)", block, re.MULTILINE)
    job = [[smaller.get(w, w) for w in shlex.split(line, comments=True)] for line in lines]
    assert {"export", "run"} <= {words[0] for words in job}
    for words in job:
        run(rmtui, *words)
    statuses = run(rmtui, "sql", "SELECT DISTINCT status FROM scores", "--format", "csv")
    assert statuses.split() == ["status", "ok"]
    with interface([rmtui], **place) as terminal:
        terminal.sees("smolvlm")
