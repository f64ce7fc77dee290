"""Recognises how a checkpoint's trainer read its reward head."""

from collections.abc import Mapping
from typing import Any

from rmtui.exporters.checkpoint import Checkpoint, has_tokenizer, read_json


def trained_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """OpenRLHF saves its settings in a config.json, beside an adapter too."""
    return checkpoint.config | checkpoint.json("config.json")


def trained_reading(checkpoint: Checkpoint, tokens: Mapping[str, int]) -> dict[str, Any]:
    """`read_at` and `padding`, for the manifest's head."""
    config, overlay = trained_config(checkpoint), checkpoint.overlay
    adapter = read_json(overlay / "adapter_config.json") if overlay else {}
    wrapped = (adapter.get("auto_mapping") or {}).get("base_model_class", "")
    padding = (config.get("text_config") or config).get("pad_token_id")
    if adapter.get("task_type") == "SEQ_CLS" or _is_classifier(wrapped):
        # The trainer set the model's padding token, which PEFT does not save, from its tokenizer.
        if overlay and has_tokenizer(overlay):
            padding = tokens.get(checkpoint.special_tokens.get("pad_token", ""), padding)
    elif config.keys() & {"value_head_prefix", "normalize_reward"}:
        return {"read_at": "eos"}
    elif not any(map(_is_classifier, config.get("architectures") or ())):
        padding = None
    if padding is None:
        return {"read_at": "last"}
    return {"read_at": "before-padding", "padding": padding}


def _is_classifier(name: str) -> bool:
    return name.endswith("ForSequenceClassification")
