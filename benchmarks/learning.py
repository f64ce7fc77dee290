"""`learning.py FOLDER [--pairs N...] [--seeds S...]`: whether a judge learns from the picture.

SmolVLM-256M is trained as `rmtui train --lora --image-size 512` trains it, with other options at
their defaults, on a generated suite of that size and seed. It is then run on 120 pairs of another
seed, with their own images and with the wrong ones. The command's comparisons on its held-out fold
are left out, as they take as long as the training. A second call goes on from what is in FOLDER.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

from rmtui.data.dataset import Dataset
from rmtui.data.reading import load_dataset
from rmtui.data.suite.folder import make_suite
from rmtui.events import Event, Note, to_end
from rmtui.exporters.options import ExportOptions
from rmtui.runs.loaded import open_scorer
from rmtui.scorers.spec import ScorerSpec
from rmtui.training.evaluation import with_wrong_images
from rmtui.training.examples import TrainingOptions
from rmtui.training.lora.job import LoraOptions
from rmtui.training.lora.tuning import LoraTraining
from rmtui.training.report import Scores, figures_of, subset_figures

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEST_SEED = 100


def log(event: Event) -> None:
    if isinstance(event, Note):
        print(event.text, file=sys.stderr)


def suite(folder: Path, pairs: int, seed: int) -> Dataset:
    path = make_suite(folder / f"suite-{pairs}-{seed}", pairs, seed)
    return load_dataset([path], image_folder=folder)


def scored(bundle: Path, *parts: list[Any]) -> list[Scores]:
    with open_scorer(bundle, image_size=512) as scorer:
        return [{r.row: r.scores for r in scorer.results(items)} for items in parts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, nargs="+", default=[120, 600])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given, before = parser.parse_args(), None
    test = list(suite(given.folder, 120, TEST_SEED))
    swapped = with_wrong_images(test)
    print("| Pairs | Seed | Before | After | Gain | Wrong images | Seconds | Subsets |")
    for pairs in given.pairs:
        for seed in given.seeds:
            data, spec = suite(given.folder, pairs, seed), ScorerSpec(MODEL, image_size=512)
            options = TrainingOptions(seed=seed), LoraOptions(seed=seed), ExportOptions("f16")
            training, out = LoraTraining(data, spec, *options), given.folder / f"{pairs}-{seed}"
            job, start = to_end(training.job(), log), time.monotonic()
            to_end(training.make_bundle(job, out.resolve()), log)
            seconds = time.monotonic() - start
            before = before or scored(job.setup.bundle.folder, test)[0]
            after, wrong = scored(out, test, swapped)
            first = figures_of(test, before, after)
            subsets = {n: round(f.accuracy, 2) for n, f in subset_figures(test, after).items()}
            gain, last = first.lead, figures_of(test, after)
            cells = [pairs, seed, f"{first.accuracy:.1%}", f"{last.accuracy:.1%}"]
            cells += [f"{gain.value:+.1%} ({gain.low:.1%} to {gain.high:.1%})"]
            cells += [f"{figures_of(swapped, wrong).accuracy:.1%}", round(seconds), subsets]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
