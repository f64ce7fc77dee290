"""A tiny Qwen2.5-VL checkpoint with random weights, and the real models' sizes of head."""

from pathlib import Path

import numpy as np

from rmtui.exporters.random_model import (
    TEMPLATE,
    Stack,
    random_tokenizer,
    random_weight,
    stack_config,
    write_checkpoint,
)

TEXT = Stack(layers=2, width=256, inner=256, heads=2)
"""As narrow as the k-quants allow."""
_TOWER = Stack(layers=2, width=160, inner=128, heads=2)
_PATCH, _MERGED = 14, 4
_IMAGE = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")


def _mlp(stack: Stack) -> dict[str, tuple[int, ...]]:
    rising = dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (stack.inner, stack.width))
    return {**rising, "mlp.down_proj": (stack.width, stack.inner)}


def _shapes(vocabulary: int) -> dict[str, tuple[int, ...]]:
    width, seen, head = TEXT.width, _TOWER.width, TEXT.width // TEXT.heads
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(["lm_head", "model.embed_tokens"], (vocabulary, width)),
        "model.norm": (width,),
        "visual.patch_embed.proj": (seen, 3, 2, _PATCH, _PATCH),
        "visual.merger.ln_q": (seen,),
        "visual.merger.mlp.0": (_MERGED * seen, _MERGED * seen),
        "visual.merger.mlp.2": (width, _MERGED * seen),
    }
    layer = _mlp(TEXT) | {
        **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,)),
        **dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (width, width)),
        **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (head, width)),
    }
    block = _mlp(_TOWER) | {"norm1": (seen,), "norm2": (seen,)}
    block |= {"attn.qkv": (3 * seen, seen), "attn.proj": (seen, seen)}
    for index in range(TEXT.layers):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    for index in range(_TOWER.layers):
        shapes |= {f"visual.blocks.{index}.{name}": shape for name, shape in block.items()}
    return shapes


def write_random_qwen(folder: Path) -> Path:
    tokenizer = random_tokenizer(["<|im_start|>", "<end_of_utterance>", *_IMAGE])
    random, weights = np.random.default_rng(0), {}
    for name, shape in _shapes(tokenizer.get_vocab_size()).items():
        weights[f"{name}.weight"] = random_weight(random, shape)
        in_tower = name.startswith("visual") and len(shape) == 2
        if in_tower or name.endswith(("q_proj", "k_proj", "v_proj")):
            weights[f"{name}.bias"] = random.standard_normal(shape[0], dtype=np.float32) / 10
    config = {
        "model_type": "qwen2_5_vl",
        **stack_config(TEXT),
        "vocab_size": tokenizer.get_vocab_size(),
        "num_key_value_heads": 1,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e3,
        "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
        "vision_config": {
            "depth": _TOWER.layers,
            "num_heads": _TOWER.heads,
            "fullatt_block_indexes": [1],
        },
    }
    images = {
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "min_pixels": 4 * _MERGED * _PATCH**2,
        "max_pixels": 64 * _MERGED * _PATCH**2,
    }
    files = {"config": config, "preprocessor_config": images}
    template = TEMPLATE.replace("<image>", "".join(_IMAGE))
    return write_checkpoint(folder, weights, tokenizer, template, files)
