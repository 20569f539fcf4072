"""Token limits that only the headers tell of, in virtual time."""

import asyncio
import random
from dataclasses import dataclass, field

import pytest

from runner.core.errors import ProviderError
from runner.core.records import AnnouncedLimit, AnnouncedLimits, Completion, Usage
from testkit.server_limits import Bucket
from testkit.simulation import dispatcher, drive, now, simulate

CAP = 100_000


@dataclass
class Host:
    """`charges` is what was `used` or the `cap`, on arrival; or `output`, once it is written."""

    charges: str
    per_minute: int
    latency: float
    spread: float = 0.4
    start: float = 1.0  # the share of the quota that others have left
    refused: int = 0
    charged: list = field(default_factory=list)

    def __post_init__(self):
        self.bucket = Bucket(self.per_minute / 60, self.per_minute)

    def limits(self):
        bucket = self.bucket
        news = AnnouncedLimit(
            self.per_minute, max(0, bucket.level), (bucket.burst - bucket.level) / bucket.rate
        )
        if self.charges == "output":
            return AnnouncedLimits(input_tokens=AnnouncedLimit(10**7, 10**7, 0), output_tokens=news)
        return AnnouncedLimits(tokens=news)

    async def complete(self, request, meter=None):
        await asyncio.sleep(random.uniform(0.001, 0.002))
        if not self.charged and not self.refused:
            self.bucket.level, self.bucket.filled_at = self.start * self.per_minute, now()
        size = random.lognormvariate(-(self.spread**2) / 2, self.spread)
        usage = Usage(100, round(900 * size))
        amount = {"used": 100 + usage.output, "cap": CAP, "output": 0}[self.charges]
        if wait := self.bucket.refusal(now(), amount, 0):
            self.refused += 1
            raise ProviderError("throttled", "429", retry_after=wait, limits=self.limits())
        limits = self.limits()
        self.charged.append((now(), amount or usage.output))
        await asyncio.sleep(self.latency * size)
        if self.charges == "output":
            self.bucket.refusal(now(), 0, 0)
            self.bucket.level -= usage.output
        return Completion("1", "stop", usage=usage), limits

    def run(self, requests, seed=0):
        """What was sent after the quota's first fill, as a share of the limit."""
        counts = "total" if self.charges == "output" else "cap"
        run = simulate(lambda: drive(dispatcher(self, tpm_counts=counts, max_tokens=CAP), requests), seed)
        assert len(run.paid) == requests
        minutes = (self.charged[-1][0] - self.charged[0][0]) / 60
        return (sum(amount for _, amount in self.charged) / self.per_minute - self.start) / minutes


@pytest.mark.parametrize(("latency", "start"), [(20, 1), (0.2, 0.3)])
def test_a_host_that_charges_what_was_used_is_driven_near_its_limit(latency, start):
    host = Host("used", 300_000, latency, start=start)
    assert host.run(1500) >= 0.9
    assert host.refused <= 15


def test_a_run_that_fits_the_quota_is_not_slowed_by_its_cap():
    host = Host("used", 2_000_000, 0.2)
    host.run(800)
    assert host.charged[-1][0] - host.charged[0][0] < 5


def test_a_host_that_charges_the_cap_is_still_paced_by_it():
    host = Host("cap", 300 * CAP, 0.2)
    assert host.run(800) >= 0.9
    assert host.refused == 0


@pytest.mark.parametrize("latency", [0.2, 10])
def test_a_separate_output_limit_is_kept(latency):
    host = Host("output", 300_000, latency)
    assert 0.85 <= host.run(1300) <= 1
    assert host.refused <= 2
