"""What the user says of some data files, and how they were read as a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict

from rmtui.errors import LayoutError

Role = Literal[
    "prompt", "system", "tools", "images", "responses", "response_images", "label", "id", "subset"
]


COLUMN_KINDS = ("response_images", "message_cells")
"""Fields of `--column` that say what some columns hold, and take nothing from them."""


def as_arguments(flag: str, mapping: Mapping[Any, str]) -> list[str]:
    return [word for key, value in mapping.items() for word in (flag, f"{key}={value}")]


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    """For a format's field, the file's column."""
    labels: Mapping[Any, str] = field(default_factory=dict)
    """For a value of the label column, its meaning."""
    format: str | None = None
    """Without it, each file's first row decides."""
    image_root: Path | None = None
    encoding: str | None = None

    def arguments(self) -> list[str]:
        """As the command line takes them."""
        single = {"format": self.format, "image-root": self.image_root, "encoding": self.encoding}
        words = as_arguments("--column", self.columns) + as_arguments("--label", self.labels)
        for flag, value in single.items():
            words += [f"--{flag}", str(value)] if value else []
        return words


class ReadingPlan(TypedDict):
    """A run stores it as JSON, so these keys never change."""

    format: str
    files: list[str]
    columns: dict[Role, list[str]]
    labels: dict[str, str]
    """What each value of the label column was taken to mean."""
    image_root: str | None
    encoding: str | None
    options: list[str]
    """`--column`, `--label` and `--format`, as they were given."""
    notes: list[str]


class PlanError(LayoutError):
    """No row can be trusted until the user changes an option, so it stops even `score`.

    Each of `choices` is a condition in words, and the values of `--column` for it.
    """

    def __init__(self, problem: str, choices: Sequence[tuple[str, Mapping[str, str]]] = ()) -> None:
        readings = [(words, as_arguments("--column", columns)) for words, columns in choices]
        super().__init__(problem, (), readings)
        self.choices = choices
