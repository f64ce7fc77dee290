"""A scorer that stays loaded, and the rewards that trainers take from it."""

import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from PIL import Image
from safetensors.numpy import save_file

import rmtui as api
from rmtui.errors import InputError
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.random_model import WIDTH

ANSWERS = ["A cat.", "A red bus.", "", "A cat."]


def chat(role, content):
    return [{"role": role, "content": content}]


@pytest.fixture(scope="module")
def head(tiny_checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rewards")
    weight = np.random.default_rng(0).standard_normal((1, WIDTH), np.float32) / 8
    save_file({"weight": weight}, folder / "head.safetensors")
    options = ExportOptions("f32", head=folder / "head.safetensors")
    return export(tiny_checkpoint, folder / "head", options).folder


@pytest.fixture(scope="module")
def scorer(head, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RMTUI_HOME", str(tmp_path_factory.mktemp("home")))
        opened = api.open_scorer(head, image_size=64, max_tokens=400)
    with opened:
        yield opened


@pytest.fixture
def by_run(rmtui, sql, write_rows):
    def scores(rows, *options):
        assert rmtui("run", write_rows(rows), *options).code == 0
        found = sql("SELECT score FROM scores ORDER BY row, source_position")
        return pytest.approx([row["score"] for row in found], abs=1e-4)

    return scores


def test_every_form_of_a_prompt_gets_the_scores_of_run(scorer, head, by_run, tmp_path):
    row = {"prompt": "What?", "image": "a.png", "responses": ANSWERS}
    expected = by_run([row], "--model", head, "--image-size", 64)
    picture, reward = Image.open(tmp_path / "a.png"), api.reward_function(scorer)
    assert scorer.score("What?", ANSWERS, images=[tmp_path / "a.png"]) == expected
    assert scorer.score(chat("user", "What?"), np.array(ANSWERS), images=picture) == expected
    # TRL fills the image into the prompt, and passes its column too.
    parts = [{"type": "image", "image": picture}, {"type": "text", "text": "What?"}]
    completions = [chat("assistant", answer) for answer in ANSWERS]
    columns = {"image": [picture.copy()] * 4, "chosen": ["no label"] * 4, "trainer_state": object()}
    assert reward([chat("user", parts)] * 4, completions, **columns) == expected
    assert scorer.score("What?", ANSWERS) != expected


def test_a_trainers_image_reaches_the_model_or_is_an_error(scorer, tmp_path):
    path, picture = str(tmp_path / "a.png"), Image.new("RGB", (20, 20), "red")
    picture.save(path)
    reward, url = api.reward_function(scorer, fallback=-50), "https://example.invalid/a.png"
    seen = pytest.approx(scorer.score("What?", ["a"], images=[path]), abs=1e-4)
    assert reward(["What?"], ["a"], image=[None], image_path=[""]) != seen
    for columns in (
        {"image_path": [path]},
        {"image_path": np.array([path])},
        {"Image": [picture]},
        {"image": [None], "image_path": [None], "img": [[picture]]},
    ):
        assert reward(["What?"], ["a"], **columns) == seen
    assert scorer.score("What?", ["a"], image_path=path) == seen
    for columns, words in [
        ({"image_url": [None, url]}, 'images in "image_url"'),
        ({"image": [path, url]}, "never fetches"),
        ({"decoded": [picture] * 2}, 'images in "decoded"'),
        ({"images": [picture]}, "one entry for each"),
    ]:
        with pytest.raises(InputError, match=words):
            reward(["What?"] * 2, ["a", "b"], **columns)
    assert api.reward_function("baseline:longer")(["What?"], ["a"], image_url=[url]) == [1]


def test_verls_markers_take_their_images(scorer, head):
    reward, picture = api.reward_function(scorer, fallback=-50), Image.new("RGB", (20, 20), "red")
    parts = [{"type": "text", "text": "In "}, {"type": "image"}, {"type": "text", "text": "?"}]
    seen = pytest.approx(scorer.score(chat("user", parts), ["<image>"], picture)[0], abs=1e-4)
    for prompt in ("In <image>?", np.array(chat("user", "In <image>?"))):
        info = {"prompt": prompt, "images": [picture]}
        assert reward.compute_score("geo", "<image>", None, info) == seen
        with pytest.raises(InputError, match="no image came with it"):
            reward.compute_scores(["geo"] * 2, ["a"] * 2, [None] * 2, [info, {"prompt": prompt}])
    with pytest.raises(InputError, match="one image for each"):
        reward.compute_score("geo", "a", None, {"prompt": "<image><image>", "images": [picture]})
    blind = api.reward_function(head, no_images=True)
    as_text = pytest.approx(scorer.score("In <image>?", ["a"])[0], abs=1e-4)
    assert blind.compute_score("svg", "a", None, {"prompt": "In <image>?"}) == as_text


def test_rollouts_share_their_prompt_and_fail_alone(scorer):
    before, prompt = scorer.work, "Tell me. " * 30
    with pytest.warns(UserWarning) as told:
        scores = scorer.score(prompt, [*"abcdef", "long " * 100, 0.5])
    assert [score is None for score in scores] == [False] * 6 + [True] * 2
    assert ["expected text" in str(told[0].message), "limit is 400" in str(told[1].message)] == [
        1,
        1,
    ]
    assert scorer.work.tokens_evaluated - before.tokens_evaluated < 1.5 * len(prompt)


def test_a_rollout_that_spells_an_image_is_text(scorer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 8)).save("cat.png")
    texts = ["cat.png", str(tmp_path / "cat.png"), "/9j/4AAQ", "data:image/png;base64,!"]
    lengths = api.reward_function("baseline:longer")
    assert lengths(["Q"] * 4, texts) == list(map(len, texts))
    assert lengths(["Human: Q\n\nAssistant:"], [" cat.png"]) == [len("cat.png")]
    before = scorer.work.images_requested
    assert None not in scorer.score("Q", texts)
    assert scorer.work.images_requested == before
    scorer.score("Q", [[{"type": "image", "image": "cat.png"}], Image.open("cat.png")])
    assert scorer.work.images_requested > before


def test_a_rollout_may_call_tools():
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    rollout = [
        {"role": "assistant", "tool_calls": [call]},
        *chat("tool", "2"),
        *chat("assistant", "2"),
    ]
    tools = [{"type": "function", "function": {"name": "add"}}]
    rewards = api.reward_function("baseline:longer")(["Q"], [rollout], tools=[tools])
    assert rewards == [len('add{"a": 1}22')]


def test_threads_get_their_own_scores(scorer):
    prompts = [f"Question {n}" for n in range(12)]
    alone = [pytest.approx(scorer.score(prompt, ANSWERS), abs=1e-4) for prompt in prompts]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda prompt: scorer.score(prompt, ANSWERS), prompts)) == alone


