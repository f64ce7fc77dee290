"""What the user can ask of an export."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rmtui.bundle import BosPolicy
from rmtui.errors import InputError


@dataclass(frozen=True)
class ExportOptions:
    quant: str | None = None
    """None keeps the precision: f16 from a checkpoint, and an adopted GGUF's own."""
    to: Literal["gguf", "onnx"] | None = None
    """None is onnx for an encoder, and gguf for any other model."""
    head: Path | None = None
    head_activation: Literal["relu", "gelu", "silu", "tanh"] | None = None
    reward_token: str | None = None
    adapter: Path | None = None
    recipe: Path | None = None
    """Kept in the bundle, as the default of its runs."""
    projector: Path | None = None
    llama_cpp_images: bool = False
    """Accepts a projector of a family for which rmtui has no layout."""
    chat_template: Path | None = None
    bos: BosPolicy = "template"
    overwrite: bool = False

    def template(self, own: str | None) -> str | None:
        """The template given with --chat-template, else the model's own."""
        if self.chat_template is None:
            return own
        try:
            return self.chat_template.read_text("utf-8-sig")
        except UnicodeError as error:
            raise InputError(f"{self.chat_template} is not UTF-8 text. Save it so.") from error
