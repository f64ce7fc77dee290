"""Ends a sequence at the token where a reward head is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from rmtui.kernels.requests import Unit


@dataclass(frozen=True)
class Ending:
    eos: str = ""
    """OpenRLHF cuts the text's final newlines, and adds this token if it is not there."""
    padding: int | None = None
    """A sequence classifier of transformers reads the last token that is not this one."""

    def closed(self, text: str) -> str:
        if not self.eos:
            return text
        text = text.rstrip("\n")
        return text if text.endswith(self.eos) else f"{text} {self.eos}"

    def length(self, units: Sequence[Unit]) -> int:
        """How many of them the model needs."""
        count = len(units)
        while count > 1 and units[count - 1] == self.padding:
            count -= 1
        return count
