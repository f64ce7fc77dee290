"""The inputs of a model's matrices, kept on disk between the pass that reads them and their use.

Their second moments would not fit in memory together, and a pass for every few layers would run
a large model many times over. Write and read them in a worker.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType

from rmtui.exporters.blocks import quantise_rows, widened
from rmtui.kernels.requests import Floats


@dataclass(frozen=True)
class MatrixInputs:
    """What `readers` were all multiplied by: `count` tokens of `width` channels."""

    readers: tuple[str, ...]
    path: Path
    width: int
    count: int

    @property
    def size(self) -> int:
        """In bytes. The file may go on, with what an interrupted pass wrote."""
        return 2 * self.width * self.count

    def chunks(self, tokens: int = 1024) -> Iterator[Floats]:
        size = 2 * self.width
        with self.path.open("rb") as file:
            for start in range(0, self.count, tokens):
                stored = np.fromfile(file, np.uint8, min(tokens, self.count - start) * size)
                yield widened(stored.reshape(-1, size), GGMLQuantizationType.F16)

    def power(self) -> Floats:
        """Each channel's mean square."""
        sums = [np.einsum("ij,ij->j", rows, rows) for rows in self.chunks()]
        return np.asarray(np.sum(sums, axis=0) / self.count, np.float32)


class Recording:
    """Goes on from `begun`, which an earlier recording's `inputs` gave."""

    def __init__(self, folder: Path, begun: Sequence[MatrixInputs] = ()) -> None:
        self._folder = folder
        self._inputs = {inputs.readers[0]: inputs for inputs in begun}

    def add(self, matrix: str, rows: Floats) -> None:
        """Every token gets the same norm, or the first one's huge activations would decide all."""
        sizes = np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1])
        sound = np.isfinite(sizes) & (sizes > 0)
        if not sound.any():
            return
        rows = rows[sound]
        rows /= sizes[sound, None]
        # Numbered, since a tensor's name is whatever its file says.
        path = self._folder / f"{len(self._inputs)}.inputs"
        old = self._inputs.get(matrix, MatrixInputs((matrix,), path, rows.shape[1], 0))
        with old.path.open("ab") as file:
            file.truncate(old.size)
            file.write(quantise_rows(rows, GGMLQuantizationType.F16, np.ones(old.width, "f")).data)
        self._inputs[matrix] = replace(old, count=old.count + len(rows))

    def inputs(self, first_readers: Mapping[str, str]) -> list[MatrixInputs]:
        """In the order in which the model computes them."""
        found = []
        for matrix in filter(self._inputs.__contains__, first_readers):
            readers = tuple(name for name, first in first_readers.items() if first == matrix)
            found.append(replace(self._inputs[matrix], readers=readers))
        return found
