"""`--dry-run`: what a run would have to do, and what that would take. Nothing is stored."""

from collections import Counter
from collections.abc import Generator
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from rmtui.data.dataset import Dataset
from rmtui.errors import InputError
from rmtui.events import Event, Note, Progress
from rmtui.kernels.backend import RunEstimate, refuse_estimate
from rmtui.kernels.memory import gigabytes, resident_bytes
from rmtui.pages.model import Page, Section, Table
from rmtui.runs.driver import Driver, ReusingScorer, check_columns
from rmtui.runs.selection import Selection, batches
from rmtui.scorers.baselines import PREFIX
from rmtui.scorers.hosted import open_hosted
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.database import Store

_STORE_BYTES = 70_000_000
"""What DuckDB and the report add to this process during a run."""


@dataclass(frozen=True)
class DryRun:
    """`items` counts those that are `known` from the store, `too_long`, `failed` and `to_score`."""

    device: str
    items: dict[str, int]
    estimate: RunEstimate
    memory: int

    def as_json(self) -> dict[str, Any]:
        work = asdict(self.estimate.work)
        seconds = work.pop("engine_seconds")
        return {
            "device": self.device,
            "items": self.items,
            "work": work,
            "memory_bytes": self.memory,
            "gpu_bytes": self.estimate.gpu_bytes,
            "seconds": seconds,
        }

    def page(self) -> Page:
        work, items = self.estimate.work, self.items
        counts = {
            "items to score": items["to_score"],
            "items already in the store": items["known"],
            "items too long": items["too_long"],
            "items that would fail": items["failed"],
            "image tiles to encode": work.images_encoded,
            "image tiles in the cache": work.images_cached,
            "tokens to evaluate": work.tokens_evaluated,
            "tokens without reuse": work.tokens_requested,
            "tokens to write, at most": work.tokens_generated,
            "passes over the weights": work.passes,
        }
        rows = [[name, f"{count:,}"] for name, count in counts.items()]
        rows.append(["memory", gigabytes(self.memory)])
        if self.estimate.gpu_bytes:
            rows.append(["GPU memory", gigabytes(self.estimate.gpu_bytes)])
        rows.append(["expected time", str(timedelta(seconds=round(work.engine_seconds)))])
        words = f"Memory is an estimate. The time comes from a short trial on {self.device}."
        return Page("Dry run", words, [Section("", tables=[Table(["", "expected"], rows)])])


def dry_run(
    store: Store, dataset: Dataset, spec: ScorerSpec, selection: Selection
) -> Generator[Event, None, DryRun]:
    if spec.model.startswith(PREFIX):
        raise InputError("A baseline loads no model and takes no time. Leave out --dry-run.")
    if spec.is_served:
        refuse_estimate()
    entries = selection.choose(dataset.entries)
    counts = Counter(to_score=0, known=0, too_long=0, failed=0)
    with open_hosted(spec) as scorer:
        check_columns(scorer.about, dataset)
        yield from Driver(scorer, dataset.name, entries).notes
        earlier = ReusingScorer(scorer, store)
        for rows in batches(entries, writes=scorer.about.writes):
            items = [dataset[row] for row in rows]
            known = {result.row for result in earlier.recall(items)}
            counts["known"] += len(known)
            counts.update(scorer.count([item for item in items if item.row not in known]))
            yield Progress("Counting", counts.total(), len(entries))
        estimate = scorer.estimate()
    if estimate.warning:
        yield Note(estimate.warning, warning=True)
    if estimate.advice:
        yield Note(estimate.advice)
    if spec.refine:
        yield Note("These figures are for the first pass. --refine then adds the close calls.")
    if selection.precision:
        yield Note("These figures are for all items. --precision may stop the run sooner.")
    memory = resident_bytes() + _STORE_BYTES + estimate.host_bytes
    return DryRun(scorer.about.device, dict(counts), estimate, memory)


def measure_lengths(dataset: Dataset, spec: ScorerSpec) -> list[tuple[int, int, int]]:
    """(row, tokens needed, limit) for each row that is too long for the model."""
    if spec.is_served:
        refuse_estimate()
    with open_hosted(spec) as scorer:
        check_columns(scorer.about, dataset)
        Driver(scorer, dataset.name, dataset.entries)  # refuses what a run would refuse
        limit = scorer.setup.token_limit
        return sorted(
            (row, tokens, limit)
            for rows in batches(dataset.entries)
            for row, tokens in scorer.measure([dataset[row] for row in rows])
            if tokens > limit
        )
