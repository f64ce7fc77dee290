"""How often the search for slices finds a planted weakness, and how often it invents one.

python benchmarks/slices.py [SEEDS]
"""

import sys
from pathlib import Path

from rmtui.experiments.slices.analysis import search

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from planted_slices import KINDS, World

SEEDS_PER_WORLD = 50


def worlds(seeds: int, **shape: int) -> list:
    made = [World(seed, **shape) for seed in range(-(-seeds // SEEDS_PER_WORLD))]
    pairs = [(world, world.candidates()) for world in made]
    return [pairs[seed // SEEDS_PER_WORLD] for seed in range(seeds)]


def main(seeds: int) -> None:
    print(f"Nothing planted: seeds with a slice, of {seeds * 5}")
    for per_prompt, likeness in ((1, 0), (5, 0.5), (5, 1), (20, 0.3)):
        drawn = worlds(seeds * 5, per_prompt=per_prompt)
        for usual in (0.5, 0.8, 0.95):
            count = sum(
                bool(search(*world.outcomes(usual, likeness=likeness), candidates).findings)
                for world, candidates in drawn
            )
            print(f"  {per_prompt} to a prompt, correlation {likeness}, accuracy {usual}: {count}")
    print(f"A tenth of 1,000 items planted, 80% on the rest: seeds with it first, of {seeds}")
    drawn = worlds(seeds)
    for weak in (0.3, 0.4, 0.5, 0.6):
        counts = {
            kind: sum(
                world.is_first(kind, search(*world.outcomes(0.8, kind, weak), candidates).findings)
                for world, candidates in drawn
            )
            for kind in KINDS
        }
        print(f"  accuracy {weak}:", ", ".join(f"{kind} {n}" for kind, n in counts.items()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
