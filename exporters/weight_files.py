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


def check_weights(checkpoint: Checkpoint, options: ExportOptions) -> None:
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
