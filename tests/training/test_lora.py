"""`rmtui train --lora` on tiny checkpoints, with torch and the real engine."""

import math
import signal
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from tiny_families import FAMILIES, edit_json, write_checkpoint

from rmtui.analysis.intervals import Mean
from rmtui.bundle import Bundle
from rmtui.errors import InputError
from rmtui.training import torch_models
from rmtui.training.lora.examples import Example
from rmtui.training.lora.report import LoraReport
from rmtui.training.report import ScorerFigures

KILLED_AT_STEP_9 = """
import os, signal, sys
from rmtui.cli.main import run
from rmtui.kernels.worker import Worker
send = Worker.send
def sending(self, *call):
    if call == ("update", 9):
        os.killpg(0, signal.SIGKILL)
    send(self, *call)
Worker.send = sending
run(sys.argv[1:])
"""


def pairs(count=16, **more):
    """The right answer is the longer in half of them."""
    return [
        {"prompt": f"{n}?", "chosen": "yyyy" + "y" * (n % 2 * 2), "rejected": "nnnnn"} | more
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def text_checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("text") / "qwen3", FAMILIES["qwen3"])


def test_a_judge_is_killed_resumes_and_ends_as_a_verified_bundle(
    rmtui, sql, write_rows, tiny_checkpoint, tmp_path, trainers, monkeypatch
):
    data = write_rows([row | {"image": f"{n // 2}.png"} for n, row in enumerate(pairs())])
    out, kept = tmp_path / "judge", tmp_path / "judge-lora"
    command = ["train", data, "--model", tiny_checkpoint, "--lora", "--out", out, "--folds", 4]
    command += ["--image-size", 96, "--epochs", 10, "--batch-size", 4]
    start = [sys.executable, "-c", KILLED_AT_STEP_9, *map(str, command)]
    killed = subprocess.run(start, capture_output=True, text=True, start_new_session=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    for words in ("Training on ", "Training takes about", "30 steps", "30 image tiles once"):
        assert words in killed.stderr
    assert [path.name for path in kept.glob("checkpoint-*")] == ["checkpoint-9"]
    assert not out.exists()
    assert "rank (16, now 4)" in rmtui(*command, "--rank", 4).err

    monkeypatch.setattr("rmtui.training.lora.model.Features._compute", None)
    resumed = rmtui(*command, "--json")
    found, standings = resumed.json, resumed.json["standings"]
    assert "Resuming after step 9" in resumed.err
    assert list(standings) == ["lora", "swapped", "before", "head", "shorter", "longer"]
    assert (found["accuracy"], standings["shorter"]["accuracy"], found["learnt"]) == (1, 0.5, 12)
    assert len({row // 2 for row in found["held_out"]}) == 2
    assert found["verification"]["passed"] and Bundle.open(out).verification()["passed"]
    for name in ("lora", "swapped", "before"):
        report = rmtui("report", standings[name]["run"], "--json").json
        assert (report["n"], report["accuracy"]) == (4, standings[name]["accuracy"])
        assert "flatter" not in " ".join(report["warnings"])

    # Without options, a run asks as the training did, and finds what the model in memory says.
    assert rmtui("run", data, "--model", out, "--name", "all").code == 0
    assert "12 are training items" in " ".join(rmtui("report", "all", "--json").json["warnings"])
    trainer = trainers[0]
    item = trainer._job.items[0]
    stored = sql(f"FROM judgements WHERE run = 'all' AND \"row\" = {item.row} ORDER BY shown")
    monkeypatch.setattr(torch_models.TorchDevice, "autocast", lambda _: nullcontext())
    inputs = trainer._preprocessor.tokenize(Example(item, (0, 1)))
    trainer._model._adapted.float()
    own = [each[0].item() for each in trainer._model.logprobs(inputs[0].requests)]
    right = [row["logprobs"][row["shown"].index(0)] for row in stored]
    assert own == pytest.approx(right, abs=0.05)
    wrong = [row["logprobs"][row["shown"].index(1)] for row in stored]
    margin = (sum(right) - sum(wrong)) / 2
    loss = 0.9 * math.log1p(math.exp(-margin)) - 0.1 * sum(right) / 2
    assert trainer._losses(inputs).item() == pytest.approx(loss, abs=0.01)

    again = rmtui(*command)
    assert again.code == 0 and "trained already" in again.err and "Merging" not in again.err
    assert found["finding"] in " ".join(again.out.partition("The judge learnt")[0].split())
    assert "after training, wrong images" in again.out and "head on the frozen model" in again.out


def test_a_resumed_head_is_the_one_that_never_stopped(
    rmtui, write_rows, text_checkpoint, tmp_path, trainers, monkeypatch
):
    command = ["train", write_rows(pairs()), "--model", text_checkpoint, "--lora", "--as", "head"]
    command += ["--baseline-limit", 0, "--batch-size", 8]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        # It starts under other defaults, as before an upgrade.
        patch.setattr("rmtui.training.lora.examples._MOST_EPOCHS", 3)
        patch.setattr("rmtui.training.lora.trainer.RATE_BY_WIDTH", 0.25)
        patch.setattr("rmtui.training.lora.tuning.export_adapter", interrupt)
        assert rmtui(*command, "--out", tmp_path / "straight").code == 130
        patch.setattr("rmtui.training.lora.fitting._Steps.save_seconds", 0)
        update = type(trainers[0]).update
        patch.setattr(
            type(trainers[0]), "update", lambda own, n: interrupt() if n == 3 else update(own, n)
        )
        stopped = rmtui(*command, "--out", tmp_path / "head")
        assert stopped.code == 130 and "the same command resumes" in stopped.err
    resumed = rmtui(*command, "--out", tmp_path / "head", "--json")
    assert "Resuming after step 3" in resumed.err
    assert resumed.json["accuracy"] == 1 and resumed.json["verification"]["passed"]
    for file in ("adapter_model.safetensors", "value_head.safetensors"):
        a, b = (tmp_path / f"{name}-lora/checkpoint-6" / file for name in ("straight", "head"))
        assert a.read_bytes() == b.read_bytes()


def test_a_rater_learns_to_write_critiques(
    rmtui, sql, write_rows, text_checkpoint, tmp_path, trainers
):
    rows = pairs(8, chosen_critique="Fine.", rejected_critique="Poor.")
    rows += [{"prompt": "1?", "chosen": "y" * 900, "rejected": "n"}]
    (recipe := tmp_path / "review.toml").write_text(
        'kind = "rating"\ngenerate = true\nmax_new_tokens = 24\nprompt = "{response}"\n'
        "labels = ['good', 'bad']\npattern = '\\[\\[(\\w+)\\]\\]'\n"
    )
    command = ["train", write_rows(rows), "--model", text_checkpoint, "--lora", "--recipe", recipe]
    command += ["--max-tokens", 200, "--epochs", 25, "--batch-size", 2, "--baseline-limit", 0]
    found = rmtui(*command, "--out", tmp_path / "rater", "--json").json
    assert found["critiques"] == found["learnt"] and "1 item too long" in found["notes"][0]
    assert found["accuracy"] == 1 and found["verification"]["passed"]
    written = sql("SELECT DISTINCT text FROM judgements ORDER BY text")
    assert [row["text"] for row in written] == ["Fine.\n[[good]]", "Poor.\n[[bad]]"]


def test_a_loss_that_is_not_finite_stops_it_and_keeps_good_weights(
    rmtui, write_rows, text_checkpoint, tmp_path, trainers
):
    command = ["train", write_rows(pairs()), "--model", text_checkpoint, "--lora", "--as", "rating"]
    done = rmtui(*command, "--out", tmp_path / "out", "--learning-rate", 1e30)
    assert done.code == 3 and "is not finite on rows" in done.err and "--learning-rate" in done.err
    (kept,) = tmp_path.glob("out-lora/checkpoint-*")
    assert f"last good checkpoint is kept in {kept}" in done.err
    weights = safetensors.torch.load_file(kept / "adapter_model.safetensors")
    assert all(own.abs().max() < 1 for own in weights.values())
    assert not (tmp_path / "out").exists()

    estimate = rmtui(*command, "--out", tmp_path / "dry", "--dry-run", "--json").json
    assert (estimate["comparisons"], estimate["steps"]) == (12, 36)
    assert estimate["training_seconds"] > 0 and not list(tmp_path.glob("dry*"))


@pytest.mark.parametrize(("kind", "is_lost"), [("head", True), ("judge", False)])
def test_it_says_what_the_chat_template_leaves_out(
    rmtui, write_rows, text_checkpoint, tmp_path, trainers, kind, is_lost
):
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    chosen = [{"role": "assistant", "content": "Two.", "reasoning": "Hm."}]
    rows = pairs(10, chosen=chosen, tools=[{"name": "add"}])
    for row in rows[:5]:
        row["chosen"] = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    data = write_rows(rows)
    command = ["train", data, "--model", text_checkpoint, "--lora", "--out", tmp_path / "out"]
    done = rmtui(*command, "--as", kind, "--dry-run")
    assert done.code == 0, done.err
    words = " ".join(done.err.split())
    assert ("leaves out reasoning in" in words, "leaves out tool calls" in words) == (is_lost,) * 2


@pytest.mark.parametrize(
    ("gain", "words"),
    [
        (Mean(-0.125, -0.3, 0.05), "Training did not help on 24 held-out items: from 70.8%,"),
        (Mean(0.0, -0.1, 0.1), "Training did not help on"),
        (Mean(0.1, -0.05, 0.25), "Training did not clearly help on"),
        (Mean(0.1, None, None), "Training did not clearly help on"),
        (Mean(0.2, 0.05, 0.35), "Training helped on"),
    ],
)
def test_the_first_sentence_says_whether_it_helped(gain, words):
    before = ScorerFigures(24, 0.708, (0.5, 0.9), 0.708, gain, None)
    assert LoraReport.finding.fget(SimpleNamespace(scorers={"before": before})).startswith(words)


def test_a_head_for_steps_is_refused(rmtui, write_rows, tmp_path):
    source = write_checkpoint(tmp_path / "steps", FAMILIES["qwen3"], classifier=True)
    edit_json(source / "config.json", lambda c: c.update(architectures=["Qwen3ForProcessReward"]))
    done = rmtui("train", write_rows(pairs()), "--model", source, "--lora", "--out", tmp_path / "o")
    assert done.code == 2 and "scores each step" in done.err


def test_without_the_extra_it_says_what_to_install(rmtui, write_rows, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    done = rmtui("train", write_rows(pairs()), "--model", "any", "--lora", "--out", tmp_path / "o")
    assert done.code == 2 and "extra `train`, for peft" in done.err and "pip install" in done.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--epochs", 2], "--epochs goes with --lora"),
        (["--lora", "--learning-rate", "nan"], "give a finite number"),
        (["--lora", "--critique-column", "why"], "No item has a critique in 'why'"),
        (["--lora", "--recipe", "rubric"], "each criterion of a rubric"),
        (["--lora", "--recipe", "steps-judge"], "is for none of them"),
    ],
)
def test_wrong_options_are_refused(rmtui, write_rows, tiny_checkpoint, tmp_path, options, words):
    data, out = write_rows(pairs()), tmp_path / "out"
    done = rmtui("train", data, "--model", tiny_checkpoint, "--out", out, *options)
    assert done.code == 2 and words in done.err and "Exporting" not in done.err


@pytest.mark.skipif(torch.cuda.is_available(), reason="It needs a machine without CUDA")
def test_a_missing_gpu_is_an_error():
    with pytest.raises(InputError, match="finds none"):
        torch_models.choose_torch_device("cuda")
