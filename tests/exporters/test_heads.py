"""Every layout of reward head, exported and run, against the same layers in torch."""

import json
import os

import pytest
import torch
import transformers
from reference import chat_ids, tiny_llama
from safetensors.torch import load_file, save_file
from torch import nn

TURNS = [
    {"role": "user", "content": "Name a fruit."},
    {"role": "assistant", "content": "A pear."},
    {"role": "user", "content": "And another?"},
]
ANSWERS = ["A plum.", "A bicycle, which is surely the finest of all the fruits."]
CLASSIFIER = transformers.LlamaForSequenceClassification


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def scores(rmtui, sql, write_rows, source, tmp_path):
    """Exports `source` and scores ANSWERS."""

    def export_and_run(*export, place=(), origin=source):
        outcome = rmtui("export", origin, "--out", tmp_path / "m", "--force", *export)
        assert outcome.code == 0, outcome.err
        data = write_rows([{"prompt": TURNS, "responses": ANSWERS, "gold": [1, 0]}])
        outcome = rmtui("run", data, "--model", tmp_path / "m", *place)
        assert outcome.code == 0, outcome.err
        latest = "(SELECT run FROM runs ORDER BY updated DESC LIMIT 1)"
        return [
            r["score"]
            for r in sql(f"SELECT score FROM scores WHERE run = {latest} ORDER BY position", *place)
        ]

    return export_and_run


@pytest.fixture
def refusal(rmtui, source, tmp_path):
    def export(*options):
        outcome = rmtui("export", source, "--out", tmp_path / "m", *options)
        assert outcome.code == 2
        assert not (tmp_path / "m").exists()
        return outcome.err

    return export


def expected(model, tokenizer, head, before=(), after=(), at=-1):
    values = []
    for answer in ANSWERS:
        ids = chat_ids(tokenizer, [*TURNS, {"role": "assistant", "content": answer}])
        with torch.no_grad():
            hidden = model.model(torch.tensor([[*before, *ids, *after]])).last_hidden_state[0, at]
            values.append(head(hidden).item())
    assert abs(values[0] - values[1]) > 0.02
    return pytest.approx(values, abs=0.01)


def named(prefix, module):
    return {f"{prefix}.{name}": value for name, value in module.state_dict().items()}


def change_weights(source, change):
    path = source / "model.safetensors"
    save_file({k: v.clone() for k, v in change(load_file(path)).items()}, path)


def change_config(source, **changes):
    path = source / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_sequence_classifier_is_read_before_its_padding(source, scores, second_store, sql):
    model, tokenizer = tiny_llama(source, CLASSIFIER, num_labels=1)
    first = scores()
    assert first == expected(model, tokenizer, model.score, at=-2)
    assert [row["text"][-1] for row in sql("FROM inputs")] == [".", "."]
    assert scores(place=second_store) == first


@pytest.mark.parametrize("name", ["value_head.safetensors", "value_head.bin"])
def test_value_head_file_in_the_folder(source, scores, name):
    model, tokenizer = tiny_llama(source)
    head = nn.Linear(64, 1)
    (save_file if "safe" in name else torch.save)(named("v_head.summary", head), source / name)
    assert scores() == expected(model, tokenizer, head)


def test_head_in_bfloat16_given_with_a_gguf(source, scores, rmtui, tmp_path):
    model, tokenizer = tiny_llama(source)
    head = nn.Linear(64, 1).bfloat16()
    torch.save(head.state_dict(), tmp_path / "head.bin")
    rmtui("export", source, "--out", tmp_path / "plain")
    found = scores("--head", tmp_path / "head.bin", origin=tmp_path / "plain" / "model.gguf")
    assert found == expected(model, tokenizer, head.float())


def test_openrlhf_prefix_and_normalisation(source, scores):
    model, tokenizer = tiny_llama(source)
    head = nn.Linear(64, 1, bias=False)
    change_weights(source, lambda weights: weights | named("critic", head))
    change_config(source, value_head_prefix="critic", normalize_reward=True, mean=0.5, std=2.0)
    assert scores() == expected(model, tokenizer, lambda hidden: (head(hidden) - 0.5) / 2)


def test_grm_mlp_under_trls_wrapper(source, scores):
    model, tokenizer = tiny_llama(source)
    head = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))
    change_weights(
        source,
        lambda w: (
            {f"pretrained_model.{k}": v for k, v in w.items()} | named("v_head.summary", head)
        ),
    )
    assert scores() == expected(model, tokenizer, head)


@pytest.mark.parametrize("activation", [nn.SiLU, nn.GELU, nn.Tanh])
def test_other_mlps_need_their_activation_stated(source, scores, refusal, activation):
    model, tokenizer = tiny_llama(source)
    head = nn.Sequential(nn.Linear(64, 32), activation(), nn.Linear(32, 1))
    change_weights(source, lambda weights: weights | named("reward_head", head))
    assert "--head-activation" in refusal()
    assert scores("--head-activation", activation.__name__) == expected(model, tokenizer, head)


