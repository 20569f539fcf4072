"""Whether a gap between two runs on the same problems is more than noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from runner.core.lazy import np
from runner.scoring.metrics import Z_95

if TYPE_CHECKING:
    from numpy.typing import NDArray

Verdict = Literal["pass", "regression", "inconclusive"]

SIGNIFICANCE = 0.05
MAX_SETTLING_SAMPLES = 10_000
Z_ONE_SIDED = 1.6448536269514722
_Z_POWER = 0.8416212335729143  # four times in five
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

    @property
    def sample_variance(self) -> float:
        """Of one sample, from both runs pooled, which one sample each is enough for."""
        right, samples = self.base_right + self.new_right, self.base_samples + self.new_samples
        return right * (samples - right) / (samples * (samples - 1))


def mean_change(pairs: Sequence[Pair]) -> float:
    return float(sum(pair.change for pair in pairs) / len(pairs))


def permutation_p(pairs: Sequence[Pair]) -> float:
    """Two-sided and exact: were each problem's samples dealt to the two runs at random,
    how often would the new run's total be this far from its expectation?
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
    """Two-sided, for "better in general": each problem's change is as likely to have gone the other way."""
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
    """`family` is the number of tests in all, where these are only some of them."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, ((family or len(p_values)) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def lower_bound(pairs: Sequence[Pair]) -> float:
    """One-sided at 95%, on the change in accuracy on these problems."""
    variance = (
        sum(p.sample_variance * (1 / p.base_samples + 1 / p.new_samples) for p in pairs) / len(pairs) ** 2
    )
    samples = sum(min(pair.base_samples, pair.new_samples) for pair in pairs)
    return max(-1.0, mean_change(pairs) - reach(variance, samples))


def reach(variance: float, samples: int, z: float = Z_ONE_SIDED) -> float:
    """How far below the observed change the true one may lie.

    As in Wilson's interval, a true drop would bring variance of its own, so two small runs that
    agree on everything still leave room for one. Half a sample is added for discreteness.
    """
    own = z**2 / (2 * samples)
    return own + math.sqrt(own * own + z**2 * variance) + 0.5 / samples


def verdict(change: float, bound: float, p_value: float, margin: float) -> Verdict:
    if bound >= -margin:
        return "pass"
    return "regression" if change < 0 and p_value < SIGNIFICANCE else "inconclusive"


def settling_samples(pairs: Sequence[Pair], margin: float, *, new_only: bool = False) -> int | None:
    """Samples a problem that give a verdict four times in five, if the change is as seen.

    They are for each of two runs, or with `new_only` for the new run against the base as it is.
    """
    change, problems = mean_change(pairs), len(pairs)
    spread = sum(pair.sample_variance for pair in pairs) / problems**2
    base_samples = min(pair.base_samples for pair in pairs)
    new_samples = min(pair.new_samples for pair in pairs)
    least = new_samples if new_only else min(base_samples, new_samples)
    for samples in range(least + 1, MAX_SETTLING_SAMPLES + 1):
        base = base_samples if new_only else samples
        variance, total = spread * (1 / base + 1 / samples), min(base, samples) * problems
        luck = _Z_POWER * math.sqrt(variance)
        passes = change - luck - reach(variance, total) >= -margin
        if passes or change + luck + Z_95 * math.sqrt(variance) + 0.5 / total < 0:
            return samples
    return None
