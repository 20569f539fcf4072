"""What a run does must not depend on where its work happens."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from runner import Agent, AIMOBenchmark, Harness
from runner.config.settings import Settings
from runner.core.records import Request, UserText
from runner.pipeline.cluster import messages
from runner.pipeline.cluster.messages import Needs
from runner.pipeline.cluster.worker_handle import WorkerLost
from runner.pipeline.cluster.worker_pool import open_worker_pool
from testkit.cluster import KEY
from testkit.commands import (
    PATIENCE,
    aimo_here,
    journal,
    model_flags,
    question,
    read_json,
    wait_until,
    write_problems,
)
from testkit.library import boxed, harness, outcomes
from testkit.loopback import Fault, Loopback, Reply, default_script
from testkit.nights import Host

CHECKS = {
    "passed": "import math\nprint(math.factorial(6) == answer)",
    "failed": "print(sum(range(6)) == answer)",
    "vacuous": "print(True)",
    "error": "open('/etc/passwd')",
}


def checked(answer, code):
    return f"{boxed(answer)}\n```python\n{code}\n```"


def python(code):
    return Reply(tool_calls=[("python", {"code": code})])


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


def checks_and_tools(server, folder, **engine):
    def model(call):
        if question(call) == 0:
            return checked(720, list(CHECKS.values())[call.seed])
        turns = [
            python(f"x = {call.seed}"),
            python("1 / 0"),
            python("print(x + 10)"),
            Reply(tool_calls=[("verify_answer", {"code": CHECKS["passed"], "answer": 720})]),
        ]
        if call.turn < len(turns):
            return turns[call.turn]
        _, error, printed, _ = call.tool_results
        return boxed(720 if "ZeroDivisionError" in error and int(printed) == call.seed + 10 else 0)

    server.script = model
    settings = {"verify": True, "tools": ["python", "verify_answer"], "samples": 4, "seed": 0}
    results = harness(server, folder, [720, 720], **settings, **engine).run()
    assert outcomes(results) == [["correct"] * 4] * 2
    assert [[s.check for s in problem.samples] for problem in results.results] == [[*CHECKS], ["passed"] * 4]


def early_stop(server, folder, **engine):
    async def model(call):
        try:
            await until(lambda: server.call_count == 10)
            if question(call) == 1:  # so the run can end only if the first problem's requests were closed
                await until(lambda: not waiting)
            if call.seed < 3:
                return default_script(call)
            await asyncio.sleep(PATIENCE)
        finally:
            waiting.discard((question(call), call.seed))

    server.script, waiting = model, {(0, 3), (0, 4)}
    settings = {"samples": 5, "seed": 0, "early_stop": True, "select": "majority", "concurrency": 10}
    results = harness(server, folder, [1, 2], **settings, **engine).run()
    assert outcomes(results) == [["correct"] * 3 + ["skipped"] * 2] * 2


def faults_and_costs(server, folder, **engine):
    def model(call):
        first = [question(earlier) for earlier in server.calls].count(question(call)) == 1
        if first and question(call) < 2:
            return [Fault(429, retry_after=0.2), Fault("drop")][question(call)]
        odd = {2: Reply("Let me see", finish="length"), 3: Fault(400, message="no"), 4: boxed(10**40)}
        return odd.get(question(call)) or default_script(call)

    server.script = model
    results = harness(server, folder, range(5), input_price=1, output_price=2, **engine).run()
    assert outcomes(results) == [["correct"], ["correct"], ["truncated"], ["failed"], ["wrong"]]
    first, again = (call.time for call in server.calls if question(call) == 0)
    assert (server.call_count, again - first >= 0.2, results.total_cost > 0) == (7, True, True)


def replayed_values(server, folder, **engine):
    answers = [(720, CHECKS["passed"]), (r"\sqrt{8}", "print(answer**2 == 8)")]
    rows = ({"problem_id": f"p{i}", "response": checked(*pair)} for i, pair in enumerate(answers))
    (folder / "replies.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    benchmark = AIMOBenchmark(write_problems(folder / "set.jsonl", [720, r"2\sqrt2"]), rules="value")
    results = Harness(Agent(f"replay/{folder}/replies.jsonl"), benchmark, **engine).run()
    assert results.checks == {"passed": {"samples": 2, "correct": 2}}


@pytest.mark.parametrize("behaviour", [checks_and_tools, early_stop, faults_and_costs, replayed_values])
def test_both_engines_give_the_same_results(behaviour, shared_cluster, tmp_path, monkeypatch):
    with Loopback() as server:
        behaviour(server, tmp_path, run_dir=str(tmp_path / "local"))
    monkeypatch.delattr("runner.sandbox.pool.open_sandbox")
    monkeypatch.delattr("runner.providers.transport.open_transport")
    with Loopback() as server:
        behaviour(server, tmp_path, run_dir=str(tmp_path / "dask"), scheduler=shared_cluster.address)
    assert (tmp_path / "dask/results.json").read_bytes() == (tmp_path / "local/results.json").read_bytes()


def test_one_thread_holds_hundreds_of_requests(shared_cluster, server, tmp_path):
    async def model(call):
        await until(lambda: server.call_count == 240)
        return default_script(call)

    server.script = model
    results = harness(server, tmp_path, range(240), concurrency=240, scheduler=shared_cluster.address).run()
    assert (results.passed, server.peak_in_flight) == (240, 240)


def test_one_thread_runs_one_check_at_a_time(shared_cluster, server, tmp_path):
    code = "import os, time\nt = time.time()\ntime.sleep(0.1)\nprint(os.getppid(), t, time.time())"
    server.script = lambda call: checked(1, code)
    run = tmp_path / "run"
    harness(server, tmp_path, [1] * 8, verify=True, run_dir=str(run), scheduler=shared_cluster.address).run()
    by_worker = {}
    for check in journal(run, "check"):
        parent, *span = check["output"].split()[:3]
        by_worker.setdefault(parent, []).append([*map(float, span)])
    assert len(by_worker) == 2
    for spans in by_worker.values():
        moments = [moment for span in sorted(spans) for moment in span]
        assert moments == sorted(moments)


@pytest.mark.anyio
async def test_a_task_that_dask_runs_again_sends_nothing(shared_cluster, server):
    settings = Settings(model="compatible/m", base_url=server.base_url())
    ask = messages.SendRequest(0, Request("p0", 0, (UserText("[[7]]"),)))
    needs = Needs((settings,), runs_code=False, unconfined=False)
    async with open_worker_pool(shared_cluster.address, needs, lambda note: None) as pool:
        worker = pool.usable[0]
        worker.numbers = iter([5, 5])
        assert "boxed{7}" in (await worker.call(ask)).value.completion.text
        worker._name += "-again"  # or Dask might answer from memory, and not run it
        with pytest.raises(WorkerLost):
            await worker.call(ask)
    assert server.call_count == 1


def test_a_worker_reports_what_it_saw_of_each_try(shared_cluster, server, tmp_path):
    server.script = lambda call: Fault("cut") if call.number == 0 else boxed(1)
    run = tmp_path / "run"
    harness(server, tmp_path, [1], run_dir=str(run), scheduler=shared_cluster.address).run()
    cut, whole = (journal(run, kind)[-1]["try"] for kind in ("released", "reply"))
    assert (cut["error"], cut["status"], whole["status"]) == ("cut", 200, 200)
    assert 0 < whole["first_token"] <= whole["seconds"]
    assert whole["output_bytes"] == len(boxed(1))


def test_rpm_holds_across_workers(shared_cluster, server, tmp_path):
    run = tmp_path / "run"
    settings = {"rpm": 600, "concurrency": 16, "run_dir": str(run)}
    harness(server, tmp_path, range(16), **settings, scheduler=shared_cluster.address).run()
    started = journal(run, "started")[0]["time"] - time.time() + time.monotonic()
    # A busy machine can only delay a request, so each is held to the earliest moment that it was due.
    assert server.call_count == 16
    assert all(call.time - started >= (call.number - 1) * 0.1 for call in server.calls)


def test_a_sweep_shares_one_cap_and_uses_only_the_workers_keys(shared_cluster, server, tmp_path):
    server.key = KEY
    server.script = lambda call: Reply(f"{KEY} {boxed(1)}", output_tokens=1000, delay=0.02)
    write_problems(tmp_path / "set.jsonl", range(20))
    (tmp_path / ".env").write_text("WORKER_KEY=coordinator-key-0123456789")
    (tmp_path / "sweep.toml").write_text(
        f"model = 'compatible/m'\nbase_url = '{server.base_url()}'\napi_key_env = 'WORKER_KEY'\n"
        "dataset = 'set.jsonl'\nverify = false\nconcurrency = 16\nmax_cost = 0.105\nmax_tokens = 1000\n"
        "input_price = 0\noutput_price = 10\n[matrix]\ntemperature = [0.5, 1]"
    )
    done = aimo_here(
        "sweep", "sweep.toml", *shared_cluster.flags, cwd=tmp_path, env=shared_cluster.env, expect=3
    )
    assert "cost cap" in done.stderr
    assert server.call_count == 10  # at $0.01 each
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file())


def test_the_library_prints_nothing_and_a_time_limit_closes_requests(shared_cluster, server, tmp_path):
    server.script = lambda call: Fault("stall")
    program = (
        "import logging; from runner import Agent, AIMOBenchmark, Harness\n"
        "logging.getLogger('runner').addHandler(logging.NullHandler())\n"
        f"agent = Agent('compatible/m', base_url={server.base_url()!r})\n"
        f"settings = dict(verify=False, time_limit=1, scheduler={shared_cluster.address!r})\n"
        "results = Harness(agent, AIMOBenchmark(limit=2), **settings).run()\n"
        "assert (results.complete, results.outcomes) == (False, {'pending': 2}), results.outcomes"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=shared_cluster.env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    wait_until(lambda: server.in_flight == 0)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_a_stopped_coordinator_leaves_nothing_and_can_continue(stop, shared_cluster, server, tmp_path):
    def model(call):
        if call.turn == 0:
            return python(f"x = {question(call)}")
        if question(call) > 3 and not continued:
            return Fault("stall")
        return python("print(x)") if call.turn == 1 else boxed(int(call.tool_results[-1]))

    server.script, continued = model, False
    write_problems(tmp_path / "set.jsonl", range(7))
    flags = ["eval", "--dataset", "set.jsonl", *model_flags(server), "--tools", "python", "--run-dir", "run"]
    flags += ["--concurrency", 8]
    process = shared_cluster.start_aimo(*flags, cwd=tmp_path)
    try:
        wait_until(lambda: len(journal(tmp_path / "run", "reply")) == 4 * 3 + 3 and server.in_flight == 3)
        assert len(shared_cluster.sandbox_processes()) >= 2 + 3  # the fork servers, and the sessions
        os.kill(process.pid, stop)
        process.join(PATIENCE)
        assert "Traceback" not in process.log.read_text()
    finally:
        process.kill()
    wait_until(lambda: server.in_flight == 0 and not shared_cluster.sandbox_processes())
    wait_until(lambda: not shared_cluster.sandbox_folders())
    if stop == signal.SIGINT:
        assert process.exitcode == 130
        return
    continued = True
    server.calls.clear()
    aimo_here(*flags, *shared_cluster.flags, cwd=tmp_path, env=shared_cluster.env)
    assert sorted((question(call), call.turn) for call in server.calls) == [
        (problem, turn) for problem in (4, 5, 6) for turn in (1, 2)
    ]
    assert read_json(tmp_path / "run/results.json")["passed"] == 7


def test_batches_and_verdicts_work_on_a_cluster(shared_cluster, server, tmp_path):
    host = server.script = Host(m=0.9)
    write_problems(tmp_path / "set.jsonl", range(1, 7))
    command = ["eval", *model_flags(server), "--dataset", "set.jsonl", "--no-verify", "--margin", 0.2]
    command += ["--baseline", "history", "--until", "verdict", "--scheduler", shared_cluster.address]
    aimo_here(*command, "--run-dir", "first", cwd=tmp_path)
    host.rates["m"] = 0.2
    aimo_here(*command, "--run-dir", "second", cwd=tmp_path, expect=1)
    first, second = (
        read_json(tmp_path / n / "gate.json")["cells"][0]["samples"] for n in ("first", "second")
    )
    assert (first > 4, server.call_count) == (True, 6 * (first + second))
