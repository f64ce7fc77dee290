"""What the training worker is given and what it returns. Nothing here imports torch."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from rmtui.errors import EngineError
from rmtui.items import Item, Result
from rmtui.kernels.memory import gigabytes
from rmtui.pages.model import Page, Section
from rmtui.pages.wording import counted, megabytes
from rmtui.scorers.spec import Setup

FROZEN_SHARE = 1 / 3
"""Of the language model's layers, the first ones. A step then need not go back through them."""


class NotFiniteError(EngineError):
    """The loss or the gradient is NaN or infinite. The message says which, and on which rows."""


@dataclass(frozen=True)
class LoraOptions:
    """All that decides the adapter's weights, beside the model, its recipe and the items."""

    epochs: int | None = None
    """None takes more of them for little data."""
    rank: int = 16
    batch_size: int = 4
    learning_rate: float | None = None
    """None scales it by the model's hidden size."""
    critique_column: str | None = None
    seed: int = 0


@dataclass(frozen=True)
class TrainingJob:
    """`source` is the checkpoint, and `setup` scores with its untrained bundle."""

    source: Path
    setup: Setup
    items: Sequence[Item]
    options: LoraOptions


@dataclass(frozen=True)
class ItemCheck:
    """Whether an item can be trained on, and which of its parts the chat template leaves out."""

    result: Result
    has_critique: bool = False
    omitted: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Estimate:
    """Measured on the longest example and on one batch. Times cover the remaining steps."""

    device: str
    comparisons: int
    epochs: int
    steps: int
    learning_rate: float
    tokens: int
    training_seconds: float
    tiles_to_encode: int
    encoding_seconds: float
    disk_bytes: int
    memory_bytes: int
    recomputes: bool
    """Activations are computed again in the backward pass, to save memory."""
    longest: Mapping[str, int]
    """The `row` of the longest example, and its `tokens`."""

    def sentences(self) -> list[str]:
        time = timedelta(seconds=round(self.training_seconds + self.encoding_seconds))
        found = [
            f"Training takes about {time} and {gigabytes(self.memory_bytes)} of memory on "
            f"{self.device}: {counted(self.steps, 'step')} over "
            f"{counted(self.comparisons, 'comparison')}, about {self.tokens:,} tokens in all. "
            "Scoring the result takes further time."
        ]
        if self.tiles_to_encode:
            found.append(
                f"Of that, {timedelta(seconds=round(self.encoding_seconds))} is for encoding "
                f"{counted(self.tiles_to_encode, 'image tile')} once, into "
                f"{megabytes(self.disk_bytes)} of cache."
            )
        if self.recomputes:
            found.append(
                "To fit in memory, activations are computed twice. The longest item is row "
                "{row}, with {tokens:,} tokens.".format_map(self.longest)
            )
        return found

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def page(self) -> Page:
        return Page("Dry run", "Nothing was trained.", [Section("", self.sentences())])
