"""Refuses a checkpoint whose weights the export could not use whole."""

import re

from rmtui.errors import InputError
from rmtui.exporters.checkpoint import Checkpoint
from rmtui.exporters.options import ExportOptions

_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
# The model in any format, the parts that export finds by itself, and a trainer's state.
_EXPLAINED = re.compile(
    r"((pytorch_|adapter_|openvino_)?model|consolidated)(_fsdp)?([-.].*)?\.\w+"
    r"|value_head\.(safetensors|bin)|openvino_.*"
    r"|.*(optim|sched|scaler|sampler|dataloader|rng_state|random_state|training_args).*"
)
# What bitsandbytes, GPTQ, AWQ, FP8 and compressed-tensors keep beside a rounded matrix.
_QUANTISED = re.compile(r"\.(absmax|quant_state\.\w+|SCB|qweight|weight_scale\w*|weight_packed)$")


def check_weights(checkpoint: Checkpoint, options: ExportOptions) -> None:
    _check_unquantised(checkpoint, options)
    _check_all_used(checkpoint, options)


def _check_unquantised(checkpoint: Checkpoint, options: ExportOptions) -> None:
    if not any(map(_QUANTISED.search, checkpoint.tensors)):
        return
    method = (checkpoint.config.get("quantization_config") or {}).get("quant_method")
    adapter = f", with --adapter {options.adapter}" if options.adapter else ""
    raise InputError(
        f"{checkpoint.folder} is already quantised{f' with {method}' if method else ''}, and "
        "export reads only float16, bfloat16 and float32. Give the model that it was quantised "
        f"from as SOURCE{adapter}. To keep the rounded values, give a copy saved after "
        "transformers' `dequantize` instead."
    )


def _check_all_used(checkpoint: Checkpoint, options: ExportOptions) -> None:
    used = {path.resolve() for path in (*checkpoint.sources, options.head) if path}
    for folder in filter(None, (checkpoint.folder, options.adapter)):
        unused = sorted(
            path.name
            for path in folder.glob("[!.]*")
            if path.suffix in _SUFFIXES
            and not (path.resolve() in used or _EXPLAINED.fullmatch(path.name))
        )
        if unused:
            raise InputError(
                f"{folder} holds weights that the export would leave out: {', '.join(unused[:8])}. "
                "If they are a head of linear layers, give its file as --head. If they are no "
                "part of the model, move them out of the folder. Otherwise evaluate the model "
                "with its own code, and give the scores to `rmtui import`."
            )
