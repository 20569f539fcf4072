"""Stated limits, Retry-After and sharing, in virtual time."""

import asyncio
from functools import partial

import pytest

from runner.core.errors import ProviderError
from runner.core.records import AnnouncedLimit, AnnouncedLimits
from testkit.server_limits import Bucket, FixedWindow, SlidingWindow
from testkit.simulation import Server, dispatcher, drive, now, quota, request, simulate


def sending_rate(server):
    return len(server.arrivals) / (server.arrivals[-1] - server.arrivals[0])


@pytest.mark.parametrize(
    "limit",
    [partial(Bucket, 20, 2), partial(SlidingWindow, 20, 1)],
    ids=["bucket", "sliding"],
)
def test_rpm_is_kept_even_by_the_second(limit):
    server = Server(limit(), spread=0.5, travel=0.01)
    simulate(lambda: drive(dispatcher(server, quota(rpm=1200)), 200, workers=50))
    assert server.refused == 0
    assert sending_rate(server) >= 18


@pytest.mark.parametrize("latency", [0.05, 10])
@pytest.mark.parametrize(
    "limit",
    [partial(Bucket, 5000, 300_000), partial(SlidingWindow, 300_000, 60)],
    ids=["bucket", "sliding"],
)
def test_tpm_is_kept_although_output_sizes_are_unknown(limit, latency):
    server = Server(limit(), latency, spread=0.4, on_tokens=True)
    run = simulate(lambda: drive(dispatcher(server, quota(tpm=300_000)), 1000, workers=100))
    tokens = sum(paid.completion.usage.input + paid.completion.usage.output for paid in run.paid)
    assert server.refused == 0
    assert tokens / (server.arrivals[-1] - server.arrivals[0]) >= 0.85 * 5000


@pytest.mark.parametrize(("counts", "each"), [("input", 100), ("total", 1000), ("cap", 8100)])
def test_tpm_counts_what_the_provider_counts(counts, each):
    server = Server()
    simulate(lambda: drive(dispatcher(server, quota(tpm=600_000), tpm_counts=counts), 300, workers=20))
    assert 0.88 <= sending_rate(server) * each / 10_000 <= 1


@pytest.mark.parametrize("kind", ["window", "bucket"])
def test_limits_are_learned_from_headers(kind):
    limit = FixedWindow(120, 60) if kind == "window" else Bucket(2, 120)

    def announce():
        if kind == "window":
            return AnnouncedLimits(AnnouncedLimit(120, 120 - limit.used, 60 - now() % 60))
        return AnnouncedLimits(AnnouncedLimit(120, int(limit.level), (120 - limit.level) / 2))

    server = Server(limit, announce=announce)
    simulate(lambda: drive(dispatcher(server), 500, workers=50))
    assert server.refused == 0
    assert server.arrivals[99] - server.arrivals[0] < 2
    assert sending_rate(server) >= 2


@pytest.mark.parametrize("concurrency", [16, None])
def test_retry_after_pauses_the_whole_quota_then_restarts_staggered(concurrency):
    refused_at = []

    async def refuse_once(each):
        if each.problem_id == "40" and not refused_at:
            refused_at.append(now())
            raise ProviderError("throttled", "429", retry_after=2)

    async def main():
        shared = quota(concurrency)
        return await asyncio.gather(*(drive(dispatcher(server, shared), 100, workers=8) for _ in "ab"))

    server = Server(latency=0.5, fault=refuse_once)
    assert [len(run.paid) for run in simulate(main)] == [100, 100]
    # Those that were already on the wire arrive within the travel time.
    later = [moment - refused_at[0] for moment in server.arrivals if moment > refused_at[0] + 0.002]
    assert 2 <= later[0] < 2.1
    assert later[14] - later[0] > 0.05


def test_a_slow_model_does_not_crowd_out_a_fast_one_on_the_same_quota():
    async def main():
        shared = quota(16)
        slow = asyncio.create_task(drive(dispatcher(Server(latency=5), shared), 200, workers=16))
        fast = await drive(dispatcher(Server(latency=0.1), shared), 1000, workers=16)
        await slow
        return fast

    assert simulate(main).seconds < 5 + 1000 * 0.11 / 8


def test_runs_take_turns_under_one_rpm():
    async def main():
        shared = quota(rpm=600)
        return await asyncio.gather(
            *(drive(dispatcher(Server(), shared), 50, workers) for workers in (50, 3))
        )

    many, few = simulate(main)
    assert many.seconds == pytest.approx(few.seconds, abs=1)


def test_cancelled_waiters_leave_no_place_taken():
    async def main():
        shared = quota(2)
        sender = dispatcher(Server(latency=1), shared)
        tasks = [asyncio.create_task(sender.send(request(i))) for i in range(10)]
        await asyncio.sleep(0.5)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return await drive(sender, 4)

    run = simulate(main)
    assert run.seconds == pytest.approx(2, abs=0.1)
