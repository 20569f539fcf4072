"""A slide too slow for any one night to show, and the night on which it most likely began. All pure."""

from collections.abc import Sequence

from runner.core.lazy import np
from runner.scoring.paired import Counts, Gap

# Calibrated by tools/gate_simulation.py, for a scan of at most this many nights.
_ALARM = 4.2
_NIGHTS_SCANNED = 60
_PLAINLY_LOWER = 3.0


def find_drift(nights: Sequence[Counts], regressed: Sequence[bool]) -> tuple[int, Gap] | None:
    """The most likely change point, with the gap between the nights before it and those from it on."""
    kept = _unmended(nights, regressed)
    right = np.cumsum([nights[i].right for i in kept], axis=0)
    taken = np.cumsum([nights[i].taken for i in kept], axis=0)
    splits = [
        (kept[i + 1], Gap(Counts(right[i], taken[i]), Counts(right[-1] - right[i], taken[-1] - taken[i])))
        for i in range(len(kept) - 1)[-_NIGHTS_SCANNED:]
    ]
    drop, best = max(((gap.drop, i) for i, (_, gap) in enumerate(splits)), default=(0.0, 0))
    return splits[best] if drop > _ALARM else None


def _unmended(nights: Sequence[Counts], regressed: Sequence[bool]) -> list[int]:
    """The nights' places, less regressions that later nights recovered from, which would pass for a slide."""
    every = range(len(nights))
    last = max((i for i in every if regressed[i]), default=None)
    if last is None or last == len(nights) - 1:
        return list(every)
    since = sum(nights[last + 2 :], nights[last + 1])
    return [i for i in every if not (regressed[i] and Gap(since, nights[i]).drop > _PLAINLY_LOWER)]
