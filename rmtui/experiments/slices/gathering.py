"""A stored run's candidates for slices, other than its clusters."""

from collections.abc import Generator, Sequence
from statistics import fmean

import numpy as np

from rmtui.analysis.fields import Column, placed
from rmtui.events import Event, Progress
from rmtui.experiments.slices import candidates as make
from rmtui.experiments.slices.analysis import FEWEST, Array, Candidate, search
from rmtui.items import Scored
from rmtui.reports.grouping import data_columns, shortened
from rmtui.reports.warnings import listed
from rmtui.store.loading import StoredRun

_SAMPLE, _STEP = 20_000, 5000
Texts = Sequence[tuple[str, list[str]]]
"""Beside the rows: each one's prompt and responses."""


def of_columns(stored: StoredRun, rows: Sequence[Scored], notes: list[str]) -> list[Candidate]:
    numbers = np.array([row.row for row in rows])
    # A column that records results does so under the data's own labels.
    if stored.run.corrections:
        own = {
            row.row: row for row in StoredRun(stored.connection, stored.run.without_reviews()).rows
        }
        rows = [own[row.row] for row in rows]
    sides = [
        (max(row.scores[: row.n_chosen]), max(row.scores[row.n_chosen :]))
        if row.scores and row.has_preference
        else (np.nan, np.nan)
        for row in rows
    ]
    chosen, rejected = np.array(sides).T
    found = list(make.of_column("subset", list(enumerate(r.subset for r in rows)), len(rows)))
    counts: Column = [(place, len(row.lengths)) for place, row in enumerate(rows)]
    found += make.of_column("the number of responses", counts, len(rows))
    results = []
    for name, values in data_columns(stored).items():
        if len(values) < 2 * FEWEST:
            continue
        column = placed(values, numbers)
        if make.restates(name, column, chosen - rejected, [chosen, rejected]):
            results.append(shortened(name))
        else:
            found += make.of_column(name, column, len(rows))
    if results:
        notes.append(
            f"Columns that match the run's scores or mistakes so closely that they seem to record "
            f"them: {listed(results)}. If one is a cause instead, see `rmtui report --by`."
        )
    return found


def of_lengths(rows: Sequence[Scored], texts: Texts) -> list[Candidate]:
    def mean(lengths: Sequence[int]) -> float:
        return fmean(lengths) if lengths else np.nan

    lengths = [
        (len(prompt), mean(row.lengths[: row.n_chosen]), mean(row.lengths[row.n_chosen :]))
        for row, (prompt, _) in zip(rows, texts, strict=True)
    ]
    return list(make.of_lengths(*np.array(lengths).T))


def _read(
    gathered: make.Texts, rows: Sequence[Scored], texts: Texts, stage: str
) -> Generator[Event, None, list[Candidate]]:
    for place, (row, (prompt, responses)) in enumerate(zip(rows, texts, strict=True)):
        gathered.add(place, prompt, responses[: row.n_chosen], responses[row.n_chosen :])
        if len(rows) > _STEP and (not place % _STEP or place + 1 == len(rows)):
            yield Progress(stage, place + 1, len(rows))
    return gathered.candidates()


def of_texts(
    rows: Sequence[Scored], texts: Texts, credits: Array, notes: list[str]
) -> Generator[Event, None, list[Candidate]]:
    """In a large run, only the traits that are confirmed on a sample are looked up in all."""
    gathered = make.Texts()
    if len(rows) > _SAMPLE:
        notes.append(f"Words and formatting were first screened on {_SAMPLE:,} of the items.")
        sample = np.random.default_rng(0).choice(len(rows), _SAMPLE, replace=False)
        some = [rows[n] for n in sample]
        every = yield from _read(gathered, some, [texts[n] for n in sample], "Reading a sample")
        findings = search(credits[sample], [row.cluster for row in some], every).findings
        kept = {gathered.traits[c.description] for f in findings for c in (f.candidate, *f.also)}
        if not kept:
            return []
        gathered = make.Texts(kept)
    return (yield from _read(gathered, rows, texts, "Reading the texts"))
