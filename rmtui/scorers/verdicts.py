"""From a judge's raw answers to verdicts and scores. No model is needed for any of it."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rmtui.analysis.criteria import grades_of, weighted
from rmtui.data.recipes.recipe import Recipe
from rmtui.items import Judgement, Result, Status
from rmtui.scorers.written import find_answer


def log_sum(logprobs: Sequence[float]) -> float:
    top = max(logprobs)
    return top + math.log(math.fsum(math.exp(each - top) for each in logprobs))


def log_odds(logprobs: Sequence[float], place: int) -> float:
    return logprobs[place] - log_sum([*logprobs[:place], *logprobs[place + 1 :]])


def _grade(answer: str | None, labels: Sequence[str], recipe: Recipe) -> float | None:
    if answer in labels:
        return float((recipe.values or [1, 0])[labels.index(answer)])
    if answer and recipe.values and re.fullmatch(r"[0-9]+\.[0-9]+", answer):
        return float(answer) if min(recipe.values) <= float(answer) <= max(recipe.values) else None
    return None


def _parsed(judgement: Judgement, recipe: Recipe, given: str) -> Judgement:
    answer = find_answer(judgement.text or "", judgement.finished, recipe, given)
    labels = [label.strip().lower() for label in recipe.labels]
    if recipe.kind == "rating":
        if (grade := _grade(answer, labels, recipe)) is not None:
            return replace(judgement, grade=grade)
    elif answer in labels[: len(judgement.shown)]:
        return replace(judgement, verdict=judgement.shown[labels.index(answer)])
    elif answer in [tie.strip().lower() for tie in recipe.ties]:
        return replace(judgement, status="tie")
    return replace(judgement, status="unparsed" if judgement.finished else "out_of_tokens")


def interpret(raw: Judgement, recipe: Recipe, given: str = "") -> Judgement:
    """Fill in the derived fields from the observed ones. `given` is what the model read."""
    judgement = replace(raw, verdict=None, grade=None, status="ok")
    if raw.logprobs is None:
        return _parsed(judgement, recipe, given)
    if recipe.kind == "judge":
        top = max(raw.logprobs)
        if raw.logprobs.count(top) > 1:
            return replace(judgement, status="tie")
        return replace(judgement, verdict=raw.shown[raw.logprobs.index(top)])
    if not recipe.values and raw.criterion is None:
        return replace(judgement, grade=log_odds(raw.logprobs, 0))
    total = log_sum(raw.logprobs)
    terms = zip(recipe.values or [1, 0], raw.logprobs, strict=True)
    return replace(judgement, grade=sum(value * math.exp(p - total) for value, p in terms))


def tally(judgements: Sequence[Judgement], count: int) -> tuple[Status, tuple[float, ...] | None]:
    """Each of the `count` responses' mean over the answers that it was shown in.

    Only all orders together cancel a taste for one place. So an order keeps its weight when some
    of its votes are unreadable, and if all are, the same responses' other orders earn nothing.
    """
    if judgements and judgements[0].criterion is not None:
        if grades := grades_of(judgements, count):
            return "ok", weighted(grades)
        return _lost({j.status for j in judgements if j.grade is None}), None
    orders: dict[tuple[int, ...], list[list[float] | None]] = defaultdict(list)
    for judgement in judgements:
        orders[judgement.shown].append(_marks(judgement))
    unread = {frozenset(shown) for shown, answers in orders.items() if not any(answers)}
    totals: dict[int, list[float]] = defaultdict(list)
    asked: dict[int, int] = defaultdict(int)
    for shown, answers in orders.items():
        if frozenset(shown) not in unread:
            for position, *marks in zip(shown, *filter(None, answers), strict=True):
                totals[position].append(math.fsum(marks) * len(answers) / len(marks))
                asked[position] += len(answers)
    if len(totals) == count:
        return "ok", tuple(math.fsum(totals[n]) / asked[n] for n in range(count))
    lacking = (j for j in judgements if not totals.keys() >= set(j.shown))
    return _lost({j.status for j in lacking if not any(orders[j.shown])}), None


def _marks(judgement: Judgement) -> list[float] | None:
    """What each response that was shown earns. None if the answer is unreadable."""
    shown = judgement.shown
    if judgement.grade is not None:
        return [judgement.grade] * len(shown)
    if judgement.logprobs is not None:
        return [log_odds(judgement.logprobs, place) for place in range(len(shown))]
    if judgement.status == "tie":
        return [1 / len(shown)] * len(shown)
    if judgement.verdict is not None:
        return [float(judgement.verdict == position) for position in shown]
    return None


def _lost(statuses: set[str]) -> Status:
    return "out_of_tokens" if statuses == {"out_of_tokens"} else "unparsed"


def conclude(result: Result, count: int, recipe: Recipe) -> Result:
    """The result with everything derived afresh from its raw judgements."""
    given = {each.shown: each.text for each in result.inputs}
    judgements = tuple(interpret(j, recipe, given.get(j.shown, "")) for j in result.judgements)
    status, scores = tally(judgements, count)
    return replace(result, status=status, scores=scores, judgements=judgements)
