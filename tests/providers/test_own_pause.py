"""Time for which our own process is stopped is not the server's stall."""

import asyncio
import signal
import threading
import time

from testkit.commands import PATIENCE, journal, model_flags, start_aimo, wait_until, write_problems
from testkit.loopback import Loopback

LIMITS = {"streamed": ("--idle-timeout", "1"), "whole": ("--no-stream", "--timeout", "1")}


def test_replies_that_arrive_while_we_are_stopped_are_kept(tmp_path):
    stopped = threading.Event()

    async def script(call):
        while not stopped.is_set():
            await asyncio.sleep(0.01)
        return r"\boxed{1}"

    dataset, processes = write_problems(tmp_path / "set.jsonl", [1] * 8), []
    with Loopback(script) as server:
        for name, limit in LIMITS.items():
            flags = ["--dataset", dataset, *model_flags(server), "--no-verify", "--concurrency", "8", *limit]
            processes.append(start_aimo("eval", *flags, "--run-dir", name, cwd=tmp_path))
            wait_until(lambda: server.call_count == 8 * len(processes))
            processes[-1].send_signal(signal.SIGSTOP)
        stopped.set()
        time.sleep(1.3)
        for process in processes:
            process.send_signal(signal.SIGCONT)
        for process in processes:
            process.communicate(timeout=PATIENCE)
    assert ([process.returncode for process in processes], server.call_count) == ([0, 0], 16)
    assert [len(journal(tmp_path / name, "reply")) for name in LIMITS] == [8, 8]
