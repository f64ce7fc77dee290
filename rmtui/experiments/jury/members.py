"""A jury as a run made from its members' stored scores, and as a scorer with their models."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace

import numpy as np

from rmtui.analysis.rules.registry import RULES
from rmtui.analysis.rules.steps import cluster_of
from rmtui.analysis.rules.terms import Case
from rmtui.errors import InputError
from rmtui.events import Note
from rmtui.experiments.jury.analysis import Ballots, Jury, Method, Verdicts
from rmtui.items import Item, Judgement, Reading, Result, Scored, Work, digest, text_of
from rmtui.pages.wording import counted
from rmtui.runs.caveats import caveats
from rmtui.runs.stored_scorer import reopened, spec_of
from rmtui.scorers.protocol import Finished, Scorer, ScorerInfo
from rmtui.scorers.verdicts import tally
from rmtui.settings import JurorRecord, RunSettings
from rmtui.steps import BLANK_LINE, Labels, labels_of, reduced, steps_of
from rmtui.store.database import Connection, Store
from rmtui.store.joining import counterparts, shared_items
from rmtui.store.loading import StoredRun
from rmtui.store.results import save_results
from rmtui.store.runs import (
    Correction,
    Reviewed,
    Run,
    create_run,
    hold_run,
    read_run,
    select_rows,
    set_status,
)

NO_SCORES = "No member of the jury has scores for it."
_ROWS_PER_WRITE = 20_000


@dataclass(frozen=True)
class Member:
    """A run, or one of a run's votes. `scores` go by the rows of the jury's first run."""

    name: str
    scores: dict[int, Sequence[float] | None]
    seconds: float | None = None
    """What an item cost it, if that is known."""


@dataclass(frozen=True)
class Panel:
    """The members on the items that they share, as the run `first` has them."""

    first: Run
    members: list[Member]
    ballots: Ballots
    warnings: list[str]
    scorers: list[JurorRecord]
    """One for each run, or none unless all have a model."""
    complete: bool = False


def _by_step(runs: Sequence[Run]) -> bool:
    """Whether the jury judges each step, as it does where the data is made of steps."""
    others = [run.name for run in runs if run.kind != "steps"]
    if not RULES[runs[0].rules].figure or len(others) == len(runs):
        return False
    if others:
        raise InputError(
            f"The run {others[0]!r} has no score for each step, as other members do. Leave it "
            "out, or run its model --as steps."
        )
    return True


def _runs(connection: Connection, runs: Sequence[Run], by_step: bool) -> Iterator[Member]:
    for run in runs:
        found = counterparts(connection, runs[0], run, "label", one_to_one=True)
        stored = StoredRun(connection, run)
        work = stored.work
        timed = "facts" in run.settings and work.seconds > 0 and run.done > work.items_reused
        seconds = work.seconds / (run.done - work.items_reused) if timed else None
        scores = {row: other.scores for row, other in found.items()}
        if by_step:
            scores = {r: stored.step_scores.get(o.row, [None])[0] for r, o in found.items()}
        yield Member(run.name, scores, 0.0 if run.kind == "baseline" else seconds)


def vote_scores(answers: Sequence[Judgement], vote: int, count: int) -> Sequence[float] | None:
    """What one vote gave an item's `count` responses."""
    return tally([answer for answer in answers if answer.vote == vote], count)[1]


def _votes(stored: StoredRun) -> Iterator[Member]:
    name, answers = stored.run.name, stored.judgements
    votes = sorted({answer.vote for given in answers.values() for answer in given})
    if len(votes) < 2:
        raise InputError(
            f"A jury needs two runs or more, or one with several votes, and {name!r} has one "
            "score for each response. Name another run."
        )
    for vote in votes:
        scores = {
            row.row: vote_scores(answers.get(row.row, ()), vote, len(row.lengths))
            for row in stored.rows
        }
        yield Member(f"{name}#{vote + 1}", scores)


def _warnings(runs: Sequence[Run], shared: int) -> Iterator[str]:
    # The jury's run counts its reviews, and the rows that its data left out.
    yield from caveats(
        replace(run.without_reviews(), settings={**run.settings, "left_out": {}}) for run in runs
    )
    for run in runs:
        if run.done < run.selected and not run.settings.get("stopped"):
            yield f"{run.name} was unfinished: {run.done:,} of {run.selected:,} items were done."
        if run.done > shared:
            yield f"Only {shared:,} of the {run.done:,} items of {run.name} are in every run."


