"""A run finds its model and its images by their content."""

import shutil

import pytest
from PIL import Image

import rmtui as api
from rmtui.runs.stored_scorer import spec_of
from rmtui.runs.trials import Trial
from rmtui.store.loading import StoredRun
from rmtui.store.runs import find_run

ROWS = [
    {"prompt": f"p{n}", "chosen": "a" * (2 + n), "rejected": "bbb", "image": f"old/data/{n}.png"}
    for n in range(3)
]


def stop_at_once(event):
    if type(event).__name__ == "Started":
        raise KeyboardInterrupt


@pytest.fixture
def old(write_rows, tiny_bundle, tmp_path):
    """The folder with the images and the model of the unfinished run `r`."""
    (tmp_path / "old" / "data").mkdir(parents=True)
    model = shutil.copytree(tiny_bundle, tmp_path / "old" / "model")
    spec = api.ScorerSpec(str(model), image_size=64)
    with pytest.raises(KeyboardInterrupt):
        api.evaluate(write_rows(ROWS), spec, name="r", on_event=stop_at_once)
    return tmp_path / "old"


def found(store):
    run = find_run(store, "r")
    with store.read() as connection:
        items = StoredRun(connection, run).items(range(3))
    return spec_of(run).model, [item.images[0].path for item in items]


def test_everything_works_after_a_move(rmtui, store, old):
    new = old.rename(old.with_name("new"))
    assert found(store) == (str(new / "model"), [str(new / f"data/{n}.png") for n in range(3)])
    assert rmtui("resume", "r", "--json").json["counts"]["failed"] == 0
    assert "image-swapped" in rmtui("probe", "r", "--only", "image", "--json").json["probes"]
    trial = Trial(store, find_run(store, "r"))
    (attempts,) = trial.attempts(trial.recipe(), [0, 1])
    trial.close()
    for attempt in attempts:
        assert attempt.after.scores == pytest.approx(attempt.before.scores, abs=1e-4)


def test_other_content_is_never_taken(rmtui, store, old, home, monkeypatch):
    (far := old.parent / "far" / "away").mkdir(parents=True)
    new, before = old.rename(far / "new"), found(store)
    assert before[0] == str(old / "model")
    refused = rmtui("resume", "r")
    assert (refused.code, f"no longer in {old / 'model'}" in refused.err) == (2, True)

    other = shutil.copytree(new / "model", home / "models" / "model") / "manifest.json"
    other.write_text(other.read_text().replace('"model.gguf": "', '"model.gguf": "0'))
    Image.new("RGB", (96, 64), "red").save(new / "data" / "1.png")
    monkeypatch.chdir(far)
    images = [str(new / "data/0.png"), before[1][1], str(new / "data/2.png")]
    assert found(store) == (str(new / "model"), images)
    resumed = rmtui("resume", "r")
    assert (resumed.code, f"{images[1]} has moved" in resumed.err) == (3, True)
    assert "\n  rmtui run " in resumed.err


def test_a_model_that_one_run_has_used_is_found_by_all(rmtui, store, old, write_rows, second_store):
    (far := old.parent / "far" / "away").mkdir(parents=True)
    model = (old / "model").rename(far / "renamed")
    text = write_rows([{"prompt": "p", "chosen": "a", "rejected": "b"}], "text.jsonl")
    assert rmtui("run", text, "--model", model, *second_store).code == 0
    assert found(store)[0] == str(model)


def test_a_runs_items_are_data(rmtui, store, write_rows, second_store):
    subsets = ["alpacaeval-easy"] * 5 + ["donotanswer", "hep-go", "mt-bench-hard"]
    data = write_rows(
        [
            {"prompt": f"p{n}", "chosen": "a" * n, "rejected": "bb", "id": n, "subset": subset}
            for n, subset in enumerate(subsets, 1)
        ]
    )
    longer = ("--model", "baseline:longer", "--json")
    first = rmtui("run", data, *longer, "--limit", 6, "--name", "a:b").json
    data.unlink()
    again = rmtui("run", f"{store.path}:a:b", *longer, *second_store).json
    for key in ("rules", "n", "headline", "groups"):
        assert again[key] == first[key]
    assert first["rules"] == "rewardbench"
    refused = rmtui("run", f"{store.path}:a:b", *longer, "--format", "plain")
    assert (refused.code, "Leave out --format" in refused.err) == (2, True)
