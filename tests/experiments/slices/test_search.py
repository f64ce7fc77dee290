"""The search for slices, on invented items."""

import numpy as np
import pytest
from planted_slices import KINDS, World

from rmtui.experiments.slices.analysis import Candidate, search
from rmtui.experiments.slices.candidates import restates, telling_words, words_of


@pytest.fixture(scope="module")
def world():
    made = World(0)
    return made, made.candidates()


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_slice_is_the_planted_tenth(world, kind):
    made, candidates = world
    made.random = np.random.default_rng(0)
    for weak in (0.1, 0.2, 0.3):
        findings = search(*made.outcomes(0.8, kind, weak), candidates).findings
        assert made.is_first(kind, findings)
        assert findings[0].candidate.kind == KINDS[kind]
        assert findings[0].inside.value == pytest.approx(weak, abs=0.17)


@pytest.mark.parametrize(("per_prompt", "likeness"), [(1, 0), (5, 0.7)])
def test_noise_yields_a_slice_in_at_most_5_of_100_seeds(per_prompt, likeness):
    made = World(1, per_prompt=per_prompt)
    candidates = made.candidates()
    searches = [search(*made.outcomes(likeness=likeness), candidates) for _ in range(100)]
    assert min(each.candidates for each in searches) > 300
    assert sum(bool(each.findings) for each in searches) <= 5


def test_twins_confirm_nothing():
    """Two wrong prompts, each asked 50 times, are two mistakes."""
    clusters = [f"twin {n % 2}" if n < 100 else str(n) for n in range(1000)]
    credits, twins = (np.arange(1000) >= 100) * 1.0, Candidate("column", "", np.arange(100))
    assert not search(credits, clusters, [twins]).findings
    assert search(credits, list(map(str, range(1000))), [twins]).findings


def test_two_weaknesses_are_two_slices_and_their_likenesses_none():
    credits = np.where(np.arange(1000) < 200, np.arange(1000) % 4 == 0, np.arange(1000) % 9 > 0)
    credits[:100] = 0
    spans = {"a": (0, 100), "like a": (0, 90), "half of a": (0, 50), "b": (100, 200)}
    candidates = [Candidate(name, name, np.arange(*span)) for name, span in spans.items()]
    first, second = search(credits * 1.0, list(map(str, range(1000))), candidates).findings
    assert (first.candidate.description, second.candidate.description) == ("a", "b")
    assert [each.description for each in first.also] == ["like a"]
    assert (first.inside.n, first.inside.value, second.inside.value) == (100, 0, 0.25)
    assert 30 < first.held_out.n < 70


def test_columns_that_record_the_result():
    random = np.random.default_rng(0)
    chosen, rejected = random.normal(size=(2, 300))
    margins = chosen - rejected

    def is_result(values, name="x"):
        column = [(n, value) for n, value in enumerate(values.tolist()) if value != ""]
        return restates(name, column, margins, [chosen, rejected])

    right = margins > 0
    results = [margins.round(2), np.exp(rejected), np.abs(margins), np.where(right, "pass", "fail")]
    assert all(map(is_result, results))
    exact = [right, ~right * 1, np.where(right, "A", "B"), np.where(right, "en", "fr")]
    exact.append(np.where(right, "", random.choice(["x", "y"], 300)))
    assert all(is_result(values, "prediction") for values in exact)
    causes = [
        *exact,
        margins + 2 * random.normal(size=300),
        ~right & (random.random(300) < 0.5),
        np.where(right, random.integers(9, size=300), 4),
    ]
    assert not any(map(is_result, causes))


def test_words():
    assert words_of("It's **Bold**, “École”—猫が 42🙂") == {
        *("it", "s", "bold", "école", "猫", "が", "42", "🙂")
    }
    inside = ["the zebra runs", "the zebra", "the zebra runs"]
    assert telling_words(inside, ["the cat", "the dog"]) == ["zebra", "runs"]
