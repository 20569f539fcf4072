import functools
import itertools
import random

import numpy as np
import pytest
import scipy
from msgspec import structs

from runner.scoring.paired import Counts, Gap, Rule
from runner.scoring.significance import (
    Pair,
    holm,
    permutation_p,
    sign_flip_p,
)


def random_pairs(seed, problems):
    chance = random.Random(seed)
    sizes = chance.randint(1, 3), chance.randint(1, 3)
    return [
        Pair(chance.randint(0, sizes[0]), sizes[0], chance.randint(0, sizes[1]), sizes[1])
        for _ in range(problems)
    ]


def gap_of(pairs):
    columns = np.array([structs.astuple(pair) for pair in pairs]).T
    return Gap(Counts(*columns[:2]), Counts(*columns[2:]))


def judge(pairs):
    return _verdict(tuple(sorted(map(structs.astuple, pairs))))


@functools.cache  # trials often repeat, in one order or another
def _verdict(rows):
    return Rule(0.05).verdict(gap_of([Pair(*row) for row in rows]))


@pytest.mark.parametrize("seed", range(20))
def test_the_permutation_test_matches_every_deal_counted_out(seed):
    pairs = random_pairs(seed, 3)
    deals = [
        [
            sum(i < p.base_right + p.new_right for i in hand)
            for hand in itertools.combinations(range(p.base_samples + p.new_samples), p.new_samples)
        ]
        for p in pairs
    ]
    totals = np.array([sum(deal) for deal in itertools.product(*deals)])
    observed = abs(sum(p.new_right for p in pairs) - totals.mean())
    assert permutation_p(pairs) == pytest.approx(np.mean(abs(totals - totals.mean()) >= observed - 1e-9))


@pytest.mark.parametrize(("lost", "won"), [(2, 0), (9, 2), (5, 5), (300, 360)])
def test_at_one_sample_it_is_exact_mcnemar(lost, won):
    pairs = [Pair(1, 1, 0, 1)] * lost + [Pair(0, 1, 1, 1)] * won + [Pair(1, 1, 1, 1)] * 10
    assert permutation_p(pairs) == pytest.approx(scipy.stats.binomtest(won, won + lost).pvalue)


def test_on_one_problem_it_is_fishers_test_at_any_size():
    expected = scipy.stats.fisher_exact([[5000, 5000], [4800, 5200]]).pvalue
    assert permutation_p([Pair(5000, 10000, 4800, 10000)]) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_the_sign_flip_test_agrees_with_scipy(seed):
    pairs = random_pairs(seed, 8)
    changes = [int(pair.change * 6) for pair in pairs]
    expected = scipy.stats.permutation_test(
        (changes,), np.sum, permutation_type="samples", n_resamples=np.inf
    ).pvalue
    assert sign_flip_p(pairs) == pytest.approx(expected)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


def test_28_against_26_of_30_is_inconclusive_and_says_what_would_settle_it():
    pairs = [Pair(1, 1, 1, 1)] * 26 + [Pair(1, 1, 0, 1)] * 2 + [Pair(0, 1, 0, 1)] * 2
    assert judge(pairs) == "inconclusive"
    assert 2 <= Rule(0.05).samples_to_settle(gap_of(pairs)) <= 16


def test_perfect_agreement_passes_only_with_enough_samples():
    assert judge([Pair(1, 1, 1, 1)] * 30) == "inconclusive"
    assert judge([Pair(4, 4, 4, 4)] * 30) == "pass"


@pytest.mark.parametrize(("problems", "samples"), [(10, 8), (30, 1), (30, 16)])
@pytest.mark.parametrize("shape", ["certain", "polarised", "even"])
def test_the_gates_false_verdicts_are_at_most_one_in_twenty(shape, problems, samples):
    chance, trials = np.random.default_rng(0), 300
    base = {
        "certain": np.ones(problems),
        "polarised": chance.beta(0.4, 0.3, problems),
        "even": np.full(problems, 0.5),
    }[shape]
    just_past_the_margin = base * (1 - 0.0501 / base.mean())

    def verdicts(new):
        for _ in range(trials):
            counts = zip(
                chance.binomial(samples, base).tolist(), chance.binomial(samples, new).tolist(), strict=True
            )
            yield judge([Pair(before, samples, after, samples) for before, after in counts])

    assert list(verdicts(base)).count("regression") <= 0.05 * trials
    assert list(verdicts(just_past_the_margin)).count("pass") <= 0.05 * trials