def test_a_judge_compares_the_rollouts_of_one_prompt_and_column(tiny_bundle, by_run, tmp_path):
    text = "{topic}: {prompt} A {response_a} B {response_b}"
    recipe = tmp_path / "own.toml"
    recipe.write_text(f'kind = "judge"\nprompt = "{text}"\nlabels = ["A", "B"]\n')
    rows = [{"prompt": "Q", "topic": topic, "responses": ["x", "yy"]} for topic in ("art", "law")]
    reward = api.reward_function(tiny_bundle, recipe=str(recipe))
    scores = reward(["Q"] * 4, ["x", "x", "yy", "yy"], topic=["art", "law", "art", "law"])
    assert scores[::2] + scores[1::2] == by_run(rows, "--model", tiny_bundle, "--recipe", recipe)
    with pytest.raises(InputError, match="topic"):
        reward(["Q"] * 2, ["x", "yy"])


def test_a_chat_models_reward_does_not_depend_on_the_rest_of_the_call(tiny_bundle, by_run):
    texts, reward = ["x", "yy", "zzz"], api.reward_function(tiny_bundle)
    rows = [{"prompt": "Q", "responses": texts}]
    expected = by_run(rows, "--model", tiny_bundle, "--as", "rating")
    assert reward(["Q"] * 3, texts) == expected
    assert reward(["Q"], texts[:1]) + reward(["Q"] * 2, texts[1:]) == expected
    with api.open_scorer(tiny_bundle) as judge, pytest.raises(InputError, match='kind="rating"'):
        api.reward_function(judge)
    assert api.reward_function(tiny_bundle, reference=tiny_bundle).scorer.about.kind == "implicit"


SCRIPT = """
import os, sys, psutil, rmtui
scorer = rmtui.open_scorer(sys.argv[1])
first = scorer.score("Q", ["a"])
psutil.Process().children()[0].kill()
assert scorer.score("Q", ["a"]) == first != [None]
print(psutil.Process().children()[0].pid, flush=True)
os._exit(0)
"""


