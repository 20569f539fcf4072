"""Time for which our own process is stopped is not the server's stall."""

import asyncio
import signal
import threading
import time

import pytest

from testkit.commands import PATIENCE, journal, model_flags, start_aimo, wait_until, write_problems
from testkit.loopback import Loopback


@pytest.mark.parametrize("flags", [("--idle-timeout", "1"), ("--no-stream", "--timeout", "1")], ids=str)
def test_replies_that_arrive_while_we_are_stopped_are_kept(tmp_path, flags):
    stopped = threading.Event()

    async def script(call):
        while not stopped.is_set():
            await asyncio.sleep(0.01)
        return r"\boxed{1}"

    with Loopback(script) as server:
        dataset = write_problems(tmp_path / "set.jsonl", [1] * 8)
        process = start_aimo(
            "eval", "--dataset", dataset, *model_flags(server), "--run-dir", "run", "--no-verify",
            "--concurrency", "8", *flags, cwd=tmp_path,
        )  # fmt: skip
        wait_until(lambda: server.call_count == 8)
        process.send_signal(signal.SIGSTOP)
        stopped.set()
        time.sleep(1.3)
        process.send_signal(signal.SIGCONT)
        process.communicate(timeout=PATIENCE)
    assert (process.returncode, server.call_count) == (0, 8)
    assert len(journal(tmp_path / "run", "reply")) == 8