def test_reward_token_and_bos(source, scores):
    model, tokenizer = tiny_llama(source, CLASSIFIER, num_labels=1)
    token, bos = tokenizer.convert_tokens_to_ids(["<|reward|>", "<s>"])
    given = scores("--reward-token", "<|reward|>", "--bos", "add")
    assert given == expected(model, tokenizer, model.score, [bos], [token])
    change_config(source, reward_token_id=token)
    assert scores() == expected(model, tokenizer, model.score, [], [token])


def test_several_outputs_are_stored_and_combined_by_the_recipe(
    source, scores, rmtui, sql, write_rows, tmp_path
):
    model, tokenizer = tiny_llama(source, CLASSIFIER, id2label={0: "help", 1: "truth", 2: "length"})
    recipe = tmp_path / "mix.toml"
    recipe.write_text('kind = "head"\nabsolute = true\nweights = { help = 1, length = -0.5 }')
    weights = torch.tensor([1, 0, -0.5])
    found = scores("--recipe", recipe)
    assert found == expected(model, tokenizer, lambda hidden: model.score(hidden) @ weights, at=-2)
    truth = [row["t"] for row in sql("SELECT outputs[2] AS t FROM scores ORDER BY position")]
    assert truth == expected(model, tokenizer, lambda hidden: model.score(hidden)[1], at=-2)
    means = rmtui("report", "latest", "--json").json["mean_scores"]
    assert means["all"] == pytest.approx(sum(found) / 2)
    data = write_rows([{"prompt": "p", "chosen": "a", "rejected": "b"}])
    bare = rmtui("run", data, "--model", tmp_path / "m", "--recipe", "head")
    assert (bare.code, "help, truth, length" in bare.err) == (2, True)


def test_a_gated_head_weighs_its_objectives_by_the_prompt(source, scores, rmtui, sql, tmp_path):
    model, tokenizer = tiny_llama(source, CLASSIFIER)
    regression, transform = nn.Linear(64, 19, bias=False), torch.randn(19, 19)
    gate = nn.ModuleList([nn.Linear(64, 32), nn.Linear(32, 32), nn.Linear(32, 19)])
    head = named("regression_layer", regression) | named("gating.layers", gate)
    head |= {"reward_transform_matrix": transform, "gating.logit_scale": torch.tensor([1.5])}
    change_weights(source, lambda w: {k: v for k, v in w.items() if "score" not in k} | head)
    change_config(
        source,
        architectures=["LlamaForRewardModelWithGating"],
        auto_map={"AutoModelForSequenceClassification": "absent.LlamaForRewardModelWithGating"},
        gating_temperature=0.05,
    )
    prompt = chat_ids(tokenizer, TURNS)  # which ends in the token that closes the last question
    state = model.model(torch.tensor([prompt])).last_hidden_state[0, -1]
    shares = 1.5 * (gate[2](gate[1](gate[0](state).relu()).relu()) / 0.05).softmax(-1)
    found = scores("--quant", "f32")
    assert found == expected(model, tokenizer, lambda h: regression(h) @ transform @ shares)
    verbosity = [row["v"] for row in sql("SELECT outputs[6] AS v FROM scores ORDER BY position")]
    assert verbosity == expected(model, tokenizer, lambda hidden: regression(hidden)[4])
    verified = rmtui("verify", tmp_path / "m", "--limit", 2, "--json").json["bundles"][0]
    assert verified["scores"]["worst_error"] < 0.01
    (recipe := tmp_path / "one.toml").write_text(
        'kind = "head"\nweights = { helpsteer-verbosity = 1 }'
    )
    assert scores("--quant", "f32", "--recipe", recipe) == pytest.approx(verbosity)


class Adapted(nn.Module):
    """LoRA as it runs in training: beside the weight, not merged into it."""

    def __init__(self, base, scale, dora):
        super().__init__()
        self.base, self.scale = base, scale
        self.lora_A = nn.Linear(base.in_features, 4, bias=False)
        self.lora_B = nn.Linear(4, base.out_features, bias=False)
        self.lora_magnitude_vector = (
            nn.Parameter(torch.rand(base.out_features) + 0.5) if dora else None
        )

    def forward(self, x):
        output = self.base(x) + self.scale * self.lora_B(self.lora_A(x))
        if self.lora_magnitude_vector is None:
            return output
        whole = self.base.weight + self.scale * self.lora_B.weight @ self.lora_A.weight
        return output * self.lora_magnitude_vector / whole.norm(dim=1)


