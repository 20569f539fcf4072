import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
import psutil
import pytest

import runner
from runner.core.errors import InputError, SandboxError
from runner.sandbox import scratch
from runner.sandbox.forkserver import ForkServer
from runner.sandbox.inside import view
from runner.sandbox.pool import open_sandbox

SLOW_CHECK = """
import os, time
if answer == 720:
    open("running", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.01)
print(8 * 90 == answer)
"""

# Runs checks on uvloop in a thread, ignoring Ctrl-C as a program that stops gracefully would.
HOST = """
import signal, sys, threading, anyio
from runner.sandbox.pool import open_sandbox

async def main():
    async with open_sandbox() as sandbox:
        idle = await sandbox.open_session()
        await idle.run("open('kept', 'w')", 60)
        print(sorted({"numpy", "sympy"} & set(sys.modules)), flush=True)
        for code in sys.argv[1:]:
            print(await sandbox.check(code, 720, 60), flush=True)

signal.signal(signal.SIGINT, lambda *_: None)
thread = threading.Thread(target=lambda: anyio.run(main, backend_options={"use_uvloop": True}))
thread.start()
thread.join()
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def running_check(temporary):
    """The scratch folder of SLOW_CHECK, once it runs. It is named after the process."""
    return wait_for(lambda: list(temporary.glob("*/*/running")))[0].parent


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.mark.anyio
async def test_a_killed_fork_server_is_replaced_and_nothing_is_left(temporary):
    descriptors = psutil.Process().num_fds()
    victims = []

    def kill_then_release():
        folder = running_check(temporary)
        server = psutil.Process(int(folder.name)).parent()
        victims.extend([server, *server.children()])
        server.kill()
        wait_for(lambda: not folder.parent.exists())
        (running_check(temporary) / "go").touch()

    async with open_sandbox() as sandbox, anyio.create_task_group() as tasks:
        session, unclosed = await sandbox.open_session(), await sandbox.open_session()
        await session.run("x = 1", 60)
        tasks.start_soon(anyio.to_thread.run_sync, kill_then_release)
        assert (await sandbox.check(SLOW_CHECK, 720, 60)).status == "passed"
        assert (await session.run("x", 60)).output == "1"
        victims.append(psutil.Process(int((await unclosed.run("import os; os.getpid()", 60)).output)))

        tasks.start_soon(sandbox.check, SLOW_CHECK, 720, 60)
        cancelled = await anyio.to_thread.run_sync(running_check, temporary)
        tasks.cancel_scope.cancel()
    assert not cancelled.exists() and not psutil.pid_exists(int(cancelled.name))
    assert all(map(is_gone, victims))
    assert not list(temporary.iterdir())
    assert psutil.Process().num_fds() <= descriptors
    with pytest.raises(SandboxError, match="closed"):
        await sandbox.check("print(1)", 1, 60)


def test_a_host_keeps_its_secrets_survives_ctrl_c_and_leaves_nothing_when_killed(tmp_path, temporary):
    shutil.copytree(Path(runner.__file__).parent, tmp_path / "runner")
    (tmp_path / ".env").write_text("KEY=planted-key")
    checks = [
        "import os; print(dict(os.environ))",
        f"open({str(tmp_path / '.env')!r})",
        f"open({str(tmp_path / 'runner' / 'core' / 'records.py')!r})",
        SLOW_CHECK,
        SLOW_CHECK,
    ]
    options = {"cwd": tmp_path, "env": {**os.environ, "KEY": "planted-key"}, "start_new_session": True}
    with subprocess.Popen(
        [sys.executable, "-c", HOST, *checks], stdout=subprocess.PIPE, text=True, **options
    ) as host:
        try:
            assert host.stdout.readline() == "[]\n"
            environment = host.stdout.readline()
            assert "HOME" in environment and "planted-key" not in environment
            assert "PermissionError" in host.stdout.readline()
            assert "PermissionError" in host.stdout.readline()

            folder = running_check(temporary)
            os.killpg(host.pid, signal.SIGINT)
            (folder / "go").touch()
            assert "status='passed'" in host.stdout.readline()

            running_check(temporary)
            family = psutil.Process(host.pid).children(recursive=True)
        finally:
            host.kill()
    assert len(family) == 3
    wait_for(lambda: all(map(is_gone, family)))
    assert not list(temporary.iterdir())


@pytest.mark.anyio
async def test_the_self_test_refuses_a_sandbox_that_does_not_confine(temporary, monkeypatch):
    monkeypatch.setattr("runner.sandbox.pool.ForkServer", lambda confined: ForkServer(confined=False))
    with pytest.raises(InputError, match=r"able to read a file outside.*--no-verify.*--unconfined"):
        async with open_sandbox():
            pass
    assert not list(temporary.iterdir())


@pytest.mark.anyio
async def test_a_server_that_cannot_start_is_explained(monkeypatch):
    monkeypatch.setattr("runner.sandbox.forkserver._BOOTSTRAP", "import missing_library")
    with pytest.raises(InputError, match=r"missing_library.*--no-verify"):
        async with open_sandbox():
            pass


@pytest.mark.anyio
async def test_unconfined_code_reads_files_and_its_processes_end_with_it(tmp_path):
    (tmp_path / "planted").write_text("secret")
    code = (
        f"import subprocess\ntext = open({str(tmp_path / 'planted')!r}).read()\n"
        "print(text, subprocess.Popen(['sleep', '300']).pid)"
    )
    async with open_sandbox(unconfined=True) as sandbox:
        session = await sandbox.open_session()
        text, pid = (await session.run(code, 60)).output.split()
        sleeper = psutil.Process(int(pid))
        assert (await session.run("os._exit(0)", 60)).state_lost
    assert text == "secret"
    wait_for(lambda: is_gone(sleeper))


def test_only_abandoned_folders_are_swept_up(temporary):
    live, abandoned, unrelated = (
        scratch.new_root_name(),
        scratch.new_root_name(),
        temporary / "aimo-sandbox-notes",
    )
    scratch.create_root(live)
    (abandoned / "1").mkdir(parents=True)
    (abandoned / "1" / "link").symlink_to(unrelated)
    (unrelated / "kept").mkdir(parents=True)
    scratch.remove_abandoned_roots(temporary)
    assert set(temporary.iterdir()) == {live, unrelated}
    assert (unrelated / "kept").exists()


def test_a_folder_too_deep_to_name_is_overfull_and_can_be_removed(temporary, monkeypatch):
    monkeypatch.chdir(temporary)
    for _ in range(30):
        os.mkdir("d" * 200)
        os.chdir("d" * 200)
    os.mkdir("locked", mode=0)
    assert scratch.is_overfull(str(temporary))
    scratch.remove(temporary)
    assert not temporary.exists()


def test_an_installed_copy_of_this_package_is_not_among_the_readable_libraries(tmp_path):
    for name in ("runner", "scipy"):
        (tmp_path / name).mkdir()
    (tmp_path / "alias").symlink_to("runner")
    readable = view.of_libraries([str(tmp_path)], hidden=[str(tmp_path / "runner")]).readable
    assert [path for path in readable if path.startswith(str(tmp_path))] == [str(tmp_path / "scipy")]
