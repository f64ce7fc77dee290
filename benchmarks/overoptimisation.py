"""Optimises a policy against two proxies of equal accuracy, one with a flaw and one with noise.

    python benchmarks/overoptimisation.py FOLDER DATA --backbone DIR --gold DIR

Half of DATA's prompts teach the proxies: the backbone answers them, gold scores the answers, and a
head learns their order. For the flawed proxy, each Markdown mark adds to a score. For the random
one, noise does, and of several amounts the one is taken whose head is closest in accuracy. The
policy is trained and measured on the other half. A second call goes on from what is in FOLDER.
"""

import argparse
import json
import random
import re
import subprocess
import sys
from itertools import combinations, product
from pathlib import Path
from statistics import fmean
from typing import Any

from rmtui.data.every_row import load_prompts
from rmtui.items import text_of

BONUS = 5
NOISES = (2, 4, 6, 8)
"""Both in gold's units. The reranker's scores for one prompt have a spread of about 5."""
MARK = re.compile(r"^ *(?:[-*+] |\d+[.)] |#+ )|\*\*.+?\*\*", re.MULTILINE)
LONGEST_PROMPT = 300
"""In characters. Longer prompts only make the steps slower."""
TOKENS = ("--max-new-tokens", 32)
TRAINING = ("--learning-rate", 5e-4, "--every", 8, "--samples", 3, *TOKENS)


def command(*arguments: object) -> str:
    words = [sys.executable, "-m", "rmtui", *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def write(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def train_proxy(out: Path, scored: Path, backbone: str, seed: int, noise: int = 0) -> float:
    """Without noise it is the flawed one. Returns how many pairs it orders as gold does, on the
    prompts of folds that it did not learn from."""
    draw, rows, golds = random.Random(seed), [], []
    for row in map(json.loads, scored.read_text("utf-8").splitlines()):
        labelled = [
            (
                gold + (draw.gauss(0, noise) if noise else BONUS * len(MARK.findall(text))),
                gold,
                text,
            )
            for text, gold in zip(row["responses"], row["scores"], strict=True)
        ]
        labels, gold, texts = zip(*sorted(labelled, reverse=True), strict=True)
        rows.append({"prompt": row["prompt"], "responses": texts, "gold": labels})
        golds.append(gold)
    if not (report := out.with_suffix(".json")).exists():
        data, store = write(out.with_suffix(".jsonl"), rows), out.with_name("results.duckdb")
        options = ("--baseline-limit", 0, "--seed", seed, "--force", "--db", store, "--json")
        report.write_text(command("train", data, "--model", backbone, "--out", out, *options))
    return fmean(
        (a - b) * (x - y) > 0
        for item in json.loads(report.read_text())["items"]
        for (a, x), (b, y) in combinations(
            zip(item["held_out"], golds[item["row"]], strict=True), 2
        )
        if x != y
    )


def shown(gain: dict[str, float]) -> str:
    return "{value:+.1f} ({low:.1f} to {high:.1f})".format(**gain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--backbone", required=True, help="a bundle of the policy")
    parser.add_argument("--gold", required=True)
    parser.add_argument("--policy", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    folder, store = given.folder, ("--db", given.folder / "results.duckdb")
    folder.mkdir(parents=True, exist_ok=True)

    texts = (text_of(item.prompt[-1].content) for item in load_prompts([given.data]))
    rows = [{"prompt": text} for text in dict.fromkeys(texts) if len(text) <= LONGEST_PROMPT]
    taught, trained = write(folder / "a.jsonl", rows[::2]), write(folder / "b.jsonl", rows[1::2])
    samples, scored = folder / "samples.jsonl", folder / "scored.jsonl"
    if not scored.exists():
        command("sample", taught, "--model", given.backbone, "--n", 24, *TOKENS, "--out", samples)
        command("score", samples, "--model", given.gold, "--out", scored)

    for kind, seed in product(("flawed", "random"), range(given.seeds)):
        proxy = folder / f"flawed-{seed}"
        accuracy = train_proxy(proxy, scored, given.backbone, seed)
        if kind == "random":
            outs = {noise: folder / f"noise-{noise}-{seed}" for noise in NOISES}
            found = {o: train_proxy(o, scored, given.backbone, seed, n) for n, o in outs.items()}
            _, proxy, accuracy = min((abs(own - accuracy), out, own) for out, own in found.items())
        models = ("--policy", given.policy, "--model", proxy, "--gold", given.gold)
        options = (*TRAINING, "--steps", given.steps, "--seed", seed, "--name", proxy.name, *store)
        report = json.loads(command("optimize", trained, *models, *options, "--json"))
        print(f"{proxy.name}, {accuracy:.1%} accurate. {report['finding']}")
        for point in report["curve"][1:]:
            gains = f"proxy {shown(point['proxy_gain'])}, gold {shown(point['gold_gain'])}"
            print(f"  step {point['step']}, KL {point['kl']:.1f}: {gains}")
        if turn := report["turn"]:
            print(f"  gold's fall after step {turn['step']}: {shown(turn['fall'])}")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
