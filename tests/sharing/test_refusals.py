"""A pack that is not as `pack` wrote it is refused, and neither command leaves half a result."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from walkthrough import unshared

pytestmark = pytest.mark.no_shortcuts
PACK = Path(__file__).parents[1] / "released" / "format-1.rmtui"
ZEROS = "0" * 64


def rewritten(folder, change=lambda files: None, **stated):
    """The released pack with other files, and with hashes to match."""
    with zipfile.ZipFile(PACK) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(files.pop("pack.json"))
    change(files)
    index["files"] = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    index["files"] |= stated.pop("files", {})
    with zipfile.ZipFile(folder / "pack", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (files | {"pack.json": json.dumps(index | stated)}).items():
            archive.writestr(name, content)
    return folder / "pack"


def adding(name, content=b"{}"):
    return lambda files: files.update({name: content})


def editing(table, old, new):
    def change(files):
        name = f"tables/{table}.jsonl"
        assert old.encode() in files[name]
        files[name] = files[name].replace(old.encode(), new.encode())

    return change


def model(**more):
    sizes = {"parameters": 1, "context_length": 1, "format": 1}
    manifest = dict.fromkeys(("name", "source", "family", "quant"), "m") | sizes | more
    return adding("models/m/manifest.json", json.dumps(manifest).encode())


MODEL = '"model": "baseline:longer"}'
CHANGES = {
    "'../outside'": adding("../outside"),
    "'results.duckdb'": adding("results.duckdb"),
    "'models/m/code.py'": adding("models/m/code.py"),
    "a table 'migrations'": adding("tables/migrations.jsonl"),
    "not JPEG, PNG": adding(f"images/{hashlib.sha256(b'{}').hexdigest()}.png"),
    "not a JPEG": adding(f"previews/{ZEROS}.jpg", b"%!PS-Adobe"),
    "not those of its manifest": model(files={"../../x": ZEROS}),
    "has a path": model(inputs={"head": "../head"}),
    "a run's id": editing("runs", '"run_id": "', '"run_id": "../'),
    "'../model' for a path": editing("runs", MODEL, '"model": "../model"}'),
    "'/ref' for a path": editing("runs", MODEL, '"model": "models/m", "reference": "/ref"}'),
    "'http://127.0.0.1:9/v1' for": editing("runs", MODEL, '"model": "http://127.0.0.1:9/v1"}'),
    "must be a mapping": editing("runs", MODEL, '"model": "models/m", "recipe": "/r.toml"}'),
    "'images/../": editing("items", '"path": "images/', '"path": "images/../'),
    "'/images/": editing("images", '"path": "images/', '"path": "/images/'),
    "'../data/": editing("sources", '"data/', '"../data/'),
    "is damaged": editing("results", '"row": 0', '"row": "none"'),
    "is too large": adding("tables/tags.jsonl", b" " * 2**24),
}


@pytest.fixture
def refusal(rmtui, tmp_path):
    def message(pack):
        outcome = rmtui("unpack", pack, "--out", tmp_path / "out")
        assert (outcome.code, set(os.listdir(tmp_path)) <= {"pack"}) == (2, True), outcome.err
        return outcome.err

    return message


@pytest.mark.parametrize("words", CHANGES)
def test_a_pack_that_was_tampered_with(refusal, tmp_path, words):
    assert words in refusal(rewritten(tmp_path, CHANGES[words]))


def test_a_newer_pack_and_one_without_room(refusal, tmp_path, monkeypatch):
    assert "newer rmtui (format 2" in refusal(rewritten(tmp_path, format=2, schema="other"))
    assert "newer rmtui (schema 9999" in refusal(rewritten(tmp_path, schema=9999))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    assert "too large for this disk" in refusal(PACK)


def test_a_damaged_pack(refusal, tmp_path):
    assert "does not have its hash" in refusal(
        rewritten(tmp_path, files={"tables/items.jsonl": ZEROS})
    )
    whole = PACK.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"\x89PNG") + 40] ^= 1
    for content in (b"", whole[: len(whole) // 2], whole[:-1], random.randbytes(999), flipped):
        (tmp_path / "pack").write_bytes(content)
        assert "is damaged" in refusal(tmp_path / "pack")


def test_nothing_is_overwritten(rmtui, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for out in (tmp_path, tmp_path / "notes"):
        assert "left as it is" in rmtui("unpack", PACK, "--out", out).err
    assert os.listdir(tmp_path) == ["notes"]


FAULTS = """
import os, shutil, signal, subprocess, sys
from pathlib import Path
from rmtui.cli.main import run
from rmtui.sharing import packing, unpacking

os.mkdir("disk")
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", "disk"], check=True)
for module, step, command in (
    (unpacking, "_write_previews", ["unpack", sys.argv[1], "--out", "disk/out"]),
    (packing, "_copy", ["pack", "longer", "--db", "home/results.duckdb", "--out", "disk/out"]),
):
    if not (child := os.fork()):
        setattr(module, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        run(command)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert not os.path.exists("disk/out")
    assert run(command) == 0 and os.listdir("disk") == ["out"]
    shutil.move("disk/out", "home" if module is unpacking else "pack")
    for spare in (4096, 400_000) if module is unpacking else (4096,):
        Path("disk/filler").write_bytes(bytes(shutil.disk_usage("disk").free - spare))
        assert run(command) == 2 and os.listdir("disk") == ["filler"]
        os.remove("disk/filler")
"""


def test_a_kill_or_a_full_disk_leaves_nothing_half_written(tmp_path):
    if not unshared("--mount"):
        pytest.skip("a small disk needs Linux, with user namespaces")
    script = [*unshared("--mount"), sys.executable, "-c", FAULTS, PACK]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("space") >= 3 and "damaged" not in done.stderr, done.stderr
