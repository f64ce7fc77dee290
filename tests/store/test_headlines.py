"""The view `headlines`, read as a notebook reads it, says what each run's report says."""

from contextlib import closing

import duckdb
import pytest
from released_folder import STORE, copy_in
from released_folder import rmtui as released_rmtui

import rmtui as api
from rmtui.events import Progress
from rmtui.runs.evaluation import evaluate
from rmtui.scorers.spec import ScorerSpec
from rmtui.store import journal

ROWS = [
    {"prompt": f"p{n}", "chosen": "a" * (n % 5), "rejected": "b", "subset": "xy"[n % 2]}
    for n in range(600)
]


def totals(path):
    """By run, once every row of the view is found in the run's report."""
    with duckdb.connect(path, read_only=True) as store:
        names = [name for (name,) in store.sql("SELECT run FROM runs").fetchall()]
        found = store.sql("SELECT run, section, value, low, high, n, rules FROM headlines")
        rows = {(run, section): rest for run, section, *rest in found.fetchall()}
    expected = {}
    for name in names:
        report = api.report(name, db=path)
        for section, group in {None: report.overall, **report.groups}.items():
            e = group and group.accuracy
            figures = [e.value, e.low, e.high, e.n] if e else [None, None, None, 0]
            expected[name, section] = pytest.approx([*figures, report.rules])
    assert rows == expected
    return {name: rows[name, None] for name in names}


def test_a_released_store_gets_them_when_it_is_upgraded(tmp_path):
    with copy_in(tmp_path.parent):
        assert released_rmtui("runs")[0] == 0
        assert {"plain", "rm-bench", "rewardbench2"} < {row[-1] for row in totals(STORE).values()}


def test_they_follow_a_run_as_it_grows_and_stops(rmtui, store, write_rows, monkeypatch):
    monkeypatch.setattr(journal, "FLUSH_SECONDS", 0)
    data = write_rows(ROWS)
    with closing(evaluate(store, api.load(data), ScorerSpec("baseline:longer"), "a")) as events:
        seen = (totals(store.path)["a"][3] for event in events if isinstance(event, Progress))
        assert [next(seen) for _ in range(3)] == [0, 128, 256]
    assert rmtui("resume", "a").code == 0
    stopped = rmtui("run", data, "--model=baseline:longer", "--name=b", "--precision=15", "--json")
    assert totals(store.path)["b"][3] == stopped.json["stopped"]["n"] < 600
    assert totals(store.path)["a"][0] == pytest.approx(0.7)


def test_data_that_the_rules_refuse_is_stored_all_the_same(rmtui, sql, write_rows):
    row = {"id": "x", "prompt": "Q", "chosen": ["aa"], "rejected": ["b"], "subset": "Ties"}
    data = write_rows([row | {"num_correct": 1}])
    outcome = rmtui("sweep", data, "--model=baseline:longer")
    assert outcome.code == 3
    assert "ids must be ref:N" in outcome.out
    assert sql("SELECT value, n FROM headlines") == [{"value": None, "n": 0}]
    assert sql("SELECT credit FROM outcomes") == [{"credit": 1}]


def test_they_follow_a_new_parser(rmtui, store, tiny_bundle, write_rows, tmp_path):
    text = rmtui("recipes", "brackets").out.partition("pattern =")[0]
    (recipe := tmp_path / "any.toml").write_text(text + "pattern = '(?i)([ab])'")
    data = write_rows(ROWS[1:5])
    options = ("--generate", "--max-new-tokens=300", "--temperature=1", "--votes=4", "--name=a")
    assert rmtui("run", data, "--model", tiny_bundle, *options).code == 0
    assert totals(store.path)["a"][0] == 0
    assert rmtui("reparse", "a", "--recipe", recipe).code == 0
    assert totals(store.path)["a"][0] > 0
