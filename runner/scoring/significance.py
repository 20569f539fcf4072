"""Exact p-values for a gap between two runs on the same problems, and their correction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

from msgspec import Struct

from runner.core.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


SIGNIFICANCE = 0.05
_NEGLIGIBLE = 1e-150
_MAX_EXACT_STEPS = 2 * 10**8


class Pair(Struct, frozen=True):
    """One problem in both runs: correct samples, out of how many."""

    base_right: int
    base_samples: int
    new_right: int
    new_samples: int

    @property
    def change(self) -> Fraction:
        return Fraction(self.new_right, self.new_samples) - Fraction(self.base_right, self.base_samples)


def permutation_p(pairs: Sequence[Pair]) -> float:
    """The exact two-sided p-value of the permutation test within problems.

    Were each problem's samples dealt to the two runs at random, how often would the new run's total be this
    far from its expectation?
    """
    chances, lowest, expected = np.ones(1), 0, Fraction(0)
    for pair in pairs:
        right, samples = pair.base_right + pair.new_right, pair.base_samples + pair.new_samples
        least, step = _hypergeometric(samples, right, pair.new_samples)
        start, chances = _trimmed(np.convolve(chances, step))
        lowest += least + start
        expected += Fraction(right * pair.new_samples, samples)
    gap = abs(sum(pair.new_right for pair in pairs) - expected)
    return _tails(chances, math.floor(expected - gap) - lowest, math.ceil(expected + gap) - lowest)


def _hypergeometric(population: int, marked: int, drawn: int) -> tuple[int, NDArray[np.float64]]:
    least = max(0, drawn + marked - population)
    counts = np.arange(least, min(marked, drawn), dtype=np.float64)
    ratios = (
        (marked - counts) * (drawn - counts) / ((counts + 1) * (population - marked - drawn + counts + 1))
    )
    logs = np.concatenate(([0.0], np.cumsum(np.log(ratios))))
    start, weights = _trimmed(np.exp(logs - logs.max()))
    return least + start, weights / weights.sum()


def _trimmed(chances: NDArray[np.float64]) -> tuple[int, NDArray[np.float64]]:
    kept = np.flatnonzero(chances > _NEGLIGIBLE)
    return int(kept[0]), chances[kept[0] : kept[-1] + 1]


def _tails(chances: NDArray[np.float64], up_to: int, onward: int) -> float:
    if up_to >= onward:
        return 1.0
    return min(1.0, float(chances[: max(0, up_to + 1)].sum() + chances[max(0, onward) :].sum()))


def sign_flip_p(pairs: Sequence[Pair]) -> float:
    """The two-sided p-value of the sign-flip test over problems, which asks if a run is better in general."""
    changes = [pair.change for pair in pairs if pair.change]
    scale = math.lcm(*(change.denominator for change in changes))
    steps = [int(abs(change) * scale) for change in changes]
    total, observed = sum(steps), int(abs(sum(changes, Fraction(0))) * scale)
    if total * len(steps) > _MAX_EXACT_STEPS:  # so many problems that the normal curve is as good
        return math.erfc(observed / math.sqrt(2 * sum(step * step for step in steps)))
    chances = np.zeros(total + 1)  # of each sum of the steps that went up
    chances[0] = 1.0
    for step in steps:
        chances[step:] += chances[:-step].copy()
        chances /= 2
    return _tails(chances, (total - observed) // 2, (total + observed) // 2)


def holm(p_values: Sequence[float], family: int | None = None) -> list[float]:
    """The p-values by Holm's correction. `family` is the number of tests in all, if these are only some."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, ((family or len(p_values)) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted
