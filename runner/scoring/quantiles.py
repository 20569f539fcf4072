"""Quantiles of many values, in memory that does not grow with their number."""

import math
from bisect import bisect_right
from collections import Counter
from itertools import accumulate

from runner.scoring.metrics import Z_95, Range


class Quantiles:
    """Holds each value to four significant figures."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._sum = 0.0

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, value: float) -> None:
        self._counts[f"{value:.4g}"] += 1
        self._sum += value

    @property
    def mean(self) -> float:
        return self._sum / len(self)

    def at(self, share: float) -> float:
        rank = share * (len(self) - 1)
        below, above = self._ranked(math.floor(rank), math.ceil(rank))
        return round(below + (above - below) * (rank % 1), 4)

    def median_range(self) -> Range | None:
        """The median's 95% interval, from ranks alone, since durations follow no common distribution."""
        if not (size := len(self)):
            return None
        outside = math.floor((size - Z_95 * math.sqrt(size)) / 2)
        return self._ranked(outside - 1, size - outside) if outside >= 1 else (0.0, math.inf)

    def _ranked(self, low: int, high: int) -> Range:
        values = sorted(self._counts, key=float)
        ends = list(accumulate(self._counts[value] for value in values))
        return float(values[bisect_right(ends, low)]), float(values[bisect_right(ends, high)])
