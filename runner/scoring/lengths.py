"""Whether replies to the same problems have changed in length, overall or problem by problem. All pure.

Lengths are taken as logarithms, on which a model's replies to one problem are roughly normal.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance

from msgspec import Struct

# Calibrated by tools/behaviour_trials.py. One run's early and late samples differ by up to a tenth.
_LEAST_SHIFT = 0.125
_OVERALL_TOLERANCE, _OVERALL_ALARM = 0.05, 2.6
_PROBLEM_TOLERANCE, _PROBLEM_ALARM = 0.1, 3.3
_LEAST_EXCESS = 1.5  # of the squared differences over what chance gives, however many problems show it
_MOST_FROM_ONE = 12.0  # so that one freak reply cannot raise the alarm
_BORROWED = 6  # each problem's variance leans on the others' as if on this many replies
_FEWEST_DEGREES = 8  # of freedom, to know how much one problem's replies vary
_FEWEST_PROBLEMS = 5
_END_MARKS = 2  # tokens, which one server counts and another does not
_LEAST_VARIANCE = 0.02**2
_SMALL, _SURE = math.log(1.5), 2.0
_NEAR = 0.05
_NORMAL = NormalDist()


class Lengths(Struct, frozen=True, gc=False):
    """The logarithms of some replies' lengths."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # about the mean

    @classmethod
    def of(cls, tokens: Sequence[float]) -> "Lengths":
        logs = [math.log(max(1, length)) for length in tokens]
        mean = fmean(logs) if logs else 0.0
        return cls(len(logs), mean, math.fsum((log - mean) ** 2 for log in logs))

    @classmethod
    def around(cls, typical: float, spread: float, count: int) -> "Lengths":
        return cls(count, math.log(typical), count * spread**2)

    @property
    def typical(self) -> float:
        return max(1.0, math.exp(self.mean))

    @property
    def spread(self) -> float:
        return math.sqrt(self.squares / self.count) if self.count else 0.0

    def __add__(self, other: "Lengths") -> "Lengths":
        if not (count := self.count + other.count):
            return self
        gap, share = other.mean - self.mean, other.count / count
        return Lengths(
            count, self.mean + gap * share, self.squares + other.squares + gap**2 * self.count * share
        )

    def held_to(self, cap: float) -> "Lengths":
        """As they would have been under a lower cap, taking them to be normal."""
        top, spread = math.log(cap), self.spread
        if not spread:
            return Lengths(self.count, min(self.mean, top))
        room = (top - self.mean) / spread
        below, density = _NORMAL.cdf(room), _NORMAL.pdf(room)
        short = room * below + density  # the mean distance below the cap, in spreads
        variance_left = max(0.0, (room**2 + 1) * below + room * density - short**2)
        return Lengths(self.count, top - spread * short, self.squares * min(1.0, variance_left))


class Shift(Struct, frozen=True):
    ratio: float  # of the new lengths to the old, as a geometric mean over the problems
    is_real: bool
    is_small: bool  # whether a change by half or more is ruled out

    @property
    def words(self) -> str:
        if abs(math.log(self.ratio)) < _PROBLEM_TOLERANCE:
            return "longer on some problems and shorter on others"
        if self.ratio >= 2:
            return f"{self.ratio:,.1f} times as long"
        if self.ratio > 1:
            return f"{self.ratio - 1:.0%} longer"
        return f"{min(0.99, 1 - self.ratio):.0%} shorter"


def length_shift(pairs: Sequence[tuple[Lengths, Lengths]], cap: float | None = None) -> Shift | None:
    """How the new lengths differ from the old, given both for each problem. None if too little is known."""
    top = math.log(cap) if cap else math.inf
    # Where both sides ran into the cap, neither's length is known.
    telling = sum(any(abs(side.mean - top) > _NEAR for side in pair) for pair in pairs)
    if not telling or telling < min(_FEWEST_PROBLEMS, len(pairs) / 2):
        return None
    gaps = [new.mean - old.mean for old, new in pairs]
    degrees = sum(old.count + new.count - 2 for old, new in pairs)
    if degrees >= _FEWEST_DEGREES:
        common = max(_LEAST_VARIANCE, sum(old.squares + new.squares for old, new in pairs) / degrees)
        noises = [_noise(old, new, old.squares + new.squares, common) for old, new in pairs]
        weights = [_weight(old, new, common, top) for old, new in pairs]
        size = abs(fmean(gaps, weights))
        error = math.sqrt(sum(w * w * noise for w, noise in zip(weights, noises, strict=True))) / sum(weights)
        is_by_problem = _is_by_problem(gaps, noises, degrees)
    elif len(gaps) >= _FEWEST_PROBLEMS:  # only the gaps themselves show the noise
        size, error = abs(fmean(gaps)), math.sqrt(max(_LEAST_VARIANCE, variance(gaps)) / len(gaps))
        degrees, is_by_problem = len(gaps) - 1, False
    else:
        return None
    is_overall = (
        size > _LEAST_SHIFT and _as_normal((size - _OVERALL_TOLERANCE) / error, degrees) > _OVERALL_ALARM
    )
    is_small = _as_normal((_SMALL - size) / error, degrees) > _SURE
    is_wide = fmean(abs(new.typical - old.typical) for old, new in pairs) > _END_MARKS + 0.5
    return Shift(math.exp(fmean(gaps)), is_wide and (is_overall or is_by_problem), is_small)


def _noise(old: Lengths, new: Lengths, squares: float, common: float) -> float:
    """The variance that chance alone gives one problem's gap."""
    own = (squares + _BORROWED * common) / (old.count + new.count - 2 + _BORROWED)
    return own * (1 / old.count + 1 / new.count)


def _weight(old: Lengths, new: Lengths, common: float, top: float) -> float:
    """A problem tells more the steadier its replies are, and the further from the cap.

    Both sides are taken as one, so that the weight cannot favour a gap in either direction.
    """
    both = old + new
    room = max(_LEAST_VARIANCE, abs(top - both.mean)) / max(_NEAR, both.spread)
    return (2 * _NORMAL.cdf(room) - 1) / _noise(old, new, both.squares, common)


def _is_by_problem(gaps: Sequence[float], noises: Sequence[float], degrees: int) -> bool:
    """Whether the gaps are too large for chance and the tolerance together, by an F test."""
    if len(gaps) < _FEWEST_PROBLEMS:
        return False
    squares = (gap**2 / (noise + _PROBLEM_TOLERANCE**2) for gap, noise in zip(gaps, noises, strict=True))
    excess = fmean(min(_MOST_FROM_ONE, square) for square in squares)
    # Paulson's approximation: the cube root of an F ratio is nearly normal.
    root, above, below = excess ** (1 / 3), 2 / (9 * len(gaps)), 2 / (9 * degrees)
    z = ((1 - below) * root - (1 - above)) / math.sqrt(below * root**2 + above)
    return excess > _LEAST_EXCESS and z > _PROBLEM_ALARM


def _as_normal(t: float, degrees: int) -> float:
    """The normal deviate with the same tail as Student's t, by Wallace's approximation."""
    size = math.sqrt(degrees * math.log1p(t * t / degrees)) * (8 * degrees + 1) / (8 * degrees + 3)
    return math.copysign(size, t)
