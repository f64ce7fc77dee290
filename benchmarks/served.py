"""`served.py BUNDLE DATA [N] [OPTION...]`: a judge through llama-server, against its own bundle.

Both judge the same N items (30 by default), with any further options of `rmtui run`. A third of the
way through, the server is killed, and the run is resumed on a new one. The server is the one on the
path, or `RMTUI_TEST_LLAMA_SERVER`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
from llama_server import LlamaServer, Proxy

CONTEXT = ("--ctx-size", 8192)


def rmtui(*words: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "rmtui", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True)


def column(view: str, name: str, run: str, order: str) -> np.ndarray:
    query = f"SELECT {name} AS value FROM {view} WHERE run = '{run}' ORDER BY row, {order}"
    return np.array([r["value"] for r in json.loads(rmtui("sql", query, "--format=json").stdout)])


def main(bundle: str, data: str, count: str = "30", *options: str) -> None:
    run = ("run", data, "--limit", count, *options, "--json", "--model")
    reports = {"bundle": rmtui(*run, bundle, "--name", "own")}
    answered: list[str] = []

    def watch(path, body, forward):
        answer = forward(body)
        if path.endswith("chat/completions") and "Say anything" not in str(body):
            answered.append(json.dumps(body["messages"]))
            if len(answered) == 2 * int(count) // 3:
                first.kill()
        return answer

    with LlamaServer(bundle, *CONTEXT) as first, Proxy(first.port, watch) as proxy:
        stopped = rmtui(*run, proxy.url, "--name", "served")
        kept, before = len(column("outcomes", "row", "served", "status")), len(answered)
        with LlamaServer(bundle, *CONTEXT, port=first.port):
            reports["server"] = rmtui(*run, proxy.url, "--name", "served")
    print(f"Killed after {before} answers: exit {stopped.returncode}, {kept} items kept.")
    print(f"Resumed: {len(answered)} answers, {len(answered) - len(set(answered))} of them twice.")
    for name, done in reports.items():
        if done.returncode:
            sys.exit(done.stderr)
        print(name, {key: json.loads(done.stdout)[key] for key in ("accuracy", "counts", "work")})
    for what, view, value, order in [
        ("each order", "judgements", "logprobs[1] - logprobs[2]", "shown"),
        ("both orders", "outcomes", "margin / 2", "status"),
    ]:
        own, served = (column(view, value, name, order) for name in ("own", "served"))
        gaps, agree = abs(own - served), sum(np.sign(own) == np.sign(served))
        print(
            f"In {what}: {agree} of {len(own)} verdicts agree, and log-odds differ by "
            f"{gaps.mean():.4f} on average and {gaps.max():.4f} at most."
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"RMTUI_HOME": home, "RMTUI_SERVER_PATIENCE": "2"}
        main(*sys.argv[1:])
