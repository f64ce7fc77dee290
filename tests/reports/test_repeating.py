"""A report's command, put through a shell and run in a new home, gives the report's figures."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from reviewed_rows import OPINIONS, OWN, review

import rmtui as api
from rmtui.cli.commands.run import command as run_command
from rmtui.data.recipes.recipe import Recipe, builtin_recipes, load_recipe, parse_recipe
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.reports.stores import open_store
from rmtui.store.runs import find_run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")

RECIPE = '''kind = "rating"
prompt = """It's $HOME `id` "é" \\\\ !  {topic}
{prompt} {response}"""
labels = ["Y", "N"]
'''
RANDOM = "--model baseline:random"
CASES = {
    "selection": f"own.jsonl {RANDOM} --limit 6 --shard 1/2 --seed 3",
    "precision": f"many.jsonl {RANDOM} --precision 30 --seed 2",
    "reading": f"sheet.csv {RANDOM} --column prompt=q --column responses=x,y --column winner=w "
    "--label -1=x --label 1=y --encoding cp1252 --image-root pictures --format plain",
    "judge": "seen.jsonl --model tiny --image-size 64 --max-tokens 900 --no-reuse --device cpu "
    "--arithmetic float32",
    "votes": "seen.jsonl --model tiny --no-images --generate --votes 2 --temperature 0.9 "
    "--top-p 0.8 --max-new-tokens 3 --seed 4",
    "implicit": "seen.jsonl --model tiny --reference small --no-images --reduce mean",
    "refined": "seen.jsonl --model small --refine tiny --as rating --no-images",
    "steps": "steps.jsonl --model tiny --as steps --reduce product",
    "recipe": "seen.jsonl --model tiny --no-images --recipe mine.toml",
}
CHANGE_NO_FIGURE = {"--name", "--dry-run", "--json", "--page", "--db"}
TESTED_WITH_A_SERVER = {"--served-model"}
FIGURES = ("rules", "n", "accuracy", "interval", "headline", "groups", "calibration")


@pytest.fixture(scope="module")
def small(tiny_checkpoint, tmp_path_factory):
    out = tmp_path_factory.mktemp("small") / "small"
    return export(tiny_checkpoint, out, ExportOptions(quant="q8_0")).folder


@pytest.fixture(autouse=True)
def desk(tmp_path, write_rows, monkeypatch, tiny_bundle, small):
    """The user's home, with data and models in a folder that a shell must be kept from."""
    folder = tmp_path / "it's a $desk"
    (folder / "pictures").mkdir(parents=True)
    solution = {"prompt": "Add.", "steps": ["1+1=2", "2+2=5"], "step_labels": [True, False]}
    files = {
        "own": OWN,
        "many": [OWN[0] | {"prompt": str(n)} for n in range(200)],
        "seen": [OWN[0] | {"image": "a.png"}, OWN[2]],
        "steps": [solution],
    }
    for name, rows in files.items():
        write_rows(rows).rename(folder / f"{name}.jsonl")
    shutil.copy(tmp_path / "a.png", folder / "pictures/b.png")
    (tmp_path / "a.png").rename(folder / "a.png")
    (folder / "sheet.csv").write_text("q,x,y,w,image\né,a,b,-1,b.png\nf,c,d,1,b.png\n", "cp1252")
    (folder / "mine.toml").write_text(RECIPE, "utf-8")
    shutil.copytree(tiny_bundle, folder / "tiny")
    shutil.copytree(small, folder / "small")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(folder)


def words_of(script):
    """What a shell would give to each rmtui in the script."""
    echo = "rmtui() { printf '%s\\0' \"$@\"; printf '\\1'; }\n"
    out = subprocess.run(["sh", "-c", echo + script], capture_output=True, text=True, check=True)
    return [line.split("\0")[:-1] for line in out.stdout.split("\1")[:-1]]


@pytest.fixture
def repeated(rmtui, tmp_path, monkeypatch):
    """Runs a report's command elsewhere, and checks its figures. Returns the new store."""

    def repeat(report, keys=FIGURES):
        command = report["repeat"]["command"]
        assert str(tmp_path) not in json.dumps(report)
        new = tmp_path / f"new-{len(list(tmp_path.glob('new-*')))}"
        new.mkdir()
        with monkeypatch.context() as patch:
            patch.setenv("RMTUI_HOME", str(new))
            patch.chdir(new)
            for words in words_of(command):
                again = rmtui(words[0], *words[1:], "--json").json
        assert {key: again[key] for key in keys} == {key: report[key] for key in keys}
        return open_store(new / "results.duckdb")

    return repeat


def test_every_option_of_run_is_repeated_in_a_case():
    """A new one needs a case here, which fails unless the command carries it."""
    options = {each.opts[0] for each in run_command.params if each.opts[0].startswith("--")}
    tried = {word for case in CASES.values() for word in case.split()}
    assert options - tried - CHANGE_NO_FIGURE - TESTED_WITH_A_SERVER == set()


@pytest.mark.parametrize("case", CASES)
def test_the_command_makes_the_same_run(case, rmtui, repeated, store, sql):
    report = rmtui("run", *CASES[case].split(), "--name", "a run", "--json").json
    Path("mine.toml").unlink()
    assert "duckdb" not in report["repeat"]["command"]
    new = repeated(report)
    old, again = find_run(store, "a run"), find_run(new, "a run")
    assert (again.identity, again.dataset) == (old.identity, old.dataset)
    assert again.settings["reading"] == old.settings["reading"]
    scores = "SELECT row, position, score FROM scores ORDER BY ALL"
    assert sql(scores, "--db", new.path) == sql(scores)


