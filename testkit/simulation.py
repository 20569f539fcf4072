"""Runs the real traffic layer against a scripted server, in seeded virtual time."""

import asyncio
import math
import random
import selectors
from dataclasses import dataclass, field

from runner.core.errors import Halt, ProviderError
from runner.core.records import Completion, Request, Usage, UserText
from runner.traffic.budget import Budget
from runner.traffic.dispatch import Dispatcher, Paid, Terms
from runner.traffic.quota import Quota
from testkit.server_limits import Unlimited


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task waits, and no timer is set"
        self.now += timeout and max(timeout, 1e-7)
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def time(self):
        return self._selector.now


def simulate(main, seed=0):
    random.seed(seed)
    selector = _JumpingSelector()
    selector.now = random.uniform(1000, 1060)  # fixed windows begin at any phase
    with asyncio.Runner(loop_factory=lambda: _VirtualLoop(selector)) as runner:
        return runner.run(main())


def now():
    return asyncio.get_running_loop().time()


def quota(concurrency=None, rpm=None, tpm=None):
    return Quota(concurrency, rpm, tpm, clock=now)


def request(problem=0, sample=0):
    return Request(str(problem), sample, (UserText("x" * 300),))


@dataclass
class Server:
    limit: object = field(default_factory=Unlimited)
    latency: float = 0.1
    spread: float = 0.0  # of latency and output size: the sigma of a log-normal with mean 1
    retry_after: str | None = None  # "exact", or "whole" seconds
    on_tokens: bool = False
    travel: float = 0.001  # each way, and up to twice this
    fault: object = None  # a function of the request that may raise, or wait
    announce: object = None  # a function that gives the limits in the headers
    arrivals: list = field(default_factory=list)
    refused: int = 0
    in_flight: int = 0
    peak: int = 0

    async def complete(self, request, meter=None):
        await asyncio.sleep(self.travel * random.uniform(1, 2))
        self.arrivals.append(now())
        if self.fault:
            await self.fault(request)
        size = random.lognormvariate(-(self.spread**2) / 2, self.spread)
        usage = Usage(100, min(round(900 * size), 8000))
        wait = self.limit.refusal(now(), usage.input + usage.output if self.on_tokens else 1, self.in_flight)
        limits = self.announce() if self.announce else None
        if wait is not None:
            self.refused += 1
            await asyncio.sleep(self.travel)
            hint = {None: None, "exact": wait, "whole": math.ceil(wait)}[self.retry_after]
            raise ProviderError("throttled", "429", retry_after=hint, limits=limits)
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            await asyncio.sleep(self.latency * size)
        finally:
            self.in_flight -= 1
        await asyncio.sleep(self.travel)
        return Completion("1", "stop", usage=usage), limits


class Ledger:
    def __init__(self):
        self.reserved, self.released, self.waits = [], [], 0

    def reserve(self, request, amount):
        self.reserved.append(amount)

    def release(self, request, lost, tried):
        self.released.append((lost, tried and tried.error))

    async def flushed(self):
        self.waits += 1
        await asyncio.sleep(0.001)


def dispatcher(server, shared=None, ledger=None, **terms):
    usual = {"max_attempts": 8, "max_tokens": 8000, "tpm_counts": "total", "price": None}
    terms = Terms(**usual | {"budget": Budget(None)} | terms)
    return Dispatcher(server, shared or quota(), terms, ledger or Ledger())


@dataclass
class Run:
    paid: list = field(default_factory=list)
    failed: list = field(default_factory=list)
    halt: Halt | None = None
    seconds: float = 0.0


async def drive(sender, requests, workers=1024):
    """Send as the pipeline does. A number stands for that many problems."""
    queue = iter(map(request, range(requests)) if isinstance(requests, int) else requests)
    run, began = Run(), now()

    async def work():
        for each in queue:
            try:
                paid: Paid = await sender.send(each)
                run.paid.append(paid)
            except ProviderError:
                run.failed.append(each)
            except Halt as halt:
                run.halt = halt
                return

    await asyncio.gather(*(work() for _ in range(workers)))
    run.seconds = now() - began
    return run
