"""The gate's arithmetic, on seeded counts. tools/gate_simulation.py measures its rates more closely."""

import numpy as np
import pytest
from msgspec import structs

from runner.gate.history import History, Night
from runner.gate.looks import Looks, precision, simulated_night
from runner.runs.series import Identity
from runner.scoring.paired import Counts, Rule

RATES = np.array([1.0] * 10 + [0.9] * 6 + [0.6] * 6 + [0.3] * 4 + [0.0] * 4)
LOOKS = Looks(0.05, 128, 12)


def drawn(random, rates, samples):
    return Counts(random.binomial(samples, rates), np.full(len(rates), samples))


def history_of(random, scales):
    counts = (drawn(random, RATES * scale, 20) for scale in scales)
    nights = (Night(f"{i}", f"{i}", f"{i:03}", tuple(c.right), tuple(c.taken)) for i, c in enumerate(counts))
    return History(identity=Identity({}, ()), problems=()).with_judged(nights, Rule(0.05, 12, nightly=True))


@pytest.mark.parametrize(("drop", "verdict", "least"), [(0, "pass", 150), (0.05, "regression", 135)])
def test_nights_decide(drop, verdict, least):
    random, rates = np.random.default_rng(1), RATES * (1 - drop / RATES.mean())
    looks = (
        simulated_night(LOOKS, drawn(random, RATES, 200), rates, random, deep=False)[1] for _ in range(150)
    )
    assert sum(LOOKS.verdict(look, deep=False) == verdict for look in looks) >= least


def test_the_reference_freezes_so_a_slide_ends_in_red():
    history = history_of(np.random.default_rng(2), [1] * 14 + [1 - 0.008 * night for night in range(25)])
    assert [night.name for night in history.pooled] == [str(night) for night in range(14)]
    assert history.nights_running > 3


def test_a_deep_night_thaws_a_reference_that_froze_while_thin():
    history = history_of(np.random.default_rng(2), [1] * 40)
    nights = list(history.nights)
    nights[20] = structs.replace(nights[20], deep=True)
    assert len(structs.replace(history, nights=tuple(nights)).pooled) == 20 + 14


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
