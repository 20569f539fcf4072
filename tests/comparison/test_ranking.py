import json
from itertools import combinations

import numpy as np
import pytest

from runner.comparison.ranking import FIRST_LOOK, against_best, next_samples, unsettled
from runner.scoring.significance import Pair, permutation_p

RATES = np.array([1.0] * 12 + [0.9] * 7 + [0.7] * 4 + [0.5] * 3 + [0.2] * 2 + [0.0] * 2)
DROPS = (0, 0, 0.01, 0.08, 0.15, 0.30)


def counts(right, samples):
    return {str(problem): (int(own), samples) for problem, own in enumerate(right)}


def calls_one_worse(cells):
    best = max(cells, key=lambda name: sum(cells[name][0]) / cells[name][1])
    gaps = against_best({name: counts(*cell) for name, cell in cells.items()}, best)
    return any(gap.is_worse for gap in gaps.values())


def race(rng, rates, drops, most=128):
    cells = {host: (np.zeros(len(rates), int), 0) for host in range(len(drops))}
    while going := next_samples(cells, 0.05, most):
        for host, samples in going.items():
            right, taken = cells[host]
            cells[host] = (
                right + rng.binomial(samples - taken, rates * (1 - drops[host] / rates.mean())),
                samples,
            )
    return cells


def test_the_correction_counts_every_pair_since_the_best_was_picked():
    cells = {
        "a": counts([8] * 5, 8),
        "b": counts([6] * 5, 8),
        "c": counts([7] * 5, 8),
        "d": counts([8] * 5, 8),
    }
    gaps = against_best(cells | {"elsewhere": {"other": (1, 8)}}, "a")
    assert list(gaps) == ["b", "c", "d"]
    assert gaps["b"].adjusted_p_value == pytest.approx(6 * permutation_p([Pair(8, 8, 6, 8)] * 5))
    assert gaps["c"].adjusted_p_value == pytest.approx(5 * permutation_p([Pair(8, 8, 7, 8)] * 5))
    assert gaps["b"].words.startswith("25.0 points worse than a")
    assert gaps["c"].words.startswith("not shown to be worse than a (12.5 points behind")


def test_five_equal_hosts_are_seldom_called_unequal():
    rng = np.random.default_rng(1)
    sweeps = ({host: (rng.binomial(16, RATES), 16) for host in "abcde"} for _ in range(300))
    assert sum(map(calls_one_worse, sweeps)) <= 0.05 * 300


def test_a_race_drops_the_settled_and_stops_at_the_cap():
    assert next_samples(dict.fromkeys("ab", ([0] * 30, 0)), 0.05, 128) == dict.fromkeys("ab", FIRST_LOOK)
    cells = {"a": ([5] * 30, 8), "b": ([5] * 30, 8), "bad": ([1] * 30, 8)}
    assert next_samples(cells, 0.05, 128) == {"a": 12, "b": 12}
    assert next_samples(cells, 0.05, 10) == {"a": 10, "b": 10}
    assert (next_samples(cells, 0.05, 8), unsettled(cells, 0.05)) == ({}, ["a", "b"])
    assert next_samples(cells, 0.3, 128) == {}


def test_racing_six_hosts_takes_far_fewer_samples_than_a_fixed_design(shared_data):
    scenarios = json.loads((shared_data / "gate_scenarios.json").read_text())["scenarios"]
    rng, rates = np.random.default_rng(2), np.array(scenarios["A79"]["rates"])
    races = [race(rng, rates, DROPS) for _ in range(200)]
    assert sum(bool(unsettled(cells, 0.05)) for cells in races) <= 1
    assert np.mean([samples for cells in races for _, samples in cells.values()]) <= 0.65 * 96
    for cells in races:
        scores = [right.mean() / samples for right, samples in cells.values()]
        assert all(scores[a] > scores[b] for a, b in combinations(range(6), 2) if DROPS[b] - DROPS[a] > 0.05)
