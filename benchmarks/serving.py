"""`serving.py throughput|latency|memory BUNDLE`: what `rmtui serve` costs beside the model.

throughput: 16 clients take single rollouts from one list, against one call of `reward_function`
with all of them. The two take turns, each after a warm-up, and the medians are compared.
latency: lone requests, each on a new connection, less the time that the engine reports.
memory: the server's and the worker's resident memory, over 10,000 requests that all differ.

A chat model is run --as rating. Without BUNDLE, a tiny random model is made.
"""

import argparse
import base64
import http.client
import io
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from PIL import Image

import rmtui
from rmtui.bundle import Bundle
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.random_model import write_random_checkpoint

CLIENTS = 16
WORDS = re.findall(r"[a-z]+", __doc__)
Row = dict[str, str]


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        line = next(line for line in process.stderr if line.startswith("Serving"))
        self._port, self.process = int(line.rpartition(":")[2]), psutil.Process(process.pid)

    def ask(self, path: str, row: Row | None = None) -> Any:
        with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("POST" if row else "GET", path, row and json.dumps(row).encode())
            answer = json.load(connection.getresponse())
        assert "error" not in answer, answer
        return answer

    def scores(self, rows: list[Row]) -> list[float]:
        with ThreadPoolExecutor(CLIENTS) as pool:
            return [answer["scores"][0] for answer in pool.map(partial(self.ask, "/score"), rows)]

    def work(self, name: str) -> float:
        return self.ask("/health")["work"][name]


@contextmanager
def serving(bundle: Path) -> Iterator[Server]:
    kind = "head" if Bundle.open(bundle).manifest.head else "rating"
    command = [
        sys.executable,
        "-m",
        "rmtui",
        "serve",
        "--port=0",
        f"--model={bundle}",
        "--as",
        kind,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def rollouts(prompts: int, group: int, lengths: tuple[int, int], seed: int = 0) -> list[Row]:
    """`lengths` are the words of a prompt and of a response."""
    draw = random.Random(seed)
    asked = (" ".join(draw.choices(WORDS, k=lengths[0])) for _ in range(prompts))
    return [
        {"prompt": prompt, "response": " ".join(draw.choices(WORDS, k=lengths[1]))}
        for prompt in asked
        for _ in range(group)
    ]


def timed(work: Callable[[], list[float]]) -> tuple[list[float], float, float]:
    """With its seconds by the clock, and on the CPU in all processes."""

    def cpu() -> float:
        this = psutil.Process()
        return sum(sum(each.cpu_times()[:2]) for each in (this, *this.children(recursive=True)))

    start, used = time.perf_counter(), cpu()
    return work(), time.perf_counter() - start, cpu() - used


def throughput(server: Server, bundle: Path, options: argparse.Namespace) -> None:
    reward = rmtui.reward_function(bundle)

    def called(rows: list[Row]) -> list[float]:
        return reward([row["prompt"] for row in rows], [row["response"] for row in rows])

    sides = {"one call": called, f"{CLIENTS} clients": server.scores}
    rows, trials = rollouts(options.prompts, options.group, options.words), {n: [] for n in sides}
    for side in sides.values():
        side(rollouts(1, 1, options.words, seed=1))
    for _ in range(options.repeats):
        for name, side in sides.items():
            trials[name].append(timed(partial(side, rows)))
    tokens = reward.scorer.work.tokens_evaluated, server.work("tokens_evaluated")
    medians = [[statistics.median(t[n] for t in each) for n in (1, 2)] for each in trials.values()]
    for name, (seconds, cpu), count in zip(sides, medians, tokens, strict=True):
        rate = len(rows) / seconds
        print(f"{name}: {rate:.2f} rollouts/s, {cpu:.2f} s of CPU, {count:,} tokens in all")
    clock, cpu = (direct / served for direct, served in zip(*medians, strict=True))
    gap = max(abs(a - b) for a, b in zip(*(each[0][0] for each in trials.values()), strict=True))
    print(f"throughput: {clock:.0%} by the clock, {cpu:.0%} by CPU time; scores within {gap:.1g}")


def latency(server: Server, *_: object) -> None:
    outside, rows = [], rollouts(320, 1, (20, 10))
    server.scores(rows[:20])
    for row in rows[20:]:
        engine, start = server.work("engine_seconds"), time.perf_counter()
        server.ask("/score", row)
        seconds = time.perf_counter() - start
        outside.append(1000 * (seconds - (server.work("engine_seconds") - engine)))
    deciles = statistics.quantiles(outside, n=10)
    print(f"outside the engine: median {deciles[4]:.1f} ms, 90% under {deciles[8]:.1f} ms")
    again = rollouts(300, 1, (20, 10), seed=1)
    cpu = timed(lambda: [server.ask("/score", row) for row in again])[2] * 1000 / len(again)
    print(f"CPU time for a request in client, server and worker, with the engine: {cpu:.1f} ms")


def with_image(row: Row) -> Row:
    pixels = random.Random(str(row)).randbytes(3 * 16 * 16)
    Image.frombytes("RGB", (16, 16), pixels).save(file := io.BytesIO(), "PNG")
    return row | {"image": base64.b64encode(file.getvalue()).decode()}


def memory(server: Server, bundle: Path, _: object) -> None:
    """The first 1,000 requests are a warm-up. If the model sees, every 50th has an image."""
    sees = Bundle.open(bundle).manifest.vision
    for thousand in range(11):
        rows = rollouts(125, 8, (8, 3), seed=thousand)
        server.scores([with_image(r) if sees and not n % 50 else r for n, r in enumerate(rows)])
        both = (server.process, *server.process.children())
        own, worker = (each.memory_info().rss / 1e6 for each in both)
        print(f"after {1000 * thousand:6,}: server {own:.1f} MB, worker {worker:.1f} MB")


def main() -> None:
    measures = {measure.__name__: measure for measure in (throughput, latency, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("bundle", type=Path, nargs="?")
    parser.add_argument("--prompts", type=int, default=8)
    parser.add_argument("--group", type=int, default=8, help="rollouts on each prompt")
    parser.add_argument("--words", type=int, nargs=2, default=(200, 40), help="prompt, response")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RMTUI_HOME"], bundle = folder, options.bundle
        if not bundle:
            source = write_random_checkpoint(Path(folder, "source"))
            bundle = export(source, Path(folder, "tiny"), ExportOptions(quant="f32")).folder
        with serving(bundle) as server:
            measures[options.measure](server, bundle, options)


if __name__ == "__main__":
    main()
