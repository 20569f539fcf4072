import asyncio
import signal
import sys
import threading
import time
from types import SimpleNamespace

import anyio
import msgspec
import pytest

import runner
from runner import Agent, AIMOBenchmark, Harness, InputError
from testkit.commands import read_json, write_problems
from testkit.library import boxed, harness, outcomes
from testkit.loopback import Fault


@pytest.fixture
def bench(tmp_path):
    return AIMOBenchmark(dataset_path=write_problems(tmp_path / "set.jsonl", [1, 2, 3]))


def planted(prompt):
    return boxed(prompt.split("[[")[1].split("]]")[0])


async def planted_later(prompt):
    await anyio.sleep(0)
    return planted(prompt)


class Runs:
    def run(self, prompt):
        return planted(prompt)


class RunsWithEnv:
    async def run(self, prompt, env):
        return SimpleNamespace(output=planted(prompt))


def test_the_public_names():
    assert set(runner.__all__) == {
        *("AIMOBenchmark", "Agent", "Harness", "InputError", "__version__"),
        *("open_run", "compare", "sweep", "asweep", "verify_answer"),
    }


def test_a_benchmark_lists_its_tasks(bench):
    assert bench.name() == "aimo3"
    assert bench.tasks()[1] == {"id": "p1", "problem": "Question 1: [[2]]", "answer": 2}


@pytest.mark.parametrize("agent", [planted, planted_later, Runs(), RunsWithEnv(), lambda p: planted_later(p)])
def test_every_form_of_own_agent_is_scored_and_nothing_is_kept(agent, bench, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    results = Harness(agent=agent, benchmark=bench, verify=False).run()
    assert (results.total, results.passed, results.pass_rate, results.complete) == (3, 3, 1.0, True)
    assert [path.name for path in tmp_path.iterdir()] == ["set.jsonl"]
    assert capfd.readouterr() == ("", "")


def test_an_exception_in_the_agent_is_a_failure_not_a_wrong_answer(bench, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-very-secret-value")

    def agent(prompt):
        if "[[2]]" in prompt:
            raise RuntimeError("bad key sk-very-secret-value")
        return None if "[[3]]" in prompt else planted(prompt)

    results = Harness(agent, bench, verify=False).run()
    assert outcomes(results) == [["correct"], ["failed"], ["failed"]]
    assert (results.complete, results.bounds) == (False, [1 / 3, 1.0])
    assert results.results[1].samples[0].error == "RuntimeError: bad key [hidden]"


def test_a_sync_agent_runs_one_call_at_a_time_unless_told(bench):
    lock = threading.Lock()

    def alone(prompt):
        assert lock.acquire(blocking=False)
        time.sleep(0.01)
        lock.release()
        return planted(prompt)

    barrier = threading.Barrier(3)

    def together(prompt):
        barrier.wait(30)
        return planted(prompt)

    assert Harness(alone, bench, verify=False, samples=3).run().outcomes == {"correct": 9}
    assert Harness(together, bench, verify=False, concurrency=3).run().passed == 3


def test_continuing_an_own_agent_needs_a_label(bench, tmp_path):
    asked = []

    def agent(prompt):
        asked.append(prompt)
        return planted(prompt)

    options = {"verify": False, "run_dir": tmp_path / "run"}
    Harness(agent, bench, label="v1", **options).run()
    with pytest.raises(InputError, match="label"):
        Harness(agent, bench, **options).run()
    with pytest.raises(InputError, match="agent/v1"):
        Harness(agent, bench, label="v2", **options).run()
    results = Harness(agent, bench, label="v1", samples=2, **options).run()
    assert len(asked) == 6
    assert msgspec.to_builtins(results) == read_json(tmp_path / "run" / "results.json")


def test_run_works_inside_a_running_loop_and_leaves_signals_alone(bench):
    seen = []

    def agent(prompt):
        seen.append(signal.getsignal(signal.SIGINT))
        return planted(prompt)

    async def notebook_cell():
        return signal.getsignal(signal.SIGINT), Harness(agent, bench, verify=False).run()

    handler, results = asyncio.run(notebook_cell())
    assert results.passed == 3
    assert seen == [handler] * 3


@pytest.mark.anyio
async def test_two_runs_share_one_loop(server, tmp_path):
    runs = [harness(server, tmp_path, [5, 6], samples=k) for k in (2, 3)]
    first, second = await asyncio.gather(*(run.arun() for run in runs))
    assert (first.outcomes, second.outcomes) == ({"correct": 4}, {"correct": 6})


def test_solve_votes_under_aimo3_rules(server):
    server.script = lambda call: boxed([123456, 123456, 57447][call.seed])
    agent = Agent("compatible/m", base_url=server.base_url(), samples=3, seed=0, verify=False)
    assert agent.solve("What is it?") == 57447
    server.script = lambda call: "I cannot say."
    assert agent.solve("What is it?") is None


def test_a_bad_key_raises(server, tmp_path):
    server.script = lambda call: Fault(401)
    with pytest.raises(InputError, match="401"):
        harness(server, tmp_path, [1]).run()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda bench: Agent("compatible/m", temprature=1), "did you mean 'temperature'"),
        (lambda bench: Harness(planted, bench, samples=0), "samples = 0"),
        (lambda bench: Harness(7, bench).run(), "not int"),
        (lambda bench: Harness(planted, bench, temperature=0).run(), "temperature cannot be used"),
        (lambda bench: Harness(planted, "set.jsonl"), "AIMOBenchmark"),
    ],
)
def test_misuse_is_named(make, message, bench):
    with pytest.raises(InputError, match=message):
        make(bench)


async def awaits_its_own_cancelled_task(prompt):
    task = asyncio.create_task(asyncio.sleep(9))
    task.cancel()
    await task


@pytest.mark.parametrize(
    "misbehave", [awaits_its_own_cancelled_task, sys.exit, lambda p: 10**5000, lambda p: time.sleep(1.5)]
)
def test_one_misbehaving_call_fails_alone(misbehave, bench):
    def agent(prompt):
        return misbehave(prompt) if "[[1]]" in prompt else planted(prompt)

    results = Harness(agent, bench, verify=False, timeout=0.5).run()
    assert outcomes(results) == [["failed"], ["correct"], ["correct"]]
