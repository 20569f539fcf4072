"""Retries, outages and halts, in virtual time."""

import asyncio
from itertools import product

import pytest

from runner.core.errors import Halt, ProviderError
from runner.traffic.health import patience
from testkit.simulation import Server, dispatcher, drive, now, quota, request, simulate


def failing(fault, when=lambda request: True, **details):
    async def fail(request):
        if when(request):
            raise ProviderError(fault, f"it is {fault}", **details)

    return Server(fault=fail)


def outage(fault, begins, ends):
    server = failing(fault, lambda request: begins <= now() - server.arrivals[0] < ends)
    return server


def test_a_retry_is_reported_and_timed_alone():
    server = failing("transient", lambda request: len(server.arrivals) < 3)
    starts = []

    async def main():
        sender = dispatcher(server)
        return sender, await sender.send(request(), lambda: starts.append(now()))

    sender, paid = simulate(main)
    assert (len(starts), sender.retries, sender.failing) == (3, 2, False)
    assert sender.last_error == "it is transient"
    assert paid.tried.seconds == pytest.approx(0.1, abs=0.01)
    assert paid.cost is None


@pytest.mark.parametrize("concurrency", [None, 1, 64])
@pytest.mark.parametrize("attempts", [1, 2, 8])
@pytest.mark.parametrize("fault", ["fatal", "unreachable", "rejected"])
def test_a_hopeless_start_halts_within_seconds(fault, attempts, concurrency):
    server = failing(fault)

    async def main():
        sender = dispatcher(server, quota(concurrency), max_attempts=attempts)
        run, sent = await drive(sender, 1000, workers=concurrency or 100), len(server.arrivals)
        with pytest.raises(Halt, match=f"it is {fault}"):
            await sender.send(request())
        assert len(server.arrivals) == sent
        return run

    run = simulate(main)
    assert run.halt.bad_input
    assert run.seconds < 5
    assert len(server.arrivals) < 200


@pytest.mark.parametrize("concurrency", [None, 4])
@pytest.mark.parametrize(("fault", "within"), [("transient", 40), ("stalled", 40), ("throttled", 130)])
def test_a_server_that_never_succeeds_ends_the_run_soon(fault, within, concurrency):
    server = failing(fault)
    run = simulate(lambda: drive(dispatcher(server, quota(concurrency)), 1000, workers=concurrency or 100))
    assert not run.halt.bad_input
    assert run.seconds < within
    assert len(server.arrivals) < 200


@pytest.mark.parametrize("concurrency", [None, 16])
@pytest.mark.parametrize("fault", ["transient", "unreachable", "stalled", "throttled"])
def test_an_outage_is_waited_out_with_few_probes(fault, concurrency):
    server = outage(fault, 1, 301)
    run = simulate(lambda: drive(dispatcher(server, quota(concurrency)), 300, workers=16))
    assert len(run.paid) == 300
    assert sum(5 < moment - server.arrivals[0] < 301 for moment in server.arrivals) < 40
    assert run.seconds < 301 + 15 + 20


def test_slow_replies_do_not_keep_the_queue_shut_after_an_outage():
    server = outage("transient", 100, 700)
    server.latency = 600
    run = simulate(lambda: drive(dispatcher(server, quota(32)), 64, workers=32))
    assert len(run.paid) == 64
    assert run.seconds < 700 + 600 + 30


@pytest.mark.parametrize("attempts", [1, 2, 3, 8])
def test_an_outage_that_lasts_halts_after_a_time_set_by_max_attempts(attempts):
    async def main():
        sender = dispatcher(outage("transient", 1, 1e9), quota(16), max_attempts=attempts)
        return sender, await drive(sender, 5000, workers=16)

    sender, run = simulate(main)
    assert sender.failing
    assert not run.halt.bad_input
    assert patience(attempts) <= run.seconds < patience(attempts) + 20
    assert len(run.failed) < (64 if attempts <= 2 else 1)


FIRST, LAST, SPREAD = range(3), range(27, 30), range(0, 30, 4)


@pytest.mark.parametrize(
    ("bad", "samples", "concurrency"),
    [*product([FIRST, LAST, SPREAD], [1], [None, 1, 8]), (FIRST, 8, None), (LAST, 8, 1), (SPREAD, 8, 8)],
)
def test_a_few_problems_that_always_fail_just_use_up_their_attempts(bad, samples, concurrency):
    server = failing("transient", lambda request: int(request.problem_id) in bad)
    requests = [request(problem, sample) for problem in range(30) for sample in range(samples)]
    workers = concurrency or 300
    run = simulate(lambda: drive(dispatcher(server, quota(concurrency)), requests, workers))
    assert run.halt is None
    assert len(run.failed) == len(bad) * samples
    assert len(server.arrivals) == len(run.paid) + 8 * len(run.failed)
    assert run.seconds < 15 * (1 + len(run.failed) / workers) + 30 * samples * 0.11 / workers


def test_a_rejected_request_is_not_retried_and_stops_no_other():
    server = failing("rejected", lambda request: int(request.problem_id) % 2 == 0)
    run = simulate(lambda: drive(dispatcher(server, quota(40)), 40))
    assert (len(run.paid), len(run.failed), len(server.arrivals), run.halt) == (20, 20, 40, None)


def test_a_retry_after_of_hours_halts_that_run_alone():
    async def main():
        shared = quota(4)
        told = dispatcher(failing("throttled", retry_after=7200), shared)
        return await asyncio.gather(drive(told, 10), drive(dispatcher(Server(), shared), 10))

    told, other = simulate(main)
    assert "120 minutes" in str(told.halt)
    assert not told.halt.bad_input
    assert len(other.paid) == 10
    assert other.seconds < 5


def test_a_halt_frees_the_waiters_and_lets_replies_in_flight_arrive():
    server = failing("fatal", lambda request: request.problem_id == "3")
    server.latency = 100

    async def main():
        sender = dispatcher(server, quota(4))
        tasks = [asyncio.create_task(sender.send(request(i))) for i in range(20)]
        halted, flying = await asyncio.wait(tasks, timeout=1)
        assert [type(task.exception()) for task in halted] == [Halt] * 17
        return await asyncio.gather(*flying)

    assert len(simulate(main)) == 3
    assert len(server.arrivals) == 4


def test_a_dead_model_does_not_hold_up_another_on_its_quota():
    async def main():
        shared = quota(8)
        dead = dispatcher(failing("transient"), shared)
        return await asyncio.gather(drive(dead, 500, 8), drive(dispatcher(Server(), shared), 400, 8))

    assert simulate(main)[1].seconds < 400 * 0.11 / 8 + 1


def test_a_local_agent_gets_one_try_and_is_never_halted_for_failing():
    server = failing("transient")
    run = simulate(lambda: drive(dispatcher(server, remote=False), 100))
    assert (len(run.failed), len(server.arrivals), run.halt) == (100, 100, None)
    assert run.seconds < 0.01


def test_control_calls_follow_the_same_policy():
    errors = [ProviderError("throttled", "429", retry_after=3), ProviderError("transient", "500")]

    async def call():
        if errors:
            raise errors.pop()
        return "batch"

    async def main():
        sender, began = dispatcher(Server()), now()
        assert await sender.retrying(call) == "batch"
        assert now() - began >= 3
        errors.append(ProviderError("fatal", "bad key"))
        with pytest.raises(Halt, match="bad key"):
            await sender.retrying(call)

    simulate(main)