def save_adapter(folder, tensors, **config):
    folder.mkdir(exist_ok=True)
    renamed = {f"base_model.model.{name}": value for name, value in tensors.items()}
    save_file(renamed, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "task_type": "SEQ_CLS", "r": 4, "lora_alpha": 8, **config}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize(
    ("config", "scales"),
    [
        ({}, (2, 2)),
        ({"use_rslora": True, "alpha_pattern": {"v_proj": 2}}, (4, 1)),
        ({"use_dora": True}, (2, 2)),
    ],
)
def test_adapter_is_merged_and_keeps_its_head(source, scores, refusal, tmp_path, config, scales):
    model, tokenizer = tiny_llama(source)
    for layer in model.model.layers:
        for name, scale in zip(("q_proj", "v_proj"), scales, strict=True):
            adapted = Adapted(getattr(layer.self_attn, name), scale, "use_dora" in config)
            setattr(layer.self_attn, name, adapted)
    lora = {name: value for name, value in model.state_dict().items() if "lora_" in name}
    adapter = save_adapter(tmp_path / "adapter", lora, **config)
    assert "should hold a reward head" in refusal("--adapter", adapter)
    head = nn.Linear(64, 1, bias=False)
    save_adapter(adapter, lora | named("score", head), **config)
    assert scores("--adapter", adapter) == expected(model, tokenizer, head, at=-2)


def test_a_base_saved_in_4_bits_is_named_as_the_cause(source, refusal, tmp_path):
    tiny_llama(source)
    module = "model.layers.0.self_attn.q_proj"
    packed = {
        f"{module}.weight": torch.zeros(64 * 64 // 2, 1, dtype=torch.uint8),
        f"{module}.weight.absmax": torch.ones(64),
    }
    change_weights(source, lambda weights: weights | packed)
    change_config(source, quantization_config={"quant_method": "bitsandbytes"})
    lora = {
        f"{module}.lora_A.weight": torch.ones(4, 64),
        f"{module}.lora_B.weight": torch.ones(64, 4),
    }
    message = refusal("--adapter", adapter := save_adapter(tmp_path / "adapter", lora))
    assert "already quantised with bitsandbytes" in message
    assert f"--adapter {adapter}" in message


def test_adapter_of_another_model(source, refusal, tmp_path):
    tiny_llama(source)
    module = "model.layers.9.self_attn.q_proj"
    lora = {
        f"{module}.lora_A.weight": torch.ones(4, 64),
        f"{module}.lora_B.weight": torch.ones(64, 4),
    }
    assert "layers.9" in refusal("--adapter", save_adapter(tmp_path / "adapter", lora))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda w: {k: v for k, v in w.items() if k != "score.weight"},
            "should hold a reward head",
        ),
        (lambda w: w | {"router.weight": torch.ones(2, 64)}, "router.weight"),
        (lambda w: w | {"gating.layers.0.weight": torch.ones(2, 64)}, "not ArmoRM's layout"),
        (lambda w: w | {"score.weight": torch.zeros(1, 64)}, "all zeros"),
        (lambda w: w | {"score.weight": torch.ones(1, 32)}, "its input has 64"),
        (lambda w: w | {"v_head.weight": torch.ones(1, 64)}, "not one chain"),
    ],
)
def test_a_doubtful_head_is_refused(source, refusal, change, message):
    tiny_llama(source, CLASSIFIER, num_labels=1)
    change_weights(source, change)
    assert message in refusal()


def test_weight_files_that_would_go_unused_are_refused(source, refusal, scores):
    model, tokenizer = tiny_llama(source)
    head = nn.Linear(64, 1)
    for name in ("regression_layer.pt", "gating_layer.pt", "optimizer.pt", "training_args.bin"):
        torch.save(head.state_dict(), source / name)
    assert "leave out: gating_layer.pt, regression_layer.pt." in refusal()
    given = "--head", source / "regression_layer.pt"
    assert "leave out: gating_layer.pt." in refusal(*given)
    (source / "gating_layer.pt").unlink()
    assert scores(*given) == expected(model, tokenizer, head)


def test_a_bare_backbone_is_no_judge(source, refusal):
    tiny_llama(source, transformers.LlamaModel, tie_word_embeddings=True)
    assert "a bare LlamaModel" in refusal()


def test_a_pickle_is_never_run(source, refusal, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    tiny_llama(source)
    torch.save({"v_head.summary.weight": MakesFolder()}, source / "value_head.bin")
    assert "which is not a tensor" in refusal()
    assert not (tmp_path / "ran").exists()


def test_running_a_head_model_as_a_judge(source, rmtui, write_rows, tmp_path):
    data = write_rows([{"prompt": "p", "chosen": "a", "rejected": "b"}])
    tiny_llama(source)
    save_file(named("v_head.summary", nn.Linear(64, 1)), source / "value_head.safetensors")
    rmtui("export", source, "--out", tmp_path / "both")
    outcome = rmtui("run", data, "--model", tmp_path / "both", "--as", "judge")
    assert (outcome.code, "has a reward head" in outcome.err) == (0, True)
    tiny_llama(tmp_path / "classifier", CLASSIFIER, num_labels=1)
    rmtui("export", tmp_path / "classifier", "--out", tmp_path / "head")
    outcome = rmtui("run", data, "--model", tmp_path / "head", "--as", "judge")
    assert (outcome.code, "--as head" in outcome.err) == (2, True)
