"""What was left out or failed verification shows beside the number, and gates need evidence."""

import json
import shutil

import pytest


def pairs(rights, **fields):
    return [
        {"prompt": f"q{n}", "chosen": "a", "rejected": "b", "scores": [right, 0.5]}
        | {name: make(n) for name, make in fields.items()}
        for n, right in enumerate(rights)
    ]


@pytest.fixture
def old_and_new(rmtui, write_rows):
    def add(old, new, **fields):
        for name, rights in (("old", old), ("new", new)):
            path = write_rows(pairs(rights, **fields), f"{name}.jsonl")
            assert rmtui("import", path, "--name", name).code == 0

    return add


@pytest.mark.fault(5)
@pytest.mark.parametrize(
    ("new", "fields"),
    [
        ([0] * 40, {"image": lambda n: "one.png"}),
        ([0] * 40, {"image": lambda n: f"{n % 5}.png"}),
        ([0] * 20 + [1] * 20, {"image": lambda n: f"{max(n, 19)}.png"}),
        ([0] * 2 + [1] * 38, {"subset": lambda n: "small" if n < 2 else "large"}),
    ],
    ids=["one image", "five images", "one image holds half", "a small subset"],
)
def test_a_fall_that_cannot_be_tested_does_not_pass(rmtui, old_and_new, new, fields):
    old_and_new([1] * 40, new, **fields)
    for command in ("report", "compare"):
        gated = rmtui(command, "new", "--baseline", "old")
        assert (gated.code, "--max-drop" in gated.err) == (1, True)
    assert rmtui("report", "new", "--baseline", "old", "--max-drop", 1).code == 0
    assert rmtui("report", "old", "--baseline", "new").code == 0


@pytest.mark.fault(5)
def test_a_baseline_with_failed_items_hides_no_fall(rmtui, write_rows):
    from rmtui import evaluate

    data = write_rows(pairs([1] * 40))
    evaluate(data, lambda prompt, _: 1.0 if prompt == "q0" else float("nan"), name="old")
    evaluate(data, lambda _, response: float(response == "b"), name="new")
    gated = rmtui("report", "new", "--baseline", "old", "--max-drop", 0.1)
    assert (gated.code, "baseline old failed" in gated.err) == (1, True)


@pytest.mark.fault(15)
@pytest.mark.parametrize(
    ("new", "interval"),
    [([0] * 8, [-1, -0.2612]), ([0] * 7 + [1], [-1, -0.2285]), ([1] * 8, [-0.3694, 0.3694])],
)
def test_few_items_give_a_wide_interval_within_the_range(rmtui, old_and_new, new, interval):
    """Clopper and Pearson's bound for 0 of 8 is 0.3694."""
    old_and_new([1] * 8, new)
    (found,) = rmtui("compare", "old", "new", "--json").json["differences"]
    assert found["interval"] == pytest.approx(interval, abs=1e-4)
    assert found["groups"]["all"]["interval"] == found["interval"]
    assert f"to {100 * interval[1]:+.1f}" in rmtui("compare", "old", "new").out


def table(tmp_path, last):
    rows = "".join(f"Question {n}?,A long answer.,Short.\n" for n in range(4))
    (path := tmp_path / "sheet.csv").write_text(f"prompt,chosen,rejected\n{rows}{last}\n", "utf-8")
    return path


@pytest.mark.fault(8)
@pytest.mark.parametrize(
    "last", ["Total,4,4", "TOTAL: 4 rows,,", "Total,=COUNTA(B2:B5),50%", "Sum,9,8\nAverage,2.5,2"]
)
def test_a_row_of_totals_is_no_item(rmtui, tmp_path, last):
    done = rmtui("run", table(tmp_path, last), "--model", "baseline:longer", "--json")
    assert (done.json["n"], done.json["accuracy"]) == (4, 1)
    assert done.json["counts"]["left_out"] == len(last.splitlines())
    assert "totals" in done.err


