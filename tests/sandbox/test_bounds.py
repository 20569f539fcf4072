"""How many sessions a sweep holds, and how much memory."""

import sys
from contextlib import AsyncExitStack, aclosing

import psutil
import pytest

from runner.evaluation import quotas
from runner.records import CellResult
from runner.sandbox import limits, sessions
from runner.sandbox.pool import open_sandbox

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


@linux_only
@pytest.mark.anyio
async def test_sessions_stay_within_their_memory_and_none_notices(monkeypatch):
    monkeypatch.setattr(limits, "SESSIONS_BYTES", 100 * limits.MIB)
    others = set(psutil.Process().children())
    async with open_sandbox() as sandbox, AsyncExitStack() as stack:
        (server,) = set(psutil.Process().children()) - others
        opened = [await stack.enter_async_context(aclosing(await sandbox.open_session())) for _ in range(6)]
        for code in ("mine, held = [{}], b'x' * 30 * 2**20", "mine.append(1)\n1 / 0", "mine.append(2)"):
            for number, session in enumerate(opened):
                await session.run(code.format(number), 20)
                held = sum(child.memory_full_info().uss for child in server.children())
                assert 30 * limits.MIB < held <= limits.SESSIONS_BYTES
        for number, session in enumerate(opened):
            assert await session.run("mine", 20) == CellResult(f"[{number}, 1, 2]")


@pytest.mark.anyio
async def test_a_session_killed_while_it_waits_is_rebuilt_unnoticed(session):
    pid = (await session.run("x = 41\nos.getpid()", 20)).output
    psutil.Process(int(pid)).kill()
    assert await session.run("x + 1", 20) == CellResult("42")
    assert (await session.run("os.kill(os.getpid(), 9)", 20)).state_lost
