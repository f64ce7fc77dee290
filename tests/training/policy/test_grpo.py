"""A policy's step against TRL's GRPO, and its responses against transformers' own forward pass."""

import copy

import datasets
import pytest
import torch
import transformers
import trl
from tiny_families import FAMILIES, write_checkpoint

from rmtui.kernels.requests import Request
from rmtui.training.policy.model import PolicyModel, _draw
from rmtui.training.policy.plan import PolicyConfig
from rmtui.training.policy.trainer import PolicyTrainer
from rmtui.training.torch_models import TorchDevice

CPU = TorchDevice("cpu", "cpu", bfloat16=False)
CHATS = [[{"role": "user", "content": text}] for text in ("Say a.", "Say much more than that.")]
REWARDS = [0.0, 1.0, 5.0, 2.0, -1.0, 2.5]
TINY = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3}


@pytest.mark.parametrize("penalty", [0.0, 0.5])
def test_the_gradient_is_that_of_trl(penalty, tmp_path, monkeypatch):
    monkeypatch.setattr("rmtui.training.torch_models._cpu", lambda: CPU)
    source = write_checkpoint(tmp_path / "qwen3", FAMILIES["qwen3"])
    own = PolicyTrainer(source, "cpu", PolicyConfig(n=3, kl_penalty=penalty))
    for weights in own._parameters:
        weights.data.normal_(std=0.02)
    theirs, seen = copy.deepcopy(own._adapted), {}

    def reward(prompts, completion_ids, **_):
        seen.update(prompts=prompts, responses=completion_ids)
        return REWARDS

    class Watch(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            seen["gradient"] = [p.grad.clone() for p in theirs.parameters() if p.requires_grad]

    settings = {"use_cpu": True, "bf16": False, "activation_checkpointing": False}
    settings |= {"max_steps": 1, "num_generations": 3, "per_device_train_batch_size": 6}
    settings |= {"max_completion_length": 5, "beta": penalty, "report_to": "none"}
    data = datasets.Dataset.from_dict({"prompt": CHATS})
    arguments = trl.GRPOConfig(str(tmp_path), save_strategy="no", **settings)
    trainer = trl.GRPOTrainer(
        theirs, reward, arguments, data, processing_class=own._tokenizer, callbacks=[Watch()]
    )
    if "ref" in theirs.peft_config:  # TRL takes a given adapter for the first policy
        theirs.delete_adapter("ref")
    trainer.train()

    monkeypatch.setattr(own._policy, "draw", lambda *_: list(map(tuple, seen["responses"])))
    own.generate(seen["prompts"][::3], 0)
    own.update(REWARDS)
    found = torch.cat([p.grad.flatten() for p in own._parameters])
    expected = torch.cat([gradient.flatten() for gradient in seen["gradient"]])
    assert (found - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(
    ("family", "more"),
    [
        ("llama", {}),
        ("gemma2", {"sliding_window": 3, "head_dim": 16}),
        ("granite", {"logits_scaling": 0.3}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
        ("qwen3_5_text", {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16}),
    ],
)
def test_shared_prompts_give_the_logits_of_separate_ones(family, more, monkeypatch):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **TINY, **more)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    policy, used = PolicyModel(model, CPU), []

    def drawing(logits):
        used.append(list(logits))
        return _draw(logits)

    monkeypatch.setattr("rmtui.training.policy.model._draw", drawing)
    prompts = [(5, 6, 7, 8, 9)] * 4 + [(5, 3)] * 4
    with torch.no_grad():
        responses = policy.draw(prompts, range(16), 6)
    assert len(set(map(len, responses))) > 1
    requests, expected = [], []
    for prompt, response in zip(prompts, responses, strict=True):
        assert min(response[:-1], default=16) >= 16 and (response[-1] < 16 or len(response) == 6)
        units = prompt + response[:-1]
        expected.append(model(torch.tensor([units])).logits[0, len(prompt) - 1 :])
        drawn_from = torch.stack([used[n].pop(0) for n in range(len(response))])
        torch.testing.assert_close(drawn_from, expected[-1], atol=1e-3, rtol=0)
        requests.append(Request(units, tuple(enumerate(response, len(prompt) - 1))))
    torch.testing.assert_close(policy.logits(requests), torch.cat(expected), atol=1e-3, rtol=0)


def test_tokens_are_drawn_by_their_probabilities():
    torch.manual_seed(0)
    chances = torch.tensor([0, 0.7, 0, 0.2, 0.1, 0])
    counts = torch.tensor(_draw(chances.log().expand(20_000, -1))).bincount(minlength=6)
    assert (counts / 20_000).tolist() == pytest.approx(chances.tolist(), abs=0.01)
    assert counts[[0, 2, 5]].sum() == 0
