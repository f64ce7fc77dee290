"""A judge, a head and a DPO policy in one sweep, from the command line and from a file."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from llama_server import LlamaServer
from safetensors.numpy import save_file

import rmtui as api
from rmtui.errors import InputError
from rmtui.experiments.sweep.fitting import described, fit
from rmtui.experiments.sweep.models import find_models
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.random_model import SIZES, write_random_checkpoint

SERVER = "http://127.0.0.1:8080/v1"
ROWS = [{"prompt": f"Q{n}", "chosen": "A pear" * n, "rejected": "No!"} for n in range(1, 5)]


@pytest.fixture(scope="module")
def models(tmp_path_factory, tiny_checkpoint, tiny_bundle):
    """`base` is the judge and the reference, and `dpo` a checkpoint that awaits its export."""
    folder = tmp_path_factory.mktemp("kinds")
    (folder / "base").symlink_to(tiny_bundle)
    write_random_checkpoint(folder / "dpo", seed=1)
    weight = np.random.default_rng(1).standard_normal((1, SIZES["tiny"].text.width), np.float32)
    save_file({"weight": weight}, head := folder / "head.safetensors")
    export(tiny_checkpoint, folder / "head", ExportOptions(quant="f32", head=head))
    return folder


@pytest.mark.parametrize(
    ("given", "recipes", "options", "expected"),
    [
        (
            ["base", "head", "dpo"],
            ["rating"],
            {"reference": "base", "reduce": "mean"},
            ["--recipe rating", "its defaults", "--reference base --reduce mean"],
        ),
        (
            ["base", "head", "dpo"],
            [],
            {"kind": "implicit", "reference": "base"},
            ["its defaults", "its defaults", "--as implicit --reference base"],
        ),
        (
            ["base", "head"],
            ["head-plain", "brackets"],
            {"votes": 3, "temperature": 1.0},
            ["--recipe brackets --votes 3 --temperature 1.0", "--recipe head-plain"],
        ),
        (
            [SERVER, "head", "baseline:longer"],
            ["judge"],
            {"served_model": "big", "device": "cpu"},
            ["--recipe judge --served-model big", "--device cpu", "its defaults"],
        ),
        # No other model takes these, so one that can run them does.
        (["head"], ["judge"], {}, ["--recipe judge"]),
        (["base"], [], {"reference": "base"}, ["--reference base"]),
        (
            ["dpo"],
            ["judge"],
            {"reference": "base"},
            ["--recipe judge, and --reference base"],
        ),
    ],
)
def test_an_option_reaches_the_models_that_it_fits(
    models, monkeypatch, given, recipes, options, expected
):
    monkeypatch.chdir(models)
    fitted = fit(find_models(given), api.ScorerSpec("", **options), recipes)
    assert list(map(described, fitted)) == expected


@pytest.mark.parametrize("options", [{"reduce": "min"}, {"served_model": "x"}, {"top_p": 0.5}])
def test_an_option_that_fits_no_model_is_refused(models, options):
    with pytest.raises(InputError, match="fits none of the sweep's models"):
        fit(find_models([str(models / "base")]), api.ScorerSpec("", **options), [])


def test_one_file_gives_one_table_and_one_figure(
    rmtui, models, reference_data, pdflatex, sql, tmp_path
):
    (paper := tmp_path / "paper").mkdir()
    shutil.copytree(models, paper / "models")
    (paper / "data").symlink_to(reference_data)
    (paper / "mine.toml").write_text(rmtui("recipes", "judge").out)
    (paper / "sweep.toml").write_text("""
        name = "kinds"
        limit = 50
        [[data]]
        name = "LLMBar"
        data = ["data/llmbar/Natural/dataset.json", "data/llmbar/Manual/dataset.json"]
        [[data]]
        name = "RM-Bench"
        data = "data/rm_bench"
        [[model]]
        name = "judge"
        model = "models/base"
        recipe = "mine.toml"
        [[model]]
        model = "models/head"
        [[model]]
        model = "models/dpo"
        reference = "models/base"
        reduce = "mean"
    """)
    table, figure = tmp_path / "table.tex", tmp_path / "figure.svg"
    outcome = rmtui("sweep", paper / "sweep.toml", "--limit=2", "--out", table, "--page", figure)
    assert outcome.code == 0, outcome.err
    runs = sql("SELECT s.model, kind, status FROM sweeps s JOIN runs USING (run) ORDER BY 1")
    assert [list(run.values()) for run in runs[::2]] == [
        ["dpo", "implicit", "done"],
        ["head", "head", "done"],
        ["judge", "judge", "done"],
    ]
    assert sql("SELECT count(*) AS n FROM outcomes WHERE status = 'ok'") == [{"n": 12}]
    text = table.read_text()
    assert text.count(r"\begin{tabular}") == 1
    assert r"\multicolumn{3}{c}{LLMBar} & \multicolumn{3}{c}{RM-Bench}" in text
    assert "model & recipe & Natural & Manual & headline & chat & safety & headline" in text
    assert r"\label{tab:kinds}" in text
    assert "Overfull" not in pdflatex(text)
    assert {"judge", "head", "dpo"} <= set(ElementTree.parse(figure).getroot().itertext())

    shutil.rmtree(paper)
    again = rmtui("sweep", "kinds", "--format=latex").out
    assert text[text.index(r"\begin{table}") : text.index(r"\end{table}")] in again
    assert [cell.slot.model for cell in api.sweep(name="kinds").cells[::2]] == [
        "judge",
        "head",
        "dpo",
    ]
    unknown = rmtui("sweep", "kind")
    assert (unknown.code, "the store has kinds" in unknown.err) == (2, True)


def test_the_command_line_takes_the_three_kinds(rmtui, models, write_rows, sql, monkeypatch):
    monkeypatch.chdir(models)
    named = [f"--model={name}" for name in ("base", "head", "dpo")]
    found = rmtui(
        "sweep", write_rows(ROWS), *named, "--recipe=rating", "--reference=base", "--json"
    )
    assert "dpo runs with --reference base." in found.err
    assert found.json["choices"] == []
    kinds = {run["run"]: run["kind"] for run in sql("FROM runs")}
    assert [kinds[cell["run"]] for cell in found.json["cells"]] == ["rating", "head", "implicit"]


def test_a_model_can_stand_twice_and_each_data_set_has_its_own_options(rmtui, write_rows, tmp_path):
    write_rows([{"prompt": "Q", "good": "long", "bad": "s"}])
    text = """
        model = [{model = "baseline:longer", name = "A"}, "baseline:longer"]
        column = {chosen = "good", rejected = "bad"}
        data = ["rows.jsonl", {data = "rows.jsonl", column = {chosen = "bad", rejected = "good"}}]
    """
    (file := tmp_path / "s.toml").write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    cells = rmtui("sweep", file, "--json").json["cells"]
    assert [(cell["model"], cell["headline"]) for cell in cells] == [
        (name, value) for name in ("A", "baseline:longer") for value in (1, 0)
    ]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('model = "base"\nrefrence = "base"', "number 2: `refrence` is not a key; try `reference`"),
        ('model = "base"\nlimit = 3', "`limit` belongs at the top"),
        ('model = "base"\nvotes = 0', "`votes`: 0 is not in the range"),
        ('model = "base"\nas = "juge"', "`as`: 'juge' is not one of"),
        ('model = "base"\ngenerate = "no"', "`generate` takes true or false"),
        ('model = "base"\nas = "head"', "has no reward head"),
        ('model = "dpo"\nas = "head"', "has no reward head"),
        ('model = "dpo"\nreference = "gone"', "gone does not exist"),
        ('model = "base"\nrecipe = "gone.toml"', "neither a file nor"),
        ('model = "base"\nquant = "q1"', "q1"),
        ('model = "base"\n[[model]]\nmodel = "base"\nas = "rating"', "Give each a `name`"),
        ('model = "http://user:secret@127.0.0.1:1/v1"', "takes no key"),
        ('as = "judge"', 'it needs model = "..."'),
        ("model = base", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_costs_no_model_time(rmtui, models, write_rows, sql, lines, words):
    text = f"data = '{write_rows(ROWS)}'\n[[model]]\nmodel = 'baseline:longer'\n[[model]]\n{lines}"
    (file := models / "mistaken.toml").write_text(text)
    outcome = rmtui("sweep", file)
    assert outcome.code == 2
    assert words in outcome.err
    assert "secret" not in outcome.err
    assert sql("FROM runs") == []


def test_python_says_how_to_use_a_sweep_file():
    with pytest.raises(InputError, match=r"Run `rmtui sweep s\.toml --name NAME`"):
        api.sweep("s.toml")


def test_a_server_stands_in_a_file_and_is_asked_again_each_time(
    rmtui, tiny_bundle, write_rows, tmp_path, monkeypatch
):
    monkeypatch.setenv("RMTUI_SERVER_PATIENCE", "1")
    write_rows(ROWS[:2])
    with LlamaServer(tiny_bundle) as server:
        text = f"name = 's'\ndata = 'rows.jsonl'\n[[model]]\nmodel = '{server.url}'\nas = 'rating'"
        (file := tmp_path / "s.toml").write_text(text)
        (cell,) = rmtui("sweep", file, "--json").json["cells"]
    assert (cell["model"], cell["status"], cell["n"]) == (server.url, "done", 2)
    assert rmtui("sweep", file).code == 2
    assert rmtui("sweep", "s", "--json").json["cells"][0]["headline"] == cell["headline"]
