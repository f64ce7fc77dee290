"""What runs a model: the protocol, and what each back end can do. Nothing here loads one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import NoReturn, Protocol, TypeVar

from rmtui.bundle import Bundle
from rmtui.errors import InputError
from rmtui.kernels.devices import Device
from rmtui.kernels.requests import Counters, Failure

_Request = TypeVar("_Request", contravariant=True)
_Output = TypeVar("_Output", covariant=True)


@dataclass(frozen=True)
class Capabilities:
    """They are known without starting the back end, so that a refusal comes at once."""

    model: str
    """What a refusal calls its models."""
    hidden_states: bool = False
    """It gives them at any token, for steps and for training a head."""
    activations: bool = False
    """It shows the inputs of its matrices, for calibration."""
    classifier: bool = False
    """It runs a sequence classifier whole, with the model's own pooling and head."""
    two_towers: bool = False
    """It embeds an image and a text apart, and reads no conversation."""
    float32: bool = False
    """It always computes in float32, with no 16-bit cache."""


_CAPABILITIES = {
    "gguf": Capabilities("a GGUF model", hidden_states=True, activations=True),
    "onnx": Capabilities("a whole ONNX model", classifier=True, float32=True),
    "two-tower": Capabilities("a two-tower model", two_towers=True, float32=True),
    "server": Capabilities("a server"),
}


def capabilities(bundle: Bundle) -> Capabilities:
    return _CAPABILITIES[bundle.manifest.engine]


@dataclass(frozen=True)
class RunEstimate:
    """The work, time and memory that a run would take."""

    work: Counters
    host_bytes: int = 0
    gpu_bytes: int = 0
    warning: str | None = None
    advice: str | None = None

    def then(self, other: RunEstimate) -> RunEstimate:
        """With another model that takes turns in memory."""
        return RunEstimate(
            Counters(*map(sum, zip(astuple(self.work), astuple(other.work), strict=True))),
            max(self.host_bytes, other.host_bytes),
            max(self.gpu_bytes, other.gpu_bytes),
            self.warning or other.warning,
            self.advice or other.advice,
        )


def refuse_estimate() -> NoReturn:
    raise InputError("A server counts tokens only as it answers. Try a run with --limit 20.")


class Backend(Protocol[_Request, _Output]):
    device: Device
    counters: Counters
    versions: str
    """Of the software that computes. They are part of a scorer's identity."""

    def run(self, requests: Sequence[_Request]) -> Iterator[tuple[int, _Output | Failure] | str]:
        """Yields (index of a request, its output) as each one completes, and warnings."""

    def prefetch(self, requests: Sequence[_Request]) -> None:
        """These will be run next. Any thread may call this, also while `run` is at work."""

    def count(self, requests: Sequence[_Request]) -> None:
        """Adds one batch to the estimate, without running it."""

    def estimate(self) -> RunEstimate:
        """What all the counted batches would take."""

    def unload(self) -> None:
        """Frees what memory it can, until the next `run`."""
