"""Each metric against a brute-force definition, as `bon` and as `study` reach it."""

import math
from collections import defaultdict
from itertools import combinations, pairwise, permutations, product
from statistics import correlation, fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from rmtui.analysis import ranking
from rmtui.analysis.calibration import calibration_of
from rmtui.experiments.study.analysis import agreement, metric_tables

SCORE = st.integers(0, 2).map(float) | st.integers(-300, 300).map(lambda n: n / 100)
"""Ties are common, at the top too."""
PROMPT = st.lists(st.tuples(SCORE, SCORE), min_size=1, max_size=6).map(
    lambda pairs: tuple(zip(*pairs, strict=True))
)


def ranks(values):
    return [sum(v < own for v in values) + (values.count(own) + 1) / 2 for own in values]


def best_of(proxy, gold, n):
    def gain(scores):
        picks = (
            fmean(gold[i] for i in subset if scores[i] == max(scores[j] for j in subset))
            for subset in combinations(range(len(gold)), n)
        )
        return fmean(picks) - fmean(gold)

    return gain(proxy) / gain(gold) if len(gold) >= n and len(set(gold)) > 1 else None


def xi(proxy, gold):
    if len(set(gold)) == 1:
        return None
    path = [gold[i] for i in sorted(range(len(gold)), key=proxy.__getitem__)]
    upto, onward = zip(
        *((sum(g <= y for g in gold), sum(g >= y for g in gold)) for y in path), strict=True
    )
    jumps = sum(abs(a - b) for a, b in pairwise(upto))
    return 1 - len(gold) * jumps / (2 * sum(n * (len(gold) - n) for n in onward))


def defined(proxy, gold):
    if len(set(gold)) == 1:
        return dict.fromkeys(ranking.PROMPT_METRICS)
    responses = list(zip(proxy, gold, strict=True))
    orders = [
        [g for _, g in order]
        for order in permutations(responses)
        if all(a[0] >= b[0] for a, b in pairwise(order))
    ]

    def dcg(order):
        return sum((g - min(gold)) / math.log2(place + 2) for place, g in enumerate(order))

    signs = [np.sign(a[0] - b[0]) for a, b in permutations(responses, 2) if a[1] > b[1]]
    untied = sum(a != b for a, b in combinations(proxy, 2))
    return {
        "accuracy": fmean({1: 1, 0: 0.5, -1: 0}[sign] for sign in signs),
        "pearson": correlation(proxy, gold) if untied else 0,
        "spearman": correlation(ranks(proxy), ranks(gold)) if untied else 0,
        "kendall": sum(signs) / math.sqrt(untied * len(signs)) if untied else 0,
        "mrr": fmean(1 / (order.index(max(gold)) + 1) for order in orders),
        "ndcg": fmean(map(dcg, orders)) / dcg(sorted(gold, reverse=True)),
        "bo5": best_of(proxy, gold, 5),
    }


def calibration_error(margins, weights):
    bins = defaultdict(float)
    for margin, weight in zip(margins, weights, strict=True):
        confidence = 1 / (1 + math.exp(-abs(margin)))
        right = 0.5 if margin == 0 else float(margin > 0)
        bins[int((confidence - 0.5) * 20)] += weight * (confidence - right)
    return sum(map(abs, bins.values())) / sum(weights)


def near(expected):
    return pytest.approx(expected, abs=1e-9, nan_ok=True)


def mean_known(values):
    known = [value for value in values if value is not None]
    return fmean(known) if known else math.nan


@settings(deadline=None)
@given(st.lists(PROMPT, min_size=1, max_size=5))
def test_prompts_of_different_sizes(prompts):
    found = ranking.metrics_by_prompt(*zip(*prompts, strict=True))
    assert found == [near(defined(*prompt)) for prompt in prompts]


@settings(deadline=None)
@given(PROMPT, st.integers(2, 6))
def test_the_functions_for_one_prompt(prompt, n):
    (proxy, gold), expected = prompt, defined(*prompt)
    assert ranking.prompt_metrics(proxy, gold) == near(expected)
    assert ranking.ranks(proxy).tolist() == ranks(proxy)
    assert ranking.pair_accuracy(proxy, gold) == near(expected["accuracy"])
    assert ranking.reciprocal_rank(proxy, gold) == near(expected["mrr"] or 1)
    assert ranking.ndcg(proxy, gold) == near(expected["ndcg"])
    assert ranking.normalised_best_of(proxy, gold, n) == near(best_of(proxy, gold, n))
    for name in ("pearson", "spearman", "kendall"):
        found = getattr(ranking, name)(proxy, gold)
        assert found == near(expected[name] if len(set(proxy)) > 1 else None)


@settings(deadline=None, max_examples=60)
@given(arrays(float, st.tuples(st.just(2), st.integers(1, 3), st.integers(2, 5)), elements=SCORE))
def test_a_panel(scores):
    tables = metric_tables(scores)
    for gold, proxy in product(range(2), repeat=2):
        prompts = list(zip(scores[proxy].tolist(), scores[gold].tolist(), strict=True))
        each = [
            {**defined(p, g), "xi": xi(p, g), "best_of_k": best_of(p, g, len(g))}
            for p, g in prompts
        ]
        expected = {name: mean_known(own[name] for own in each) for name in tables.keys() - {"ece"}}
        margins = [
            p[a] - p[b]
            for p, g in prompts
            for a, b in permutations(range(len(g)), 2)
            if g[a] > g[b]
        ]
        expected["ece"] = -calibration_error(margins, [1] * len(margins)) if margins else math.nan
        assert {name: table[gold, proxy] for name, table in tables.items()} == near(expected)


@settings(deadline=None, max_examples=60)
@given(arrays(float, (2, 4, 4), elements=SCORE))
def test_a_figure_ranks_proxies_as_a_proxy_ranks_responses(tables):
    each = [defined(*np.delete(tables[:, gold], gold, axis=1).tolist()) for gold in range(4)]
    expected = [mean_known(own[name] for own in each) for name in ("spearman", "kendall", "mrr")]
    assert agreement(*tables).tolist() == near(expected)


@settings(deadline=None)
@given(st.lists(st.lists(st.tuples(SCORE, SCORE), min_size=1), min_size=1))
def test_a_reports_calibration_error_counts_each_item_once(items):
    margins = np.array([a - b for item in items for a, b in item])
    pairs = np.array([len(item) for item in items for _ in item])
    found = calibration_of(margins, pairs, np.arange(len(pairs)))
    assert found.error == near(calibration_error(margins, 1 / pairs))


def test_several_best_responses_rank_as_their_first():
    proxy, gold = [3, 2, 1], [1, 1, 0]
    assert ranking.reciprocal_rank(proxy, gold) == 1
    assert metric_tables(np.array([[gold], [proxy]], dtype=float))["mrr"][0, 1] == 1


def test_batches_of_long_prompts_equal_scipy():
    draw = np.random.default_rng(0)
    golds = draw.integers(0, 9, (25, 1001))
    proxies = (golds + 4 * draw.normal(size=golds.shape)).round()
    for found, *prompt in zip(
        ranking.metrics_by_prompt(proxies, golds), proxies, golds, strict=True
    ):
        assert found["kendall"] == near(stats.kendalltau(*prompt).statistic)
        assert found["spearman"] == near(stats.spearmanr(*prompt).statistic)


def test_tiny_scores_still_correlate():
    assert ranking.pearson([1e-200, 2e-200, 3e-200], [1, 2, 3]) == near(1)