def _solutions(stored: StoredRun, rows: Sequence[Scored]) -> Iterator[tuple[Scored, Labels]]:
    """Each row in the cluster that the rules for steps give it, with a label for each step."""
    for row, item in zip(rows, stored.items([row.row for row in rows]), strict=True):
        labels = labels_of(item) or [None] * len(steps_of(item.responses[0], BLANK_LINE))
        yield row._replace(cluster=cluster_of(Case(row, None, (), item.extra))), labels


def _scorers(runs: Sequence[Run]) -> list[JurorRecord]:
    if not all(map(spec_of, runs)):
        return []
    return [
        {"run": run.name, "identity": run.identity, "scorer": run.settings["scorer"]}
        for run in runs
    ]


def load_panel(connection: Connection, runs: Sequence[Run], *, complete: bool) -> Panel:
    """If `complete`, an item is left out unless every member has scores for it."""
    shared, stored = shared_items(connection, runs), StoredRun(connection, runs[0])
    if not (common := set(shared.rows[0])):
        raise InputError(
            f"The runs {', '.join(run.name for run in runs)} have no item in common. "
            + "".join(f"{warning} " for warning in shared.warnings())
            + "Evaluate them on the same data, or import results with --data."
        )
    by_step = _by_step(runs)
    members = list(_runs(connection, runs, by_step) if len(runs) > 1 else _votes(stored))
    warnings = [*shared.warnings(), *_warnings(runs, len(common))]
    gaps = {row for row in common if not all(member.scores[row] for member in members)}
    if complete and gaps == common:
        raise InputError("No item has scores from every member. Leave out --complete.")
    if gaps:
        then = "They are left out" if complete else "The others decide; --complete leaves them out"
        warnings.append(f"Some member has no scores for {counted(len(gaps), 'item')}. {then}.")
    kept = common - gaps if complete else common
    rows = [row for row in stored.rows if row.row in kept]
    solutions = list(_solutions(stored, rows)) if by_step else []
    rows, labels = [row for row, _ in solutions] or rows, [steps for _, steps in solutions]
    scores = [[member.scores[row.row] for row in rows] for member in members]
    return Panel(
        runs[0], members, Ballots.of(rows, scores, labels), warnings, _scorers(runs), complete
    )


def _results(first: StoredRun, ballots: Ballots, verdicts: Verdicts) -> Iterator[Result]:
    """The members' own scores are kept as each response's outputs, so they outlast their runs.
    Of a solution, that is each member's lowest step."""
    outputs = ballots.scores
    if ballots.labels:
        outputs = np.minimum.reduceat(outputs, ballots.starts[:-1])
    lines = iter(np.where(np.isnan(outputs), np.array(None), outputs).tolist())
    solutions = first.items([row.row for row in ballots.rows]) if ballots.labels else []
    steps = {s.row: tuple(map(text_of, steps_of(s.responses[0], BLANK_LINE))) for s in solutions}
    for row, scores in zip(ballots.rows, verdicts, strict=True):
        readings = tuple(Reading(n, tuple(next(lines))) for n in range(len(row.lengths)))
        if not scores:
            status = "unparsed" if row.status == "ok" else row.status
            yield Result(row.row, status, detail=NO_SCORES)
        elif steps:
            reading = replace(readings[0], steps=steps[row.row], step_scores=tuple(scores))
            yield reduced(Result(row.row, readings=(reading,)), "min")
        else:  # stored in the order of the data's own label
            moved = first.run.corrections.get(row.row)
            back = np.argsort(moved.order).tolist() if moved else range(len(scores))
            yield Result(row.row, scores=tuple(scores), readings=readings).reordered(back)


