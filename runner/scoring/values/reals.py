"""Sets of real numbers as disjoint intervals in order, which is one form for each set."""

import math
from collections.abc import Iterable
from fractions import Fraction

from runner.scoring.values.numeric import Scalar

# A place between numbers: just below one, or just above it.
Cut = tuple[Scalar, bool]
Stretch = tuple[Cut, Cut]

INFINITY, MINUS_INFINITY = Scalar(math.inf, "oo"), Scalar(-math.inf, "-oo")


def stretch(low: Scalar, high: Scalar, brackets: str) -> Stretch:
    """An interval with brackets such as "[)". It is never closed at infinity."""
    return (
        (low, brackets[0] == "(" or low == MINUS_INFINITY),
        (high, brackets[1] == "]" and high != INFINITY),
    )


def _place(cut: Cut) -> tuple[Fraction | float, bool]:
    size = cut[0].size
    if isinstance(size, float) and math.isnan(size):
        raise ArithmeticError
    return size, cut[1]


def union(stretches: Iterable[Stretch]) -> list[Stretch]:
    merged: list[Stretch] = []
    for start, end in sorted(stretches, key=lambda part: _place(part[0])):
        if _place(start) >= _place(end):
            raise ArithmeticError  # such as (3, 2), which is a pair
        if merged and _place(start) <= _place(merged[-1][1]):
            start, earlier_end = merged.pop()
            end = max(end, earlier_end, key=_place)
        merged.append((start, end))
    return merged


def complement(stretches: Iterable[Stretch]) -> list[Stretch]:
    first, last = stretch(MINUS_INFINITY, INFINITY, "()")
    cuts = [first, *(cut for part in union(stretches) for cut in part), last]
    return [(start, end) for start, end in zip(cuts[::2], cuts[1::2], strict=True) if start != end]


def intersection(sets: Iterable[list[Stretch]]) -> list[Stretch]:
    return complement(gap for stretches in sets for gap in complement(stretches))
