"""Finds a server's unstated limit from its refusals. Time is an argument.

After a refusal nothing is sent but single probes, until the server accepts tries again. If a reply
arrives first, the limit is taken to be a cap on concurrency. If a probe gets through first, or the
refusal came at a concurrency that had been served before, it is taken to be a rate.
"""

import math
from collections import deque

from msgspec import Struct

from runner.traffic.cap_finder import CapFinder, after_refusal
from runner.traffic.flight import Flight
from runner.traffic.pacer import TIMER_SLACK
from runner.traffic.ramp import Ramp
from runner.traffic.rate_finder import PERIODS, Cycle, Estimate, estimate
from runner.traffic.refusal_filter import RefusalFilter

_FIRST_WAIT = 0.15
_WAIT_IN_TRIES = 3
_SHORTEST_WAIT = 0.04
_WAIT_GROWTH = 2.5
_LONGEST_WAIT = 15.0
_PERIOD_MARGIN = 0.005
_SHORTEST_REFUSAL_TIME = 0.01
_TOLERATED_WHEN_FIXED = 0.2
_LONGEST_WINDOW = 80.0
_RAMP_SLACK = 0.003  # catching up on a later timer would send a burst while the limit is unknown
_HISTORY = 2048


class _Shutout(Struct):
    """The time from a refusal until a try is accepted again."""

    began: float
    held: int  # tries in flight that the server had accepted
    may_be_cap: bool
    probes: int = 0
    retry_after: float | None = None
    refusal_time: float = 0.0  # how long a refusal takes to come back
    if_accepted: tuple[float, Estimate] | None = None  # the probe's time, and the rate it implies


