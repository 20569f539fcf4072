"""In the library, a cap holds for the object that it is given to, and paid samples outlive an error."""

import asyncio
import os
import pickle
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from runner import Agent, AIMOBenchmark, Harness, InputError
from testkit.commands import wait_until, write_problems
from testkit.library import MODELS, boxed
from testkit.loopback import Batching, Fault, Reply

# A request reserves $0.10, and a reply costs $0.04, so a cap of $0.25 pays for four.
PRICES = {"input_price": 0, "output_price": 100, "max_tokens": 1000, "verify": False}
REPLY = Reply(boxed(1), output_tokens=400, delay=0.01)


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr("runner.actions.scratch.mkdtemp", partial(tempfile.mkdtemp, dir=folder))
    return folder


@pytest.fixture
def agent(server):
    server.script = lambda call: REPLY
    return lambda **settings: Agent("compatible/m", base_url=server.base_url(), **PRICES | settings)


@pytest.fixture
def bench(tmp_path):
    return AIMOBenchmark(write_problems(tmp_path / "set.jsonl", [1, 1]))


@pytest.mark.parametrize("threads", [1, 8])
def test_the_cap_holds_for_all_calls_of_an_agent(agent, server, threads, temporary):
    capped = agent(max_cost=0.25)
    with ThreadPoolExecutor(threads) as pool:
        calls = [pool.submit(capped.solve, f"Question {n}") for n in range(8)]
    assert [call.result() for call in calls if not call.exception()] == [1] * 4
    with pytest.raises(InputError, match=r"cost cap of \$0.25 is reached: \$0.1600 is spent"):
        pickle.loads(pickle.dumps(capped)).solve("One more")
    assert (server.call_count, list(temporary.iterdir())) == (4, [])


def test_a_vote_that_the_cap_cuts_short_still_gives_its_answer(agent, server):
    capped = agent(max_cost=0.25, samples=3)
    assert [capped.solve("One"), capped.solve("Two"), server.call_count] == [1, 1, 4]


def test_its_harnesses_and_solvers_share_the_cap_unless_they_have_their_own(agent, server, bench):
    capped = agent(max_cost=0.25)
    assert Harness(capped, bench).run().complete
    with capped.solver() as solver:
        assert [solver.solve(f"Question {n}").answer for n in range(3)] == [1, 1, None]
    with pytest.raises(InputError, match="cost cap"):
        Harness(capped, bench).run()
    own = Harness(capped, bench, max_cost=0.15)
    assert own.run().complete
    with pytest.raises(InputError, match="cost cap"):
        own.run()
    with capped.solver(max_cost=0.15) as solver:
        assert solver.solve("One more").answer == 1


def test_a_run_that_the_agent_continues_counts_once(agent, bench, tmp_path, server):
    capped = agent(max_cost=0.25, run_dir=tmp_path / "run")
    assert [Harness(capped, bench, samples=k).run().complete for k in (1, 2, 3)] == [True, True, False]
    assert server.call_count == 4


@pytest.mark.anyio
async def test_a_batch_that_is_left_at_the_provider_holds_up_no_later_call(server, bench, keys):
    server.batching = Batching(polls=10**6)
    capped = Agent(MODELS["openai"], base_url=server.base_url("openai"), max_cost=0.16, **PRICES)
    run = asyncio.create_task(Harness(capped, bench, batch=True).arun())
    await asyncio.to_thread(wait_until, lambda: server.batches)
    run.cancel()
    await asyncio.wait([run])
    with pytest.raises(InputError, match="cost cap"):
        await asyncio.wait_for(Harness(capped, bench).arun(), 60)


def test_ctrl_c_without_a_run_dir_keeps_the_paid_samples_and_says_where(agent, server, bench, temporary):
    def script(call):
        if call.number != 1:
            return REPLY
        os.kill(os.getpid(), signal.SIGINT)
        return Fault("stall")

    server.script = script
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt) as interrupt:
            Harness(agent(), bench, concurrency=1).run()
    finally:
        signal.signal(signal.SIGINT, usual)
    (folder,) = temporary.iterdir()
    assert str(folder) in interrupt.value.__notes__[0]
    assert Harness(agent(), bench, run_dir=folder).run().complete
    assert server.call_count == 3


def test_a_run_that_ends_incomplete_can_be_continued(agent, server, bench, temporary, caplog):
    assert not Harness(agent(max_cost=0.25), bench, samples=3).run().complete
    (folder,) = temporary.iterdir()
    assert str(folder) in caplog.text
    assert Harness(agent(max_cost=1), bench, samples=3, run_dir=folder).run().complete
    assert server.call_count == 6


def test_a_solver_that_an_error_ends_keeps_its_samples(agent, server, temporary):
    with pytest.raises(ZeroDivisionError), agent().solver() as solver:
        solver.solve("One").answer / 0
    (folder,) = temporary.iterdir()
    with agent().solver(run_dir=folder) as solver:
        assert (solver.solve("One").answer, server.call_count) == (1, 1)
