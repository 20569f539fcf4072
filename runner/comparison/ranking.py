"""Several cells on the same problems: which gaps are real, and which need more samples. All pure."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from runner.core.lazy import np
from runner.scoring import significance
from runner.scoring.significance import SIGNIFICANCE, Pair

if TYPE_CHECKING:
    from numpy.typing import NDArray

# For each problem, its correct samples and how many were taken.
Counts = Mapping[str, tuple[int, int]]
Name = TypeVar("Name", bound=Hashable)

FIRST_LOOK = 8
_GROWTH = 1.5
# Each look reuses the samples of the last, so the eight up to 128 err about as often as four separate ones.
_SEPARATE_LOOKS = 4


class AgainstBest(Struct, frozen=True):
    label: str  # the best cell's
    difference: float
    adjusted_p_value: float

    @property
    def is_worse(self) -> bool:
        return self.difference < 0 and self.adjusted_p_value < SIGNIFICANCE

    @property
    def words(self) -> str:
        points, p = f"{100 * abs(self.difference):.1f} points", f"p = {self.adjusted_p_value:.2g}"
        if self.is_worse:
            return f"{points} worse than {self.label} ({p})"
        gap = f"{points} {'behind' if self.difference < 0 else 'ahead'}" if self.difference else "level"
        return f"not shown to be worse than {self.label} ({gap}, {p})"


def against_best(cells: Mapping[str, Counts], best: str) -> dict[str, AgainstBest]:
    """Each other cell that shares a problem with the best, by the exact paired test.

    The best was picked by these same samples, so any pair might have been the one tested. Holm's
    correction therefore counts every pair, though only those with the best are worked out.
    """
    top = cells[best]
    tested = {}
    for label, counts in cells.items():
        if label != best and (pairs := [Pair(*top[key], *own) for key, own in counts.items() if key in top]):
            tested[label] = significance.mean_change(pairs), significance.permutation_p(pairs)
    adjusted = significance.holm([p for _, p in tested.values()], family=math.comb(len(tested) + 1, 2))
    return {label: AgainstBest(best, tested[label][0], p) for label, p in zip(tested, adjusted, strict=True)}


def next_samples(
    cells: Mapping[Name, tuple[Sequence[int], int]], margin: float, most: int
) -> dict[Name, int]:
    """For `until = "ranked"`: the cells that go on, and the samples that each problem should then have.

    A cell gives each problem's correct samples, in one order for all, and the samples that each has had.
    It goes on until it is ordered against every other cell, or tied with it within the margin.
    """
    if any(not samples for _, samples in cells.values()):
        return {name: min(FIRST_LOOK, most) for name, (_, samples) in cells.items() if not samples}
    return {
        name: min(most, max(FIRST_LOOK, math.ceil(_GROWTH * cells[name][1])))
        for name in unsettled(cells, margin)
        if cells[name][1] < most
    }


def unsettled(cells: Mapping[Name, tuple[Sequence[int], int]], margin: float) -> list[Name]:
    """The cells that are neither ordered nor tied against some other."""
    if len(cells) < 2:
        return []
    right = np.array([counts for counts, _ in cells.values()], dtype=np.float64)
    samples = np.array([taken for _, taken in cells.values()], dtype=np.float64)
    z = -NormalDist().inv_cdf(SIGNIFICANCE / (2 * math.comb(len(cells), 2) * _SEPARATE_LOOKS))
    return [name for row, name in enumerate(cells) if not all(_settled(right, samples, row, z, margin))]


def _settled(
    right: NDArray[np.float64], samples: NDArray[np.float64], row: int, z: float, margin: float
) -> Iterator[bool]:
    """Whether one cell is ordered or tied against each other, by the variance that the gate uses."""
    problems = right.shape[1]
    gaps = np.abs(right[row].mean() / samples[row] - right.mean(axis=1) / samples)
    pooled, taken = right + right[row], (samples + samples[row])[:, None]
    spreads = (pooled * (taken - pooled) / (taken * (taken - 1))).sum(axis=1)
    variances = spreads * (1 / samples + 1 / samples[row]) / problems**2
    sizes = problems * np.minimum(samples, samples[row])
    for other, (gap, variance, size) in enumerate(zip(gaps, variances, sizes, strict=True)):
        ordered = gap - 0.5 / size > z * math.sqrt(variance)
        yield other == row or ordered or gap + significance.reach(variance, size, z) <= margin
