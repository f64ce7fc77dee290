"""Shards, and putting them together again."""

import pytest

import rmtui as api
from rmtui.store.reviews import Review, save_reviews

ROWS = [
    {
        "subset": "ab"[n % 2],
        "prompt": f"Question {n}?",
        "image": f"{n % 7}.png",
        "chosen": "yes" + "!" * (n % 3),
        "rejected": "nope",
    }
    for n in range(21)
]
LONGER = ("--model", "baseline:longer")


def figures(report):
    own = ("run", "finding", "next", "work", "repeat")
    return {key: value for key, value in report.items() if key not in own}


def test_three_shards_from_three_stores_give_the_report_of_one_run(
    rmtui, sql, write_rows, tiny_bundle, tmp_path, monkeypatch
):
    monkeypatch.setenv("RMTUI_IMAGE_CACHE_MB", "0")
    run = ("run", write_rows(ROWS), "--model", tiny_bundle)
    stores = [tmp_path / f"{n}.duckdb" for n in range(3)]
    for n, store in enumerate(stores):
        assert rmtui(*run, "--shard", f"{n}/3", "--db", store).code == 0
    whole = rmtui(*run, "--json", "--db", tmp_path / "whole.duckdb").json
    for _ in range(2):  # merging again changes nothing
        assert rmtui("merge", *stores, "--name", "merged").code == 0
        merged = rmtui("report", "merged", "--json").json
        for key in (
            "n",
            "accuracy",
            "interval",
            "groups",
            "counts",
            "position",
            "partial",
            "status",
        ):
            assert merged[key] == whole[key]
        assert merged["calibration"]["log_loss"] == pytest.approx(
            whole["calibration"]["log_loss"], abs=0.01
        )
        assert merged["work"]["images_encoded"] == whole["work"]["images_encoded"] == 7
    assert sql("SELECT count(preview) AS n FROM stored.images") == [{"n": 7}]
    assert sql("SELECT count(*) AS n FROM judgements") == [{"n": 42}]


def test_a_missing_shard_is_named_and_can_follow(rmtui, write_rows, store):
    data = write_rows(ROWS)
    for n in range(3):
        rmtui("run", data, *LONGER, "--shard", f"{n}/3", "--name", f"part:{n}")
    outcome = rmtui("merge", "part:0", f"{store.path}:part:2", "--name", "all")
    assert "shard 1/3" in outcome.err
    assert rmtui("report", "all", "--json").json["partial"]
    assert rmtui("merge", "part:1", "--name", "all").code == 0
    whole = rmtui("run", data, *LONGER, "--json").json
    assert figures(rmtui("report", "all", "--json").json) == figures(whole)


def test_what_is_no_part_of_the_run_is_refused(rmtui, sql, write_rows, store, tmp_path):
    data = write_rows(ROWS)
    rmtui("run", data, *LONGER, "--shard", "0/2", "--name", "a")
    rmtui("run", data, "--model", "baseline:shorter", "--shard", "1/2", "--name", "model")
    rmtui("run", write_rows(ROWS[1:], "b.jsonl"), *LONGER, "--shard", "1/2", "--name", "data")
    for other, words in (
        ("model", "baseline:shorter"),
        ("data", "the data"),
        (store.path, "FILE:RUN"),
        (tmp_path / "absent.duckdb", "neither a run"),
        (data, ""),
    ):
        outcome = rmtui("merge", "a", other, "--name", "all")
        assert (outcome.code, words in outcome.err) == (2, True), outcome.err
    assert len(sql("FROM runs")) == 3
    assert not (tmp_path / "absent.duckdb").exists()


def test_reviews_and_findings_come_along(rmtui, sql, write_rows, store, second_store):
    data = write_rows(ROWS)
    rmtui("run", data, *LONGER, "--name", "a")
    rmtui("run", data, "--model", "baseline:shorter", "--name", "gold")
    for command in (["probe", "a"], ["bon", "a"], ["bon", "a", "--gold", "gold"]):
        assert rmtui(*command).code == 0
    elsewhere = api.from_rows([{"prompt": "Private", "chosen": "a", "rejected": "b"}])[0]
    with store.write() as connection:
        reviewed = (api.load(data)[0], elsewhere)
        save_reviews(connection, [Review.of(item, "ann", [1]) for item in reviewed])
    for _ in range(2):
        merged = rmtui("merge", f"{store.path}:a", "--name", "a", *second_store)
        assert "best-of-n against gold" in merged.err
    assert sql("SELECT item, verdict FROM stored.reviews", *second_store) == [
        {"item": reviewed[0].hash, "verdict": "wrong"}
    ]
    for view in ("probes", "variants", "error_causes", "length_control", "bon_curves"):
        own = "gold_run IS NULL" if view == "bon_curves" else "run = 'a'"
        query = f"FROM {view} WHERE {own} ORDER BY ALL"
        assert sql(query, *second_store) == sql(query) != []


def test_a_shards_findings_are_stale_in_the_whole(rmtui, sql, write_rows):
    for n in range(2):
        rmtui("run", write_rows(ROWS), *LONGER, "--shard", f"{n}/2", "--name", f"part{n}")
    rmtui("probe", "part1")
    rmtui("merge", "part0", "part1", "--name", "all")
    assert sql("SELECT DISTINCT run, stale FROM probes ORDER BY run") == [
        {"run": "all", "stale": True},
        {"run": "part1", "stale": False},
    ]
