from fractions import Fraction
from itertools import combinations
from statistics import multimode

from hypothesis import given
from hypothesis import strategies as st

from runner.scoring.curves import count_votes, majority_at

VOTES = st.lists(st.none() | st.integers(0, 4), min_size=1, max_size=10)
GOLDS = st.sampled_from([(), (0,), (0, 1)])


def majority_credit(votes, golds):
    tied = multimode(vote for vote in votes if vote is not None)
    return Fraction(sum(answer in golds for answer in tied), len(tied) or 1)


@given(VOTES, GOLDS)
def test_agrees_with_trying_every_draw(votes, golds):
    ks = range(1, len(votes) + 1)
    draws = [[majority_credit(draw, golds) for draw in combinations(votes, k)] for k in ks]
    assert majority_at(count_votes(votes, golds), ks) == [sum(each) / len(each) for each in draws]
    assert count_votes(votes, golds).credit == majority_credit(votes, golds)


@given(VOTES, GOLDS, st.data())
def test_one_k_does_not_depend_on_order_or_on_the_other_ks(votes, golds, data):
    k = data.draw(st.integers(1, len(votes)))
    shuffled = data.draw(st.permutations(votes))
    every = majority_at(count_votes(votes, golds), range(1, len(votes) + 1))
    assert majority_at(count_votes(shuffled, golds), [k]) == [every[k - 1]]


def test_a_lone_right_answer_among_distinct_ones_gains_nothing_from_voting():
    assert majority_at(count_votes(range(500), (7,)), [1, 2, 32]) == [Fraction(1, 500)] * 3


def test_all_the_samples_give_the_plain_majority():
    votes = [1] * 20 + [2] * 20 + [3] * 19 + [None] * 5
    assert majority_at(count_votes(votes, (2,)), [64]) == [Fraction(1, 2)]
