"""Spacing requests under limits that the user has stated. Time is an argument."""

import math

# A timer may fire this late without slowing the pace.
TIMER_SLACK = 0.015

MARGIN = 0.04  # for the jitter between sending a request and the server counting it
_WARM_UP = 1.0  # the first requests wait for their connections, so they arrive bunched
_WARM_UP_EASING = 0.3
_ERRORS_KEPT = 64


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
        return self.per_minute / 60 * (1 - MARGIN)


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
