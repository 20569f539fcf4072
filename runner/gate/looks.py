"""How many samples a night takes before each look at its verdict. All pure.

The constants are calibrated together by tools/gate_simulation.py. Run it again if one changes.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from runner.core.lazy import np
from runner.scoring.metrics import Z_95
from runner.scoring.paired import Z_REPEATED, Counts, Gap, Rule, Verdict, reach

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Z_NINE_IN_TEN = 1.2816
_GROWTH = 1.5
_PILOT = 4  # samples from which to estimate how many are needed
_THIN = 0.75  # of the full depth, which is itself an estimate and moves a little from night to night
_MOST_TAKEN = 10**8  # above any real count; with more, the products of pooled counts could overflow


def are_counts(pairs: Iterable[tuple[int, int]]) -> bool:
    """Whether each pair, read from a file, can be a problem's right answers and samples."""
    return all(0 <= right <= taken and 0 < taken <= _MOST_TAKEN for right, taken in pairs)


@dataclass(frozen=True)
class Looks:
    """Where a night's looks fall. Each is a number of samples for every problem, never above `most`."""

    margin: float
    most: int
    cells: int = 1
    wobble: float = 0.0

    def rule(self, samples: int) -> Rule:
        """The rule for the look at this many samples."""
        is_last = samples >= self.most
        return Rule(
            self.margin, self.cells, nightly=True, repeated=True, is_last_look=is_last, wobble=self.wobble
        )

    def first(self, reference: Counts | None, *, deep: bool) -> int:
        """The fewest samples with which an unchanged night could pass."""
        if reference is None:
            return min(_PILOT, self.most)
        spread, size = reference.spread, len(reference.taken)
        own, settled = float(spread.sum()) / size**2, float(spread @ (1 / reference.taken)) / size**2
        depth = int(reference.taken.min())
        enough = self._fewest(
            lambda n: n >= depth or reach(settled + own / n, size * n, Z_REPEATED) <= self.margin
        )
        return max(enough, self.depth(reference)) if deep else enough

    def after(self, samples: int, tonight: Counts, gap: Gap | None, *, deep: bool) -> int:
        """The next look, or `samples` if the night is over. A deep night is to serve as a reference."""
        if deep and samples < (depth := self.depth(tonight)):
            return depth
        if samples >= self.most or gap is None:
            return samples
        decided = self.verdict(gap, samples, deep=deep) != "inconclusive"
        return samples if decided else min(self.most, math.ceil(_GROWTH * samples))

    def verdict(self, gap: Gap, samples: int, *, deep: bool) -> Verdict | Literal["ungated"]:
        """The verdict, or "ungated" where the reference is too thin to tell and this night deepens it.

        Any night that has outgrown its reference can tell no more, however many samples it takes.
        """
        verdict = self.rule(samples).verdict(gap)
        is_outgrown = samples >= self.most and gap.base.taken.min() < _THIN * samples
        deepens = gap.difference > -self.margin and (is_outgrown or (deep and self.is_thin(gap.base)))
        return "ungated" if verdict == "inconclusive" and deepens else verdict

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


def simulated_night(
    looks: Looks,
    reference: Counts | None,
    rates: NDArray[np.float64],
    random: np.random.Generator,
    *,
    deep: bool,
) -> tuple[Counts, Gap | None]:
    """The counts at which a night with these true rates would stop, and their gap from the reference."""
    tonight, gap = Counts(*np.zeros((2, len(rates)), dtype=np.int64)), None
    taken, due = 0, looks.first(reference, deep=deep)
    while due > taken:
        tonight += Counts(random.binomial(due - taken, rates), np.full(len(rates), due - taken))
        gap = Gap(reference, tonight) if reference else None
        taken, due = due, looks.after(due, tonight, gap, deep=deep)
    return tonight, gap
