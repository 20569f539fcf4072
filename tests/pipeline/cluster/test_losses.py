"""Workers and schedulers that die in mid-run."""

import asyncio
import socket
import time
from collections import Counter
from contextlib import contextmanager

from testkit.cluster import Cluster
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
from testkit.library import boxed
from testkit.loopback import Fault, Reply, default_script


def eval_flags(server, folder, problems, *more):
    write_problems(folder / "set.jsonl", range(problems))
    return ["eval", "--dataset", "set.jsonl", *model_flags(server), "--run-dir", "run", *more]


@contextmanager
def running(flags, cluster, folder, **env):
    process = cluster.start_aimo(*flags, cwd=folder, env=env)
    try:
        yield process
    finally:
        process.kill()


def ends(process, status):
    process.join(PATIENCE)
    errors = process.log.read_text()
    assert process.exitcode == status, errors
    assert not any(sign in errors for sign in ("Traceback", "distributed", "asyncio", "tornado")), errors
    return errors


def asked(server):
    return Counter(question(call) for call in server.calls)


def test_a_killed_workers_requests_and_sessions_move_to_the_other(server, tmp_path):
    async def model(call):
        if question(call) < 4:
            return default_script(call)
        if call.turn == 1:
            held.append(call.headers["authorization"])
            while not killed:
                await asyncio.sleep(0.01)
        if call.turn == 2:
            return boxed(int(call.tool_results[-1]))
        return Reply(tool_calls=[("python", {"code": [f"x = {question(call)}", "print(x)"][call.turn]})])

    server.script, held, killed = model, [], False
    flags = eval_flags(server, tmp_path, 12, "--tools", "python", "--api-key-env", "WORKER_KEY")
    flags += [
        "--concurrency",
        12,
        "--max-cost",
        1,
        "--max-tokens",
        1000,
        "--input-price",
        0,
        "--output-price",
        1,
    ]
    with Cluster(tmp_path / "cluster") as cluster:
        other, doomed = cluster.start_worker(), cluster.start_worker(key="doomed-key")
        cluster.wait_for(other)
        cluster.wait_for(doomed)
        with running(flags, cluster, tmp_path) as process:
            wait_until(lambda: len(held) == 8 and len(journal(tmp_path / "run", "reply")) == 12)
            lost = held.count("Bearer doomed-key")
            cluster.kill(doomed)
            wait_until(lambda: len(held) == 8 + lost)
            killed = True
            assert "was lost; 1 left" in ends(process, 0)
    results = read_json(tmp_path / "run/results.json")
    assert (results["passed"], lost > 0) == (12, True)
    # Every request that the server saw was admitted and paid for, and none that finished was repeated.
    assert server.call_count == len(journal(tmp_path / "run", "reserved")) == 4 + 8 * 3 + lost
    assert round(results["unsettled_cost"], 6) == round(lost * 0.001, 6)


def test_a_check_is_run_again_on_a_worker_that_joins_later(cluster, server, tmp_path):
    def sleeping():
        return len(cluster.sandbox_processes()) > 1 and journal(tmp_path / "run", "reply")

    server.script = lambda call: f"{boxed(0)}\n```python\nimport time\ntime.sleep(1.5)\nprint(False)\n```"
    with running(eval_flags(server, tmp_path, 1), cluster, tmp_path) as process:
        cluster.wait_until_said(process, "waiting up to 120 s")
        first = cluster.add_worker()
        wait_until(sleeping)
        first.terminate()
        first.join(PATIENCE)
        cluster.add_worker()
        ends(process, 0)
    assert [check["status"] for check in journal(tmp_path / "run", "check")] == ["failed"]
    assert server.call_count == 1


def test_a_worker_back_at_the_same_address_repeats_nothing_and_sends_no_burst(cluster, server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    server.script = lambda call: Fault("stall") if call.number < 2 else default_script(call)
    flags = eval_flags(server, tmp_path, 12, "--no-verify", "--rpm", 600, "--concurrency", 12)
    flags += ["--max-cost", 1, "--max-tokens", 1000, "--input-price", 0, "--output-price", 1]
    worker = cluster.add_worker("--worker-port", port)
    with running(flags, cluster, tmp_path) as process:
        wait_until(lambda: server.call_count >= 2)
        cluster.kill(worker)
        cluster.wait_until_said(process, "waiting up to")
        admitted = len(journal(tmp_path / "run", "reserved"))
        time.sleep(0.3)  # what is admitted now would go out in one burst later
        assert len(journal(tmp_path / "run", "reserved")) == admitted
        cluster.add_worker("--worker-port", port)
        ends(process, 0)
    assert server.call_count <= len(journal(tmp_path / "run", "reserved"))
    assert (asked(server)[0], asked(server)[1]) == (2, 2)
    assert read_json(tmp_path / "run/results.json")["passed"] == 12


def test_losing_the_last_worker_then_the_scheduler_leaves_a_run_that_continues(cluster, server, tmp_path):
    server.script = lambda call: default_script(call) if question(call) < answered else Fault("stall")
    flags = eval_flags(server, tmp_path, 40, "--no-verify", "--concurrency", 16)

    def stop_by_killing(victim, **env):
        with running(flags, cluster, tmp_path, **env) as process:
            wait_until(lambda: len(journal(tmp_path / "run", "reply")) == answered and server.in_flight == 16)
            cluster.kill(victim)
            errors = ends(process, 3)
        wait_until(lambda: server.in_flight == 0)
        assert min(asked(server)) == answered - 5
        server.calls.clear()
        return errors

    answered = 5
    assert "had no usable worker for 0.5 s" in stop_by_killing(cluster.add_worker(), AIMO_WORKER_WAIT="0.5")
    answered = 10
    cluster.add_worker()
    assert f"scheduler at {cluster.address} was lost" in stop_by_killing(cluster.scheduler)
    answered = 40
    aimo_here(*flags, cwd=tmp_path)
    assert asked(server) == Counter(range(10, 40))
    assert read_json(tmp_path / "run/results.json")["passed"] == 40


def test_samples_that_lacked_a_worker_do_not_pass_for_skipped(cluster, server, tmp_path):
    server.script = lambda call: Fault("stall")
    worker = cluster.add_worker()
    flags = eval_flags(server, tmp_path, 2, "--no-verify", "--time-limit", 100)
    with running(flags, cluster, tmp_path) as process:
        wait_until(lambda: server.in_flight)
        cluster.kill(worker)
        assert "had no usable worker" in ends(process, 3)
    assert not journal(tmp_path / "run", "skipped")
