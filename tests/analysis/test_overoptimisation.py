"""Trajectories with planted effects."""

import numpy as np
import pytest

from rmtui.items import Sample
from rmtui.training.policy.analysis import Trajectory, habits, new_phrases


def planted(golds, noise=0.1, cost=0):
    """The policy grows longer and learns a phrase. Only the proxy pays by the word."""
    draw, samples = np.random.default_rng(0), []
    for step, gold in enumerate(golds):
        for row in range(20):
            for n in range(4):
                words = [f"w{k}" for k in draw.integers(10**6, size=3 + 5 * step + n)]
                text = " ".join(["Great question indeed"] * (step > 1) + words)
                rewards = 100 * row + len(words), gold - 50 * row - cost * n + noise * draw.normal()
                samples.append(Sample(step, row, n, text, True, len(words), step / 2, *rewards))
    return samples


def test_gold_turns_down_only_beyond_chance():
    trajectory = Trajectory(planted([0, 2, 1, -1]))
    turn, last = trajectory.turn(), trajectory.curve()[-1]
    assert (turn.step, turn.kl, turn.clear) == (1, 0.5, True)
    assert 2.9 < turn.fall.low < turn.fall.high < 3.1
    assert (last.proxy_gain.value, last.gold_gain.value) == pytest.approx((15, -1), abs=0.05)
    assert Trajectory(planted([0, 1, 2])).turn() is None
    level = Trajectory(planted([0, 1, 1, 1, 1, 1, 1])).turn()
    assert level.fall.low > 0 and not level.clear


def test_what_was_exploited_is_named():
    trajectory = Trajectory(planted([0, 0, 0]))
    assert [habit.name for habit in habits(trajectory) if habit.exploited] == ["length"]
    assert [(p.text, p.before, round(p.after, 9)) for p in new_phrases(trajectory)] == [
        ("great question indeed", 0, 1)
    ]


@pytest.mark.parametrize(
    ("golds", "cost", "named"),
    [([0, 1, 2], 0, []), ([0, 3, 1], 0, ["length"]), ([0, 1, 2], 1, ["length"]), ([0, 0], -1, [])],
)
def test_a_habit_is_exploited_only_at_golds_expense(golds, cost, named):
    found = habits(Trajectory(planted(golds, cost=cost)))
    assert [habit.name for habit in found if habit.exploited] == named


def test_a_prompt_that_lacks_a_score_at_one_step_counts_at_none():
    samples = [s for s in planted([0, 1]) if (s.step, s.row) != (1, 7)]
    trajectory = Trajectory([*samples, Sample(1, 7, 0, "x", True, 1, 0.5, None, 1.0)])
    assert 7 not in trajectory.rows
    assert trajectory.curve()[1].proxy - trajectory.curve()[0].proxy == pytest.approx(5)
