"""A judge gains nothing from a taste for one place when some of its answers are lost."""

from itertools import permutations

from rmtui.items import Judgement
from rmtui.scorers.verdicts import tally


def first(*shown):
    return Judgement(shown, text="A", verdict=shown[0])


def cut_off(*shown):
    return Judgement(shown, text="", finished=False, status="out_of_tokens")


def test_one_order_alone_decides_nothing():
    assert tally([first(0, 1), cut_off(1, 0)], 2) == ("out_of_tokens", None)


def test_an_order_with_fewer_readable_votes_weighs_as_much():
    votes = [*[first(0, 1)] * 3, first(1, 0), *[cut_off(1, 0)] * 2]
    assert tally(votes, 2) == ("ok", (0.5, 0.5))


def test_the_other_pairs_of_a_list_still_decide():
    votes = [(cut_off if pair == (1, 0) else first)(*pair) for pair in permutations(range(3), 2)]
    assert tally(votes, 3) == ("ok", (0.5, 0.5, 0.5))
