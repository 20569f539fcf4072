"""The one paired test: counts on the same problems, the gap between them, and the rule that judges it.

The nightly constants are calibrated together by tools/gate_simulation.py. Run it again if one changes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from runner.core.lazy import np
from runner.scoring.metrics import Z_95
from runner.scoring.significance import SIGNIFICANCE, Pair, holm, permutation_p

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[np.int64]

Verdict = Literal["pass", "regression", "inconclusive"]

Z_ONE_SIDED = 1.6448536269514722
Z_REPEATED = 2.3  # a night that is looked at several times has several chances to pass by luck
# A few samples against many have lopsided tails, so at 0.05 over one sound build in 40 could be blamed.
SIGNIFICANCE_OF_A_BUILD = 0.04
MAX_SETTLING_SAMPLES = 10_000
Z_POWER = 0.8416212335729143  # four times in five
_FALSE_ALARMS_A_NIGHT = 0.01 / 30
_WORTH_TESTING = 3.0  # standard errors; a smaller drop is far from that level, and the exact test is slow
_Z_MATTERS = 2.8  # by how much a drop must pass half the margin, while more samples could still clear it
_AS_GOOD_AS_EXACT = 10**6  # samples


@dataclass(frozen=True)
class Counts:
    """For each distinct problem, its right answers and its samples."""

    right: Array
    taken: Array
    missing: Array | None = None  # how many of those samples are still to come; None for a complete run

    @classmethod
    def joined(cls, parts: Sequence[Counts]) -> Counts:
        """The problems of complete runs, one run after another."""
        return cls(np.concatenate([c.right for c in parts]), np.concatenate([c.taken for c in parts]))

    def __add__(self, other: Counts) -> Counts:
        return Counts(self.right + other.right, self.taken + other.taken)

    def __getitem__(self, rows: list[int]) -> Counts:
        return Counts(
            self.right[rows], self.taken[rows], None if self.missing is None else self.missing[rows]
        )

    @property
    def rates(self) -> NDArray[np.float64]:
        return self.right / self.taken

    @property
    def score(self) -> float:
        """The mean rate, with every missing sample wrong."""
        return _exact_mean(self.right, self.taken)

    @property
    def spread(self) -> NDArray[np.float64]:
        """Each problem's variance for one sample. A lone sample says nothing of it, so it is the most."""
        pairs = np.maximum(1, self.taken * (self.taken - 1))
        return np.where(self.taken > 1, self.right * (self.taken - self.right) / pairs, 0.25)

    @property
    def at_worst(self) -> Counts:
        return Counts(self.right, self.taken)

    @property
    def at_best(self) -> Counts:
        return self if self.missing is None else Counts(self.right + self.missing, self.taken)

    @property
    def finished(self) -> Counts:
        return self if self.missing is None else Counts(self.right, self.taken - self.missing)


def _exact_mean(numerators: Array, denominators: Array) -> float:
    """The mean of these fractions, rounded once, so that equal scores differ by exactly 0."""
    parts = (Fraction(int(numerators[denominators == d].sum()), d) for d in set(denominators.tolist()))
    return float(sum(parts) / len(denominators))


@dataclass(frozen=True)
class Gap:
    """New counts beside a base's, problem by problem."""

    base: Counts
    new: Counts

    @property
    def is_complete(self) -> bool:
        return self.base.missing is None and self.new.missing is None

    @cached_property
    def at_best(self) -> Gap:
        """The gap if every missing sample fell the new side's way."""
        return self if self.is_complete else replace(self, base=self.base.at_worst, new=self.new.at_best)

    @property
    def downward(self) -> Gap:
        """The gap as a fall, for a test of a change either way: after a rise, wrong answers are counted."""
        sides = (Counts(side.taken - side.right, side.taken) for side in (self.base, self.new))
        return self if self.difference <= 0 else Gap(*sides)

    @cached_property
    def difference(self) -> float:
        base, new = self.base, self.new
        return _exact_mean(new.right * base.taken - base.right * new.taken, base.taken * new.taken)

    @cached_property
    def variance(self) -> float:
        """The difference's variance, if nothing has changed."""
        shares = 1 / self.base.taken + 1 / self.new.taken
        return float((self.base + self.new).spread @ shares) / len(shares) ** 2

    @cached_property
    def fewer(self) -> int:
        """The samples of whichever side has fewer, summed over the problems."""
        return int(np.minimum(self.base.taken, self.new.taken).sum())

    @property
    def drop(self) -> float:
        """The fall in standard errors, less half a sample for discreteness."""
        variance = self.variance
        return (-self.difference - 0.5 / self.fewer) / math.sqrt(variance) if variance else 0.0

    def lower_bound(self, z: float = Z_ONE_SIDED) -> float:
        """The least that the true difference on these problems may be. By default, one-sided at 95%."""
        return max(-1.0, self.difference - reach(self.variance, self.fewer, z))

    @cached_property
    def pairs(self) -> dict[int, Pair]:
        """The finished samples, by the problem's place, where both sides have some."""
        base, new = self.base.finished, self.new.finished
        rows = np.transpose((base.right, base.taken, new.right, new.taken)).tolist()
        return {place: Pair(*row) for place, row in enumerate(rows) if row[1] and row[3]}

    @cached_property
    def p_value(self) -> float:
        """Two-sided, by the exact test on the finished samples."""
        return permutation_p(list(self.pairs.values()))

    @property
    def moved(self) -> list[int]:
        """The places of the problems that changed, the largest change first, and a fall before a rise."""
        changes = {place: pair.change for place, pair in self.pairs.items() if pair.change}
        return sorted(changes, key=lambda place: (-abs(changes[place]), changes[place]))

    @property
    def moved_beyond_chance(self) -> list[int]:
        """Those of `moved` whose own change is significant, with Holm's correction across the problems."""
        moved, tests = self.moved, {pair: permutation_p([pair]) for pair in set(self.pairs.values())}
        adjusted = holm([tests[self.pairs[place]] for place in moved], len(self.pairs))
        return [place for place, p in zip(moved, adjusted, strict=True) if p < SIGNIFICANCE]


