"""Sweeps of baselines and of a tiny judge: the table, its marks, its failures and its halves."""

import csv
import json
import shutil
from contextlib import ExitStack

import duckdb
import pytest

import rmtui as api
from rmtui.experiments.sweep import building, running
from rmtui.scorers import hosted

LONGER, SHORTER, RANDOM = (f"--model=baseline:{n}" for n in ("longer", "shorter", "random"))


def pairs(count, longer):
    """The chosen response is the longer one in the first `longer` rows. Two share each prompt."""
    return [
        {"prompt": f"Q{n // 2}", "chosen": f"{n}" + "a" * 2 * (n < longer), "rejected": f"{n}b"}
        for n in range(count)
    ]


def column(found, data, key):
    return [cell[key] for cell in found["cells"] if cell["data"] == data]


def test_the_table_marks_the_best_and_those_close_to_it(rmtui, write_rows, every_format, sql):
    data = write_rows(pairs(80, 72), "clear.jsonl"), write_rows(pairs(80, 38), "=near_1.jsonl")
    command = ("sweep", *data, LONGER, SHORTER, LONGER, "--name", "s")
    found, (shown, markdown, html) = every_format(*command)
    assert column(found, "clear", "headline") == [0.9, 0.1]
    assert column(found, "clear", "rank") == ["best", None]
    assert column(found, "near_1", "rank") == ["close", "best"]
    for cell in found["cells"]:
        report = rmtui("report", cell["run"], "--json").json
        assert [cell["headline"], cell["interval"]] == [
            report["headline"],
            report["headline_interval"],
        ]
    best = "90.0% (76.2\N{EN DASH}96.2)"
    assert f"baseline:longer   * {best}  † 47.5%" in shown
    assert (
        "On clear, baseline:longer is clearly the best. "
        "On near_1, baseline:shorter leads, but 1 other cannot be told from it."
    ) in shown
    assert f"| **\\* {best}** |" in markdown
    assert f"<b>* {best}</b>" in html
    rows = list(csv.DictReader(rmtui(*command, "--format", "csv").out.splitlines()))
    assert [float(row["low"]) for row in rows] == [cell["interval"][0] for cell in found["cells"]]

    first, second, *_ = (cell["run"] for cell in found["cells"])
    assert rmtui("runs", "rename", first, "renamed").code == 0
    assert rmtui("runs", "delete", second, "--yes").code == 0
    query = "SELECT run, value FROM sweeps JOIN headlines USING (run) WHERE section IS NULL"
    assert sql(f"{query} AND sweeps.model = 'baseline:longer'") == [
        {"run": "renamed", "value": 0.9}
    ]


def test_equal_headlines_share_the_lead():
    table = api.sweep([api.from_rows(pairs(8, 4))], ["baseline:longer", "baseline:shorter"])
    assert [cell.rank for cell in table.cells] == ["best", "best"]
    assert "baseline:longer shares the lead, and 1 other" in table.page().finding


def test_data_of_one_name_stay_apart(write_rows, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
    data = [write_rows(pairs(4, n), f"{folder}/mine.jsonl") for folder, n in (("a", 4), ("b", 1))]
    data += [api.from_rows(pairs(4, 2)), api.from_rows(pairs(4, 3))]
    table = api.sweep(data, "baseline:longer")
    assert table.data == ["a/mine.jsonl", "b/mine.jsonl", "3/rows", "4/rows"]
    assert [cell.figure.value for cell in table.cells] == [1, 0.25, 0.5, 0.75]
    api.write(table, tmp_path / "table.tex")
    assert r"baseline:longer & 100.0\%" in (tmp_path / "table.tex").read_text()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--model=absent", "--model absent does not exist"),
        ("--model=baseline:best", "baseline:best is not known"),
        ("--recipe=absent", "neither a file nor"),
        ("--quant=q1", "q1"),
        ("--name= ", "--name is empty"),
        ("--out=table.xyz", "no suffix of a format"),
    ],
)
def test_a_mistake_is_refused_before_any_run(rmtui, write_rows, store, option, words):
    outcome = rmtui("sweep", write_rows(pairs(2, 1)), LONGER, option)
    assert outcome.code == 2
    assert words in outcome.err
    assert not store.path.exists()


