"""Spacing requests under limits that the user or the server has stated. Time is an argument."""

import math

# A timer may fire this late without slowing the pace.
TIMER_SLACK = 0.015

_MARGIN = 0.04  # for the jitter between sending a request and the server counting it
_WARM_UP = 1.0  # the first requests wait for their connections, so they arrive bunched
_WARM_UP_EASING = 0.3
_ERRORS_KEPT = 64
_KEPT_BACK = 0.1  # the share of an announced quota that is paced, not spent at once
_RESET_MARGIN = 0.02


class Pacer:
    """Spends a per-minute limit evenly, so that it also holds when it is enforced by the second."""

    def __init__(self, per_minute: float) -> None:
        self.per_minute = per_minute
        self._warm_at = math.inf
        self.ready_at = -math.inf

    def spend(self, amount: float, now: float) -> None:
        self._warm_at = min(self._warm_at, now + _WARM_UP)
        gap = amount / self._rate()
        easing = min(gap, _WARM_UP) * _WARM_UP_EASING if now < self._warm_at else 0.0
        self.ready_at = max(self.ready_at, now - TIMER_SLACK) + gap + easing

    def _rate(self) -> float:
        return self.per_minute / 60 * (1 - _MARGIN)


class TokenPacer(Pacer):
    """Paces amounts that are only predicted when spent, and corrected when the reply is in."""

    def __init__(self, per_minute: float) -> None:
        super().__init__(per_minute)
        self._credit = 0.0
        self._settled = 0
        self._unsettled = 0
        self._outstanding = 0.0
        self._variance = 0.0  # of the error in a prediction

    def spend(self, amount: float, now: float) -> None:
        # Credit is used gradually, because a burst could overrun a short window.
        discount = min(self._credit, amount / 2)
        self._credit -= discount
        self._unsettled += 1
        self._outstanding += amount
        super().spend(amount - discount, now)

    def correct(self, predicted: float, actual: float, now: float) -> None:
        self._settled += 1
        self._unsettled -= 1
        self._outstanding -= predicted
        error, rate = actual - predicted, self._rate()
        # Only underestimates can break the limit. They are doubled to stand for the whole variance.
        self._variance += (2 * max(error, 0.0) ** 2 - self._variance) / min(self._settled, _ERRORS_KEPT)
        if error >= 0:
            covered = min(self._credit, error)
            self._credit -= covered
            self.ready_at += (error - covered) / rate
            return
        advance = min(-error, max(0.0, self.ready_at - now) * rate)
        self.ready_at -= advance / rate
        self._credit = min(self._credit - error - advance, self._spread())

    def _spread(self) -> float:
        return math.sqrt(self._variance * (self._unsettled + 1))

    def _rate(self) -> float:
        """Leaves room in every minute for what is in flight to be larger than predicted."""
        # Long replies arrive last, so early on their underestimates have not been corrected yet.
        youth = self._unsettled / (self._unsettled + self._settled / 4 + 1)
        unseen = youth * min(self._outstanding, 4 * self._unsettled * math.sqrt(self._variance)) / 2
        return max(super()._rate() - (3 * self._spread() + unseen) / 60, super()._rate() / 2)


class Allowance:
    """A quota that response headers describe: free to spend while plenty is left, then paced."""

    def __init__(self) -> None:
        self.spent = 0.0
        self._heard_at = -math.inf
        self._per_minute: float | None = None
        self._runs_out_at = math.inf  # in terms of `spent`
        self._resets_at = -math.inf
        self._paced_until = -math.inf

    def hear(self, news: tuple[float | None, float | None, float | None], at: float, spent: float) -> None:
        """`news` is the limit, what is left and the seconds to its reset, as of the try sent `at`."""
        limit, left, reset = news
        if at < self._heard_at:
            return
        self._heard_at = at
        if limit is not None and limit > 0:
            self._per_minute = limit
        self._runs_out_at = spent + left if left is not None and left >= 0 else math.inf
        self._resets_at = -math.inf if reset is None else at + reset + _RESET_MARGIN

    def ready_at(self, amount: float) -> float:
        left = self._runs_out_at - self.spent
        if left < amount:
            return max(self._resets_at, self._paced_until)
        if self._per_minute and amount + _KEPT_BACK * self._per_minute <= left < math.inf:
            return -math.inf
        return self._paced_until

    def spend(self, amount: float, now: float) -> None:
        self.spent += amount
        if self._per_minute:
            start = max(min(self._paced_until, now), now - TIMER_SLACK)
            self._paced_until = start + 60 * amount / (self._per_minute * (1 - _MARGIN))
