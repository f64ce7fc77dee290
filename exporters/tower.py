"""The metadata that every projector file has."""

from collections.abc import Mapping
from typing import Any

from rmtui.errors import InputError
from rmtui.exporters.checkpoint import Checkpoint
from rmtui.exporters.decoder import require


def tower_metadata(
    checkpoint: Checkpoint, projector_type: str, vision: Mapping[str, Any]
) -> dict[str, Any]:
    processor = checkpoint.image_processor
    require(processor, do_resize=True, do_rescale=True, do_normalize=True, rescale_factor=1 / 255)
    square = vision["feed_forward_length"] == vision["embedding_length"]
    if square and projector_type != "qwen3vl_merger":
        # mtmd takes that for an old file whose two matrices are named the wrong way round.
        raise InputError(
            "llama.cpp computes a vision tower wrongly when its intermediate_size equals its "
            "hidden_size, as here. Evaluate this model with transformers, and use `rmtui import`."
        )
    colours = {name: [float(x) for x in processor[name]] for name in ("image_mean", "image_std")}
    return {
        "general.type": "mmproj",
        "clip.projector_type": projector_type,
        "clip.has_vision_encoder": True,
        **{f"clip.vision.{key}": value for key, value in {**vision, **colours}.items()},
    }
