"""One look at a night's samples: the verdict so far, and how many to take before the next look. All pure.

The constants are calibrated together by tools/gate_simulation.py. Run it again if one changes.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Literal

from runner.core.lazy import np
from runner.scoring import significance
from runner.scoring.metrics import Z_95
from runner.scoring.significance import Z_ONE_SIDED, Pair, Verdict, reach

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[np.int64]


_Z_REPEATED = 2.2  # a night that is looked at several times has several chances to pass by luck
_FALSE_ALARMS_A_NIGHT = 0.01 / 30
_WORTH_TESTING = 3.0  # standard errors; a smaller drop is far from that level, and the exact test is slow
_Z_NINE_IN_TEN = 1.2816
_GROWTH = 1.5
_PILOT = 4  # samples from which to estimate how many are needed
_THIN = 0.75  # of the full depth, which is itself an estimate and moves a little from night to night
_MOST_TAKEN = 10**8  # above any real count; with more, the products of pooled counts could overflow


def are_counts(pairs: Iterable[tuple[int, int]]) -> bool:
    """Whether each pair, read from a file, can be a problem's right answers and samples."""
    return all(0 <= right <= taken and 0 < taken <= _MOST_TAKEN for right, taken in pairs)


@dataclass(frozen=True)
class Counts:
    """For each distinct problem, its right answers and the samples taken."""

    right: Array
    taken: Array

    def __add__(self, other: Counts) -> Counts:
        return Counts(self.right + other.right, self.taken + other.taken)

    def __getitem__(self, rows: list[int]) -> Counts:
        return Counts(self.right[rows], self.taken[rows])

    @property
    def rates(self) -> NDArray[np.float64]:
        return self.right / self.taken

    @property
    def score(self) -> float:
        return float(self.rates.sum()) / len(self.right)

    @property
    def spread(self) -> NDArray[np.float64]:
        """Each problem's variance for one sample. A lone sample says nothing of it, so it is the most."""
        pairs = np.maximum(1, self.taken * (self.taken - 1))
        return np.where(self.taken > 1, self.right * (self.taken - self.right) / pairs, 0.25)


@dataclass(frozen=True)
class Look:
    """Tonight's counts beside the reference's, problem by problem."""

    reference: Counts
    tonight: Counts

    @cached_property
    def difference(self) -> float:
        return self.tonight.score - self.reference.score

    @cached_property
    def variance(self) -> float:
        """Of the difference, if nothing has changed."""
        shares = 1 / self.reference.taken + 1 / self.tonight.taken
        return float((self.reference + self.tonight).spread @ shares) / len(shares) ** 2

    @cached_property
    def fewer(self) -> int:
        return int(np.minimum(self.reference.taken, self.tonight.taken).sum())

    @property
    def drop(self) -> float:
        """In standard errors, less half a sample for discreteness."""
        variance = self.variance
        return (-self.difference - 0.5 / self.fewer) / math.sqrt(variance) if variance else 0.0

    def lower_bound(self, *, repeated: bool) -> float:
        z = _Z_REPEATED if repeated else Z_ONE_SIDED
        return max(-1.0, self.difference - reach(self.variance, self.fewer, z))

    @cached_property
    def p_value(self) -> float:
        columns = (self.reference.right, self.reference.taken, self.tonight.right, self.tonight.taken)
        return significance.permutation_p([Pair(*row) for row in np.transpose(columns).tolist()])


@dataclass(frozen=True)
class Rule:
    margin: float
    cells: int = 1  # gated together, and so sharing the false alarms
    repeated: bool = False  # whether a night may be looked at more than once

    def verdict(self, look: Look) -> Verdict:
        if look.lower_bound(repeated=self.repeated) >= -self.margin:
            return "pass"
        fell = look.drop > _WORTH_TESTING and look.p_value < _FALSE_ALARMS_A_NIGHT / self.cells
        return "regression" if fell else "inconclusive"


