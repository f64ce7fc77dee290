"""Invented pairs in which each kind of slice marks its own tenth of the items."""

import numpy as np

from rmtui.experiments.slices import candidates as make

KINDS = {
    "category": "column",
    "tag": "column",
    "number": "column",
    "length": "length",
    "formatting": "formatting",
    "prompt word": "word",
    "chosen word": "word",
    "rejected word": "word",
    "cluster": "prompts",
}
_WORDS = np.array([f"w{n}" for n in range(3000)])
_FREQUENCIES = np.cumsum(1 / np.arange(1, 3001))


class World:
    """`per_prompt` items share a prompt, with its columns and its encoding."""

    def __init__(self, seed, size=1000, per_prompt=1, words=30):
        self.random = random = np.random.default_rng(seed)
        prompts = size // per_prompt
        self.prompt = np.arange(size) // per_prompt
        of_prompts = {kind: random.permutation(prompts) < prompts // 10 for kind in KINDS}
        self.planted = {kind: marked[self.prompt] for kind, marked in of_prompts.items()}
        for kind in ("length", "formatting", "chosen word", "rejected word"):
            self.planted[kind] = random.permutation(size) < size // 10

        def text(count):
            drawn = random.random(random.integers(count * 2 // 3, count * 4 // 3))
            return " ".join(_WORDS[np.searchsorted(_FREQUENCIES, drawn * _FREQUENCIES[-1])]) + "."

        asked = [
            {
                "prompt": "Zebra " * int(of_prompts["prompt word"][n]) + text(15),
                "topic": "law" if of_prompts["category"][n] else f"t{random.integers(9)}",
                "tags": [f"g{random.integers(8)}", *["rare"] * int(of_prompts["tag"][n])],
                "depth": random.random() * 0.9 if not of_prompts["number"][n] else 0.9 + n / 1e6,
                "source": f"s{random.integers(3)}",
            }
            for n in range(prompts)
        ]
        self.rows = []
        for n in range(size):
            has = {kind: int(marked[n]) for kind, marked in self.planted.items()}
            chosen = "Perhaps " * has["chosen word"] + text(words)
            rejected = (
                "Surely " * has["rejected word"] + text(words) + "\n- w1." * has["formatting"]
            )
            rejected += " " * 8 * words * has["length"]
            self.rows.append(asked[self.prompt[n]] | {"chosen": chosen, "rejected": rejected})
        topics = np.where(of_prompts["cluster"], 0, random.integers(1, 10, prompts))
        self.vectors = random.normal(size=(10, 64))[topics] + random.normal(size=(prompts, 64))

    def candidates(self):
        rows, texts = self.rows, make.Texts()
        for place, row in enumerate(rows):
            texts.add(place, row["prompt"], [row["chosen"]], [row["rejected"]])
        found = []
        for name in ("topic", "tags", "depth", "source"):
            column = [(n, v) for n, row in enumerate(rows) for v in np.ravel(row[name]).tolist()]
            found += make.of_column(name, column, len(rows))
        lengths = [[len(row[name]) for row in rows] for name in ("prompt", "chosen", "rejected")]
        members = [np.flatnonzero(self.prompt == n) for n in range(len(self.vectors))]
        similar = make.of_encodings("prompts", self.vectors, members)
        return [*found, *make.of_lengths(*np.array(lengths)), *texts.candidates(), *similar]

    def outcomes(self, usual=0.8, kind=None, weak=None, likeness=0.0):
        """New credits, and new names for the clusters, so that the halves are new too.

        `likeness` is the correlation between two items of one prompt.
        """
        random, size = self.random, len(self.rows)
        chances = np.where(self.planted[kind], weak, usual) if kind else usual
        shares = random.random(size) < likeness**0.5
        draws = np.where(shares, random.random(size)[self.prompt], random.random(size))
        salt = random.integers(1 << 60)
        return (draws < chances) * 1.0, [f"{salt} {n}" for n in self.prompt]

    def is_first(self, kind, findings):
        """Whether the first slice is the planted one, give or take a few items."""
        if not findings:
            return False
        found, planted = findings[0].candidate.places, self.planted[kind]
        common = planted[found].sum()
        return common >= 0.7 * (len(found) + planted.sum() - common)
