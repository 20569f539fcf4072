"""Throughput and refusals against limits that the client is not told about, in virtual time."""

import asyncio
import random
from functools import partial
from itertools import product

import pytest

from runner.core.errors import ProviderError
from testkit.server_limits import Bucket, Cap, FixedWindow, SlidingWindow
from testkit.simulation import Server, dispatcher, drive, now, quota, simulate

# The limit, the requests per second that it allows, the run's seconds, and how the server behaves.
LIMITS = {
    "small cap": (partial(Cap, 4), 4 / 0.102, 12, {}),
    "cap": (partial(Cap, 20), 20 / 0.402, 18, {"latency": 0.4}),
    "cap, slow replies": (partial(Cap, 8), 8 / 60, 3000, {"latency": 60, "spread": 0.7}),
    "bucket": (partial(Bucket, 30, 30), 30, 15, {"latency": 0.001}),
    "fixed second": (partial(FixedWindow, 30, 1), 30, 20, {"latency": 0.05}),
    "sliding second": (partial(SlidingWindow, 20, 1), 20, 20, {"latency": 0.05}),
    "sliding minute": (partial(SlidingWindow, 60, 60), 1, 900, {"latency": 5, "spread": 0.5}),
    "bucket of tokens": (partial(Bucket, 30_000, 30_000), 30, 20, {"on_tokens": True, "spread": 0.3}),
}


@pytest.mark.parametrize(
    ("name", "retry_after"),
    [*product(LIMITS, [None, "whole"]), *product(["cap", "bucket", "fixed second"], ["exact"])],
)
def test_reaches_an_unannounced_limit_with_few_refusals(name, retry_after):
    limit, rate, seconds, manner = LIMITS[name]
    server = Server(limit(), retry_after=retry_after, **manner)
    run = simulate(lambda: drive(dispatcher(server), int(rate * seconds), workers=100))
    assert len(run.paid) == int(rate * seconds)
    assert len(run.paid) / (server.arrivals[-1] - server.arrivals[0]) >= 0.9 * rate
    assert 0 < server.refused < 0.05 * len(server.arrivals)


@pytest.mark.parametrize(("latency", "within"), [(0.5, 3), (120, 150)])
def test_ramps_to_the_ceiling_when_nothing_is_refused(latency, within):
    server = Server(latency=latency)
    simulate(lambda: drive(dispatcher(server), 2000))
    assert server.peak > 1000
    assert server.arrivals[1200] - server.arrivals[0] < within


def test_an_explicit_concurrency_fills_at_once_and_is_never_passed():
    server = Server(latency=1)
    simulate(lambda: drive(dispatcher(server, quota(300)), 700))
    assert server.arrivals[299] - server.arrivals[0] < 0.01
    assert server.peak == 300


def test_an_explicit_concurrency_far_above_the_limit_loses_no_sample():
    server = Server(Bucket(20, 20))
    run = simulate(lambda: drive(dispatcher(server, quota(200)), 400, workers=200))
    assert len(run.paid) == 400
    assert run.seconds < 400 / 20 / 0.8


@pytest.mark.parametrize(("slots", "latency", "timeout"), [(4, 0.2, 3), (1, 20, 300)])
def test_a_server_that_queues_in_silence_is_not_drowned(slots, latency, timeout):
    free, stalls = asyncio.Semaphore(slots), []

    async def queue(request):
        try:
            await asyncio.wait_for(free.acquire(), timeout)
        except TimeoutError:
            stalls.append(now())
            raise ProviderError("stalled", "silence", maybe_billed=True) from None
        await asyncio.sleep(latency)
        free.release()

    run = simulate(lambda: drive(dispatcher(Server(latency=0, fault=queue)), 1000, workers=400))
    assert len(run.paid) == 1000
    assert run.seconds < 1000 * latency / slots / 0.9
    assert sum(moment > stalls[0] + timeout for moment in stalls) < 50


async def mixed_faults(request):
    if random.random() >= 0.3:
        return
    kind = random.choice(["429", "429 with a wait", "500", "reset", "stall", "cut"])
    if kind.startswith("429"):
        raise ProviderError("throttled", kind, retry_after=0.02 if "wait" in kind else None)
    await asyncio.sleep({"stall": 1.0, "cut": 0.05}.get(kind, 0))
    raise ProviderError("stalled" if kind == "stall" else "transient", kind)


@pytest.mark.parametrize("concurrency", [None, 64])
def test_mixed_faults_neither_halt_nor_slow_a_run_much(concurrency):
    server = Server(fault=mixed_faults)
    run = simulate(lambda: drive(dispatcher(server, quota(concurrency), max_attempts=20), 800, workers=64))
    assert len(run.paid) == 800
    # The last few tries belong to the unluckiest samples. Stalls and backing off alone take about 3 s.
    assert server.arrivals[-30] - server.arrivals[0] < 5


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_refusals_that_ignore_the_load_do_not_collapse_the_pace(share):
    async def refuse(request):
        if random.random() < share:
            raise ProviderError("throttled", "429")

    run = simulate(lambda: drive(dispatcher(Server(fault=refuse), max_attempts=20), 1000, workers=64))
    assert len(run.paid) == 1000
    assert run.seconds < 20


def test_a_limit_that_is_lifted_is_left_behind():
    async def main():
        server = Server(Bucket(10, 10))
        asyncio.get_running_loop().call_later(20, setattr, server, "limit", Bucket(1000, 1000))
        return await drive(dispatcher(server), 2000, workers=100)

    assert simulate(main).seconds < 60
