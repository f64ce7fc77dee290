"""What one run leaves for the next: encoded images, and whole results."""

from dataclasses import replace

from rmtui.data.recipes.recipe import load_recipe
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions

ROWS = [
    {"prompt": f"Question {n}?", "image": f"{n % 3}.png", "chosen": "A kite.", "rejected": "No."}
    for n in range(9)
]


def work(rmtui, *arguments):
    found = rmtui("run", *arguments, "--json").json["work"]
    return found["images_encoded"], found["images_cached"], found["items_reused"]


def test_images_are_shared_by_recipes_and_quantisations(
    rmtui, sql, write_rows, tiny_bundle, tiny_checkpoint, tmp_path, monkeypatch
):
    data = write_rows(ROWS)
    half, small = (
        export(tiny_checkpoint, tmp_path / quant, ExportOptions(quant=quant)).folder
        for quant in ("f16", "q8_0")
    )
    assert work(rmtui, data, "--model", half) == (3, 0, 0)
    assert work(rmtui, data, "--model", half, "--as", "rating", "--name", "warm") == (0, 3, 0)
    assert work(rmtui, data, "--model", small) == (0, 3, 0)
    assert work(rmtui, data, "--model", tiny_bundle) == (3, 0, 0)  # another projector
    assert work(rmtui, data, "--model", half, "--image-size", 48) == (3, 0, 0)
    monkeypatch.setenv("RMTUI_IMAGE_CACHE_MB", "0")
    cold = ["--as", "rating", "--name", "cold", "--max-tokens", 999]
    assert work(rmtui, data, "--model", half, *cold) == (3, 0, 0)
    scores = "SELECT score FROM scores WHERE run = '{}' ORDER BY row, position"
    assert sql(scores.format("warm")) == sql(scores.format("cold"))


def test_a_trial_counts_towards_the_full_run(rmtui, sql, write_rows, tiny_bundle):
    data, model = write_rows(ROWS), ["--model", tiny_bundle]
    assert work(rmtui, data, *model, "--limit", 4, "--name", "trial")[2] == 0
    plan = rmtui("run", data, *model, "--dry-run", "--json").json
    assert plan["items"] == {"to_score": 5, "known": 4, "too_long": 0, "failed": 0}
    assert work(rmtui, data, *model, "--name", "full")[2] == 4
    # Other rows, and one item whose label is turned round.
    moved = [{**ROWS[0], "chosen": "No.", "rejected": "A kite."}, *ROWS[:0:-1]]
    assert work(rmtui, write_rows(moved, "moved.jsonl"), *model, "--name", "moved")[2] == 9
    spreads = sql("SELECT max(score) - min(score) AS s FROM scores GROUP BY item, response")
    assert len(spreads) == 18
    assert max(row["s"] for row in spreads) < 0.02
    assert sql("SELECT count(*) AS n FROM judgements WHERE run = 'moved'") == [{"n": 18}]
    for name in ("cold", "cold again"):
        assert work(rmtui, data, *model, "--no-reuse", "--limit", 1, "--name", name) == (2, 0, 0)


def test_reused_answers_are_read_by_this_runs_parser(write_rows, tiny_bundle, sql):
    import rmtui
    from rmtui.scorers.spec import ScorerSpec

    data, strict = write_rows(ROWS[:2]), replace(load_recipe("brackets"), max_new_tokens=60)
    lenient = replace(strict, pattern="([AaBb])")
    for name, recipe in (("strict", strict), ("lenient", lenient)):
        spec = ScorerSpec(str(tiny_bundle), recipe=recipe, votes=4, temperature=2)
        report = rmtui.evaluate(data, spec, name=name)
    assert report.work.items_reused == 2
    assert sql("SELECT DISTINCT run FROM judgements WHERE status = 'ok'") == [{"run": "lenient"}]
