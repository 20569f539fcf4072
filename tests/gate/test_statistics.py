"""The gate's arithmetic, on seeded counts. tools/gate_simulation.py measures its rates more closely."""

import msgspec
import numpy as np
import pytest

from runner.gate.history import History, Night
from runner.gate.looks import Looks, precision, simulated_night
from runner.gate.power import detectable_drop
from runner.runs.series import Identity
from runner.scoring.paired import Counts, FigureGap, Gap, Rule

RATES = np.array([1.0] * 10 + [0.9] * 6 + [0.6] * 6 + [0.3] * 4 + [0.0] * 4)
LOOKS = Looks(0.05, 128, 12)
RULE = Rule(0.05, 12, nightly=True)
CELL = Identity({}, ("a", "set"), tuple(map(str, range(len(RATES)))))


def drawn(random, rates, samples):
    return Counts(random.binomial(samples, rates), np.full(len(rates), samples))


def night_of(name, counts, **more):
    return Night(f"{name}", f"{name}", "", tuple(counts.right.tolist()), tuple(counts.taken.tolist()), **more)


def history_of(random, scales, samples=20, cell=lambda night: CELL):
    history = History(identity=CELL)
    for night, scale in enumerate(scales):
        counts = drawn(random, RATES * scale, samples)
        history = history.with_unjudged(night_of(night, counts), cell(night), RULE)
    return history


def level(reference):
    return np.mean([right / taken for right, taken in reference.counts.values()])


@pytest.mark.parametrize(
    ("drop", "verdict", "least"), [(0, "pass", 150), (0.025, "pass", 138), (0.05, "regression", 135)]
)
def test_nights_decide(drop, verdict, least):
    random, rates = np.random.default_rng(1), RATES * (1 - drop / RATES.mean())
    looks = (
        simulated_night(LOOKS, drawn(random, RATES, 200), rates, random, deep=False)[1] for _ in range(150)
    )
    assert sum(LOOKS.verdict(look, look.new.taken[0], deep=False) == verdict for look in looks) >= least


@pytest.mark.parametrize(("depth", "verdict"), [(16, "ungated"), (128, "inconclusive")])
def test_a_night_that_has_outgrown_its_reference_deepens_it(depth, verdict):
    gap = Gap(*(Counts(np.full(4, n * right // 128), np.full(4, n)) for n, right in ((depth, 64), (128, 61))))
    assert LOOKS.verdict(gap, 128, deep=False) == verdict


def test_the_reference_freezes_so_a_slide_ends_in_red():
    history = history_of(np.random.default_rng(2), [1] * 14 + [1 - 0.008 * night for night in range(25)])
    assert [night.name for night in history.pooled] == [str(night) for night in range(14)]
    assert history.nights_running > 3


def test_a_deep_night_thaws_a_reference_that_froze_while_thin():
    history = history_of(np.random.default_rng(2), [1] * 40)
    for night in range(40, 60):
        counts = drawn(np.random.default_rng(night), RATES, 20)
        history = history.with_night(night_of(night, counts, deep=night == 40), CELL, "pass", RULE)
    assert len(history.pooled) == 14 + 14


@pytest.mark.parametrize("what", ["nothing", "a setting"])
def test_small_steps_that_each_could_pass_do_not_ratchet_the_reference_down(what):
    def cell(night):
        return CELL.with_shape(seed=night) if what == "a setting" else CELL

    history = history_of(np.random.default_rng(5), [1 - 0.015 * night for night in range(20)], 128, cell)
    assert level(history.reference(RULE)) > RATES.mean() - 0.03
    assert history.nights_running > 10


def test_many_edits_do_not_lift_the_reference_by_luck_but_a_real_rise_does():
    def cell(night):
        return CELL.with_shape(seed=night)

    steady = history_of(np.random.default_rng(6), [0.8] * 60, 64, cell)
    assert level(steady.floor) == pytest.approx(0.8 * RATES.mean(), abs=0.015)
    risen = history_of(np.random.default_rng(6), [0.8, 1, 1, 0.8], 64, cell)
    assert risen.nights_running == 1


def test_nights_too_small_to_show_a_fall_do_not_become_the_reference():
    history = history_of(np.random.default_rng(7), [1] + [1 - 0.15 / RATES.mean()] * 100, samples=4)
    assert level(history.reference(RULE)) > history.pooled[0].counts.score - 0.05


def test_a_history_stops_growing():
    sizes = [len(msgspec.json.encode(history_of(np.random.default_rng(8), [1] * n))) for n in (100, 200)]
    assert sizes[1] < 1.02 * sizes[0]


def test_wobble_is_measured_beyond_sampling_and_a_step_is_not_taken_for_it():
    random = np.random.default_rng(9)
    wobbling = 0.9 + random.normal(0, 0.012 / RATES.mean(), 60)
    assert history_of(random, wobbling, 128).wobble == pytest.approx(0.012, abs=0.004)
    assert history_of(random, [1] * 30 + [0.97] * 30, 128).wobble == 0
    assert history_of(random, [1] * 3).wobble is None


@pytest.mark.parametrize("against", ["file", "figure"])
@pytest.mark.parametrize("samples", [1, 4])
def test_few_samples_seldom_blame_a_healthy_build_and_see_the_drop_that_they_claim(against, samples):
    random, rule = np.random.default_rng(10), Rule(0.05)

    def gap(drop):
        new = drawn(random, RATES * (1 - drop / RATES.mean()), samples)
        return Gap(drawn(random, RATES, 32), new) if against == "file" else FigureGap.of(RATES.mean(), new)

    def red(drop):
        return sum(rule.verdict(gap(drop)) == "regression" for _ in range(40))

    claimed = np.median([detectable_drop(gap(0), rule) for _ in range(9)])
    assert red(0) <= 1
    assert red(0.8 * claimed) < 32 < red(1.25 * claimed)


def test_drift_dates_a_step_below_the_margin_and_is_silent_without_one():
    random = np.random.default_rng(3)
    assert history_of(random, [1] * 60).drift() is None
    night, look = history_of(random, [1] * 20 + [0.96] * 20).drift()
    assert abs(int(night.name) - 20) <= 2
    assert look.difference == pytest.approx(-0.04 * RATES.mean(), abs=0.008)


def test_a_precise_score_is_within_its_margin_nineteen_times_in_twenty():
    random, looks, within = np.random.default_rng(4), Looks(0.02, 128), 0
    for _ in range(200):
        taken = looks.first(None, deep=False)
        counts = drawn(random, RATES, taken)
        while (due := looks.until_precise(taken, counts)) > taken:
            counts, taken = counts + drawn(random, RATES, due - taken), due
        assert precision(counts) <= 0.02
        within += abs(counts.score - RATES.mean()) <= 0.02
    assert within >= 190
