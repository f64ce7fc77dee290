"""Puts a report together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from rmtui.analysis.calibration import calibration_of, fitted_scale
from rmtui.analysis.criteria import CriterionFigures, criterion_figures
from rmtui.analysis.harnesses import treated, treatments
from rmtui.analysis.judges import Judgements, answer_counts, position_figures, valid_mass
from rmtui.analysis.labels import Separation, annotators, lack_of_preference, separation
from rmtui.analysis.rules import plain
from rmtui.analysis.rules.registry import RULES
from rmtui.analysis.rules.terms import Case, Rules, cases_of
from rmtui.data.recipes.recipe import Recipe
from rmtui.items import Scored
from rmtui.reports.finding import main_finding, next_step
from rmtui.reports.grouping import group_by
from rmtui.reports.kinds import with_own_findings
from rmtui.reports.marks import Marks, load_cases, rules_for, unmarkable
from rmtui.reports.quantisation import quantisation_of
from rmtui.reports.report import Report
from rmtui.reports.sections import sections_of
from rmtui.reports.warnings import warnings_of, why_partial
from rmtui.runs.caveats import rows_left_out, verification_of
from rmtui.runs.stored_scorer import recipe_of
from rmtui.scorers.verdicts import tally
from rmtui.store.database import Store
from rmtui.store.loading import StoredRun, collector_paused
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run, find_run


def _is_graded(recipe: Recipe) -> bool:
    return bool(recipe.values) or recipe.has_rubric


def _criteria(run: Run, rows: Sequence[Scored], judgements: Judgements) -> list[CriterionFigures]:
    if (recipe := recipe_of(run)) is None or not recipe.has_rubric:
        return []
    values = recipe.values or [1, 0]
    return criterion_figures(rows, judgements, max(values) - min(values))


def log_odds_scale(run: Run, rows: Sequence[Scored], judgements: Judgements) -> float | None:
    """What turns a difference of two scores into log-odds. None where nothing does."""
    if run.kind == "implicit":  # the beta that it was trained with is not known
        return fitted_scale(rows)
    recipe = recipe_of(run)
    unscaled = run.kind in ("baseline", "jury", "steps")
    if unscaled or (recipe and (recipe.writes_verdict or _is_graded(recipe))):
        return None
    answers = [answer for row in judgements.values() for answer in row]
    if any(len(answer.shown) > 1 for answer in answers) or run.kind == "judge":
        # Of a pair, each score is already the log-odds of winning, so they differ by twice that.
        read = answers and all(answer.logprobs for answer in answers)
        return 0.5 if read and all(len(row.lengths) == 2 for row in rows) else None
    return 1.0


def _by_votes(rules: Rules, cases: Sequence[Case]) -> dict[int, float]:
    votes = 1 + max((j.vote for case in cases for j in case.judgements), default=0)

    def cut(case: Case, k: int) -> Case:
        first = [judgement for judgement in case.judgements if judgement.vote < k]
        scores = tally(first, len(case.row.lengths))[1] if case.judgements else case.scores
        return Case(case.row, scores, first, case.extra)

    found = {}
    for k in range(1, votes + 1) if votes > 1 else ():
        marks = rules.mark([cut(case, k) for case in cases])
        if credits := [mark.credit for mark in marks if mark.credit is not None]:
            found[k] = fmean(credits)
    return found


def _is_absolute(run: Run) -> bool:
    recipe = recipe_of(run)
    return recipe is not None and (recipe.absolute or _is_graded(recipe))


def _mean_scores(rows: Sequence[Scored]) -> dict[str, float]:
    sides: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        for position, score in enumerate(row.scores or ()):
            sides["all"].append(score)
            if row.has_preference:
                sides["chosen" if position < row.n_chosen else "rejected"].append(score)
    return {side: fmean(scores) for side, scores in sides.items()}


def _separation(stored: StoredRun) -> Separation | None:
    """Only for labels of two values. A judge's scores mean nothing beyond their own item."""
    if stored.run.data_format != "unpaired" or stored.run.kind == "judge":
        return None
    rows = [(row, row.gold) for row in stored.rows if row.gold]
    if len(labels := {label for _, gold in rows for label in gold}) != 2:
        return None
    scored = [(row, gold) for row, gold in rows if row.scores]
    return separation(
        [score for row, _ in scored for score in row.scores or ()],
        [label == max(labels) for _, gold in scored for label in gold],
        [row.cluster for row, gold in scored for _ in gold],
        sum(len(gold) for row, gold in rows if not row.scores),
    )


def _is_tie(case: Case) -> bool:
    scores, chosen = case.scores, case.row.n_chosen
    if not scores or chosen == len(scores) or len(set(scores)) == len(scores):
        return False
    return max(scores[:chosen]) == max(scores[chosen:])


