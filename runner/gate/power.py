"""What a given number of samples can show, by the normal curve. All pure."""

import math
from bisect import bisect_left
from statistics import NormalDist

from runner.core.lazy import np
from runner.scoring.paired import Z_POWER, FigureGap, Gap, Rule, reach

_STEPS = 1000


def chance_to_pass(gap: Gap, margin: float) -> float:
    """The chance that an unchanged night, of as many samples as the new side has, passes at one look."""
    shares = 1 / gap.base.taken + 1 / gap.new.taken
    variance = _mean_spread(gap, is_sampled=False) * float(shares.sum()) / len(shares) ** 2
    room = margin - reach(variance, gap.fewer)
    return NormalDist(0, math.sqrt(variance)).cdf(room) if variance else float(room >= 0)


def detectable_drop(gap: Gap, rule: Rule, *, is_sampled: bool = True) -> float | None:
    """The smallest drop that the new side's samples call a regression four times in five, or None.

    The drop is taken to lower every problem's rate by one factor. Unless `is_sampled`, only the new
    side's numbers of samples are known.
    """
    base, new, size, score = gap.base, gap.new, len(gap.new.taken), gap.base.score
    is_figure, spread = isinstance(gap, FigureGap), _mean_spread(gap, is_sampled)
    of_base, of_new = (float(np.sum(1 / side.taken)) / size**2 for side in (base, new))
    new_share = float(np.mean(new.taken / (base.taken + new.taken)))
    z = -NormalDist().inv_cdf(rule.level / 2)

    def spread_at(factor: float) -> float:
        """A sample's variance once every rate is multiplied by this."""
        return factor * spread + factor * (1 - factor) * (score - spread)

    def is_seen(step: int) -> bool:
        drop, factor = score * step / _STEPS, 1 - step / _STEPS
        assumed = spread_at(1 - new_share * (1 - factor)) * (of_base + of_new)
        if is_figure:
            shown = spread_at(factor) if new.taken.min() > 1 else 0.25
            assumed = min(score * (1 - score), shown + drop) * of_new
        needed = max(
            z * math.sqrt(assumed) + 0.5 / gap.fewer,
            rule.margin - reach(assumed, gap.fewer, rule.z_to_pass),
            rule.least_that_matters(assumed),
        )
        return drop >= needed + Z_POWER * math.sqrt(spread * of_base + spread_at(factor) * of_new)

    step = bisect_left(range(_STEPS + 1), True, key=is_seen)
    return round(score * step / _STEPS, 4) if step <= _STEPS else None


def _mean_spread(gap: Gap, is_sampled: bool) -> float:
    """One sample's variance before any drop, from the side that can say. If neither can, the most."""
    sides = [] if isinstance(gap, FigureGap) else [gap.base]
    if is_sampled:
        sides += [gap.new, *(side + gap.new for side in sides)]
    most = gap.base.score * (1 - gap.base.score)
    return min(most, next((float(side.spread.mean()) for side in sides if side.taken.min() > 1), most))
