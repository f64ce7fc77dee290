"""Best-of-n for stored runs. It needs their scores alone, and no model."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rmtui.analysis.best_of_n import Optimisation, Pool
from rmtui.analysis.preferences import merits
from rmtui.analysis.ranking import Correlation, correlate, mean_metrics, metrics_by_prompt
from rmtui.analysis.rules.plain import plain_credit
from rmtui.data.writing import unlabelled_row, write_rows
from rmtui.errors import InputError
from rmtui.experiments.best_of_n.report import Basis, BonReport
from rmtui.experiments.best_of_n.stored import save_correlation, save_report
from rmtui.files import check_output
from rmtui.pages.wording import counted
from rmtui.runs.commands import command_of
from rmtui.runs.stored_scorer import spec_of
from rmtui.store.database import Connection, Store
from rmtui.store.findings import mark_stale
from rmtui.store.joining import SharedItems, counterparts, shared_items
from rmtui.store.loading import StoredRun
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run, find_run, find_runs, read_run

_OPENING = b'{"selected": {"run": '


class NoGoldError(InputError):
    """No prompt of the run has scored responses with gold. Its best can still be selected."""


@dataclass(frozen=True)
class _Prompts:
    pools: dict[int, Pool]
    notes: list[str]


def _prompts(connection: Connection, run: Run, judge: Run | None, fewest: int) -> _Prompts:
    rows = StoredRun(connection, run).rows
    if judge:
        found = counterparts(connection, run, judge)
        golds = {row: other.scores for row, other in found.items() if other.scores}
    else:
        golds = {row.row: merits(row) for row in rows if row.n_chosen or row.gold}
    pools, left_out = {}, Counter({"not scored yet": max(0, run.selected - len(rows))})
    for row in rows:
        if not row.scores:
            left_out["that failed, were too long or got no readable verdict"] += 1
        elif len(row.scores) < fewest:
            left_out[f"with fewer than {fewest} responses"] += 1
        elif row.row not in golds:
            left_out[f"that {judge.name} has not scored" if judge else "with no gold"] += 1
        else:
            pools[row.row] = Pool(row.scores, golds[row.row], row.lengths, row.cluster)
    notes = [f"Left out: {counted(n, 'prompt')} {why}." for why, n in left_out.items() if n]
    if not pools:
        raise NoGoldError(
            f"The run {run.name!r} has no prompt with scored responses and gold. {' '.join(notes)}"
            "\nGive the data a `gold` list, or --gold a run that scored the same responses."
        )
    if not judge and any(row.row in pools and not row.gold for row in rows):
        notes.append("Where the data has no gold, a chosen response counts 1 and a rejected one 0.")
    if not run.has_texts:
        notes.append("The responses were not imported, so the lengths are those of stand-ins.")
    if len(sizes := sorted({len(pool.proxy) for pool in pools.values()})) > 1:
        notes.append(
            f"Prompts have {sizes[0]} to {sizes[-1]} responses, so the curve ends at {sizes[0]}. "
            "--min-responses leaves out the small ones."
        )
    return _Prompts(pools, notes)


def _on_shared_prompts(found: Sequence[_Prompts], shared: SharedItems) -> None:
    """Keeps only the prompts that all runs share, so that their gains can be compared."""
    kept = [
        rows
        for rows in zip(*shared.rows, strict=True)
        if all(row in prompts.pools for row, prompts in zip(rows, found, strict=True))
    ]
    if not kept:
        raise InputError(
            "These runs have no prompt and responses in common, so their gains cannot be compared. "
            + "".join(f"{warning} " for warning in shared.warnings())
            + "Run the models on the same data, or give one run at a time."
        )
    why = "that another run lacks" + (", or labels differently" if shared.relabelled else "")
    for prompts, rows in zip(found, zip(*kept, strict=True), strict=True):
        if others := prompts.pools.keys() - set(rows):
            prompts.notes.append(f"Left out: {counted(len(others), 'prompt')} {why}.")
        for row in others:
            del prompts.pools[row]


def bon(
    store: Store, names: Sequence[str], gold: str | None = None, min_responses: int = 2
) -> list[BonReport]:
    """Compute and store each run's curve, over the prompts that all of them have."""
    runs = find_runs(store, names, distinct=True)
    judge = find_run(store, gold) if gold else None
    with store.read() as connection:
        found = [_prompts(connection, run, judge, max(2, min_responses)) for run in runs]
        _on_shared_prompts(found, shared_items(connection, runs, "content" if judge else "gold"))
    reports = []
    for run, prompts in zip(runs, found, strict=True):
        pools = list(prompts.pools.values())
        optimisation = Optimisation(pools)
        each = metrics_by_prompt([pool.proxy for pool in pools], [pool.gold for pool in pools])
        metrics = [*optimisation.metrics(), *mean_metrics(each, [pool.cluster for pool in pools])]
        basis = Basis(judge.name if judge else None, len(pools), prompts.notes)
        report = BonReport(run.name, basis, optimisation.curve(), {m.metric: m for m in metrics})
        by_row = [{"row": row, **values} for row, values in zip(prompts.pools, each, strict=True)]
        with store.write() as connection:
            save_report(connection, run, report, by_row)
            for used in filter(None, (run, judge)):
                if (now := read_run(connection, used.name)) and now.done != used.done:
                    mark_stale(connection, used.run_id)  # it is in progress, and has gone on
        reports.append(report)
    return reports