def test_a_script_survives_its_worker_which_ends_with_it(head, home, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py", head], capture_output=True)
    assert done.returncode == 0, done.stderr
    for _ in range(200):
        try:
            if psutil.Process(int(done.stdout)).status() == psutil.STATUS_ZOMBIE:
                break
        except psutil.NoSuchProcess:
            break
        time.sleep(0.1)
    else:
        pytest.fail("The worker outlived its parent.")
    assert not home.exists()


def test_grpo_takes_steps_with_the_rewards_of_run(scorer, head, by_run, tmp_path):
    from datasets import Dataset
    from tiny_families import FAMILIES, write_checkpoint
    from trl import GRPOConfig, GRPOTrainer

    given = []

    def spy(prompts, completions, **_):
        given.extend(zip(prompts, completions, strict=True))
        return [0.0] * len(prompts)

    settings = GRPOConfig(
        output_dir=str(tmp_path / "out"),
        max_steps=2,
        per_device_train_batch_size=4,
        num_generations=4,
        max_completion_length=6,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
    )
    trainer = GRPOTrainer(
        str(write_checkpoint(tmp_path / "policy", FAMILIES["llama"])),
        [api.reward_function(scorer), spy],
        settings,
        Dataset.from_list([{"prompt": chat("user", f"Q{n}"), "level": n} for n in range(2)]),
    )
    trainer.train()
    steps = [step for step in trainer.state.log_history if "grad_norm" in step]
    assert [step["grad_norm"] > 0 for step in steps] == [True, True]
    rows = [{"prompt": prompt, "responses": [completion]} for prompt, completion in given]
    means = np.reshape(by_run(rows, "--model", head).expected, (2, 4)).mean(axis=1)
    assert [step["rewards/head/mean"] for step in steps] == pytest.approx(means, abs=1e-4)


def test_an_unscored_rollout_never_beats_a_scored_one(scorer):
    texts = ["a", "b", "long " * 100]
    scores = scorer.score("Q", texts[:2])
    floor = min(scores) - 1
    reward = api.reward_function(scorer, fallback=floor)
    with pytest.warns(UserWarning, match="too_long"):
        assert reward(["Q"] * 3, texts) == pytest.approx([*scores, floor], abs=1e-4)
        # Another process of the trainer may get the rest of its group.
        assert reward(["Q"], texts[2:]) == [floor]
        assert reward.compute_score("gsm8k", texts[2], None, {"prompt": "Q"}) == floor
        with pytest.raises(InputError, match="Give reward_function a `fallback`"):
            api.reward_function(scorer)(["Q"] * 3, texts)
    with pytest.raises(InputError, match="would beat it"):
        api.reward_function(scorer, fallback=floor + 2)(["Q"] * 2, texts[:2])
    with pytest.raises(InputError, match="would beat it"):
        reward.compute_score("gsm8k", "a", None, {"prompt": "Q"}, fallback=scores[0] + 1)
    for useless in (float("nan"), float("-inf"), "low"):
        with pytest.raises(InputError, match="finite"):
            api.reward_function(scorer, fallback=useless)


def test_verl_calls_with_one_rollout_or_a_batch(scorer):
    reward, info = api.reward_function(scorer), {"question": "Q", "index": np.int64(3)}
    expected = pytest.approx(scorer.score("Q", ["a", "b"]), abs=1e-4)
    named = {"data_source": "gsm8k", "ground_truth": "4", "extra_info": info}
    assert [reward.compute_score(solution_str=text, **named) for text in "ab"] == expected
    infos = np.array([{"prompt": np.array(chat("user", "Q"))}] * 2)
    assert reward.compute_scores(np.array(["x", "x"]), ["a", "b"], [None] * 2, infos) == expected
    with pytest.raises(InputError, match="extra_info"):
        reward.compute_score("gsm8k", "a", "4", None)
    with pytest.warns(UserWarning, match="too_long"):
        assert reward.compute_score(solution_str="long " * 100, fallback=-9, **named) == -9
        with pytest.raises(InputError, match="fallback"):
            reward.compute_score(solution_str="long " * 100, **named)


def test_mistakes_are_named():
    reward = pickle.loads(pickle.dumps(api.reward_function("baseline:longer")))
    assert (reward.__name__, reward(["Q"], ["four"]), reward([], [])) == (
        "baseline_longer",
        [4],
        [],
    )
    for call, words in [
        (lambda: reward(["Q"], ["a", "b"]), "same length"),
        (lambda: reward.scorer.score("Q", "one"), "Give a list"),
        (lambda: reward.scorer.score(None, ["a"]), 'field "prompt"'),
        (lambda: api.open_scorer("baseline:longer", size=1), "no option 'size'"),
        (lambda: reward.scorer.close() or reward(["Q"], ["a"]), "closed"),
    ]:
        with pytest.raises(InputError, match=words):
            call()
