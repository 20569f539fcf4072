import json
from itertools import combinations

import numpy as np
import pytest

from runner.comparison.ranking import FIRST_LOOK, against_best, next_look, unsettled
from runner.scoring.paired import Counts, Gap
from runner.scoring.significance import Pair, permutation_p

RATES = np.array([1.0] * 12 + [0.9] * 7 + [0.7] * 4 + [0.5] * 3 + [0.2] * 2 + [0.0] * 2)
DROPS = (0, 0, 0.01, 0.08, 0.15, 0.30)


def counts(right, samples):
    return Counts(np.array(right), np.full(len(right), samples))


def against(cells, best):
    return against_best({name: Gap(cells[best], own) for name, own in cells.items() if name != best}, best)


def calls_one_worse(cells):
    return any(
        gap.is_worse for gap in against(cells, max(cells, key=lambda name: cells[name].score)).values()
    )


def race(rng, rates, drops, most=128):
    def batch(host, samples):
        return counts(rng.binomial(samples, rates * (1 - drops[host] / rates.mean())), samples)

    cells = {host: batch(host, FIRST_LOOK) for host in range(len(drops))}
    while going := [host for host in unsettled(cells, 0.05) if cells[host].taken[0] < most]:
        for host in going:
            cells[host] += batch(host, next_look(cells[host].taken[0], most) - cells[host].taken[0])
    return cells


def test_the_correction_counts_every_pair_since_the_best_was_picked():
    gaps = against(
        {name: counts([right] * 5, 8) for name, right in zip("abcd", (8, 6, 7, 8), strict=True)}, "a"
    )
    assert gaps["b"].adjusted_p_value == pytest.approx(6 * permutation_p([Pair(8, 8, 6, 8)] * 5))
    assert gaps["c"].adjusted_p_value == pytest.approx(5 * permutation_p([Pair(8, 8, 7, 8)] * 5))
    assert gaps["b"].words.startswith("25.0 points worse than a")
    assert gaps["c"].words.startswith("not shown to be worse than a (12.5 points behind")


def test_five_equal_hosts_are_seldom_called_unequal():
    rng = np.random.default_rng(1)
    sweeps = ({host: counts(rng.binomial(16, RATES), 16) for host in "abcde"} for _ in range(300))
    assert sum(map(calls_one_worse, sweeps)) <= 0.05 * 300


def test_a_race_drops_the_settled_and_stops_at_the_cap():
    cells = {"a": counts([5] * 30, 8), "b": counts([5] * 30, 8), "bad": counts([1] * 30, 8)}
    assert (unsettled(cells, 0.05), unsettled(cells, 0.3)) == (["a", "b"], [])
    assert [next_look(8, most) for most in (128, 10, 8)] == [12, 10, 8]


def test_racing_six_hosts_takes_far_fewer_samples_than_a_fixed_design(shared_data):
    scenarios = json.loads((shared_data / "gate_scenarios.json").read_text())["scenarios"]
    rng, rates = np.random.default_rng(2), np.array(scenarios["A79"]["rates"])
    races = [race(rng, rates, DROPS) for _ in range(200)]
    assert sum(bool(unsettled(cells, 0.05)) for cells in races) <= 1
    assert np.mean([own.taken[0] for cells in races for own in cells.values()]) <= 0.65 * 96
    for cells in races:
        scores = [own.score for own in cells.values()]
        assert all(scores[a] > scores[b] for a, b in combinations(range(6), 2) if DROPS[b] - DROPS[a] > 0.05)