class AdaptiveLimit:
    """With `concurrency` the window is fixed, and only steady refusals slow the pace."""

    def __init__(self, concurrency: int | None) -> None:
        self.fixed = concurrency is not None
        self.in_flight = 0
        self.ready_at = -math.inf
        self._ramp = None if concurrency else Ramp()
        self.window = self._ramp.window if self._ramp else concurrency or 1
        self._refusals = RefusalFilter(_TOLERATED_WHEN_FIXED if self.fixed else 0.0)
        self._cap: CapFinder | None = None
        self._rate: Estimate | None = None
        self._paced = False
        self._shutout: _Shutout | None = None
        self.sent = 0
        self._judged_to = 0  # tries up to this number were sent before the last change of limit
        self._highest_served = 0
        self._latency = 0.0
        self._opened_at = 0.0
        self._accepted = 0  # since `_opened_at`; a try counts until it is refused
        self._history: deque[float] = deque(maxlen=_HISTORY)

    def send(self, now: float) -> Flight:
        self.sent += 1
        self.in_flight += 1
        flight = Flight(self.sent, now, self.in_flight)
        if shutout := self._shutout:
            if shutout.if_accepted is None:
                self._probe(shutout, now)
                return flight
            self._reopen_paced(*shutout.if_accepted)
        if not self._accepted:
            self._opened_at = now
        self._accepted += 1
        self._history.append(now)
        gap = self._ramp.gap_after(flight) if self._ramp else 0.0
        if self._rate and self._paced:
            gap = max(gap, self._rate.gap(self._accepted, now - self._opened_at))
        if gap:
            self.ready_at = max(self.ready_at, now - (TIMER_SLACK if self._paced else _RAMP_SLACK)) + gap
        return flight

    def succeeded(self, flight: Flight, now: float) -> None:
        self.in_flight -= 1
        if self._ramp is None:
            return
        self._ramp.succeeded(flight, now, self.in_flight)
        self._highest_served = max(self._highest_served, flight.level)
        self._latency = now - flight.sent_at
        if self._shutout and self._shutout.may_be_cap and self._shutout.if_accepted is None:
            self._reopen_capped(self._shutout, now)
        elif self._cap and flight.number > self._judged_to:
            self._cap.succeeded(flight, now)
        self._fit_window()

    def throttled(self, flight: Flight, now: float, retry_after: float | None) -> None:
        self.in_flight -= 1
        expected = bool(retry_after or self._cap or self._rate)
        believed, shutout = self._refusals.believes(flight, expected=expected), self._shutout
        is_news = flight.number > self._judged_to
        if shutout and is_news:
            self._wait(shutout, flight, now, retry_after)
            return
        if self._accepted:
            self._accepted -= 1
        if self._history:
            self._history.pop()
        if shutout:
            shutout.held -= 1
        elif not is_news and self._cap:
            self._cap.lower()
            self._fit_window()
        elif is_news and believed:
            self._shut(flight, now, retry_after)

    def stalled(self, flight: Flight, now: float) -> None:
        self.failed(flight)
        if self._ramp:
            self._ramp.stalled(flight, now, self.in_flight)
            self._fit_window()

    def failed(self, flight: Flight) -> None:
        self.in_flight -= 1
        if self._refusals.turns_flaky(flight) and self._ramp:
            self._forget()

    def abandoned(self) -> None:
        self.in_flight -= 1

    def _shut(self, flight: Flight, now: float, retry_after: float | None) -> None:
        may_be_cap = self._may_be_cap(max(flight.level, self.in_flight + 1))
        shutout = self._shutout = _Shutout(flight.sent_at, self.in_flight, may_be_cap)
        self._wait(shutout, flight, now, retry_after)
        if may_be_cap and self._cap and self.in_flight:
            self._reopen_capped(shutout, now)
            self._fit_window()

    def _may_be_cap(self, level: int) -> bool:
        if self._cap:
            return self._cap.explains(level)
        return not self.fixed and not self._paced and level > max(1, self._highest_served - 1)

    def _wait(self, shutout: _Shutout, flight: Flight, now: float, retry_after: float | None) -> None:
        self._judged_to = self.sent
        shutout.refusal_time, shutout.retry_after, shutout.if_accepted = (
            now - flight.sent_at,
            retry_after,
            None,
        )
        first = _FIRST_WAIT
        if self._rate:
            longest = _LONGEST_WAIT if self._rate.period == PERIODS[-1] else _FIRST_WAIT * 2
            first = min(max(_WAIT_IN_TRIES / self._rate.rate, _SHORTEST_WAIT), longest)
        own = min(first * _WAIT_GROWTH ** min(shutout.probes, 16), _LONGEST_WAIT)
        if retry_after:
            self.ready_at = now + max(retry_after, own if shutout.probes > 1 else 0.0)
            return
        # Probe when the server's window may reset: a period after the first try, or after the refusal.
        margin = _PERIOD_MARGIN + shutout.refusal_time
        ends = [self._opened_at + period for period in PERIODS] + [shutout.began + 1, shutout.began + 60]
        self.ready_at = min([now + own, *(end + margin for end in ends if end > now)])

    def _estimate(self, shutout: _Shutout, reopened_at: float) -> Estimate:
        rested = self._rate.latest.shut_for if self._rate else 0.0
        times = (self._opened_at, shutout.began, reopened_at)
        cycle = Cycle(self._accepted, *times, rested, shutout.probes, shutout.retry_after or 0.0)
        return estimate(self._rate, cycle, self._history)

    def _probe(self, shutout: _Shutout, now: float) -> None:
        shutout.probes += 1
        rate = self._estimate(shutout, now)
        shutout.if_accepted = (now, rate)
        self.ready_at = now + max(2 * shutout.refusal_time, _SHORTEST_REFUSAL_TIME, rate.gap(0, 0.0))

    def _reopen_capped(self, shutout: _Shutout, now: float) -> None:
        pause = shutout.retry_after or 0.0
        if self._rate is None and self._cap is None and pause >= _FIRST_WAIT:
            # Keep the size of the first burst, in case the limit turns out to be a rate.
            self._rate = self._estimate(shutout, max(now, shutout.began + pause))
            self._paced, self._accepted = self._rate.exploring, 0
        self._cap = after_refusal(self._cap, shutout.held, now, pause, self._latency)
        self._shutout, self._judged_to, self.ready_at = None, self.sent, now

    def _reopen_paced(self, probed_at: float, rate: Estimate) -> None:
        self._rate, self._paced, self._shutout = rate, True, None
        self._opened_at, self._accepted = probed_at, 1
        self._history.append(probed_at)
        self._cap = None
        if share := rate.futile_share():
            self._refusals.found_random(share)
            self._forget()
        elif rate.latest.shut_for > _LONGEST_WINDOW or not rate.first.accepted:
            self._forget()  # an outage, or a quota that others used up, says nothing about the rate
        self._fit_window()

    def _forget(self) -> None:
        self._cap = self._rate = self._shutout = None
        self._paced, self._accepted, self._judged_to, self.ready_at = False, 0, self.sent, -math.inf
        self._fit_window()

    def _fit_window(self) -> None:
        if self._ramp:
            self.window = min(self._ramp.window, self._cap.window) if self._cap else self._ramp.window