def _accuracies(store: Store, runs: Sequence[Run], reviews: bool) -> tuple[str, list[float]]:
    """What to call the figure, and each run's."""
    found = []
    for run in with_reviews(store, runs, reviews):
        with store.read() as connection:
            rows = [row for row in StoredRun(connection, run).rows if row.has_preference]
        if not rows:
            raise InputError(
                f"The run {run.name!r} has no labelled item. Give a run on a benchmark."
            )
        found.append(fmean(plain_credit(row.scores, row.n_chosen) for row in rows))
    data = ", ".join(dict.fromkeys(run.data for run in runs))
    return f"accuracy on {data}{' after review' * reviews}", found


def predict_gain(
    store: Store,
    reports: Sequence[BonReport],
    benchmarks: Sequence[str] = (),
    *,
    reviews: bool = False,
) -> Correlation:
    """Correlates accuracy with gain. `benchmarks` names the same models' runs on a benchmark."""
    if benchmarks and len(benchmarks) != len(reports):
        raise InputError(
            f"There are {len(reports)} runs and {len(benchmarks)} of --benchmark. "
            "Give one --benchmark for each run, in the same order."
        )
    if benchmarks:
        runs = find_runs(store, benchmarks, distinct=True)
        predictor, accuracies = _accuracies(store, runs, reviews)
    else:
        runs, predictor = [], "pairwise accuracy"
        known = [report.metrics["accuracy"].value for report in reports]
        accuracies = [0.5 if value is None else value for value in known]
    judge = reports[0].basis.gold_run
    target = f"best-of-{reports[0].curve[-1].n} gain" + (f" by {judge}" if judge else "")
    gains = [report.curve[-1].gold - report.curve[-1].random for report in reports]
    found = correlate([r.run for r in reports], predictor, target, accuracies, gains)
    return save_correlation(store, found, [*runs, find_run(store, judge)] if judge else runs)


def predict_downstream(
    store: Store, scores: Mapping[str, float], *, reviews: bool = False
) -> Correlation:
    """Correlates each named run's accuracy with a score that its model earned elsewhere."""
    runs = find_runs(store, list(scores), distinct=True)
    names, (predictor, accuracies) = [run.name for run in runs], _accuracies(store, runs, reviews)
    found = correlate(names, predictor, "downstream score", accuracies, list(scores.values()))
    return save_correlation(store, found)


def write_selected(store: Store, name: str, out: Path) -> tuple[int, int]:
    """Write each prompt's top response. Returns the prompts written, and those with no scores."""
    run = find_run(store, name)
    if not run.has_texts:
        raise InputError(
            f"The run {run.name!r} was imported without its responses. "
            "Import it with --data and a new --name."
        )
    refusal = "holds no earlier selection, so it was left as it is. Give --out a new file name."
    check_output(out, refusal, _is_selection, inputs=map(Path, run.data_path.split(os.pathsep)))
    with store.read() as connection:
        stored = StoredRun(connection, run)
        scored, items = stored.scores, stored.items(stored.scores)
    if not items:
        again = command_of(run, spec_of(run))
        raise InputError(f"The run {run.name!r} has scored nothing yet. Repeat its command.{again}")
    rows = []
    for item in items:
        scores, hashes = scored[item.row], item.response_hashes
        # Ties go by hash. The first of them would be a chosen one, which leaks the label.
        best = max(range(len(scores)), key=list(zip(scores, hashes, strict=True)).__getitem__)
        about = {
            "run": run.name,
            "row": item.row,
            "source_position": item.source_positions[best],
            "score": scores[best],
            "gold": item.gold[best] if item.gold else None,
            "tied": scores.count(scores[best]),
            "of": len(scores),
        }
        rows.append({"selected": about, **unlabelled_row(item, [item.responses[best]], out.parent)})
    write_rows(out, rows)
    return len(rows), run.selected - len(rows)


def _is_selection(path: Path) -> bool:
    with path.open("rb") as file:
        return all(line.startswith(_OPENING) for line in file)
