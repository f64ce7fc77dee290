"""From a trainer's folder to a paper's table."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from rmtui.experiments.sweep.models import find_models


def saved(folder, weights=b"1", step=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text('{"base_model_name_or_path": "nobody/nothing"}')
    (folder / "adapter_model.safetensors").write_bytes(weights)
    if step:
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    return folder


def found(*paths):
    return [(model.label, model.step) for model in find_models(list(map(str, paths)))]


def test_checkpoints_are_found_in_the_order_of_their_steps(tmp_path):
    first, second = tmp_path / "a/out", tmp_path / "b/out"
    for name in ("checkpoint-100", "checkpoint-20", "tmp-checkpoint-200"):
        saved(first / name)
    saved(first / "best", step=50)
    (first / "runs").mkdir()
    (first / "checkpoint-20/global_step20").mkdir()  # DeepSpeed's
    steps = [("out/checkpoint-20", 20), ("out/best", 50), ("out/checkpoint-100", 100)]
    assert found(first) == found(saved(first)) == steps
    assert found(saved(first, b"2")) == [*steps, ("out/final", None)]
    (second / "checkpoint-20").mkdir(parents=True)
    assert found(first / "checkpoint-20", second, "baseline:longer") == [
        ("checkpoint-20", 20),
        ("out/checkpoint-20", 20),
        ("baseline:longer", None),
    ]
    assert {"a/out/checkpoint-20", "b/out/checkpoint-20"} < dict(found(first, second)).keys()


def test_a_base_that_is_absent_is_not_fetched(rmtui, write_rows, tmp_path):
    data = write_rows([{"prompt": "Q", "chosen": "a", "rejected": "b"}])
    outcome = rmtui("sweep", data, "--model", saved(tmp_path / "lora"))
    assert outcome.code == 3
    assert "A sweep fetches nothing" in outcome.out


@pytest.fixture
def trained(tmp_path):
    trl = pytest.importorskip("trl")
    import datasets
    import peft
    from reference import tiny_llama

    tiny_llama(tmp_path / "base")
    said = {"prompt": "Name a fruit.", "chosen": "A pear.", "rejected": "A bicycle!"}
    out = tmp_path / "rm_é #1 & 50% {猫}"
    quiet = {"use_cpu": True, "bf16": False, "report_to": "none"}
    arguments = trl.RewardConfig(str(out), max_steps=12, save_steps=4, learning_rate=0.02, **quiet)
    trainer = trl.RewardTrainer(
        str(tmp_path / "base"),
        arguments,
        train_dataset=datasets.Dataset.from_list([said]),
        peft_config=peft.LoraConfig(task_type="SEQ_CLS", target_modules="all-linear"),
    )
    trainer.train()
    trainer.save_model()
    return out


def test_from_a_trainers_folder_to_a_table(trained, rmtui, sql, write_rows, pdflatex, tmp_path):
    (tmp_path / "Natural").mkdir()
    (llmbar := tmp_path / "Natural/dataset.json").write_text(
        json.dumps(
            [
                {"input": f"Q{n}", "output_1": "A pear" * n, "output_2": "No!", "label": 1 + n % 2}
                for n in range(1, 8)
            ]
        )
    )
    styles = {"chosen": ["A", "A pear.", "**A pear**"], "rejected": ["B", "A bike!", "# No"]}
    rows = [{"id": n, "prompt": "Q" * n, "domain": "chat", **styles} for n in range(1, 5)]
    command = ["sweep", llmbar, write_rows(rows, "styles.jsonl"), "--model", trained]

    program = [sys.executable, "-m", "rmtui", *command]
    with subprocess.Popen(program, stderr=subprocess.PIPE, start_new_session=True) as killed:
        assert any(line.startswith(b"3/6") for line in killed.stderr)
        os.killpg(killed.pid, signal.SIGKILL)

    outcome = rmtui(*command, "--out", tmp_path / "table.tex")
    assert outcome.code == 0, outcome.err
    assert "checkpoint-4 to" not in outcome.err
    assert "6 cells, 2 already done" in outcome.err
    pdflatex(table := (tmp_path / "table.tex").read_text())

    cells = sql("FROM sweeps ORDER BY step, data")
    assert [cell["step"] for cell in cells] == [4, 4, 8, 8, 12, 12]
    lines = [line for line in table.splitlines() if line.startswith(r"rm\_\'{e} \#1 \& 50\%")]
    shown = [text for line in lines for text in line.split(" & ")[1:]]
    for cell, text, rules in zip(cells, shown, ["llmbar", "rm-bench"] * 3, strict=True):
        report = rmtui("report", cell["run"], "--json").json
        value, low, high = (100 * x for x in (report["headline"], *report["headline_interval"]))
        assert report["rules"] == rules
        assert rf"{value:.1f}\% ({low:.1f}--{high:.1f})" in text
    assert sql("SELECT count(DISTINCT scorer_key) AS n FROM runs") == [{"n": 3}]

    os.utime(trained / "checkpoint-8/adapter_model.safetensors")  # as if it were saved again
    (trained / "checkpoint-8/optimizer.pt").unlink()
    again = rmtui(*command)
    assert "6 cells, 6 already done" in again.err
    assert "styles over the steps" in again.out


PAIRS = [{"prompt": f"Q{n}", "chosen": "A pear" * n, "rejected": "No!"} for n in range(1, 5)]


def test_an_adapter_on_a_replaced_base_is_scored_anew(
    trained, rmtui, sql, write_rows, tmp_path, monkeypatch
):
    from reference import tiny_llama

    def scores():
        command = ("sweep", write_rows(PAIRS), "--model", trained / "checkpoint-4", "--json")
        (cell,) = rmtui(*command).json["cells"]
        return sql(f"SELECT score FROM scores WHERE run = '{cell['run']}' ORDER BY row, position")

    before = scores()
    tiny_llama(tmp_path / "base", seed=1)
    after = scores()
    monkeypatch.setenv("RMTUI_HOME", str(tmp_path / "fresh"))
    assert before != after == scores()


def test_a_deleted_checkpoint_keeps_its_row_while_that_still_applies(
    rmtui, write_rows, tmp_path, tiny_checkpoint
):
    out = tmp_path / "out"
    for step in (5, 10, 20):
        shutil.copytree(tiny_checkpoint, out / f"checkpoint-{step}")
    command = ("sweep", write_rows(PAIRS), "--model", out, "--as=rating", "--name=s", "--json")
    first = rmtui(*command).json
    shutil.rmtree(out / "checkpoint-10")
    for _ in range(2):
        again = rmtui(*command)
        assert again.json == first
        assert "out/checkpoint-10 has been deleted, and keeps" in again.err

    def steps(*options):
        return [cell["step"] for cell in rmtui(*command, *options).json["cells"]]

    assert steps("--limit=2") == [5, 20]
    shutil.rmtree(out / "checkpoint-20")
    assert steps("--limit=2") == [5, 20]
    with (out / "checkpoint-5/config.json").open("a") as config:
        config.write("\n")
    assert steps("--limit=2") == [5]
