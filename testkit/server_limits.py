"""The ways in which servers enforce a limit. `refusal` returns None to admit, else the seconds to wait."""

import math
from collections import deque


class Unlimited:
    def refusal(self, now, amount, in_flight):
        return None


class Cap:
    def __init__(self, most):
        self.most = most

    def refusal(self, now, amount, in_flight):
        return 1.0 if in_flight >= self.most else None


class Bucket:
    def __init__(self, rate, burst):
        self.rate, self.burst, self.level, self.filled_at = rate, burst, burst, -math.inf

    def refusal(self, now, amount, in_flight):
        self.level = min(self.burst, self.level + (now - self.filled_at) * self.rate)
        self.filled_at = now
        if self.level < amount:
            return (amount - self.level) / self.rate
        self.level -= amount
        return None


class FixedWindow:
    def __init__(self, most, period):
        self.most, self.period, self.index, self.used = most, period, None, 0

    def refusal(self, now, amount, in_flight):
        if now // self.period != self.index:
            self.index, self.used = now // self.period, 0
        if self.used + amount > self.most:
            return self.period - now % self.period
        self.used += amount
        return None


class SlidingWindow:
    def __init__(self, most, period):
        self.most, self.period, self.recent, self.used = most, period, deque(), 0

    def refusal(self, now, amount, in_flight):
        while self.recent and self.recent[0][0] <= now - self.period:
            self.used -= self.recent.popleft()[1]
        if self.used + amount > self.most:
            return self.recent[0][0] + self.period - now
        self.recent.append((now, amount))
        self.used += amount
        return None
