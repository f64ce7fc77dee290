"""Loads a checkpoint in torch on the training device, and makes, saves and loads its adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import psutil
import safetensors.torch
import torch
import transformers

from rmtui.errors import InputError
from rmtui.events import Note
from rmtui.kernels.devices import parse_device, thread_count
from rmtui.kernels.drivers import likely_gpu
from rmtui.kernels.memory import peak_bytes
from rmtui.models.verify.source_model import load_checkpoint

_OTHER_TORCH = "https://pytorch.org/get-started/locally names the build of torch for your GPU."
_OPTIMIZER = "optimizer.pt"


@dataclass(frozen=True)
class TorchDevice:
    name: str
    """As torch knows it: cpu, mps or cuda:N."""
    description: str
    bfloat16: bool
    """Its hardware multiplies in bfloat16."""

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]

    @property
    def weights(self) -> Any:
        """The frozen weights' type."""
        return torch.bfloat16 if self.bfloat16 else torch.float32

    def autocast(self) -> Any:
        return torch.autocast(self.kind, torch.bfloat16, enabled=self.bfloat16)

    def free_bytes(self) -> int:
        if self.kind == "cuda":
            return int(torch.cuda.mem_get_info(self.name)[0])
        return psutil.virtual_memory().available

    def peak_bytes(self) -> int:
        if self.kind == "cuda":
            return int(torch.cuda.max_memory_reserved(self.name))
        return int(torch.mps.driver_allocated_memory()) if self.kind == "mps" else peak_bytes()

    def __str__(self) -> str:
        return f"{self.description}, in {'bfloat16' if self.bfloat16 else 'float32'}"


def _cpu() -> TorchDevice:
    found = torch.cpu.get_capabilities()
    native = bool(found.get("avx512_bf16") or found.get("amx_bf16"))
    return TorchDevice("cpu", "cpu", native)


def _gpu(kind: str, index: int | None) -> TorchDevice | None:
    if kind in ("auto", "cuda") and (index or 0) < torch.cuda.device_count():
        if index is None:
            cards = range(torch.cuda.device_count())
            index = max(cards, key=lambda card: torch.cuda.mem_get_info(card)[0])
        torch.cuda.set_device(index)
        description = f"cuda:{index} ({torch.cuda.get_device_name(index)})"
        return TorchDevice(f"cuda:{index}", description, torch.cuda.is_bf16_supported(False))
    if kind in ("auto", "metal") and not index and torch.backends.mps.is_available():
        return TorchDevice("mps", "metal", torch.backends.mps.is_macos_or_newer(14, 0))
    return None


def choose_torch_device(asked: str) -> tuple[TorchDevice, Note]:
    """The device for `--device asked`, and a line saying so. A missing one is an error."""
    torch.set_num_threads(thread_count())
    kind, index = parse_device(asked)
    if kind == "vulkan":
        raise InputError("torch cannot train on Vulkan. Give --device cuda, metal or cpu.")
    if device := _cpu() if kind == "cpu" else _gpu(kind, index):
        why = "chosen automatically" if kind == "auto" else "as asked"
        return device, Note(f"Training on {device}, {why}.")
    if kind != "auto":
        raise InputError(
            f"--device {asked} was asked for, but torch {torch.__version__} finds none. "
            f"{_OTHER_TORCH} Or train with --device cpu."
        )
    unused = f" This machine seems to have one: {_OTHER_TORCH}" if likely_gpu() else ""
    words = f"Training on {_cpu()}, because torch {torch.__version__} finds no GPU.{unused}"
    return _cpu(), Note(words, warning=True)


def load_config(folder: Path) -> Any:
    """The language model's configuration."""
    with _loading(folder):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return config.get_text_config()


def load_model(folder: Path, device: TorchDevice) -> tuple[Any, dict[str, Any]]:
    """The model on the device, and the tensors of its reward head if it has one."""
    with _loading(folder):
        return load_checkpoint(folder, dtype=device.weights, device_map=device.name)


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"transformers cannot load {folder}: {reason}\nUpgrade transformers, or give another "
            "checkpoint. Code that comes with a checkpoint is never run."
        ) from error


def add_adapter(model: Any, rank: int, frozen: float = 0) -> tuple[Any, list[Any]]:
    """PEFT's model and its weights: on the language model's layers after the share `frozen`.

    There is no dropout, so a training that resumes takes the steps that it would have taken.
    """
    decoder = model.get_decoder()
    adapted = set(
        (decoder.layers[int(frozen * len(decoder.layers)) :] if frozen else decoder).modules()
    )
    linear = [
        name
        for name, module in model.named_modules()
        if module in adapted and isinstance(module, torch.nn.Linear)
    ]
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=linear)
    wrapped = peft.get_peft_model(model, config).eval()
    return wrapped, [weights for weights in wrapped.parameters() if weights.requires_grad]


def make_optimizer(parameters: list[Any], rate: float) -> Any:
    return torch.optim.AdamW(parameters, rate, weight_decay=0)


def save_adapter(folder: Path, model: Any, optimizer: Any | None) -> None:
    """In PEFT's format, which `export` takes. Only a checkpoint with its optimiser can resume."""
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # an empty model card
    if optimizer:
        torch.save(optimizer.state_dict(), folder / _OPTIMIZER)


def load_adapter(folder: Path, model: Any, optimizer: Any) -> None:
    weights = safetensors.torch.load_file(folder / "adapter_model.safetensors")
    peft.set_peft_model_state_dict(model, weights)
    moments = torch.load(folder / _OPTIMIZER, "cpu")["state"]
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