def test_it_waits_for_a_store_that_is_taken_between_cells(write_rows, store):
    with ExitStack() as notebook:

        def listen(event):
            text = getattr(event, "text", "")
            if text.startswith("Sweep"):
                notebook.enter_context(duckdb.connect(store.path, read_only=True))
            elif "The sweep waits" in text:
                notebook.close()

        table = api.sweep(write_rows(pairs(4, 3)), "baseline:longer", on_event=listen)
    assert [cell.figure.value for cell in table.cells] == [0.75]


def test_a_failure_costs_only_its_cells(rmtui, write_rows, tiny_bundle, tmp_path):
    broken = shutil.copytree(tiny_bundle, tmp_path / "broken")
    (broken / "model.gguf").write_bytes(b"cut short")
    lost = write_rows([row | {"image": "missing.png"} for row in pairs(2, 2)], "lost.jsonl")
    models = ("--model", broken, "--model", tiny_bundle, LONGER)
    recipes = ("--recipe=judge", "--recipe=rating")
    outcome = rmtui("sweep", lost, write_rows(pairs(4, 3)), *models, *recipes, "--json")
    found = json.loads(outcome.out)
    assert outcome.code == 3
    assert column(found, "rows", "status") == ["failed"] * 2 + ["done"] * 3
    assert column(found, "lost", "status") == ["failed"] * 4 + ["done"]
    errors = column(found, "lost", "error")
    assert "cut short" in errors[1]
    assert "None of the 1 images" in errors[3]
    both = "tiny with judge on lost; tiny with rating on lost: it failed. None"
    assert any(warning.startswith(both) for warning in found["warnings"])


def test_one_half_chooses_and_the_other_reports(rmtui, write_rows, tiny_bundle, sql, monkeypatch):
    started, worker = [], hosted.Worker
    monkeypatch.setattr(hosted, "Worker", lambda *given: started.append(1) or worker(*given))
    rows = [row | {"subset": "xy"[n < 8]} for n, row in enumerate(pairs(24, 16))]
    data = write_rows(rows), write_rows(pairs(2, 1), "single.jsonl")
    recipes = ("--recipe=judge", "--recipe=rating", "--recipe=implicit")
    command = ("sweep", *data, "--model", tiny_bundle, LONGER, *recipes)
    found = rmtui(*command, "--json").json
    assert len(started) == 1
    assert column(found, "rows", "recipe") == ["judge", "rating", "implicit", None]

    choosing, reporting = found["halves"]["rows"].values()
    assert sorted(choosing + reporting) == list(range(24))
    assert {row // 2 for row in choosing}.isdisjoint(row // 2 for row in reporting)
    assert (len(choosing), sum(row < 8 for row in choosing)) == (12, 4)

    def accuracy(run, half):
        query = f"SELECT avg(credit) AS a FROM outcomes WHERE run = '{run}' AND row IN {half}"
        return pytest.approx(sql(query)[0]["a"])

    runs = column(found, "rows", "run")
    earned = [accuracy(run, choosing).expected for run in runs[:3]]
    assert len(set(earned)) > 1
    chosen, baseline = found["choices"]
    assert chosen["run"] == runs[earned.index(max(earned))]
    assert chosen["choosing"]["headline"] == pytest.approx(max(earned))
    for choice in (chosen, baseline):
        assert choice["reporting"]["headline"] == accuracy(choice["run"], reporting)
        assert choice["reporting"]["n"] == 12
    assert "single cannot be split in two, so no recipe is chosen on it." in found["warnings"]
    first, _, _ = rmtui(*command).out.partition("Every recipe")
    assert f"{chosen['reporting']['headline']:.1%} (" in first


def test_a_repeat_does_only_what_has_changed(
    rmtui, write_rows, tiny_bundle, store, tmp_path, monkeypatch
):
    recipe = tmp_path / "mine.toml"
    recipe.write_text(rmtui("recipes", "rating").out)
    data = write_rows(pairs(4, 3))
    command = ("sweep", data, "--model", tiny_bundle, LONGER, "--recipe", recipe, "--name=s")
    first, written = rmtui(*command, "--json").json, store.fingerprint()
    with monkeypatch.context() as idle:
        idle.delattr(running, "open_scorer")
        idle.delattr(building, "build_report")
        assert rmtui(*command, "--json").json == first
    assert store.fingerprint() == written

    recipe.write_text(f'bos = "none"\n{recipe.read_text()}')
    changed = rmtui(*command, "--json")
    assert "2 cells, 1 already done" in changed.err
    assert changed.json["cells"][0]["run"] != first["cells"][0]["run"]
    write_rows(pairs(4, 1))
    assert column(rmtui(*command, "--json").json, "rows", "headline")[1] == 0.25
