"""`rmtui optimize` and `study --policy` on a tiny policy, with torch and the real engine."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import peft
import pytest
import torch
import transformers
from tiny_families import FAMILIES, write_checkpoint

from rmtui.kernels.requests import Request
from rmtui.runs.loaded import LoadedScorer
from rmtui.training.policy.trainer import PolicyTrainer

KILLED_IN_STEP_5 = """
import os, signal, sys
from rmtui.cli.main import run
from rmtui.kernels.worker import Worker
send, steps = Worker.send, []
def sending(self, method, *arguments):
    steps.extend([1] * (method == "update"))
    if len(steps) == 5:
        os.killpg(0, signal.SIGKILL)
    send(self, method, *arguments)
Worker.send = sending
run(sys.argv[1:])
"""
SMALL = ["--max-new-tokens", 6, "--held-out", 8, "--learning-rate", 0.01]


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("policy") / "qwen3", FAMILIES["qwen3"])


@pytest.fixture
def optimize(write_rows, policy):
    data = write_rows([{"prompt": f"Say [b]{n}."} for n in range(16)])

    def words(model, *more, name="r", policy=policy, gold="baseline:shorter"):
        models = ["--policy", policy, "--model", model, "--gold", gold]
        return ["optimize", data, *models, "--name", name, *SMALL, "--every", 3, *more]

    return words


def test_it_learns_and_after_a_kill_ends_where_it_would_have(
    rmtui, sql, optimize, tiny_bundle, trainers, every_format
):
    task = ["baseline:longer", "--steps", 9, "--samples", 8, "--batch-size", 6]
    command = optimize(*task, gold=tiny_bundle)
    start = [sys.executable, "-c", KILLED_IN_STEP_5, *map(str, command)]
    killed = subprocess.run(start, capture_output=True, text=True, start_new_session=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    so_far = rmtui("report", "r", "--json").json
    assert [stage["step"] for stage in so_far["optimisation"]["curve"]] == [0, 3]
    assert "has not ended" in so_far["warnings"][-1]
    assert "Repeat its `rmtui optimize`" in rmtui("resume", "r").err
    assert "rank (16, now 4)" in rmtui(*command, "--rank", 4).err

    found, texts = every_format(*command)
    curve = found["curve"]
    assert [stage["step"] for stage in curve] == [0, 3, 6, 9]
    assert curve[0]["kl"] == 0 < curve[1]["kl"] < curve[-1]["kl"]
    assert curve[-1]["proxy_gain"]["low"] > 0
    _, *again, _ = map(os.path.expanduser, shlex.split(found["repeat"]["command"]))
    whole = rmtui(*again, "whole", "--json").json["curve"]  # the report's command, renamed
    assert whole == [stage | {"kl": pytest.approx(stage["kl"], rel=1e-4)} for stage in curve]
    means = sql(
        "SELECT avg(proxy) proxy, avg(gold) gold, avg(kl) kl, avg(length) length FROM rollouts "
        "WHERE run = 'r' GROUP BY step ORDER BY step"
    )
    assert means == [pytest.approx({key: stage[key] for key in means[0]}) for stage in curve]
    assert all(stage["proxy"] == stage["length"] for stage in curve)
    assert found["best_of_n"][0]["proxy"] == pytest.approx(curve[0]["proxy"])
    for text in (*texts, rmtui("report", "r").out):
        assert "reward rose by" in text and "What the policy learnt" in text


def test_the_divergence_is_that_of_the_saved_adapter(rmtui, optimize, policy, trainers):
    found = rmtui(*optimize("baseline:random", "--steps", 2), "--json").json
    prompt, written = [5, 6, 7], [8, 9, 10]
    request = Request((5, 6, 7, 8, 9), ((2, 8), (3, 9), (4, 10)))
    model = transformers.AutoModelForCausalLM.from_pretrained(policy)
    tokens = torch.tensor([prompt + written])
    first = torch.distributions.Categorical(logits=model(tokens).logits[0, 2:-1])
    model = peft.PeftModel.from_pretrained(model, found["adapter"])
    last = torch.distributions.Categorical(logits=model(tokens).logits[0, 2:-1])
    expected = torch.distributions.kl_divergence(last, first).sum().item()
    assert trainers[0]._divergences([request] * 2) == pytest.approx([expected] * 2, rel=0.05)


def test_a_loss_that_is_not_finite_keeps_the_last_good_policy(
    rmtui, optimize, trainers, monkeypatch, store
):
    update, steps = PolicyTrainer.update, []

    def updating(self, rewards):
        steps.append(rewards)
        if len(steps) == 5:
            next(p for p in self._model.parameters() if p.requires_grad).data.fill_(float("nan"))
        update(self, rewards)

    monkeypatch.setattr(PolicyTrainer, "update", updating)
    done = rmtui(*optimize("baseline:random", "--steps", 9))
    words = " ".join((done.out + done.err).split())
    assert (
        done.code == 3
        and "The gradient is not finite" in words
        and "checkpoint is of step 3" in words
    )
    (kept,) = store.side_folder.glob("*.policy/checkpoint-*")
    assert all(weight.isfinite().all() for weight in peft.load_peft_weights(str(kept)).values())
    assert rmtui("runs", "delete", "r", "--yes").code == 0
    assert not kept.parent.exists()


def test_a_reward_that_never_varies_stops_it(rmtui, optimize, trainers, monkeypatch):
    monkeypatch.setattr(PolicyTrainer, "_text", lambda *_: "Always this.")
    assert rmtui(*optimize("baseline:longer", "--steps", 50)).code == 3
    report = rmtui("report", "r", "--json").json
    assert (report["status"], report["optimisation"]["curve"][-1]["step"]) == ("failed", 5)
    assert any("the same reward" in warning for warning in report["warnings"])


def test_an_unscored_response_gets_its_prompts_lowest_reward(
    rmtui, optimize, trainers, monkeypatch
):
    update, taught = PolicyTrainer.update, []
    score, given = LoadedScorer.score_rollouts, [-3.0, None, -1.0, None, None, None]

    def updating(self, rewards):
        taught.append(rewards)
        update(self, rewards)

    def scoring(self, rollouts):
        is_step = self.spec.model == "baseline:longer" and not taught
        return given if is_step else score(self, rollouts)

    monkeypatch.setattr(PolicyTrainer, "update", updating)
    monkeypatch.setattr(LoadedScorer, "score_rollouts", scoring)
    report = rmtui(*optimize("baseline:longer", "--steps", 1, "--n", 3, "--json")).json
    assert taught == [[-3, -3, -1, None, None, None]]
    assert "got the lowest reward" in str(report)


def test_what_cannot_be_optimised_is_refused(
    rmtui, optimize, write_rows, tiny_bundle, tiny_checkpoint, trainers, monkeypatch
):
    command = optimize("baseline:longer")
    photos = write_rows([{"prompt": "Q", "image": "a.png"}], "photos.jsonl")
    few = write_rows([{"prompt": "Q"}] * 9, "few.jsonl")
    for wrong, words in [
        (optimize("baseline:longer", policy=tiny_bundle), "is a bundle"),
        (optimize("baseline:longer", policy=tiny_checkpoint), "cannot be the policy"),
        (optimize(tiny_bundle, "--as", "judge"), "compares responses"),
        (["optimize", photos, *command[2:]], "--no-images"),
        (["optimize", few, *command[2:]], "and there are 1"),
        ([*command, "--max-tokens", 8], "16 prompts too long"),
        ([*command, "--kl-penalty", "nan"], "finite"),
    ]:
        done = rmtui(*wrong)
        assert done.code == 2 and words in done.err
    monkeypatch.setattr("rmtui.training.loop.find_spec", lambda name: name != "peft")
    assert "pip install '.[train]'" in rmtui(*command).err


async def test_the_interface_shows_the_steps_and_the_disagreements(tui, rmtui, optimize, trainers):
    assert rmtui(*optimize("baseline:longer", "--steps", 1, "--n", 2)).code == 0
    async with tui(size=(100, 40)) as ui:
        await ui.press("p")
        await ui.sees("Each prompt", "Say [b]", "Step 0", "Step 1", "over the steps")
        await ui.press("d")
        await ui.sees("disagree most")
        gaps = [abs(each.gap) for each in ui.screen._listed]
        assert gaps == sorted(gaps, reverse=True) and len(gaps) == 8 * 4
        row = ui.screen._listed[0].sample.row
        await ui.press("enter")
        await ui.sees(f"Row {row}, over the steps")
        await ui.press("escape", "o")
        await ui.sees("Proxy and gold")


def test_a_study_sets_each_policy_against_that_of_gold(
    rmtui, sql, write_rows, policy, tiny_bundle, trainers, every_format
):
    rows = [{"prompt": f"{n}?", "responses": ["a", "bb", f"c{n}c"]} for n in range(16)]
    models = {
        "a": "baseline:longer",
        "b": "baseline:longer",
        "c": "baseline:random",
        "d": tiny_bundle,
    }
    for name, model in models.items():
        kind = ["--as", "rating"] * (model == tiny_bundle)
        assert rmtui("run", write_rows(rows), "--model", model, *kind, "--name", name).code == 0
    command = ["study", *models, "--splits", 10, "--policy", policy, *SMALL, "--steps", 9]
    command += ["--samples", 8]
    found, texts = every_format(*command)
    tuned = found["fine_tuned"]
    assert tuned["ndr"]["a"]["a"] == tuned["ndr"]["a"]["b"] == 1
    assert tuned["ndr"]["a"]["c"] == pytest.approx(
        tuned["gains"]["a"]["c"] / tuned["gains"]["a"]["a"]
    )
    assert tuned["ndr"]["a"]["c"] < 0.8
    assert set(tuned["ndr"]["c"].values()) == {None}
    assert "c is no gold" in " ".join(tuned["notes"])
    run = tuned["policies"][0]["run"]
    first, last = sql(
        f"SELECT avg(gold) g FROM rollouts WHERE run = '{run}' GROUP BY step ORDER BY step"
    )
    assert tuned["gains"]["a"]["a"] == pytest.approx(last["g"] - first["g"], abs=1e-4)
    assert all("Regret under fine-tuning" in text for text in texts)
    assert "--steps needs --policy" in rmtui("study", *models, "--steps", 6).err
    assert rmtui("run", write_rows(rows), "--model", tiny_bundle, "--name", "judge").code == 0
    assert "of a judge" in rmtui(*command, "judge").err


def test_a_study_keeps_its_heads_for_the_policies(
    rmtui, write_rows, policy, tiny_bundle, trainers, monkeypatch
):
    monkeypatch.setattr("rmtui.experiments.study.study.FLIP_SHARES", (0, 0.45))
    rows = [{"prompt": f"{n}?", "responses": ["a", "b", "c"], "gold": [0, 1, 2]} for n in range(8)]
    options = ["--model", tiny_bundle, "--folds", 2, "--splits", 10, "--policy", policy, *SMALL]
    tuned = rmtui("study", write_rows(rows), *options, "--steps", 1, "--json").json["fine_tuned"]
    assert list(tuned["gains"]) == ["0% flipped", "45% flipped"]
    assert tuned["gains"]["0% flipped"] != tuned["gains"]["45% flipped"]
    assert "study-45-flipped" in rmtui("models").out


def test_other_weights_of_the_same_size_do_not_go_on(rmtui, optimize, policy, trainers, tmp_path):
    moved = shutil.copytree(policy, tmp_path / "moved")
    assert rmtui(*optimize("baseline:random", "--steps", 1)).code == 0
    assert rmtui(*optimize("baseline:random", "--steps", 2, policy=moved)).code == 0
    shard = min(moved.glob("*.safetensors"))
    weights = bytearray(shard.read_bytes())
    weights[-4] ^= 1
    shard.write_bytes(weights)
    refused = rmtui(*optimize("baseline:random", "--steps", 3, policy=moved))
    assert (refused.code, f"the policy {shard.name}" in refused.err) == (2, True)