def store_jury(store: Store, name: str, panel: Panel, method: Method, verdicts: Verdicts) -> None:
    """All of it or nothing. The same jury again changes nothing."""
    first, rows = panel.first, [row.row for row in panel.ballots.rows]
    scores = digest([rows, panel.ballots.scores.tolist(), verdicts])
    identity = {"jury": method.by, "scores": scores}
    names = [member.name for member in panel.members]
    settings: RunSettings = {
        "jury": {
            "members": names,
            "texts": first.has_texts,
            "warnings": panel.warnings,
            "method": asdict(method),
            "scorers": panel.scorers,
            "complete": panel.complete,
            "corrections": [(row, *each) for row, each in first.corrections.items()],
        },
        "left_out": first.settings.get("left_out", {}),
    }
    model = f"jury of {len(names)} by {method.by}"
    kind = "steps" if panel.ballots.labels else "jury"
    jury = replace(first, name=name, model=model, kind=kind, device="none")
    with hold_run(store, name), store.write() as connection:
        if there := read_run(connection, name):
            if (there.identity, there.dataset) == (identity, first.dataset):
                return
            raise InputError(
                f"The run {name!r} exists, and is not this jury. Give another --name, or delete it."
            )
        if read_run(connection, first.name) is None:  # its items may have gone with it
            raise InputError(f"The run {first.name!r} was renamed or deleted meanwhile.")
        results = list(_results(StoredRun(connection, first), panel.ballots, verdicts))
        run_id = create_run(connection, replace(jury, identity=identity, settings=settings))
        select_rows(connection, run_id, rows)
        for start in range(0, len(results), _ROWS_PER_WRITE):
            save_results(connection, run_id, results[start : start + _ROWS_PER_WRITE])
        set_status(connection, run_id, "done")


def member_runs(run: Run) -> list[Run]:
    """The members' runs, as far as their scorers go. Empty unless it is a jury of models."""
    return [
        replace(
            run, name=juror["run"], identity=juror["identity"], settings={"scorer": juror["scorer"]}
        )
        for juror in (run.settings["jury"]["scorers"] if run.is_jury else ())
    ]


def _ballots(store: Store, run: Run) -> Ballots:
    """Under the labels that the jury was made with, from which it may have learnt its weights."""
    used = {row: Correction(*each) for row, *each in run.settings["jury"].get("corrections", ())}
    with store.read() as connection:
        stored = StoredRun(connection, replace(run, reviews=Reviewed(True, changed=used)))
        rows, results = stored.rows, stored.results()
    outputs = {result.row: [each.outputs or () for each in result.readings] for result in results}
    members = range(len(run.settings["jury"]["members"]))
    return Ballots.of(rows, [[[line[n] for line in outputs[r.row]] for r in rows] for n in members])


class JuryScorer:
    """Scores variants of the run's items. `origin` gives the run's row for a variant's, since
    learnt weights must be those of the original's fold."""

    def __init__(
        self, run: Run, ballots: Ballots, scorers: Sequence[Scorer], origin: Callable[[int], int]
    ) -> None:
        self._jury = Jury(ballots, Method(**run.settings["jury"]["method"]))
        self._rows = {row.row: row for row in ballots.rows}
        self._members = run.settings["jury"]["members"]
        self._scorers, self._origin = scorers, origin
        sees = any(scorer.about.needs_images for scorer in scorers)
        self.about = ScorerInfo(run.model, run.kind, run.device, run.identity, needs_images=sees)

    def _decide(self, item: Item, results: Sequence[Result]) -> Result:
        # Were the others to decide, the change of members would pass for the variant's effect.
        if lost := next((r for r in results if r.status in ("failed", "too_long")), None):
            return Result(item.row, lost.status, detail=lost.detail)
        scores: list[Sequence[float] | None] = [result.scores for result in results]
        if len(results) == 1:
            votes, count = range(len(self._members)), len(item.responses)
            scores = [vote_scores(results[0].judgements, vote, count) for vote in votes]
        row = self._rows[self._origin(item.row)]
        (verdict,) = self._jury.decide(Ballots.of([row], [[member] for member in scores]))
        if verdict is None:
            return Result(item.row, "unparsed", detail=NO_SCORES)
        return Result(item.row, scores=tuple(verdict))

    def score(self, items: Sequence[Item]) -> Iterator[Finished | Note]:
        results: dict[int, list[Result]] = {item.row: [] for item in items}
        work = Work()
        for scorer in self._scorers:
            for event in scorer.score(items):
                if isinstance(event, Note):
                    yield event
                    continue
                work += event.work
                for result in event.results:
                    results[result.row].append(result)
        yield Finished([self._decide(item, results[item.row]) for item in items], work)


@contextmanager
def open_jury(store: Store, run: Run, origin: Callable[[int], int]) -> Iterator[JuryScorer]:
    """With all the members' models loaded."""
    with ExitStack() as opened:
        try:
            scorers = [opened.enter_context(reopened(member, None)) for member in member_runs(run)]
        except InputError as error:
            cause = str(error).partition("Give --model")[0].strip()
            raise InputError(
                f"{cause}\nThe jury {run.name!r} needs its members' models as they were. Put them "
                "back, or make a jury of new runs."
            ) from error
        yield JuryScorer(run, _ballots(store, run), scorers, origin)
