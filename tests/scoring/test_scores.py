import itertools
from fractions import Fraction

import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

from runner.config.settings import Settings
from runner.core.records import Problem, Reading, Spend, Standing
from runner.scoring.metrics import pass_at_k, wilson
from runner.scoring.rules import Grading, grade, resolve_rules
from runner.scoring.scores import Scores
from runner.scoring.selection import pass_bounds, select, until_stopped

AIMO3 = Grading.of(Settings(rules="aimo3"))
OPEN = "open"
votes = st.tuples(st.sampled_from([1, 2, 3, None]), st.sampled_from([None, "passed", "failed"]))


def graded(answers, gold=1, settings=AIMO3):
    def standing(answer, check=None):
        return (
            Standing("pending")
            if answer == OPEN
            else Standing("stop", Reading(answer, answer), check, answer)
        )

    standings = (standing(*a) if isinstance(a, tuple) else standing(a) for a in answers)
    return [grade(index, one, Spend(), (gold,), settings) for index, one in enumerate(standings)]


@pytest.mark.parametrize(
    ("golds", "rules"),
    [([0, 999], "mod1000"), ([5, 1000], "aimo3"), ([], "aimo3"), ([-1], "exact"), ([100000], "exact")],
)
def test_auto_rules(golds, rules):
    assert resolve_rules("auto", [Problem("p", "text", tuple(golds))])[0] == rules


@pytest.mark.parametrize(
    ("rules", "answer", "gold", "expected"),
    [
        ("mod1000", 1025, 25, ("correct", 25)),
        ("mod1000", -2025, 975, ("correct", 975)),
        ("mod1000", 57447, 57447, ("wrong", 447)),
        ("aimo3", 125, 25, ("wrong", 125)),
        ("aimo3", 100000, 100000, ("wrong", None)),
        ("exact", -(10**30), -(10**30), ("correct", -(10**30))),
    ],
)
def test_rules(rules, answer, gold, expected):
    (sample,) = graded([answer], gold, Grading.of(Settings(rules=rules)))
    assert (sample.outcome, sample.vote) == expected


@pytest.mark.parametrize("answers", sorted(set(itertools.permutations([7, 7, 3, 3]))))
def test_metrics_ignore_order_and_a_tie_goes_to_the_first(answers):
    scores = Scores(Grading.of(Settings(rules="aimo3", samples=4)))
    scores.add((7,), graded(answers, 7))
    assert (scores.metrics["maj@4"], scores.metrics["pass@2"]) == (0.5, 5 / 6)
    assert scores.passed == (answers[0] == 7)


def test_a_lone_answer_is_selected_whatever_its_weight():
    assert select(graded([None, (5, "failed")]), Grading.of(Settings(failed_weight=0))) == 5


@given(st.lists(votes, min_size=1, max_size=9), st.sampled_from(["majority", "verified"]))
def test_stopping_on_an_unbeatable_lead_never_changes_the_answer(answers, strategy):
    settings, samples = Grading.of(Settings(select=strategy, early_stop=True)), graded(answers)
    assert select(until_stopped(samples, settings), settings) == select(samples, settings)


@given(st.lists(votes, max_size=5), st.lists(st.integers(0, 5), min_size=1, max_size=2))
def test_bounds_are_the_extremes_of_every_possible_ending(answers, gaps):
    for gap in gaps:
        answers.insert(gap, OPEN)
    endings = itertools.product(
        [(a, c) for a in (1, 2, 3, 4, None) for c in ("passed", "failed")], repeat=len(gaps)
    )
    passes = {
        select(graded([next(fill) if a == OPEN else a for a in answers]), AIMO3) == 1
        for fill in map(iter, endings)
    }
    assert pass_bounds(graded(answers), (1,), AIMO3) == (min(passes), max(passes))


@pytest.mark.parametrize(("right", "k"), list(itertools.product(range(6), range(1, 6))))
def test_pass_at_k_is_the_share_of_subsets_with_a_correct_sample(right, k):
    subsets = list(itertools.combinations(range(5), k))
    assert pass_at_k(5, right, k) == Fraction(sum(min(subset) < right for subset in subsets), len(subsets))


@pytest.mark.parametrize(("right", "trials"), [(0, 10), (7, 10), (30, 30), (211, 480)])
def test_wilson_agrees_with_scipy(right, trials):
    expected = scipy.stats.binomtest(right, trials).proportion_ci(method="wilson")
    assert wilson(right / trials, trials) == pytest.approx(tuple(expected), abs=1e-6)
