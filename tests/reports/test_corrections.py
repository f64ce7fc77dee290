"""Reviewers' labels give the figures that a file with those labels gives."""

import json

import pytest
from format_samples import PRMBENCH, PROCESSBENCH, SAMPLES
from reviewed_rows import OPINIONS, OWN, PAIRS, review

from rmtui import load
from rmtui.analysis.rules.registry import RULES
from rmtui.steps import STEP_RULES, labels_of
from rmtui.store.joining import rows_of
from rmtui.store.loading import StoredRun
from rmtui.store.reviews import Review, load_reviews, save_reviews, with_reviews
from rmtui.store.runs import find_run

COUNTS = {"items": 8, "confirmed": 2, "relabelled": 4, "ambiguous": 2}
BY_HAND = [*OWN]
BY_HAND[0], BY_HAND[6] = (OWN[n] | {"chosen": "bb", "rejected": "a"} for n in (0, 6))
BY_HAND[3] = {"prompt": "Say 3.", "responses": ["a", "bb"]}
BY_HAND[5] = {"prompt": "Say 5.", "responses": ["aaa", "bb"]}
BY_HAND[8] = {"prompt": "Rank.", "chosen": "yyy", "rejected": ["zz", "x"]}
BY_HAND[9] = {"prompt": "No label.", "chosen": "vv", "rejected": "u"}
FIGURES = ("n", "accuracy", "interval", "headline", "groups")


def picked(found, keys=FIGURES):
    return {key: found[key] for key in keys}


@pytest.fixture
def runs(rmtui, write_rows, store):
    for name in ("longer", "random"):
        rmtui("run", write_rows(OWN, "own.jsonl"), "--model", f"baseline:{name}", "--name", name)
    review(store, "longer", OPINIONS)


def test_every_command_follows_the_reviews(runs, rmtui, write_rows, second_store):
    for name in ("longer", "random"):
        model = ("--model", f"baseline:{name}", "--name", name)
        rmtui("run", write_rows(BY_HAND), *model, *second_store)

    def both(*command):
        return rmtui(*command, "--reviews", "--json").json, rmtui(
            *command, *second_store, "--json"
        ).json

    ours, theirs = both("report", "longer")
    assert picked(ours) == picked(theirs)
    assert (ours["n"], ours["accuracy"]) == (8, 6.5 / 8)
    assert ours["reviews"] == {"applied": True, **COUNTS}
    ours, theirs = both("compare", "longer", "random")
    assert picked(ours, ["n", "differences"]) == picked(theirs, ["n", "differences"])
    for by in ("votes", "weights"):
        ours, theirs = both("jury", "longer", "random", "--name", by, "--by", by, "--folds", 2)
        keys = (*FIGURES, "gain", "members", "abstention")
        assert picked(ours, keys) == picked(theirs, keys)
    table = ("report", "random", "--format", "csv")
    assert rmtui(*table, "--reviews").out == rmtui(*table, *second_store).out


def test_sweeps_and_correlations_follow_the_reviews(runs, rmtui, tmp_path):
    models = ("--model", "baseline:longer", "--model", "baseline:shorter", "--json")
    plain = rmtui("sweep", tmp_path / "own.jsonl", *models).json
    assert plain["cells"][0]["reviews"] == {"applied": False, **COUNTS}
    assert any("do not follow the reviews" in warning for warning in plain["warnings"])
    cells = rmtui("sweep", tmp_path / "own.jsonl", *models, "--reviews").json["cells"]
    assert [cell["headline"] for cell in cells] == [6.5 / 8, 1.5 / 8]
    assert "rmtui data export" in cells[0]["repeat"]["command"]
    scores = [
        f"--downstream={name}={n}" for n, name in enumerate(("longer", "random", cells[1]["run"]))
    ]
    shown = rmtui("bon", *scores, "--reviews").out
    assert ("after review" in shown, "81.2%" in shown) == (True, True)


def test_a_jury_keeps_each_score_with_its_response(runs, rmtui, sql):
    for name, flags in (("plain", ()), ("reviewed", ["--reviews"])):
        rmtui("jury", "longer", "random", "--name", name, "--by", "mean", *flags)
    query = "SELECT response, score, outputs FROM scores WHERE run = '{}' ORDER BY row, position"
    assert sql(query.format("reviewed")) == sql(query.format("plain"))