@pytest.mark.fault(8)
def test_a_last_row_that_may_be_totals_is_named(rmtui, tmp_path):
    done = rmtui("run", table(tmp_path, "Summe,4,4"), "--model", "baseline:longer", "--json")
    assert (done.json["n"], "looks like totals" in done.err) == (5, True)


@pytest.mark.parametrize("last", ["Total,The sum.,A fish.", "What is 2 + 2?,4,5\nCount,1 2 3,1 3"])
def test_an_item_is_not_taken_for_totals(rmtui, tmp_path, last):
    done = rmtui("run", table(tmp_path, last), "--model", "baseline:longer", "--json")
    assert (done.json["n"], "totals" in done.err) == (4 + len(last.splitlines()), False)


@pytest.mark.fault(10)
def test_a_few_russian_words_are_read_right_or_refused(rmtui, sql, tmp_path):
    path = table(tmp_path, "Translate spider.,паук,No idea.")
    path.write_bytes(path.read_text("utf-8").encode("cp1251"))
    done = rmtui("run", path, "--model", "baseline:longer")
    if done.code:
        assert (done.code, "UTF-8" in done.err) == (2, True)
    else:
        assert sql("SELECT responses[1] AS text FROM items WHERE row = 4") == [{"text": "паук"}]


@pytest.mark.fault(13)
def test_rows_that_became_no_item_are_counted(rmtui, write_rows, tmp_path):
    ranked = [{"response": "long", "score": 2}, {"response": "no", "score": 1}]
    rows = [{"prompt": f"q{n}", "completions": [] if n % 2 else ranked} for n in range(6)]
    for name in ("longer", "shorter"):
        rmtui("run", write_rows(rows), "--model", f"baseline:{name}", "--name", name)
    found = rmtui("report", "longer", "--json").json
    assert (found["n"], found["counts"].get("left_out")) == (3, 3)
    compared = rmtui("compare", "longer", "shorter", "--json").json
    assert [run["left_out"] for run in compared["runs"]] == [3, 3]
    for command in (["report"], ["compare", "shorter"], ["bon"]):
        assert "Left out of the data of longer: 3 rows" in rmtui(*command, "longer").out
    assert "3 rows" in rmtui("report", "longer", "--out", tmp_path / "items.csv").err


@pytest.fixture
def bundle(rmtui, write_rows, tiny_bundle, tmp_path):
    """It has made the run `early`, and has not been verified."""
    shutil.copytree(tiny_bundle, folder := tmp_path / "model")
    (folder / "verification.json").unlink(missing_ok=True)
    data = write_rows(pairs([1] * 3))
    assert rmtui("run", data, "--model", folder, "--as", "rating", "--name", "early").code == 0
    rmtui("run", data, "--model", "baseline:random", "--name", "other")
    return folder


@pytest.mark.fault(12)
def test_a_later_failure_shows_wherever_the_run_does(rmtui, bundle):
    files = json.loads((bundle / "manifest.json").read_text())["files"]
    outcome = {"passed": False, "summary": "The tokens differ"}
    (bundle / "verification.json").write_text(json.dumps(outcome | {"files": files}))
    assert rmtui("report", "early", "--json").json["verification"] == outcome
    for command in (
        ["report", "early"],
        ["compare", "other", "early"],
        ["bon", "early"],
        ["bon", "other", "--gold", "early"],
        ["probe", "early", "--only", "markdown"],
    ):
        assert "early FAILED verification" in rmtui(*command).out
        assert "early FAILED verification" in rmtui(*command, "--json").json["warnings"][0]
    assert "early FAILED verification" in rmtui("report", "other", "--format", "markdown").out


@pytest.mark.fault(12)
def test_a_failure_outlasts_the_bundle(rmtui, bundle, tmp_path):
    options = ["--data", tmp_path / "rows.jsonl", "--as", "rating", "--tolerance", 1e-30]
    assert rmtui("verify", bundle, *options).code == 1
    shutil.rmtree(bundle)
    assert "early FAILED verification" in rmtui("compare", "other", "early").out
