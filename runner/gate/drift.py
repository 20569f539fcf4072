"""What only many nights show: how much the true score wobbles, and a slow slide. All pure."""

import math
from collections.abc import Sequence

from runner.core.lazy import np
from runner.scoring.paired import Z_ONE_SIDED, Counts, Gap

# Calibrated by tools/gate_simulation.py, for a scan of at most this many nights.
_ALARM = 4.2
NIGHTS_SCANNED = 60
_PLAINLY_LOWER = 3.0
_FEWEST_FOR_WOBBLE = 8


def measure_wobble(nights: Sequence[Counts]) -> float | None:
    """The standard deviation of the true score between nights: 0 if sampling explains it, None if too few.

    It goes by the changes from one night to the next, so that a step or a slide is not taken for it.
    """
    if len(nights) < _FEWEST_FOR_WOBBLE:
        return None
    right, taken = np.array([n.right for n in nights]), np.array([n.taken for n in nights])
    sampling = (1 / taken) @ Counts(right.sum(axis=0), taken.sum(axis=0)).spread / taken.shape[1] ** 2
    seen = float(np.mean(np.diff((right / taken).mean(axis=1)) ** 2)) / 2
    expected = float(np.mean(sampling[1:] + sampling[:-1])) / 2
    is_beyond_chance = seen > expected * (1 + Z_ONE_SIDED * math.sqrt(3 / len(nights)))
    return round(math.sqrt(seen - expected), 4) if is_beyond_chance else 0.0


def find_drift(nights: Sequence[Counts], regressed: Sequence[bool], wobble: float) -> tuple[int, Gap] | None:
    """The most likely change point, with the gap between the nights before it and those from it on."""
    kept = _unmended(nights, regressed)
    right = np.cumsum([nights[i].right for i in kept], axis=0)
    taken = np.cumsum([nights[i].taken for i in kept], axis=0)
    splits = [
        (kept[i + 1], Gap(Counts(right[i], taken[i]), Counts(right[-1] - right[i], taken[-1] - taken[i])))
        for i in range(len(kept) - 1)[-NIGHTS_SCANNED:]
    ]

    def beyond_wobble(place: int) -> float:
        gap, later = splits[place][1], len(splits) - place
        of_wobble = wobble**2 * (1 / later + 1 / (len(kept) - later))
        return gap.drop / math.sqrt(1 + of_wobble / gap.variance) if gap.variance else 0.0

    drop, best = max(((beyond_wobble(place), place) for place in range(len(splits))), default=(0.0, 0))
    return splits[best] if drop > _ALARM else None


def _unmended(nights: Sequence[Counts], regressed: Sequence[bool]) -> list[int]:
    """The nights' places, less regressions that later nights recovered from, which would pass for a slide."""
    every = range(len(nights))
    last = max((i for i in every if regressed[i]), default=None)
    if last is None or last == len(nights) - 1:
        return list(every)
    since = sum(nights[last + 2 :], nights[last + 1])
    return [i for i in every if not (regressed[i] and Gap(since, nights[i]).drop > _PLAINLY_LOWER)]
