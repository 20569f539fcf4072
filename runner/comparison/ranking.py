"""Several cells on the same problems: which gaps are real, and which need more samples. All pure."""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from statistics import NormalDist, fmean
from typing import TypeVar

from msgspec import Struct

from runner.scoring.paired import Counts, Gap
from runner.scoring.significance import SIGNIFICANCE, holm

Name = TypeVar("Name", bound=Hashable)

FIRST_LOOK = 8
_GROWTH = 1.5
# Each look reuses the samples of the last, so the eight up to 128 err about as often as four separate ones.
_SEPARATE_LOOKS = 4


class Effect(Struct, frozen=True):
    difference: float
    p_value: float


def pooled_effect(gaps: Sequence[Gap]) -> Effect:
    """Several complete gaps as one, with each problem weighing the same. No sample meets another gap's."""
    pooled = Gap(Counts.joined([gap.base for gap in gaps]), Counts.joined([gap.new for gap in gaps]))
    return Effect(pooled.difference, pooled.p_value)


def mean_effect(gaps: Sequence[Gap]) -> Effect:
    """Several complete gaps as one, with each gap weighing the same.

    The exact test weighs samples, so gaps with unequal numbers of them go by the normal curve.
    """
    sizes = {(len(gap.new.taken), int(gap.base.taken.sum()), int(gap.new.taken.sum())) for gap in gaps}
    if len(sizes) == 1:
        return pooled_effect(gaps)
    differences, variance = [gap.difference for gap in gaps], sum(gap.variance for gap in gaps)
    # The coarsest gap moves in steps of this much, and half of one is allowed for that.
    step = max(1 / in_base + 1 / in_new for _, in_base, in_new in sizes)
    beyond = max(0.0, abs(math.fsum(differences)) - step / 2)
    return Effect(fmean(differences), math.erfc(beyond / math.sqrt(2 * variance)) if variance else 1.0)


class AgainstBest(Struct, frozen=True):
    label: str  # the best cell's
    difference: float
    adjusted_p_value: float

    @property
    def is_worse(self) -> bool:
        return self.difference < 0 and self.adjusted_p_value < SIGNIFICANCE

    @property
    def is_better(self) -> bool:
        return self.difference > 0 and self.adjusted_p_value < SIGNIFICANCE

    @property
    def words(self) -> str:
        points, p = f"{100 * abs(self.difference):.1f} points", f"p = {self.adjusted_p_value:.2g}"
        if self.is_worse:
            return f"{points} worse than {self.label} ({p})"
        gap = f"{points} {'behind' if self.difference < 0 else 'ahead'}" if self.difference else "level"
        return f"not shown to be worse than {self.label} ({gap}, {p})"


def against_best(
    gaps: Mapping[Name, Gap | Effect], best: str, cells: int | None = None
) -> dict[Name, AgainstBest]:
    """Each cell's gap from the best, with its corrected p-value. `cells` counts them, if some are left out.

    The best was picked by these same samples, so any pair might have been the one tested. Holm's
    correction therefore counts every pair, though only those with the best are worked out.
    """
    adjusted = holm([gap.p_value for gap in gaps.values()], family=math.comb(cells or len(gaps) + 1, 2))
    return {name: AgainstBest(best, gaps[name].difference, p) for name, p in zip(gaps, adjusted, strict=True)}


def next_look(samples: int, most: int) -> int:
    """The samples that each problem of an unsettled cell should have after its next batch."""
    return min(most, max(FIRST_LOOK, math.ceil(_GROWTH * samples)))


def unsettled(cells: Mapping[Name, Counts], margin: float) -> list[Name]:
    """The cells that, against some other, are neither ordered nor tied within the margin."""
    if len(cells) < 2:
        return []
    z = -NormalDist().inv_cdf(SIGNIFICANCE / (2 * math.comb(len(cells), 2) * _SEPARATE_LOOKS))
    found: set[Name] = set()
    for higher, lower in combinations(sorted(cells, key=lambda name: -cells[name].score), 2):
        gap = Gap(cells[higher], cells[lower])
        if not {higher, lower} <= found and gap.drop <= z and gap.lower_bound(z) < -margin:
            found |= {higher, lower}
    return [name for name in cells if name in found]
