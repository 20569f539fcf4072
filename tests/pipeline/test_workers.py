"""Workers shared among the cells of a sweep."""

import json
import resource
from collections import Counter

import anyio
import pytest

from runner.pipeline.workers import Workers, WorkerShare
from testkit.commands import aimo, write_problems
from testkit.library import boxed
from testkit.loopback import Reply
from testkit.simulation import simulate


def work_for(seconds, size, latencies):
    """Each run works without end, as the sampler would. Returns the samples of each, and the peak."""
    workers, done, busy = Workers(size), Counter(), []
    shares = [WorkerShare(workers, size) for _ in latencies]

    async def work(number):
        try:
            while True:
                busy.append(sum(share.held for share in shares))
                await anyio.sleep(latencies[number])
                done[number] += 1
                if shares[number].is_excessive:
                    return
        finally:
            shares[number].release()

    async def hire(number, tasks):
        while True:
            await shares[number].hire()
            tasks.start_soon(work, number)

    async def main():
        with anyio.move_on_after(seconds):
            async with anyio.create_task_group() as tasks:
                for number in range(len(shares)):
                    tasks.start_soon(hire, number, tasks)

    simulate(main)
    assert [share.held for share in shares] == [0] * len(shares)
    return [done[number] for number in range(len(shares))], max(busy)


def test_more_runs_than_workers_take_turns():
    done, peak = work_for(50.5, 8, [1] * 40)
    assert (peak, sum(done)) == (8, 400)
    assert max(done) - min(done) <= 1


def test_a_slow_run_does_not_come_to_hold_every_worker():
    done, _ = work_for(100.5, 8, [10, 1])
    assert done == pytest.approx([40, 400], rel=0.1)


def test_a_sweep_of_many_cells_needs_two_open_files_for_each(server, tmp_path):
    server.script = lambda call: Reply(boxed(1))
    dataset = write_problems(tmp_path / "set.jsonl", [1, 1])
    (tmp_path / "sweep.toml").write_text(
        f'dataset = "{dataset}"\nbase_url = "{server.base_url()}"\nverify = false\nconcurrency = 4\n'
        f"[matrix]\nmodel = {json.dumps([f'compatible/m{n}' for n in range(64)])}\n"
    )
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (196, 196))  # noqa: E731
    aimo("sweep", "sweep.toml", cwd=tmp_path, preexec_fn=limit)
    assert server.call_count == 128
