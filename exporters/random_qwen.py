"""Qwen2.5-VL checkpoints with random weights."""

from collections.abc import Sequence
from pathlib import Path

from rmtui.exporters.random_model import (
    TEMPLATE,
    Shapes,
    Size,
    Stack,
    attention_shapes,
    each_layer,
    gated_mlp_shapes,
    random_tokenizer,
    tensors_of,
    text_config,
    write_settings,
    write_weights,
)

TEXT = Stack(layers=2, width=256, inner=256, heads=2)
"""As narrow as the k-quants allow, with the real models' size of head."""
_TOWER = Stack(32, 1280, 3420, 16)
SIZES = {
    "tiny-qwen": Size(TEXT, 1, Stack(2, 160, 128, 2), 224, 14, 2),
    "3b": Size(Stack(36, 2048, 11008, 16), 2, _TOWER, 3584, 14, 2, 151936, tied=True),
    "7b": Size(Stack(28, 3584, 18944, 28), 4, _TOWER, 3584, 14, 2, 152064),
}
"""But for the first, those of the published models. An image has at most one tile's pixels."""
_IMAGE = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")


def _shapes(size: Size, vocabulary: int) -> Shapes:
    width, seen = size.text.width, size.tower.width
    merged = seen * size.shuffle**2
    layer = gated_mlp_shapes(size.text) | attention_shapes(size)
    block = gated_mlp_shapes(size.tower) | {"norm1": (seen,), "norm2": (seen,)}
    block |= {"attn.qkv": (3 * seen, seen), "attn.proj": (seen, seen)}
    modules: Shapes = {
        **({} if size.tied else {"lm_head": (vocabulary, width)}),
        "model.embed_tokens": (vocabulary, width),
        "model.norm": (width,),
        "visual.patch_embed.proj": (seen, 3, 2, size.patch, size.patch),
        "visual.merger.ln_q": (seen,),
        "visual.merger.mlp.0": (merged, merged),
        "visual.merger.mlp.2": (width, merged),
        **each_layer("model.layers", size.text, layer),
        **each_layer("visual.blocks", size.tower, block),
    }

    def has_bias(name: str) -> bool:
        in_tower = name.startswith("visual") and len(modules[name]) == 2
        return in_tower or name.endswith(("q_proj", "k_proj", "v_proj"))

    return tensors_of(modules, has_bias)


def write_random_qwen(
    folder: Path, seed: int = 0, size: Size = SIZES["tiny-qwen"], corpus: Sequence[str] = ()
) -> Path:
    tokenizer = random_tokenizer(["<|im_start|>", "<end_of_utterance>", *_IMAGE], corpus)
    vocabulary, tower = max(size.vocabulary, tokenizer.get_vocab_size()), size.tower
    period = min(8, tower.layers)
    marks = ("vision_start_token_id", "image_token_id", "vision_end_token_id")
    config = {
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        **text_config(size, vocabulary, "qwen2_5_vl"),
        **dict(zip(marks, map(tokenizer.token_to_id, _IMAGE), strict=True)),
        "bos_token_id": tokenizer.token_to_id("<|im_start|>"),
        "eos_token_id": tokenizer.token_to_id("<end_of_utterance>"),
        "tie_word_embeddings": size.tied,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6 if size.vocabulary else 1e3,
        "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
        "vision_config": {
            "depth": tower.layers,
            "hidden_size": tower.width,
            "intermediate_size": tower.inner,
            "num_heads": tower.heads,
            "out_hidden_size": size.text.width,
            "fullatt_block_indexes": list(range(period - 1, tower.layers, period)),
        },
    }
    images = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "min_pixels": 4 * (size.patch * size.shuffle) ** 2,
        "max_pixels": size.tile**2,
    }
    template = TEMPLATE.replace("<image>", "".join(_IMAGE))
    write_settings(folder, tokenizer, template, {"config": config, "preprocessor_config": images})
    write_weights(folder, size, _shapes(size, vocabulary), seed)
    return folder
