"""How many sessions a sweep holds, and how much memory."""

import sys
from contextlib import AsyncExitStack, aclosing

import psutil
import pytest

import runner
from runner.core.errors import SandboxError
from runner.core.records import CellResult
from runner.sandbox import limits
from runner.sandbox.pool import open_sandbox
from testkit.commands import wait_until, write_problems
from testkit.library import boxed
from testkit.loopback import Reply


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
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
                # A waiting session also comes to own the pages that its fork server has since rewritten.
                assert 30 * limits.MIB < held <= limits.SESSIONS_BYTES + 2 * limits.MIB
        for number, session in enumerate(opened):
            assert await session.run("mine", 20) == CellResult(f"[{number}, 1, 2]")


@pytest.mark.anyio
@pytest.mark.parametrize("long_before", [False, True])
async def test_a_session_killed_while_it_waits_is_rebuilt_unnoticed(session, long_before):
    pid = (await session.run("x = 41, random.random(), np.random.rand()\nos.getpid()", 20)).output
    before = await session.run("x", 20)
    psutil.Process(int(pid)).kill()
    if long_before:
        wait_until(lambda: not psutil.pid_exists(int(pid)))
    assert await session.run("x", 20) == before and not before.is_error
    assert (await session.run("os.kill(os.getpid(), 9)", 20)).state_lost


def test_the_bound_on_sessions_holds_for_a_whole_sweep(server, tmp_path, monkeypatch):
    alive = []

    def model(call):
        if not call.tool_results:
            return Reply(tool_calls=[("python", {"code": "os.getppid()"})])
        alive.append(len(psutil.Process(int(call.tool_results[0])).children()))
        return boxed(7)

    server.script = model
    write_problems(tmp_path / "set.jsonl", [7] * 4)
    (tmp_path / "sweep.toml").write_text(
        f"model = 'compatible/m'\nbase_url = '{server.base_url()}'\ndatasets = ['set.jsonl']\n"
        f"tools = ['python']\nverify = false\n[matrix]\nseed = {list(range(3))}\n"
    )
    monkeypatch.setattr("runner.actions.quotas.MAX_TOOL_ATTEMPTS", 4)
    runner.sweep(tmp_path / "sweep.toml", run_dir=tmp_path / "night")
    assert len(alive) == 12 and 1 < max(alive) <= 4


@pytest.mark.anyio
async def test_a_session_that_cannot_be_rebuilt_is_the_sandboxs_failure(session):
    pid = (await session.run("os.getpid()", 20)).output
    await session.run(f"if os.getpid() != {pid}:\n    os.abort()", 20)
    psutil.Process(int(pid)).kill()
    with pytest.raises(SandboxError, match="run again"):
        await session.run("2", 20)
