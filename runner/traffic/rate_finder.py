"""Estimates an unstated limit on tries per second from when the server accepted and refused."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct, structs

PERIODS = (1.0, 5.0, 10.0, 60.0)  # the windows that servers count in

_UNDER = 0.98
_WELL_UNDER = 0.965  # a wider margin for jitter, where each refusal costs a whole second
_WARY = 0.7
_TRIES_PER_TEST = 60  # accepted before the pace passes the estimate again
_TIME_PER_TEST = 15  # the same in time, as a multiple of the wait that a refusal brings
_SAME_COUNT = 1.3
_SAME_BURST = 1.1
_STEADY = 1.05
_SHORT_CYCLE = 45
_WHOLE_PERIOD = 0.05
_DOUBT = 0.05
_BRIEF_WAIT = 0.95
_FEW = 8
_LONGEST_TEST = 90.0
_DEEPEST_CUT = 0.75
_POOLED = 3
_BACK_OFF = 0.7
_FUTILE_CYCLES = 6
_EXPLORING_START = 2.5
_EXPLORING_DOUBLES_IN = 0.3


class Cycle(Struct, frozen=True):
    """Tries were accepted for a time, then refused for a time."""

    accepted: int
    opened_at: float
    refused_at: float
    reopened_at: float
    rested: float  # how long it was shut before it opened
    probes: int
    retry_after: float

    @property
    def rounded(self) -> bool:
        """The server said to wait one second, which may stand for far less."""
        return self.retry_after == 1 and self.probes <= 1

    @property
    def open_for(self) -> float:
        return max(self.refused_at - self.opened_at, 1e-3)

    @property
    def shut_for(self) -> float:
        return self.reopened_at - self.refused_at

    @property
    def length(self) -> float:
        """The time that the accepted tries were spread over, with the longer wait before or after."""
        return self.open_for + max(self.shut_for, self.rested)


class Estimate(Struct, frozen=True):
    """The pace starts just under `rate`, and creeps up ever faster until the next refusal."""

    rate: float
    first: Cycle  # it began with the quota untouched, so it shows the burst that is allowed
    latest: Cycle
    period: float
    counts: tuple[int, ...]  # accepted in the period before each of the latest refusals
    shut_for: float
    short: tuple[Cycle, ...] = ()  # the latest unbroken series of cycles that accepted few tries

    @property
    def exploring(self) -> bool:
        """Whether to speed up until a second refusal, as the first may be a fluke or a small bucket."""
        first = self.first
        doubtful = first.retry_after > _BRIEF_WAIT or first.accepted < _FEW or self.period > PERIODS[0]
        return self.latest is first and doubtful

    def gap(self, accepted: int, elapsed: float) -> float:
        if self.exploring:
            doublings = elapsed / (_EXPLORING_DOUBLES_IN * math.sqrt(self.period))
            return math.pow(0.5, doublings) / (_EXPLORING_START * self.rate)
        if len(self.short) >= _POOLED and accepted < _SHORT_CYCLE:
            # Back off: refusals from a real limit will stop, and random ones will not.
            return 1 / (self.rate * _BACK_OFF ** (len(self.short) - _POOLED + 1))
        time_per_test = min(_TIME_PER_TEST * self.shut_for, _LONGEST_TEST)
        progress = min(accepted / _TRIES_PER_TEST, elapsed / time_per_test)
        if self.latest.rounded:
            return 1 / (self.rate * (_WELL_UNDER + (1 - _WELL_UNDER) * (progress * _WARY) ** 4))
        creep = (1 - _UNDER) * (progress + progress**4)
        return 1 / (self.rate * (_UNDER + creep + self._doubt(accepted)))

    def futile_share(self) -> float | None:
        """The share refused, if backing off again and again has not stopped the refusals."""
        if len(self.short) < _FUTILE_CYCLES or 1 / self.gap(0, 0.0) > _served(self.short[:_POOLED]) / 3:
            return None
        return len(self.short) / sum(cycle.accepted + 1 for cycle in self.short)

    def _doubt(self, accepted: int) -> float:
        """Extra pace, to retest sooner an estimate made from short cycles or from part of a period."""
        if self.latest is self.first and abs(self.first.length / self.period - 1) > _WHOLE_PERIOD:
            return (accepted / (2 * self.first.accepted + _TRIES_PER_TEST / 4)) ** 2
        if self.short and not _is_steady(self.counts):
            evidence = sum(cycle.accepted for cycle in self.short)
            return _DOUBT * (accepted / (evidence + _TRIES_PER_TEST / 4)) ** 2
        return 0.0


def estimate(previous: Estimate | None, cycle: Cycle, history: Sequence[float]) -> Estimate:
    """`history` holds when each of the latest accepted tries was sent."""
    times = list(history)
    if previous is None:
        return _first_estimate(cycle, times)
    if previous.latest is previous.first and _prolongs(previous.first, cycle):
        longer = structs.replace(previous.first, reopened_at=cycle.reopened_at, probes=cycle.probes + 1)
        return _first_estimate(longer, times)
    period = max(_period(cycle), previous.period)
    earlier = previous.counts[1 - _POOLED :] if period == previous.period else ()
    counts = (*earlier, _count_since(times, cycle.refused_at - period))
    size = _window_size(counts, cycle, period, _SAME_BURST if previous.exploring else _SAME_COUNT)
    guess = size / period if size else _refill_rate(times, cycle.refused_at, previous.first)
    short = (*previous.short, cycle) if cycle.accepted < _SHORT_CYCLE and period < PERIODS[-1] else ()
    shut_for = max(cycle.shut_for, previous.shut_for / 2)
    return _within_evidence(Estimate(guess, previous.first, cycle, period, counts, shut_for, short), previous)


def _within_evidence(guess: Estimate, previous: Estimate) -> Estimate:
    """The limit is no less than was served, waits included, and no more than the pace that was refused."""
    cycle, rate = guess.latest, guess.rate
    served = _served(guess.short[-_POOLED:] or (cycle,))
    if not previous.exploring:
        rate = min(rate, max((cycle.accepted + 1) / cycle.open_for, guess.counts[-1] / guess.period))
    if cycle.rounded and not previous.exploring and served <= _SAME_BURST * guess.first.accepted:
        # A burst that straddles two fixed windows looks like a bucket, but serves no more than one window.
        straddled = cycle.open_for < 2 and served >= guess.first.accepted * _DEEPEST_CUT
        rate = min(rate, guess.first.accepted) if straddled else rate
    erratic = len(guess.short) > 1 and not _is_steady(guess.counts) and not cycle.rounded
    rate = served if erratic else max(served, rate)
    if previous.latest is not previous.first and not cycle.retry_after:
        # After a chance refusal, most of the cycle is our own wait, which says nothing of the server.
        rate = max(rate, previous.rate * _DEEPEST_CUT ** (2 * cycle.probes - 1))
    return structs.replace(guess, rate=rate)


def _prolongs(first: Cycle, cycle: Cycle) -> bool:
    """Whether the server was still shut, although a late refusal or two made it seem open."""
    window_ended = cycle.probes > 1 and 1 <= (cycle.reopened_at - first.opened_at) / PERIODS[0] <= 1.5
    return not cycle.accepted or (window_ended and cycle.accepted < first.accepted / 4)


def _first_estimate(cycle: Cycle, times: list[float]) -> Estimate:
    period = _period(cycle)
    rate = max(1, cycle.accepted) / (max(cycle.open_for, period) if cycle.rounded else cycle.length)
    return Estimate(
        rate, cycle, cycle, period, (_count_since(times, cycle.refused_at - period),), cycle.shut_for
    )


def _period(cycle: Cycle) -> float:
    return next((period for period in PERIODS if period >= 0.9 * cycle.shut_for), PERIODS[-1])


def _is_steady(counts: tuple[int, ...]) -> bool:
    return max(counts) <= _STEADY * min(counts)


def _count_since(times: list[float], start: float) -> int:
    return len(times) - bisect_right(times, start)


def _window_size(counts: tuple[int, ...], cycle: Cycle, period: float, tolerance: float) -> float | None:
    """A window refuses at the same count each time; a bucket, at a count that depends on the pace."""
    least = min(counts)
    if counts[-1] > tolerance * least or cycle.accepted > least * (math.ceil(cycle.open_for / period) + 1):
        return None
    # A limit on tokens makes the count vary. Where a refusal costs a second, it pays to stay clear of it.
    return least if cycle.rounded else fmean(count for count in counts if count <= tolerance * least)


def _refill_rate(times: list[float], refused_at: float, first: Cycle) -> float:
    """A token bucket's refill rate: the fastest that any stretch was served, beyond the first burst."""
    stretches = ((len(times) - i, refused_at - sent_at) for i, sent_at in enumerate(times))
    rates = (
        (count - first.accepted - 1) / (seconds - first.open_for)
        for count, seconds in stretches
        if seconds > 1.2 * first.open_for + 0.03
    )
    rate = max(rates, default=0.0)
    burst = first.accepted - rate * first.open_for
    return rate if burst >= 0 else 0.0


def _served(cycles: Sequence[Cycle]) -> float:
    return max(1, sum(cycle.accepted for cycle in cycles)) / sum(cycle.length for cycle in cycles)