def _counts(
    run: Run, rows: Sequence[Scored], cases: Sequence[Case], marks: Marks
) -> dict[str, int]:
    statuses = Counter(row.status for row in rows)
    solutions = set(marks.row.tolist()) if RULES[run.rules].figure else set()
    undecided = (row for row in rows if not row.has_preference and row.row not in solutions)
    lacks = Counter(map(lack_of_preference, undecided))
    return {
        "ties": sum(map(_is_tie, cases)),
        **{s: statuses[s] for s in ("unparsed", "out_of_tokens", "too_long", "failed")},
        "dropped": len(marks.row) - len(marks.counted()),
        **{name: lacks[name] for name in ("unlabelled", "labelled_ties", "unpaired")},
        "left_out": rows_left_out(run),
        "pending": 0 if run.settings.get("stopped") else max(0, run.selected - run.done),
    }


@collector_paused()
def build_report(
    store: Store,
    name: str,
    rules: str | None = None,
    *,
    harnesses: bool = False,
    reviews: bool = False,
    by: str | None = None,
) -> Report:
    """Without `rules`, those of the benchmark that the data was recognised as. With `reviews`,
    every figure follows the reviewers' labels."""
    run = find_run(store, name)
    with store.read() as connection:
        (run,) = with_reviews(connection, [run], reviews)
        stored, chosen = StoredRun(connection, run), rules_for([run], rules)
        judgements: Judgements = stored.judgements
        # Unless one of these holds, a row that has a winner adds only its credit and its margins.
        needs_all = any((harnesses, judgements, _is_absolute(run), "training" in run.settings))
        needs_all |= run.kind in ("steps", "implicit")
        regraded = chosen is not plain.RULES
        rows = stored.rows if needs_all or regraded else stored.undecided_rows
        cases = cases_of(rows, judgements, stored.extras(chosen.extras), ties=chosen.marks_ties)
        marked = load_cases(stored, chosen) if chosen.figure else cases
        of_steps = bool(RULES[run.rules].figure)
        if not marked and chosen is not plain.RULES and bool(chosen.figure) != of_steps:
            raise unmarkable(run, chosen)
        if regraded:
            marks = Marks.of(chosen, marked, baselines=run.has_texts)
        else:
            by_length = stored.length_credits if run.has_texts and not of_steps else ()
            marks = Marks.plain(stored.columns, by_length)
        mass = valid_mass(judgements, stored.step_masses if run.kind == "steps" else ())
        calibrated = None
        if scale := log_odds_scale(run, rows, judgements):
            margins, pairs, of_row = stored.pair_margins
            clusters = stored.columns.cluster[stored.columns.row.searchsorted(of_row)]
            calibrated = calibration_of(margins, pairs, clusters, scale=scale)
        under_plain = marks if chosen is plain.RULES else Marks.plain(stored.columns)
        run = replace(run, done=len(stored.columns.row))  # it may have grown since it was found
        quantised = quantisation_of(stored, chosen)
        same_input = stored.count_same_input([case.row.row for case in cases if _is_tie(case)])
        agreement, separated = annotators(stored.votes), _separation(stored)
        total, overall, groups = marks.allowing_for_stop(stored)
        grouping = None if by is None else group_by(stored, marks, by)
        work, first_failure = stored.work, stored.first_problem("failed")
    reviewed = {f"{name}_by_review": n for name, n in run.reviews.counts.items() if reviews}
    partial = why_partial(chosen, run, run.done, marks.members)
    report = Report(
        run=run,
        rules=chosen.name,
        total=total,
        overall=overall,
        plain_accuracy=under_plain.pooled.accuracy.value if under_plain.pooled else None,
        groups=groups,
        dropped_groups={n: len(m) for n, m in marks.members.items() if n not in marks.groups},
        breakdowns=marks.breakdowns,
        partial=partial,
        published=[
            entry
            for entry in chosen.published
            if not partial and run.done in (entry.rows or chosen.sizes)
        ],
        counts=_counts(run, rows, cases, marks) | {"same_input": same_input} | reviewed,
        treated=treated(chosen, cases, marks.credits_of(cases)),
        harnesses=treatments(cases) if harnesses else [],
        calibration=calibrated,
        position=position_figures([case.row for case in cases], judgements) if judgements else None,
        valid_mass=mass,
        answers=answer_counts(judgements),
        by_votes=_by_votes(chosen, cases),
        mean_scores=_mean_scores(rows) if _is_absolute(run) else {},
        work=work,
        warnings=[],
        quantisation=quantised and quantised.on_headline(marks),
        verification=verification_of(run),
        # A run that stopped when its figure looked settled allows no ordinary test.
        against_length=None if run.settings.get("stopped") else marks.against_length,
        criteria=_criteria(run, rows, judgements),
        annotators=agreement,
        separation=separated,
        by=grouping,
    )
    warnings = warnings_of(report, rows, first_failure)
    report = replace(
        report, finding=main_finding(report), sections=sections_of(report), warnings=warnings
    )
    report = with_own_findings(store, report, marks)
    return replace(report, next_step=next_step(store, report))
