"""Real models and files for the tests. Nothing is written outside temporary folders."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from rmtui.cli.main import run
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.random_model import write_random_checkpoint
from rmtui.exporters.source import locate
from rmtui.reports.stores import open_store

pytest_plugins = ["tui_driver"]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

LONG_FILES = (
    "kernels/test_gpu.py",
    "models/calibrate/test_calibrated_families.py",
    "scorers/test_classifiers.py",
    "kernels/test_smolvlm.py",
    "test_tutorial.py",
    "training/policy/test_optimise.py",
    "training/test_lora.py",
    "runs/test_faults.py",
    "experiments/bench/test_bench.py",
    "experiments/sweep/test_checkpoints.py",
    "models/test_doctor.py",
    "test_offline.py",
    "cli/test_outputs.py",
    "reports/test_jury.py",
)


def pytest_collection_modifyitems(items):
    """Long files first, then those with most tests, so that no core ends the run alone."""
    ranks = {Path(__file__).parent / name: rank for rank, name in enumerate(LONG_FILES)}
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (ranks.get(item.path, len(ranks)), -sizes[item.path], item.path))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RMTUI_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("RMTUI_IMAGE_CACHE_MB", raising=False)
    return tmp_path / "home"


@pytest.fixture
def store(home):
    """The store that commands use by default."""
    return open_store(home / "results.duckdb")


@pytest.fixture
def second_store(tmp_path):
    """Options for a run that must score anew: in one store, a scorer's results are reused."""
    return "--db", tmp_path / "second.duckdb"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def rmtui(capsys):
    """Runs a command in this process: `rmtui("report", "latest", "--json").json`."""

    def invoke(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return invoke


@pytest.fixture
def every_format(rmtui, tmp_path):
    """Runs a command for its JSON, and for its text in the terminal, in Markdown and in HTML."""

    def write(*arguments):
        pages = [tmp_path / "result.md", tmp_path / "result.html"]
        found = rmtui(*arguments, "--json", "--page", pages[0]).json
        shown = rmtui(*arguments, "--page", pages[1]).out
        return found, [shown, *(page.read_text("utf-8") for page in pages)]

    return write


@pytest.fixture
def pdflatex(tmp_path):
    """Compiles a document, and returns the log."""

    def compile_(text):
        if not shutil.which("pdflatex"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("pdflatex is not installed")
        (tmp_path / "compiled.tex").write_text(text, "utf-8")
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "compiled.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout
        assert "Output written on compiled.pdf" in done.stdout
        return done.stdout

    return compile_


@pytest.fixture
def trainers(monkeypatch):
    """Keeps torch's workers in this process, which saves importing it again and again."""
    held = []

    def worker(factory, *arguments):
        held.append(factory(*arguments))
        return nullcontext(held[-1])

    monkeypatch.setattr(os, "environ", os.environ.copy())
    for module in ("training.lora.fitting", "models.verify.verify", "training.policy.optimise"):
        monkeypatch.setattr(f"rmtui.{module}.Worker", worker)
    return held


@pytest.fixture
def sql(rmtui):
    return lambda query, *options: rmtui("sql", query, "--format", "json", *options).json


@pytest.fixture
def write_rows(tmp_path):
    """Writes JSON Lines. Each image that a row names is drawn, unless it is called missing."""

    def write(rows, name="rows.jsonl"):
        for row in rows:
            for image in [row["image"]] if "image" in row else row.get("images", []):
                if not image.startswith("missing") and not (tmp_path / image).exists():
                    seed = list(image.removeprefix(str(tmp_path)).encode())
                    noise = np.random.default_rng(seed).integers(0, 256, (4, 6, 3))
                    Image.fromarray(noise.astype(np.uint8)).resize((96, 64)).save(tmp_path / image)
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("RMTUI_REFERENCE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("RMTUI_REFERENCE_DATA does not name a folder of real benchmark files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """A random SmolVLM with 64-pixel tiles and a byte-level vocabulary."""
    return write_random_checkpoint(tmp_path_factory.mktemp("tiny-source"))


@pytest.fixture(scope="session")
def tiny_bundle(tiny_checkpoint, tmp_path_factory):
    """The path of its bundle."""
    out = tmp_path_factory.mktemp("bundles") / "tiny"
    return export(tiny_checkpoint, out, ExportOptions(quant="f32")).folder


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """The folder that `make(path)` writes, whichever of pytest-xdist's processes asks first."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def folder(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / name).exists():
                make(shared / name)
        return shared / name

    return folder


@pytest.fixture(scope="session")
def smolvlm_source():
    return locate("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture(scope="session")
def smolvlm_bundle(smolvlm_source, made_once):
    """The path of SmolVLM-256M at f16."""
    return made_once("smolvlm", lambda out: export(smolvlm_source, out))


@pytest.fixture(scope="session")
def export_onnx(tmp_path_factory):
    """Runs `rmtui export` where optimum can be imported: it needs an older transformers."""
    folder = os.environ.get("RMTUI_TEST_OPTIMUM")
    if not folder:
        pytest.skip("RMTUI_TEST_OPTIMUM does not name a folder with optimum; `make test` sets it")

    def invoke(source, *options, fails=False):
        out = tmp_path_factory.mktemp("onnx") / "classifier"
        command = [sys.executable, "-m", "rmtui", "export", source, "--out", out, *options]
        environment = {**os.environ, "PYTHONPATH": folder}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == (2 if fails else 0), done.stderr
        return done.stderr if fails else out

    return invoke


@pytest.fixture(scope="session")
def minilm_source():
    return locate("cross-encoder/ms-marco-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def minilm_bundle(export_onnx, minilm_source, made_once):
    """Without optimum it skips, before anything is fetched."""
    return made_once("classifier", lambda out: export_onnx(minilm_source).rename(out))