@dataclass(frozen=True)
class Looks:
    """Where a night's looks fall. Each is a number of samples for every problem, never above `most`."""

    margin: float
    most: int
    cells: int = 1

    def first(self, reference: Counts | None, *, deep: bool) -> int:
        """The fewest samples with which an unchanged night could pass."""
        if reference is None:
            return min(_PILOT, self.most)
        spread, size = reference.spread, len(reference.taken)
        own, settled = float(spread.sum()) / size**2, float(spread @ (1 / reference.taken)) / size**2
        depth = int(reference.taken.min())
        enough = self._fewest(
            lambda n: n >= depth or reach(settled + own / n, size * n, _Z_REPEATED) <= self.margin
        )
        return max(enough, self.depth(reference)) if deep else enough

    def after(self, samples: int, tonight: Counts, look: Look | None, *, deep: bool) -> int:
        """The next look, or `samples` if the night is over. A deep night is to serve as a reference."""
        if deep and samples < (depth := self.depth(tonight)):
            return depth
        if samples >= self.most or look is None:
            return samples
        decided = self.verdict(look, deep=deep) != "inconclusive"
        return samples if decided else min(self.most, math.ceil(_GROWTH * samples))

    def verdict(self, look: Look, *, deep: bool) -> Verdict | Literal["ungated"]:
        """Against a thin reference, more samples tonight would not help. A deep night mends it."""
        verdict = Rule(self.margin, self.cells, repeated=True).verdict(look)
        return "ungated" if verdict == "inconclusive" and deep and self.is_thin(look.reference) else verdict

    def depth(self, counts: Counts) -> int:
        """Twice the samples at which one unchanged night passes against another nine times in ten."""
        size = len(counts.taken)
        spread = 2 * float(counts.spread.sum()) / size**2

        def passes(n: int) -> bool:
            luck = _Z_NINE_IN_TEN * math.sqrt(spread / n)
            return reach(spread / n, size * n) + luck <= self.margin

        return min(self.most, 2 * self._fewest(passes))

    def is_thin(self, reference: Counts) -> bool:
        """Whether the reference has too few samples for any night to pass reliably."""
        return bool(reference.taken.min() < _THIN * self.depth(reference))

    def until_precise(self, samples: int, tonight: Counts) -> int:
        """The samples that should give `avg` to within the margin, or `samples` if they have."""
        return max(samples, self._fewest(lambda n: precision(tonight, n / samples) <= self.margin))

    def _fewest(self, suffices: Callable[[int], bool]) -> int:
        return 1 + bisect_left(range(1, self.most), True, key=suffices)


def precision(counts: Counts, scale: float = 1.0) -> float:
    """How far `avg` may be from the true accuracy on these problems, at 95%. `scale` multiplies samples."""
    variance = float(counts.spread @ (1 / counts.taken)) / len(counts.taken) ** 2
    return reach(variance / scale, round(scale * int(counts.taken.sum())), Z_95)


def chance_to_pass(reference: Counts, samples: int, margin: float) -> float:
    """For an unchanged night of this many samples, looked at once, by the normal curve."""
    size = len(reference.taken)
    variance = float(reference.spread @ (1 / reference.taken + 1 / samples)) / size**2
    room = margin - reach(variance, int(np.minimum(reference.taken, samples).sum()))
    return NormalDist(0, math.sqrt(variance)).cdf(room) if variance else float(room >= 0)


def simulated_night(
    looks: Looks,
    reference: Counts | None,
    rates: NDArray[np.float64],
    random: np.random.Generator,
    *,
    deep: bool,
) -> tuple[Counts, Look | None]:
    """The counts at which a night would stop if these were the true rates, and its last look."""
    tonight, look = Counts(*np.zeros((2, len(rates)), dtype=np.int64)), None
    taken, due = 0, looks.first(reference, deep=deep)
    while due > taken:
        tonight += Counts(random.binomial(due - taken, rates), np.full(len(rates), due - taken))
        look = Look(reference, tonight) if reference else None
        taken, due = due, looks.after(due, tonight, look, deep=deep)
    return tonight, look
