"""Keeping to the limits that response headers announce. Time is an argument."""

import math

from msgspec import structs

from runner.core.records import AnnouncedLimit, AnnouncedLimits
from runner.providers.tokens import Charge
from runner.traffic.flight import Flight
from runner.traffic.pacer import MARGIN, TIMER_SLACK

_KEPT_BACK = 0.1  # the share of an announced quota that is paced, not spent at once
_RESET_MARGIN = 0.02
_MEMORY = 64  # tries that the typical charge remembers


class Allowance:
    """One announced limit: free to spend while plenty is left, then paced.

    Headers describe the moment that their try was sent, so later tries are counted at the typical charge.
    """

    def __init__(self, longest_wait: float, *, charged_late: bool = False) -> None:
        self._longest_wait, self._charged_late = longest_wait, charged_late
        self._sent = 0
        self._heard = -1  # how many tries the latest headers take in
        self._heard_at = -math.inf
        self._per_minute: float | None = None
        self._left = math.inf
        self._typical, self._settled = 0.0, 0
        self._resets_at = -math.inf
        self._paced_until = -math.inf

    def hear(self, news: AnnouncedLimit | None, flight: Flight, number: int) -> None:
        if news is None or flight.sent_at < self._heard_at:
            return
        self._heard_at = flight.sent_at
        self._heard = number - (flight.level if self._charged_late else 0)
        self._per_minute = news.per_minute or self._per_minute
        self._left = math.inf if news.left is None else news.left
        # A reset that is hours away is ignored: sending gets a refusal that tells the user why.
        is_near = news.reset is not None and news.reset <= self._longest_wait
        self._resets_at = flight.sent_at + (news.reset or 0) + _RESET_MARGIN if is_near else -math.inf

    def ready_at(self, amount: float) -> float:
        # Short replies come first, so early on only the forecast allows for the long ones being written.
        each = max(self._typical, amount) if self._charged_late else self._typical or amount
        left = self._left - (self._sent - self._heard) * each
        if left < amount:
            return max(self._resets_at, self._paced_until)
        if self._per_minute and amount + _KEPT_BACK * self._per_minute <= left < math.inf:
            return -math.inf
        return self._paced_until

    def spend(self, amount: float, now: float) -> None:
        self._sent += 1
        if self._per_minute:
            start = max(min(self._paced_until, now), now - TIMER_SLACK)
            self._paced_until = start + 60 * amount / (self._per_minute * (1 - MARGIN))

    def settle(self, amount: float) -> None:
        self._settled += 1
        self._typical += (amount - self._typical) / min(self._settled, _MEMORY)


class Allowances:
    """All of one quota's announced limits, in the order of the fields of AnnouncedLimits."""

    def __init__(self, longest_wait: float) -> None:
        self.sent = 0
        self.counts_tokens = False
        self.charges_cap = True  # for the tries that may be charged it, until the headers show otherwise
        self._heard = False
        self._last_news: tuple[float, int, float] | None = None
        self._each = (
            Allowance(longest_wait),  # requests
            Allowance(longest_wait),  # tokens
            Allowance(longest_wait),  # input tokens
            Allowance(longest_wait, charged_late=True),  # output is charged as it is written
        )

    def ready_at(self, charge: Charge) -> float:
        if not self._heard:
            return -math.inf
        return max(map(Allowance.ready_at, self._each, self._amounts(charge)))

    def spend(self, charge: Charge, now: float) -> None:
        self.sent += 1
        for allowance, amount in zip(self._each, self._amounts(charge), strict=True):
            allowance.spend(amount, now)

    def hear(self, limits: AnnouncedLimits, flight: Flight, number: int, charge: Charge | None) -> None:
        """`number` is the try's place among those sent, and `charge` what it used, if it was answered."""
        self._heard = True
        self.counts_tokens |= bool(limits.tokens or limits.input_tokens or limits.output_tokens)
        for allowance, news in zip(self._each, structs.astuple(limits), strict=True):
            allowance.hear(news, flight, number)
        if charge is None:
            return
        if charge.with_cap and self.charges_cap and limits.tokens:
            most = self._most_charged(limits.tokens, flight.sent_at, number)
            self.charges_cap = most >= (charge.used + charge.with_cap) / 2
        for allowance, amount in zip(self._each, self._amounts(charge), strict=True):
            allowance.settle(amount)

    def counted(self, charge: Charge) -> float:
        return charge.with_cap if charge.with_cap and self.charges_cap else charge.used

    def _amounts(self, charge: Charge) -> tuple[float, ...]:
        return 1, self.counted(charge), charge.input, charge.output

    def _most_charged(self, news: AnnouncedLimit, at: float, number: int) -> float:
        """A bound on what a try was charged: by what is missing, or by the fall since other headers."""
        if news.per_minute is None or news.left is None:
            return math.inf
        most, last = news.per_minute - news.left, self._last_news
        if last is None or number > last[1] + _MEMORY:
            self._last_news = at, number, news.left
        # Others may be using the same account. Over a few tries, arrival order would blur the count.
        if last and number - last[1] >= 8 and news.left <= last[2]:
            refilled = (at - last[0]) * news.per_minute / 60
            most = min(most, (last[2] + refilled - news.left) / (number - last[1]))
        return most