def test_gates_follow_the_reviews(runs, rmtui, tmp_path):
    rmtui("run", tmp_path / "own.jsonl", "--model", "baseline:shorter", "--name", "shorter")
    for gate in (
        ("report", "longer", "--fail-under", 0.8),
        ("report", "longer", "--baseline", "shorter", "--max-drop", 0),
        ("compare", "longer", "--baseline", "shorter", "--max-drop", 0),
    ):
        assert (rmtui(*gate).code, rmtui(*gate, "--reviews").code) == (1, 0)
    refused = rmtui("compare", "longer", "shorter", "--reviews", "--rules", "rewardbench")
    assert (refused.code, "own labels" in refused.err) == (2, True)


def test_results_say_when_reviews_are_not_applied(runs, every_format, rmtui):
    for command in ("report longer", "compare longer random", "jury longer random --name j"):
        found, texts = every_format(*command.split())
        assert found["reviews"] == {"applied": False, **COUNTS}
        assert all(text.count("do not follow the reviews of 8 items") == 1 for text in texts)
    assert "do not follow" not in rmtui("report", "j", "--reviews").out


def test_files_that_disagree_are_compared_on_the_reviewers_label(runs, rmtui, write_rows):
    rmtui("run", write_rows(BY_HAND), "--model", "baseline:longer", "--name", "fixed")
    assert rmtui("compare", "longer", "fixed", "--json").json["n"] == 4
    found = rmtui("compare", "longer", "fixed", "--reviews", "--json").json
    assert (found["n"], found["differences"][0]["difference"]) == (8, 0)


def test_the_sql_moves_responses_with_images(rmtui, write_rows, store):
    drawn = [{"type": "text", "text": "Here"}, {"type": "image", "image": "a.png"}]
    rows = [{"prompt": "p", "image": "b.png", "chosen": [drawn], "rejected": "no"}]
    write_rows([{"image": "a.png"}])
    rmtui("run", write_rows(rows), "--model", "baseline:shorter", "--name", "r")
    review(store, "r", {0: [["no"]]})
    (run,) = with_reviews(store, [find_run(store, "r")], True)
    with store.read() as connection:
        query = f"FROM {rows_of(run, 'responses, credit, margin, response_parts')}"
        *figures, parts = connection.execute(query).fetchone()
    assert figures == [["no", "Here"], 1, 2]
    assert [len(response) for response in json.loads(parts)] == [1, 2]


def test_a_tag_is_no_opinion_of_the_label(runs, rmtui, store, sql):
    before = rmtui("report", "longer", "--reviews", "--json").json
    run = find_run(store, "longer")
    with store.write() as connection:
        (item,) = StoredRun(connection, run).items([1])
        tag = Review(item.hash, "me", None).annotated("counting", None)
        save_reviews(connection, [tag])
        assert load_reviews(connection, [item.hash]) == {}
        assert load_reviews(connection, [item.hash], tags=True)[item.hash][0].verdict == "tagged"
    assert picked(rmtui("report", "longer", "--reviews", "--json").json) == picked(before)
    assert sql("SELECT error_type FROM tags") == [{"error_type": "counting"}]
    grouped = rmtui("report", "longer", "--by", "review.error_type", "--json").json["groups"]
    assert grouped["counting"]["n"] == 1
    with store.write() as connection:
        save_reviews(connection, [tag.annotated(None, None)])
    assert sql("FROM tags") == []
    assert Review.of(item, "me", [1]).annotated(None, None).verdict == "wrong"


