"""Times `pack` and `unpack` at a tenth of a size and at the whole, and samples their memory.

    python benchmarks/packing.py [ITEMS]

There is one image of 640 by 480 pixels for every ten items, of which there are 100,000 by default.
"""

import json
import os
import random
import resource
import sys
import tempfile
from pathlib import Path

from PIL import Image
from scale import measure

from rmtui.experiments.bench.workloads import prose


def write_data(folder: Path, count: int) -> Path:
    draw = random.Random(0)
    folder.mkdir()
    for n in range(count // 10):
        noise = Image.frombytes("RGB", (32, 24), draw.randbytes(3 * 32 * 24))
        noise.resize((640, 480), Image.Resampling.BILINEAR).save(folder / f"{n}.jpg")
    with (folder / "pairs.jsonl").open("w") as file:
        for n in range(count):
            row = {side: prose(draw, draw.randint(40, 120)) for side in ("chosen", "rejected")}
            row |= {"prompt": prose(draw, 30), "image": f"{n // 10}.jpg", "subset": f"part{n % 10}"}
            file.write(json.dumps(row) + "\n")
    return folder


def processor_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(folder: Path, most: int) -> None:
    for count in (most // 10, most):
        os.environ["RMTUI_HOME"] = str(folder / f"home{count}")
        pack = folder / f"{count}.rmtui"
        measure("run", write_data(folder / f"data{count}", count), "--model", "baseline:longer")
        for command in (
            ("pack", "latest", "--out", pack),
            ("unpack", pack, "--out", folder / f"unpacked{count}"),
        ):
            before = processor_seconds()
            seconds, memory = measure(*command)
            print(
                f"{command[0]:6} {count:7,} items, {pack.stat().st_size / 1e6:5.0f} MB: "
                f"{seconds:6.1f} s, {processor_seconds() - before:6.1f} s of CPU, "
                f"{memory:4.0f} MB of memory",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if sys.argv[1:] else 100_000)
