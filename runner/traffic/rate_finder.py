"""An unstated limit on tries per second, estimated from when the server accepted and refused."""

import math
from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

PERIODS = (1.0, 5.0, 10.0, 60.0)  # the windows that servers count in

_UNDER = 0.98
_TRIES_PER_TEST = 60  # accepted before the pace passes the estimate again
_TIME_PER_TEST = 15  # the same in time, as a multiple of the wait that a refusal brings
_SAME_COUNT = 1.3
_SAME_BURST = 1.1
_SHORT_CYCLE = 45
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
    rounded: bool  # the server said to wait one second, which may stand for far less

    @property
    def open_for(self) -> float:
        return max(self.refused_at - self.opened_at, 1e-3)

    @property
    def shut_for(self) -> float:
        return self.reopened_at - self.refused_at

    @property
    def length(self) -> float:
        """The time in which the server earned what it served, whichever wait it was earned in."""
        return self.open_for + max(self.shut_for, self.rested)


class Estimate(Struct, frozen=True):
    """The pace starts just under `rate`, and creeps up ever faster until the next refusal."""

    rate: float
    first: Cycle  # it began with the quota untouched, so it shows the burst that is allowed
    latest: Cycle
    period: float
    counts: tuple[int, ...]  # accepted in the period before each of the latest refusals
    shut_for: float
    short: tuple[Cycle, ...] = ()  # the latest cycles, while each is cut short
    exploring: bool = False

    def gap(self, accepted: int, elapsed: float) -> float:
        if self.exploring:
            return 0.5 ** (elapsed / _EXPLORING_DOUBLES_IN) / (_EXPLORING_START * self.rate)
        progress = min(accepted / _TRIES_PER_TEST, elapsed / (_TIME_PER_TEST * self.shut_for))
        # Short cycles give a rough estimate, or one lowered on purpose, so it is left behind sooner.
        doubt = max(0.0, accepted / _SHORT_CYCLE - 0.5) ** 2 * 0.05 * len(self.short) * min(1.0, progress)
        if self.latest is self.first and self.first.probes == 1:
            doubt += (accepted / (2 * self.first.accepted + 20)) ** 2
        return 1 / (self.rate * (_UNDER + 0.02 * progress + 0.02 * progress**4 + doubt))

    def futile_share(self) -> float | None:
        """The share refused, if backing off again and again has not stopped the refusals."""
        if len(self.short) < _FUTILE_CYCLES:
            return None
        return len(self.short) / sum(cycle.accepted + 1 for cycle in self.short)


def estimate(previous: Estimate | None, cycle: Cycle, history: Sequence[float]) -> Estimate:
    """`history` holds when each of the latest accepted tries was sent."""
    times = list(history)
    period = next((period for period in PERIODS if period >= 0.9 * cycle.shut_for), PERIODS[-1])
    if previous is None:
        rate = max(1, cycle.accepted) / (max(cycle.open_for, period) if cycle.rounded else cycle.length)
        counts = (_count_since(times, cycle.refused_at - period),)
        return Estimate(rate, cycle, cycle, period, counts, cycle.shut_for, exploring=cycle.rounded)
    earlier = previous.counts[-2:] if period <= previous.period else ()
    period = max(period, previous.period)
    counts = (*earlier, _count_since(times, cycle.refused_at - period))
    tolerance = _SAME_BURST if previous.exploring else _SAME_COUNT
    # A window refuses at the same count each time; a bucket, at a count that depends on the pace.
    if counts[-1] <= tolerance * min(counts) and _fits_window(cycle, min(counts), period):
        guess = min(counts) / period
    else:
        guess = _refill_rate(times, cycle.refused_at, previous.first)
    is_short = cycle.accepted < _SHORT_CYCLE and cycle.probes <= 2 and cycle.shut_for < PERIODS[1]
    short = (*previous.short, cycle) if is_short and not previous.exploring else ()
    # The limit is no less than was served, waits included, and no more than the pace that was refused.
    refused_pace = max((cycle.accepted + 1) / cycle.open_for, counts[-1] / period)
    rate = max(_served(short[-_POOLED:] or (cycle,)), min(guess, refused_pace))
    if len(short) >= _POOLED:
        # A real limit stops refusing below what it has been serving. Chance does not.
        rate = _served(short[-_POOLED:]) * _BACK_OFF ** (len(short) - _POOLED)
    return Estimate(
        rate, previous.first, cycle, period, counts, max(cycle.shut_for, previous.shut_for / 2), short
    )


def _count_since(times: list[float], start: float) -> int:
    return len(times) - bisect_right(times, start)


def _fits_window(cycle: Cycle, count: int, period: float) -> bool:
    """Whether a window of this size could have let through all that this cycle did."""
    return count > 0 and cycle.accepted <= count * (math.ceil(cycle.open_for / period) + 1)


def _refill_rate(times: list[float], refused_at: float, first: Cycle) -> float:
    """A token bucket serves at most its burst and its refill in any stretch, as it did in the first."""
    stretches = ((len(times) - i, refused_at - sent_at) for i, sent_at in enumerate(times))
    return max(
        (
            (count - first.accepted - 1) / (seconds - first.open_for)
            for count, seconds in stretches
            if seconds > 1.2 * first.open_for + 0.03
        ),
        default=0.0,
    )


def _served(cycles: Sequence[Cycle]) -> float:
    return max(1, sum(cycle.accepted for cycle in cycles)) / sum(cycle.length for cycle in cycles)
