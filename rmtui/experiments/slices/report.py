"""A run's weak slices, and what is shown of them."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rmtui.analysis.intervals import Estimate
from rmtui.errors import InputError
from rmtui.events import Event
from rmtui.experiments.slices import ENCODED
from rmtui.experiments.slices.analysis import FEWEST, Array, Candidate, Finding, search
from rmtui.experiments.slices.candidates import telling_words
from rmtui.experiments.slices.encodings import clusters
from rmtui.experiments.slices.gathering import Texts, of_columns, of_lengths, of_texts
from rmtui.items import Scored
from rmtui.pages.model import Example, Page, Passage, Plot, Section, Table
from rmtui.pages.wording import counted, p_value, share
from rmtui.reports.grouping import shortened
from rmtui.reports.headlines import own_marks
from rmtui.reports.marks import Marks, bars, interval
from rmtui.runs.caveats import caveats
from rmtui.store.database import Store
from rmtui.store.items import load_preview
from rmtui.store.loading import StoredRun, collector_paused
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run, find_run

_DESCRIBED, _WORST = 1000, 5
_METHOD = (
    "Each was found on one half of the items and confirmed on the other. A slice's accuracy is "
    "on all its items, and `held out` on that other half."
)


@dataclass(frozen=True)
class Slice:
    kind: str
    description: str
    inside: Estimate
    outside: Estimate
    held_out: Estimate
    p_value: float
    also: Sequence[str]
    rows: list[int]
    worst: list[int]
    """The rows of its most confident mistakes."""
    typical: Sequence[tuple[int, Passage]]
    """Rows at the middle of a cluster, each with its prompt or image."""

    def as_json(self) -> dict[str, Any]:
        def figures(found: Estimate) -> dict[str, Any]:
            return {"n": found.n, "accuracy": found.value, "interval": [found.low, found.high]}

        return {
            "kind": self.kind,
            "description": self.description,
            **figures(self.inside),
            "rest": figures(self.outside),
            "held_out": figures(self.held_out),
            "p_value": self.p_value,
            "also": self.also,
            "worst": self.worst,
            "typical": [row for row, _ in self.typical],
            "rows": self.rows,
        }


@dataclass(frozen=True)
class SlicesReport:
    run: Run
    rules: str
    n: int
    accuracy: float
    slices: list[Slice]
    candidates: int
    tested: int
    notes: list[str]

    @property
    def finding(self) -> str:
        name = self.run.name
        if self.slices:
            first = self.slices[0]
            return (
                f"{name} is weakest where {first.description}: {share(first.inside.value)} on "
                f"{counted(first.inside.n, 'item')}, against {share(first.outside.value)} on the "
                "rest."
            )
        if not self.candidates:
            return (
                f"{name} has too few different items to search. A slice and the rest each need "
                f"{FEWEST} different prompts or images in either half."
            )
        return (
            f"No weak slice of {name} was confirmed, of {self.candidates:,} searched in "
            f"{counted(self.n, 'item')}. A small or mild weakness could still be missed."
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "run": self.run.name,
            "rules": self.rules,
            "reviews": self.run.reviews.as_json(),
            "n": self.n,
            "accuracy": self.accuracy,
            "finding": self.finding,
            "slices": [each.as_json() for each in self.slices],
            "candidates": self.candidates,
            "tested": self.tested,
            "notes": self.notes,
            "warnings": caveats([self.run]),
        }

    def _sections(self) -> Iterator[Section]:
        header = ["slice", "n", "accuracy", "95% interval", "rest", "held out", "p"]
        rows = [
            [
                *(f"{rank}. {s.description}", f"{s.inside.n:,}", share(s.inside.value)),
                *(interval(s.inside), share(s.outside.value), share(s.held_out.value)),
                p_value(s.p_value),
            ]
            for rank, s in enumerate(self.slices, 1)
        ]
        if rows:
            named = {row[0]: each for row, each in zip(rows, self.slices, strict=True)}
            series = [
                bars("in the slice", {name: each.inside for name, each in named.items()}),
                bars("the rest", {name: each.outside for name, each in named.items()}),
            ]
            plot = Plot(
                "Weak slices",
                "slice",
                "accuracy",
                series,
                "bars",
                percent=True,
                repeats_table=True,
                reaches=[1],
            )
            yield Section("Weak slices", [_METHOD], [Table(header, rows)], [plot])
        for (title, *_), each in zip(rows, self.slices, strict=True):
            words = [f"Nearly the same items: {'; '.join(each.also)}."] if each.also else []
            words.append(f"Its worst rows, for --row: {', '.join(map(str, each.worst))}.")
            typical = [Example("Typical of it", [], [shown for _, shown in each.typical])]
            yield Section(title, words, examples=typical if each.typical else [])
        if self.notes:
            yield Section("Limits of the search", self.notes)

    def page(self) -> Page:
        run = self.run
        subject = f"{run.model}; {run.data}; {self.rules} rules"
        return Page(run.name, subject, list(self._sections()), caveats([run]), finding=self.finding)


def _counted(stored: StoredRun, marks: Marks) -> list[Scored]:
    """In the clusters of the rules, which may join rows that share no prompt."""
    by_number, places = {row.row: row for row in stored.rows}, marks.counted()
    names: dict[int, str] = {}
    rows = map(by_number.__getitem__, marks.row[places].tolist())
    return [
        row._replace(cluster=names.setdefault(cluster, row.cluster))
        for row, cluster in zip(rows, marks.cluster[places].tolist(), strict=True)
    ]


def _named(cluster: Candidate, rows: Sequence[Scored], texts: Texts) -> str:
    """By its words. What an image shows is told by the prompt and the chosen response."""

    def sample(places: Array) -> set[str]:
        found = set()
        for place in places[:: len(places) // _DESCRIBED + 1]:
            prompt, responses = texts[place]
            found |= {prompt, *responses[: rows[place].n_chosen if cluster.kind == "images" else 0]}
        return found

    rest = np.setdiff1d(np.arange(len(rows)), cluster.places)
    words = telling_words(sample(cluster.places), sample(rest))
    like = f"the {cluster.kind[:-1]} is like that of row {rows[cluster.typical[0]].row}"
    return f"{like} ({', '.join(words)})" if words else like


def _typical(stored: StoredRun, kind: str, rows: list[int]) -> Iterator[tuple[int, Passage]]:
    prompts = stored.prompts(300) if kind == "prompts" else {}
    for item in sorted(stored.items(rows), key=lambda item: rows.index(item.row)):
        if kind == "prompts":
            yield item.row, Passage(f"Row {item.row}", [prompts[item.row]])
        else:
            names = ", ".join(Path(image.path).name for image in item.images)
            previews = [load_preview(stored.connection, image.key) for image in item.images]
            yield item.row, Passage(f"Row {item.row}, {names}", previews)


def _slice(
    stored: StoredRun, found: Finding, rows: Sequence[Scored], credits: Array, texts: Texts
) -> Slice:
    def described(each: Candidate) -> str:
        return _named(each, rows, texts) if each.typical else shortened(each.description, 120)

    kind, _, places, typical = found.candidate
    wrong = places[credits[places] < 1].tolist()
    worst = sorted(wrong, key=lambda n: (credits[n], rows[n].margin or 0))[:_WORST]
    return Slice(
        *(kind, described(found.candidate), found.inside, found.outside, found.held_out),
        p_value=found.p_value,
        also=list(map(described, found.also)),
        rows=sorted(rows[place].row for place in places),
        worst=[rows[place].row for place in worst],
        typical=list(_typical(stored, kind, [rows[place].row for place in typical])),
    )


def slices_report(
    store: Store, name: str, *, reviews: bool = False, limit: int = ENCODED
) -> Generator[Event, None, SlicesReport]:
    """The run's model encodes up to `limit` prompts and as many images. With 0, none is loaded."""
    run = find_run(store, name)
    notes: list[str] = []
    with collector_paused(), store.read() as connection:
        (run,) = with_reviews(connection, [run], reviews)
        stored = StoredRun(connection, run)
        marks = own_marks(stored)
        numbers, credits = marks.row[marks.counted()].tolist(), marks.credit[marks.counted()]
        if not numbers:
            raise InputError(
                f"No item of {run.name} has a label that counts, so it has no mistakes to search. "
                "Explain one item with --row N."
            )
        rows = _counted(stored, marks)
        texts = list(map(stored.texts().__getitem__, numbers))
        candidates = of_columns(stored, rows, notes)
    if marks.rules.figure:
        notes.append("Accuracy is that of whole solutions here, and not the figure over steps.")
    if run.has_texts:
        candidates += of_lengths(rows, texts)
        candidates += yield from of_texts(rows, texts, credits, notes)
    else:
        notes.append("The run lacks the texts, so lengths, formatting and words were not searched.")
    similar, more = yield from clusters(store, run, numbers, [text[0] for text in texts], limit)
    found = search(credits, [row.cluster for row in rows], [*candidates, *similar])
    with store.read() as connection:
        stored = StoredRun(connection, run)
        slices = [_slice(stored, each, rows, credits, texts) for each in found.findings]
    sizes = len(rows), float(credits.mean())
    return SlicesReport(
        run, marks.rules.name, *sizes, slices, found.candidates, found.tested, notes + more
    )
