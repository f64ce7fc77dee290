"""`rmtui report --by`."""

import csv
import io

import pytest

from rmtui.analysis.intervals import proportion
from rmtui.reports.grouping import fields_of
from rmtui.store.loading import StoredRun
from rmtui.store.reviews import Review, save_reviews
from rmtui.store.runs import find_run

ODD = 'a "b".c\'; [bold]<i>'


def row(n):
    """Every third is wrong."""
    return {
        "prompt": f"p{n // 2}",
        "chosen": f"c{n}",
        "rejected": "r",
        "subset": f"s{n % 2}",
        "scores": [int(n % 3 > 0), 0.5],
        "id": n,
        "size": n * 1.5,
        "level": [2, 10, 1.0][n % 3],
        "Meta": {"Source Name": ["x", None, ""][n % 3], "judges": [{"ok": n % 3 > 0}]},
        "tags": [["a", "b", "a"], ["b"], []][n % 3],
        ODD: "=1+1\x1b[2J" if n < 10 else "(none)" if n < 30 else None,
    }


@pytest.fixture
def by(rmtui, write_rows):
    assert rmtui("import", write_rows(list(map(row, range(60)))), "--name", "r").code == 0

    def figures(field, *options):
        groups = rmtui("report", "r", "--by", field, "--json", *options).json["groups"]
        return [(name, group["n"], group["accuracy"]) for name, group in groups.items()]

    return figures


def test_any_column(by, rmtui):
    assert by("level") == [("1", 20, 1), ("2", 20, 0), ("10", 20, 1)]
    assert by("tags") == [("a", 20, 0), ("b", 40, 0.5), ("(none)", 20, 1)]
    assert by("Meta.Source Name") == by("source_name") == [("x", 20, 0), ("(none)", 40, 1)]
    assert by("meta.judges.ok") == [("false", 20, 0), ("true", 40, 1)]
    assert [group[:2] for group in by("size")[::4]] == [("0 to 16.5", 12), ("72 to 88.5", 12)]
    assert [group[1] for group in by(ODD)] == [20, 10, 30]
    assert (len(by("id")), len(by("prompt"))) == (60, 30)
    assert by("Subset") == [("s0", 30, 2 / 3), ("s1", 30, 2 / 3)]
    group = rmtui("report", "r", "--by", "tags", "--json").json["groups"]["b"]
    assert group["rows"] == [n for n in range(60) if n % 3 < 2]
    expected = proportion([n % 3 for n in group["rows"]], [n // 2 for n in group["rows"]])
    assert group["interval"] == pytest.approx([expected.low, expected.high])


def test_every_format_and_gates(by, rmtui, every_format):
    _, texts = every_format("report", "r", "--by", ODD)
    assert all("=1+1" in text and "\x1b" not in text for text in texts)
    assert "40 largest of 60" in rmtui("report", "r", "--by", "id").out
    options = ("report", "r", "--by", "tags", "--format")
    rows = list(csv.DictReader(io.StringIO(rmtui(*options, "csv").out)))
    assert [each["group"] for each in rows[:3]] == ["a; b", "b", "(none)"]
    assert rmtui(*options, "rewardbench").json["b"] == 0.5
    assert rmtui(*options, "rewardbench-scores").json["group"][:2] == ["a; b", "b"]
    assert [rmtui(*options, "latex", "--fail-under", x).code for x in (0.6, 0.7)] == [0, 1]
    assert by("level", "--rules", "rewardbench2") == by("level")


def test_an_unknown_field_lists_those_there_are(by, rmtui, store):
    fields = ["subset", "Meta.Source Name", "Meta.judges.ok", ODD, "level", "size", "tags"]
    assert fields_of(store, find_run(store, "r")) == [*fields, "id", "prompt"]
    outcome = rmtui("report", "r", "--by", "levle")
    assert outcome.code == 2
    assert "one of: level, subset, Meta.Source Name" in outcome.err


def test_reviewers_tags_and_labels(by, store):
    run = find_run(store, "r")
    with store.write() as connection:
        first, second = StoredRun(connection, run).items([0, 3])
        reviews = [
            Review.of(first, "me", [1]).annotated("label", None),
            Review(second.hash, "me", None).annotated("counting", None),
        ]
        save_reviews(connection, reviews)
    assert by("error_type")[:2] == by("tag")[:2] == [("counting", 1, 0), ("label", 1, 0)]
    assert by("error_type", "--reviews")[:2] == [("counting", 1, 0), ("label", 1, 1)]


def test_the_rarest_of_very_many_values_are_pooled(by, monkeypatch):
    monkeypatch.setattr("rmtui.reports.grouping._MOST_GROUPS", 25)
    assert [group[:2] for group in by("prompt")[25:]] == [("(5 other values)", 10)]


def test_a_group_of_solutions_has_the_figure_of_its_own_steps(rmtui, write_rows):
    def solution(n, subset):
        scores = [0.9, 0.1 if n % 3 else 0.9]
        labelled = {"label": 1 if n % 4 else -1, "step_scores": scores, "early": n < 7}
        return {"id": f"{subset}-{n}", "problem": f"{n}?", "steps": ["a", "b"], **labelled}

    mixed = [solution(n, ("gsm8k", "math")[n % 5 < 2]) for n in range(16)]
    rmtui("import", write_rows(mixed), "--name", "r")
    alone = [solution(n, "math") for n in range(7)]
    expected = rmtui("import", write_rows(alone), "--name", "early", "--json").json["headline"]
    found = rmtui("report", "r", "--by", "early", "--json").json["groups"]["true"]
    assert found["accuracy"] == pytest.approx(expected)