class FigureGap(Gap):
    """New counts beside a bare figure, which is taken as exact and says nothing of any one problem."""

    @classmethod
    def of(cls, figure: float, new: Counts) -> FigureGap:
        taken = np.full_like(new.taken, _AS_GOOD_AS_EXACT)
        return cls(Counts(np.full_like(taken, round(figure * _AS_GOOD_AS_EXACT)), taken), new)

    @cached_property
    def variance(self) -> float:
        """That of problems which all have the figure's rate, which is the most, unless the samples show less.

        They may show none by luck, so the variance that the gap itself would bring is added.
        """
        seen = float(self.new.spread @ (1 / self.new.taken)) / len(self.new.taken) ** 2
        return min(self._most_variance, seen + abs(self.difference) / self.fewer)

    @property
    def _most_variance(self) -> float:
        return Gap(self.base, self.new).variance

    @cached_property
    def p_value(self) -> float:
        if not (self.is_complete and 0 < self.variance < self._most_variance):
            return super().p_value
        beyond = max(0.0, abs(self.difference) - 0.5 / self.fewer)
        return math.erfc(beyond / math.sqrt(2 * self.variance))

    @property
    def moved(self) -> list[int]:
        return []


def reach(variance: float, samples: int, z: float = Z_ONE_SIDED) -> float:
    """How far below the observed change the true one may lie.

    As in Wilson's interval, a true drop would bring variance of its own, so two small runs that
    agree on everything still leave room for one. Half a sample is added for discreteness.
    """
    own = z**2 / (2 * samples)
    return own + math.sqrt(own * own + z**2 * variance) + 0.5 / samples


@dataclass(frozen=True)
class Judgement:
    """A rule's verdict on a gap, with the figures behind it. An incomplete gap has no difference or bound."""

    verdict: Verdict
    difference: float | None
    lower_bound: float | None
    p_value: float  # as adjusted for the other cells


@dataclass(frozen=True)
class Rule:
    """When a gap is a pass, and when a regression."""

    margin: float
    cells: int = 1  # judged together, and so sharing the false alarms
    nightly: bool = False  # whether one reference is used again and again, so that false alarms must be rare
    repeated: bool = False  # whether a night may be looked at more than once
    significance: float = SIGNIFICANCE  # unless it is nightly
    is_last_look: bool = True
    wobble: float = 0.0  # the standard deviation of the true score from night to night

    @property
    def level(self) -> float:
        """The two-sided p-value under which a drop is significant, whatever the other cells show."""
        return (_FALSE_ALARMS_A_NIGHT if self.nightly else self.significance) / self.cells

    @property
    def z_to_pass(self) -> float:
        if not self.repeated:
            return Z_ONE_SIDED
        return Z_95 if self.is_last_look else Z_REPEATED  # the last look spends what the others have left

    def least_that_matters(self, variance: float) -> float:
        """The least drop that may be a regression. A smaller one may yet pass, as a wobbling host's would."""
        return (
            0.0 if self.is_last_look else self.margin / 2 + _Z_MATTERS * math.sqrt(variance + self.wobble**2)
        )

    def lower_bound(self, gap: Gap) -> float | None:
        return gap.lower_bound(self.z_to_pass) if gap.is_complete else None

    def verdict(self, gap: Gap, adjusted_p: float | None = None) -> Verdict:
        """An incomplete gap never passes, and is a regression only if no missing sample could save it."""
        if (bound := self.lower_bound(gap)) is not None and bound >= -self.margin:
            return "pass"
        best = gap.at_best
        if self.nightly:
            matters = -best.difference > self.least_that_matters(best.variance)
            fell = matters and best.drop > _WORTH_TESTING and best.p_value < self.level
        else:
            p_value = best.p_value if adjusted_p is None else adjusted_p
            fell = best.difference < 0 and p_value < self.significance
        return "regression" if fell else "inconclusive"

    def judge(self, gaps: Sequence[Gap], family: int | None = None) -> list[Judgement]:
        """Each gap's judgement, with Holm's correction over `family` tests unless the rule is nightly."""
        shown, deciding = [gap.p_value for gap in gaps], [gap.at_best.p_value for gap in gaps]
        if not self.nightly:
            shown, deciding = holm(shown, family), holm(deciding, family)
        return [
            Judgement(
                self.verdict(gap, decides),
                gap.difference if gap.is_complete else None,
                self.lower_bound(gap),
                p,
            )
            for gap, p, decides in zip(gaps, shown, deciding, strict=True)
        ]

    def samples_to_settle(self, gap: Gap, *, new_only: bool = False) -> int | None:
        """The samples a problem that give a verdict four times in five, if the change is as seen.

        They are for each of two runs, or with `new_only` for the new run against the base as it is.
        """
        problems, in_base, in_new = len(gap.base.taken), int(gap.base.taken.min()), int(gap.new.taken.min())
        spread = float((gap.base + gap.new).spread.sum()) / problems**2
        for samples in range((in_new if new_only else min(in_base, in_new)) + 1, MAX_SETTLING_SAMPLES + 1):
            base = in_base if new_only else samples
            variance, total = spread * (1 / base + 1 / samples), min(base, samples) * problems
            luck = Z_POWER * math.sqrt(variance)
            passes = gap.difference - luck - reach(variance, total) >= -self.margin
            if passes or gap.difference + luck + Z_95 * math.sqrt(variance) + 0.5 / total < 0:
                return samples
        return None
