"""`explanation.py BUNDLE SUGARCREPE [PART...]`: whether explanations find what was planted.

BUNDLE is SmolVLM-256M, which runs at 512 pixels. SUGARCREPE is a file of its pairs. The parts are:

words     In a false caption, is the word that lowers the score most one that the true caption
          lacks? And does leaving out the top word, or the top two, move the score further than
          as many at random? Every second photo is kept apart, for `--tuning`.
drawings  Of three small shapes in a 4x4 grid, is the strongest region the one that is asked about?
suite     The same on the colour questions of `rmtui data make`, whose shapes cover several regions.
time      Explaining two responses of 100 words with a photo, against scoring them cold.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import psutil

from rmtui.data.reading import load_dataset
from rmtui.data.suite.drawing import render
from rmtui.data.suite.folder import plan_suite
from rmtui.data.suite.layout import Spot, pick_things, place
from rmtui.data.suite.scene import COLOURS, SIDE, Figure, Scene
from rmtui.experiments.explanation.search import Search
from rmtui.experiments.explanation.spans import Editable, words
from rmtui.items import Image, Item, Message, hash_of_file, text_of
from rmtui.runs.loaded import LoadedScorer, open_scorer


def finished(search: Search, *stages: str) -> Search:
    for stage in stages:
        list(getattr(search, stage)())
    return search


def captions(items: list[Item], tuning: bool) -> Iterator[tuple[Item, set[str]]]:
    """Photo by photo, with the planted words. A swap plants none."""
    for photo in sorted({item.cluster for item in items})[tuning::2]:
        for item in (each for each in items if each.cluster == photo):
            true, false = (set(re.findall(r"\w+", text_of(r).lower())) for r in item.responses)
            if false - true and not item.subset.startswith("swap"):
                yield item, false - true


def without(item: Item, ranges: list[tuple[int, int]]) -> Item:
    *others, false = item.responses
    for start, end in sorted(ranges, reverse=True):
        false = Editable(false).without(start, end)
    return replace(item, responses=(*others, false))


def planted_words(scorer: LoadedScorer, items: list[Item], count: int, tuning: bool) -> None:
    rng, found, chance, clear = Random(0), [], 0.0, []
    moves = {1: ([], []), 2: ([], [])}
    for pair, planted in list(captions(items, tuning))[:count]:
        item = pair if scorer.compares else Item.from_source(0, pair.prompt, pair.responses[1:])
        effects = finished(Search(item, scorer), "text").effects[-1]
        spans = sorted(effects.finest, key=lambda span: span.effect)
        hits = [not planted.isdisjoint(re.findall(r"\w+", s.text.lower())) for s in spans]
        found.append(hits[0] and spans[0].level == "word")
        chance += statistics.mean(hits)
        clear += found[-1:] * spans[0].clear
        # Those that push the same way as the strongest, since others would cancel it.
        ranked = [(span.start, span.end) for span in spans]
        ranked = ranked if -spans[0].effect > spans[-1].effect else ranked[::-1]
        drawn = [rng.sample(words(effects.text, 0, len(effects.text)), 2) for _ in range(3)]
        cuts = [each[:size] for size in moves for each in (ranked, *drawn)]
        variants = [replace(without(item, each), row=n) for n, each in enumerate(cuts)]
        moved = (abs(effects.score - result.scores[-1]) for result in scorer.results(variants))
        for top, random in moves.values():
            top.append(next(moved))
            random += [next(moved) for _ in drawn]
    print(f"Planted word: {sum(found)} of {len(found)}, where chance gives {chance:.1f}.")
    print(f"Where that word's effect is clear: {sum(clear)} of {len(clear)}.")
    for size, both in moves.items():
        top, random = map(statistics.mean, both)
        print(f"Without {size}: top {top:.3f}, random {random:.3f}, {top / random:.1f}x.")


def small_shapes(count: int, seed: int) -> Iterator[tuple[Scene, Figure, str, str, str]]:
    rng, step = Random(seed), SIDE // 4
    for _ in range(count):
        cells = (divmod(cell, 4) for cell in rng.sample(range(16), 3))
        spots = [Spot(x * step + step // 2, y * step + step // 2, 108) for x, y in cells]
        scene = place(pick_things(rng, 3), spots)
        target = scene[0]
        wrong = rng.choice([name for name in COLOURS if name not in {f.colour for f in scene}])
        answers = (f"The {target.kind} is {colour}." for colour in (target.colour, wrong))
        yield scene, target, f"What colour is the {target.kind}?", *answers


def suite_shapes(count: int, seed: int) -> Iterator[tuple[Scene, Figure, str, str, str]]:
    asked = {pair.twin: pair for pair in plan_suite(60 * count, seed) if pair.form == "colour"}
    for pair in list(asked.values())[:count]:
        yield pair.scene, pair.scene[0], pair.prompt, pair.chosen, pair.rejected


def covers(box: list[float], shape: Figure) -> bool:
    left, top, right, bottom = (SIDE * at for at in box)
    reach = shape.size / 2
    return left - reach < shape.x < right + reach and top - reach < shape.y < bottom + reach


def regions(scorer: LoadedScorer, name: str, cases: Iterator, folder: Path) -> None:
    found, chance, among_drawn = [], 0.0, 0.0
    for scene, target, prompt, chosen, rejected in cases:
        render(scene).save(path := folder / f"{name}{len(found)}.png")
        asked = [Message("user", (Image(str(path), hash_of_file(str(path))), prompt))]
        item = Item.from_source(0, asked, [(chosen,), (rejected,)], chosen=[0])
        cells = finished(Search(item, scorer), "images").effects[0].regions
        found.append(covers(max(cells, key=lambda cell: cell.effect).box, target))
        chance += statistics.mean(covers(cell.box, target) for cell in cells)
        among_drawn += statistics.mean(covers(cell.box, target) for cell in cells if cell.effect)
    print(
        f"Known region ({name}): {sum(found)} of {len(found)}. Chance gives {chance:.1f}, "
        f"and {among_drawn:.1f} among the regions that are not blank."
    )


def clocks() -> tuple[float, float]:
    this = psutil.Process()
    cpu = sum(sum(each.cpu_times()[:2]) for each in (this, *this.children(recursive=True)))
    return time.perf_counter(), cpu


def timing(bundle: str, kind: str, items: list[Item]) -> None:
    """Neither side has a cache of images, and loading the model is not timed."""
    os.environ["RMTUI_IMAGE_CACHE_MB"] = "0"
    said = [" ".join(text_of(i.responses[n]).strip(" .\n") + "." for i in items) for n in (0, 1)]
    item = replace(items[0], responses=tuple((" ".join(text.split()[:100]),) for text in said))

    def timed(scorer: LoadedScorer, work) -> tuple[list[float], object]:
        start, before, result = clocks(), scorer.work.tokens_evaluated, work()
        seconds = [end - begin for begin, end in zip(start, clocks(), strict=True)]
        return [*seconds, scorer.work.tokens_evaluated - before], result

    costs = {}
    for name, reuse in (("cold (--no-reuse)", False), ("once, sharing its prefix", True)):
        with open_scorer(bundle, kind=kind, image_size=512, reuse=reuse) as scorer:
            scorer.results([items[0]])
            costs[name], _ = timed(scorer, lambda: scorer.results([item]))
            if reuse:
                whole, search = timed(
                    scorer, lambda: finished(Search(item, scorer), "text", "images")
                )
    levels = [span.level for effects in search.effects for span in effects.spans]
    print(f"Explaining: {whole[0]:.1f} s, CPU {whole[1]:.1f} s, {whole[2]:,} tokens.")
    print("Spans:", {level: levels.count(level) for level in dict.fromkeys(levels)})
    for name, cost in costs.items():
        wall, cpu, tokens = (ours / theirs for ours, theirs in zip(whole, cost, strict=True))
        print(f"Against scoring it {name}: {wall:.1f}x, CPU {cpu:.1f}x, tokens {tokens:.1f}x.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["words", "drawings", "suite", "time"])
    parser.add_argument("--as", dest="kind", default="rating")
    parser.add_argument("--recipe")
    parser.add_argument("--captions", type=int, default=48)
    parser.add_argument("--drawings", type=int, default=12)
    parser.add_argument("--tuning", action="store_true", help="Other items, to choose a method on.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        items = list(load_dataset([given.data], image_folder=Path(folder)))
        options = {"kind": given.kind, "recipe": given.recipe, "image_size": 512}
        with open_scorer(given.bundle, **options) as scorer:
            if "words" in given.parts:
                planted_words(scorer, items, given.captions, given.tuning)
            for name, cases in (("drawings", small_shapes), ("suite", suite_shapes)):
                if name in given.parts:
                    regions(scorer, name, cases(given.drawings, int(given.tuning)), Path(folder))
        if "time" in given.parts:
            timing(given.bundle, given.kind, items)


if __name__ == "__main__":
    main()
