"""A study's findings as JSON and as a page, with advice on how to build a test set."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from rmtui.experiments.study.analysis import Prediction, under_pure_noise
from rmtui.experiments.study.designs import METRIC_RESPONSES
from rmtui.experiments.study.experiment import (
    OPTIMISERS,
    SAME,
    Categories,
    DesignComparison,
    Findings,
    Predictions,
)
from rmtui.experiments.study.fine_tuning import FineTuned
from rmtui.pages.model import Page, Plot, Point, Section, Series, Table
from rmtui.pages.wording import between, number, share

CLEAR = 0.9
"""The share of splits that a design must win to be recommended outright."""
FEW_PROMPTS = 200
NEAR_CHANCE = 0.6
METRIC_NAMES = {
    "accuracy": "accuracy",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "kendall": "Kendall",
    "xi": "Chatterjee's xi",
    "mrr": "MRR",
    "ndcg": "NDCG",
    "best_of_k": "gain of the top pick",
    "ece": "ECE (lower is better)",
}
_TOPICS = {
    "metrics": ("Metric", "rank reward models by {}"),
    "budget": ("Responses", "at a fixed budget, collect {} responses per prompt"),
    "rank_bins": ("Pairs", "draw chosen and rejected as {}"),
    "writers": ("Writers", "use pairs of responses: {}"),
    "paraphrases": ("Wording", "reword {} of the test prompts"),
    "categories": ("Categories", "test on {} as the one that you will optimise on"),
}
_LACKING = {
    "budget": "responses per prompt (it needs 3 or more)",
    "rank_bins": "rank bins (4 responses or more)",
    "writers": "who wrote the responses (--writer-column)",
    "paraphrases": "paraphrases (--paraphrase-column or --paraphrase-run)",
    "categories": "categories (--category-column)",
}
NOT_FINE_TUNING = (
    "Both optimisers only choose among each prompt's candidate responses. PPO trains a softmax "
    "over them; it does not fine-tune a language model, and cannot find new ways to fool a proxy."
)
_BINS = 9
_RANGE = "80% of splits"
_QUESTIONS = {
    "metrics": (
        "Which metric predicts regret best?",
        "metric",
        "Each is measured on {k} responses per test prompt.",
    ),
    "budget": (
        "Responses per prompt, at a fixed budget",
        "responses per prompt",
        "Every test set has as many responses in all, so more for each prompt means fewer prompts.",
    ),
    "rank_bins": (
        "The ranks that chosen and rejected are drawn from",
        "chosen against rejected",
        "One pair per prompt. Bin 1 holds the responses that gold ranks highest.",
    ),
    "writers": (
        "The model that wrote the responses",
        "pairs",
        "One pair from each prompt that has such a pair. Optimisation uses all responses.",
    ),
    "paraphrases": (
        "Paraphrased prompts",
        "test prompts reworded",
        "Optimisation uses the prompts as they are.",
    ),
}


def design_name(question: str, design: str) -> str:
    if question == "rank_bins" and design[0].isdigit():
        return f"bin {design}"
    return METRIC_NAMES[design] if question == "metrics" else design


def _mean_spearman(predictions: Predictions) -> float:
    return fmean(p.spearman for p in predictions.values() if p)


def _on_accuracy(findings: Findings) -> Iterator[str]:
    known = {OPTIMISERS[name]: p for name, p in findings.headline.items() if p}
    if not known:
        yield "The proxies do not differ in regret, so nothing predicts it. Give other models."
        return
    figures = " and ".join(f"{p.spearman:.2f} for {name}" for name, p in known.items())
    if min(p.low for p in known.values()) <= 0:
        reading = "cannot be relied on to rank these models: in some splits it points the wrong way"
    elif _mean_spearman(findings.headline) < 0.8:
        reading = "sorts good models from bad ones, but do not let it decide between close ones"
    else:
        reading = "ranks these models much as optimisation does"
    yield f"Accuracy {reading} (Spearman {figures})."


def _on_design(question: str, comparison: DesignComparison) -> Iterator[str]:
    if (verdict := comparison.verdict) is None:
        return
    topic, action = _TOPICS[question]
    best, usual = (design_name(question, name) for name in (verdict.best, verdict.usual))
    reached, before = (_mean_spearman(comparison.designs[n]) for n in (verdict.best, verdict.usual))
    evidence = (
        f"Spearman {reached:.2f} against {before:.2f} for {usual}, "
        f"ahead in {verdict.ahead:.0%} of the splits"
    )
    if question == "categories" and verdict.best != SAME:
        yield f"{topic}: prompts of the category that you will optimise on showed no advantage."
    elif verdict.best == verdict.usual:
        yield f"{topic}: {action.format(best)}. Nothing did better (Spearman {reached:.2f})."
    elif verdict.ahead >= CLEAR:
        yield f"{topic}: {action.format(best)} ({evidence})."
    else:
        yield f"{topic}: no clear winner. If it is no trouble, {action.format(best)} ({evidence})."


def advice(findings: Findings) -> list[str]:
    comparisons = dict(findings.comparisons)
    if findings.categories:
        comparisons["categories"] = findings.categories.matching
    lines = list(_on_accuracy(findings))
    for question, comparison in comparisons.items():
        lines += _on_design(question, comparison)
    labelled = [accuracy for accuracy in findings.models.values() if accuracy is not None]
    if labelled and max(labelled) < NEAR_CHANCE:
        lines.append(
            f"No model orders more than {max(labelled):.0%} of the data's own pairs rightly, so "
            "each gold is close to an arbitrary reward. Use more data or stronger models."
        )
    if findings.prompts < FEW_PROMPTS:
        lines.append(
            f"Each test set had about {findings.prompts // 2} prompts, and the best of many "
            "designs is partly luck. Repeat the study on more prompts before you rely on it."
        )
    if lacking := [words for question, words in _LACKING.items() if question not in comparisons]:
        lines.append(f"This data could not test: {'; '.join(lacking)}.")
    return lines


def _binned(name: str, pairs: Sequence[tuple[float, float | None]]) -> Series:
    """Pairings of like accuracy as one point, with a bar from their lowest to their highest."""
    known = np.array(sorted((x, y) for x, y in pairs if y is not None))
    points = [
        Point(100 * part[:, 0].mean(), part[:, 1].mean(), part[:, 1].min(), part[:, 1].max())
        for part in (np.array_split(known, min(_BINS, len(known))) if len(known) else ())
    ]
    return Series(name, points)


def _spearman(p: Prediction | None) -> list[str]:
    return [number(p.spearman), between((p.low, p.high), number)] if p else ["-", "-"]


def _setting(findings: Findings) -> Section:
    ppo = findings.ppo
    penalty = f"a KL penalty of {ppo.kl_penalty:g}" if ppo.kl_penalty else "no KL penalty"
    setting = (
        f"{len(findings.models)} reward models scored {findings.responses} responses to each of "
        f"{findings.prompts:,} prompts. Each model in turn is gold, and the others its proxies. "
        f"Best-of-{findings.n} moves {findings.kl['bon']:.2f} nats from a uniform choice, and "
        f"{ppo.steps} steps of PPO with {penalty} move {findings.kl['ppo']:.2f}."
    )
    rows = [[name, share(accuracy)] for name, accuracy in findings.models.items()]
    table = Table(["model", "pairwise accuracy on the data's labels"], rows)
    return Section("The study", [setting, NOT_FINE_TUNING, *findings.notes], [table])


def _regret(findings: Findings) -> Section:
    rows = []
    for name, title in OPTIMISERS.items():
        apart, same = findings.headline[name], findings.same_prompts[name]
        for where, p in (("other prompts", apart), ("the same prompts", same)):
            spearman, spread = _spearman(p)
            rest = [number(p.kendall), number(p.mrr)] if p else ["-", "-"]
            rows.append([title, where, spearman, spread if p is apart else "-", *rest])
    header = ["optimiser", "accuracy measured on", "Spearman", _RANGE, "Kendall", "MRR"]
    series = [
        _binned(title, [(p.accuracy, p.ndr[name]) for p in findings.pairings])
        for name, title in OPTIMISERS.items()
    ]
    words = (
        "The normalised drop ratio (NDR) is the gold reward that optimising a proxy gains, over "
        "what optimising gold gains: 1 means no regret. Correlations are between the proxies of "
        f"one gold, averaged over the golds and over {findings.splits} random halvings of the "
        "prompts. The plot uses all prompts, and its bars span the pairings of like accuracy."
    )
    plot = Plot("NDR against accuracy", "accuracy (%)", "NDR", series)
    return Section("Does accuracy predict regret?", [words], [Table(header, rows, left=2)], [plot])


def _table(first: str, designs: dict[str, Predictions]) -> Table:
    header = [first, *(h for title in OPTIMISERS.values() for h in (f"{title} Spearman", _RANGE))]
    rows = [
        [name, *(cell for optimiser in OPTIMISERS for cell in _spearman(found[optimiser]))]
        for name, found in designs.items()
    ]
    return Table(header, rows)


def _bars(first: str, designs: dict[str, Predictions]) -> Plot:
    def points(optimiser: str) -> list[Point]:
        known = ((name, p) for name, found in designs.items() if (p := found[optimiser]))
        return [Point(name, p.spearman, p.low, p.high) for name, p in known]

    series = [Series(title, points(optimiser)) for optimiser, title in OPTIMISERS.items()]
    return Plot(f"Correlation with NDR, by {first}", first, f"Spearman ({_RANGE})", series, "bars")


def _comparison(question: str, comparison: DesignComparison, responses: int) -> Section:
    title, first, words = _QUESTIONS[question]
    designs = {design_name(question, name): found for name, found in comparison.designs.items()}
    words = words.format(k=min(METRIC_RESPONSES, responses))
    return Section(title, [words], [_table(first, designs)], [_bars(first, designs)])


def _categories(found: Categories) -> Section:
    designs = dict(found.matching.designs)
    tables = [_table("tested on", designs)]
    for optimiser, title in OPTIMISERS.items():
        rows = [
            [name, f"{found.prompts[name]:,}", *(_spearman(p[optimiser])[0] for p in row.values())]
            for name, row in found.table.items()
        ]
        tables.append(Table([f"{title}: tested on", "prompts", *found.table], rows))
    words = (
        "Spearman between accuracy on one category (rows) and NDR on another (columns). "
        "A category with few prompts predicts less for that reason alone."
    )
    return Section("The category of the prompts", [words], tables, [_bars("category", designs)])


def _overoptimisation(findings: Findings) -> Section:
    series, rows = [], []
    for name, title in OPTIMISERS.items():
        pairs = [(p.accuracy, p.overoptimisation[name]) for p in findings.pairings]
        series.append(_binned(title, pairs))
        if gaps := [y - under_pure_noise(x) for x, y in pairs if y is not None]:
            rows.append([title, *map(number, (fmean(gaps), min(gaps), max(gaps)))])
    if accuracies := [pairing.accuracy for pairing in findings.pairings]:
        grid = np.linspace(min(accuracies), max(accuracies), 12).tolist()
        noise = [Point(100 * x, under_pure_noise(x)) for x in grid]
        series.append(Series("pure noise", noise, guide=True))
    words = (
        "The figure is gold gain per unit of proxy gain: 1 means that all of the proxy's gain is "
        "real. If proxies erred only by Gaussian noise, accuracy alone would fix it."
    )
    table = Table(["optimiser", "mean, less that of pure noise", "lowest", "highest"], rows)
    plot = Plot("Over-optimisation against accuracy", "accuracy (%)", "gold per proxy gain", series)
    return Section("Over-optimisation", [words], [table], [plot])


def _fine_tuned(found: FineTuned, findings: Findings) -> Section:
    words = (
        f"{found.policy} was trained with GRPO against each model, and every model scored every "
        f"policy on {found.prompts:,} held-out prompts. NDR is gold's gain from the proxy's "
        "policy, over its gain from its own. One training for each model leaves much to chance."
    )
    rows = []
    for policy in found.policies:
        gain, ends = policy.gain.value, between((policy.gain.low, policy.gain.high), number)
        rows.append([policy.model, policy.run, f"{policy.kl:.1f}", number(gain), ends])
    tables = [Table(["trained against", "run", "KL", "its own gain", "95%"], rows, left=2)]
    rows = [[gold, *map(number, row.values())] for gold, row in found.ndr.items()]
    tables.append(Table(["NDR: gold, by proxy", *found.ndr], rows))
    rows = [
        [name, *map(number, (row.spearman, row.kendall, row.mrr) if row else [None] * 3)]
        for name, row in found.predictions.items()
    ]
    tables.append(Table(["accuracy measured on", "Spearman", "Kendall", "MRR"], rows))
    series = _binned("GRPO", [(p.accuracy, found.ndr[p.gold][p.proxy]) for p in findings.pairings])
    plots = [Plot("NDR against accuracy", "accuracy (%)", "NDR", [series])] if series.points else []
    return Section("Regret under fine-tuning", [words, *found.notes], tables, plots)


@dataclass(frozen=True)
class StudyReport:
    subject: str
    findings: Findings
    failed: int = 0
    """Items that the backbone could not read."""
    fine_tuned: FineTuned | None = None

    def as_json(self) -> dict[str, Any]:
        found = self.findings
        tuned = asdict(self.fine_tuned) if self.fine_tuned else None
        more = {"policy": NOT_FINE_TUNING, "advice": advice(found), "fine_tuned": tuned}
        return asdict(found) | more

    def page(self) -> Page:
        found = self.findings
        sections = [_fine_tuned(self.fine_tuned, found)] if self.fine_tuned else []
        sections += [_setting(found), _regret(found)]
        for question, comparison in found.comparisons.items():
            if comparison.designs:
                sections.append(_comparison(question, comparison, found.responses))
        if found.categories:
            sections.append(_categories(found.categories))
        lines = [f"- {line}" for line in advice(found)]
        sections += [_overoptimisation(found), Section("How to build your test set", lines)]
        return Page("Accuracy and regret", self.subject, sections)