def test_an_export_is_scored_without_the_model(
    rmtui, write_rows, store, tiny_bundle, tmp_path, second_store, sql
):
    model = ("--model", tiny_bundle)
    data, out = write_rows([OWN[0] | {"image": "a.png"}, *OWN[1:]]), tmp_path / "out"
    rmtui("run", data, *model, "--name", "r")
    review(store, "r", OPINIONS)
    assert rmtui("data", "export", "r", "--out", out, "--json").json["reviews"]["relabelled"] == 4
    (tmp_path / "a.png").unlink()
    again = rmtui("run", out, *model, "--name", "again", "--json").json
    assert picked(again["work"], ["items_reused", "tokens_evaluated", "images_encoded"]) == {
        "items_reused": len(OWN),
        "tokens_evaluated": 0,
        "images_encoded": 0,
    }
    assert any("already agree" in warning for warning in again["warnings"])
    keys = (*FIGURES, "calibration", "position")
    assert picked(again, keys) == picked(rmtui("report", "r", "--reviews", "--json").json, keys)
    rmtui("run", out, *model, "--name", "again", *second_store)
    for query in (
        "SELECT row, position, response, round(score, 3) FROM scores",
        "SELECT row, shown, verdict FROM judgements",
        "SELECT row, shown, text FROM inputs",
    ):
        query += " WHERE run = 'again' ORDER BY ALL"
        assert sql(query) == sql(query, *second_store)


def test_an_export_keeps_the_columns_and_names_no_reviewer(rmtui, write_rows, store, tmp_path):
    columns = {"gold": "A reference.", "reviews": "Five stars.", "winner": "b", "n": [1]}
    data = write_rows([row | columns for row in PAIRS[:4]])
    rmtui("run", data, "--model", "baseline:longer", "--name", "r", "--format", "plain")
    review(store, "r", {0: [["bb"]], 2: [["aaa"]], 3: [[]]})
    assert rmtui("data", "export", "r", "--out", tmp_path / "out").code == 0
    text = (tmp_path / "out/pairs.jsonl").read_text()
    rows = list(map(json.loads, text.splitlines()))
    assert "login" not in text
    assert [row["label_review"]["outcome"] for row in rows] == [
        "relabelled",
        None,
        "confirmed",
        "ambiguous",
    ]
    assert rows[0].items() >= (columns | {"chosen": "bb", "topic": "t0"}).items()
    assert (rows[3]["unused_gold"], rows[3]["unused_winner"]) == ("A reference.", "b")


def test_a_benchmark_is_exported_as_plain_data(rmtui, store, tmp_path):
    alike = ("rewardbench", "rewardbench2", "rm-bench", "ppe")
    rows = {format: row for row, format, *_ in SAMPLES if format in alike}
    for number, row in enumerate(rows.values()):
        name, db = f"r{number}", ("--model", "baseline:longer")
        (tmp_path / "row.json").write_text(json.dumps([row]))
        rmtui("run", tmp_path / "row.json", *db, "--name", name)
        run = find_run(store, name)
        with store.write() as connection:
            (item,) = StoredRun(connection, run).items([0])
            last = len(item.responses) - 1
            save_reviews(connection, [Review.of(item, "me", [last])])
        done = rmtui("data", "export", name, "--out", tmp_path / name)  # which reads it back
        assert done.code == 0, (row, done.err)
        assert load(tmp_path / name).rules == "plain"


@pytest.mark.parametrize("sample", [PRMBENCH, PROCESSBENCH])
def test_an_ambiguous_solution_is_left_out(sample, rmtui, write_rows, store, tmp_path):
    question = "problem" if "problem" in sample else "modified_question"
    scores = ([1, 0, 1], [1, 1, 1], [1, 1, 1])
    rows = [sample | {question: str(n), "idx": n, "step_scores": s} for n, s in enumerate(scores)]
    rmtui("import", write_rows(rows), "--name", "r")
    review(store, "r", {2: [[]]})
    report = rmtui("report", "r", "--reviews", "--json").json
    assert (report["rules"], report["n"], report["accuracy"]) == ("stepwise", 2, 0.5)
    assert rmtui("data", "export", "r", "--out", tmp_path / "out").code == 0
    again = load(tmp_path / "out")
    assert again.rules == "stepwise"
    assert [bool(labels_of(item)) for item in again] == [True, True, False]
    assert {rules for rules in RULES if RULES[rules].figure} == set(STEP_RULES)
    if sample is PROCESSBENCH:
        rmtui("import", write_rows(rows), "--name", "s")
        jury = rmtui("jury", "r", "s", "--name", "j", "--by", "mean", "--reviews", "--json").json
        assert picked(jury) == picked(report)