def test_a_shell_runs_it(rmtui, tmp_path):
    report = rmtui("run", *CASES["selection"].split(), "--json").json
    script = (
        f'rmtui() {{ "{sys.executable}" -m rmtui "$@" --json; }}\n' + report["repeat"]["command"]
    )
    environment = {**os.environ, "RMTUI_HOME": str(tmp_path / "new")}
    done = subprocess.run(["sh", "-c", script], env=environment, capture_output=True, check=True)
    assert json.loads(done.stdout)["interval"] == report["interval"]


def test_rules_and_reviews(rmtui, repeated, store):
    for name in ("random", "longer"):
        rmtui("run", "own.jsonl", "--model", f"baseline:{name}", "--name", name, "--seed", 1)
    repeated(rmtui("report", "random", "--rules", "rewardbench2", "--by", "topic", "--json").json)
    jury = ("jury", "random", "longer", "--by", "weights", "--folds", 2, "--seed", 5, "--json")
    repeated(rmtui(*jury, "--name", "jury").json)
    review(store, "random", OPINIONS)
    repeated(rmtui("report", "random", "--reviews", "--json").json)
    repeated(rmtui(*jury, "--name", "corrected", "--reviews").json)
    compared = rmtui("compare", "random", "longer", "--reviews", "--json").json
    repeated(compared["runs"][0], ["accuracy", "interval"])
    assert rmtui("runs", "delete", "longer", "--yes").code == 0
    repeated(rmtui("report", "jury", "--json").json)


def test_a_sweep_carries_it_for_each_run(rmtui, repeated):
    models = (*RANDOM.split(), "--model", "baseline:longer", "--limit", 5, "--seed", 2)
    for cell in rmtui("sweep", "own.jsonl", *models, "--json").json["cells"]:
        repeated(cell, ["n", "headline", "interval"])


def test_items_that_no_file_gives_come_from_the_store(rmtui, repeated):
    reports = [api.evaluate(api.from_rows(OWN), "baseline:random", seed=2).as_json()]
    two_seeds = api.ScorerSpec("baseline:random", seed=1)
    reports.append(api.evaluate("own.jsonl", two_seeds, limit=4, seed=2).as_json())
    for seed in (1, 2):
        grown = ("own.jsonl", "--model", "baseline:longer", "--limit", 3, "--seed", seed)
        report = rmtui("run", *grown, "--name", "grown", "--json").json
    rmtui("run", "many.jsonl", *RANDOM.split(), "--limit", 5, "--name", "edited")
    Path("many.jsonl").write_text(json.dumps(OWN[0]))
    edited = rmtui("report", "edited", "--json").json
    assert "many.jsonl" in edited["repeat"]["original"]
    for each in (*reports, report, edited):
        repeated(each)


def test_merged_imported_and_python_runs_say_how_they_were_made(rmtui, repeated):
    for part in (0, 1):
        rmtui("run", "own.jsonl", *RANDOM.split(), "--shard", f"{part}/3", "--name", f"p{part}")
    merged = rmtui("merge", "p0", "p1", "--name", "both", "--json").json
    assert "merged from p0 (shard 0/3), p1 (shard 1/3)" in merged["repeat"]["notes"][0]
    repeated(merged)
    Path("scored.json").write_text(json.dumps([row | {"a": 1, "b": 0} for row in OWN[:3]]))
    imported = rmtui("import", "scored.json", "--column", "scores=a,b", "--json").json
    repeated(imported)
    assert f"\n  {imported['repeat']['command']}" in rmtui("resume", imported["run"]).err
    own = api.evaluate("own.jsonl", lambda prompt, response: 1).as_json()["repeat"]
    assert (own["command"], "Python function" in own["notes"][0]) == (None, True)


def test_every_format_holds_it(rmtui, every_format, tmp_path):
    rmtui("run", "seen.jsonl", "--model", "tiny", "--image-size", 64, "--name", "r")
    found, (terminal, *files) = every_format("report", "r")
    repeat = found["repeat"]
    manifest = json.loads(Path("tiny/manifest.json").read_text())
    assert repeat["model"]["files"] == manifest["files"]
    assert (repeat["precision"], repeat["arithmetic"], repeat["image_size"]) == (
        "f32",
        "float32",
        64,
    )
    assert parse_recipe(repeat["recipe"], "judge") == load_recipe("judge")
    assert f"\n  {repeat['command']}\n" in terminal
    for text in (*files, rmtui("report", "r", "--format", "latex").out):
        assert str(tmp_path) not in text
        facts = (
            repeat["data"]["hash"],
            *manifest["files"].values(),
            "--image-size 64",
            "{response_a}",
        )
        assert all(fact in text for fact in facts)
    shutil.rmtree("tiny")
    assert repeat["command"] in rmtui("resume", "r").err


def test_a_recipes_text_reads_back():
    odd = ['\n{response} """\\\n\r\n', "{response}\n\t\x1b\\\n  é'''\""]
    recipes = [Recipe("odd", "rating", prompt=text, labels=["y", "n"]) for text in odd]
    for recipe in [*recipes, *map(load_recipe, builtin_recipes())]:
        assert parse_recipe(recipe.as_toml(), recipe.name) == recipe
        assert load_recipe(json.dumps(recipe.stated())) == recipe
