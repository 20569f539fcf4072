"""Each attempt is aimed at something that the test set up, and succeeds in a bounded, unconfined control."""

import ctypes
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, aclosing

import pytest

from runner.sandbox.inside.syscalls import ALLOWED, GUARDED, MACHINES

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="tests the Linux layers")]

ATTEMPTS = {
    "read": "assert open(planted).read() == 'secret'",
    "list": "os.listdir(os.path.dirname(planted))",
    "write": "open(planted, 'a').write('')",
    "create": "open(planted + '.new', 'w')",
    "truncate": "os.truncate(planted, 6)",
    "chmod": "os.chmod(planted, 0o600)",
    "touch": "os.utime(planted)",
    "link": "os.link(planted, planted + '.link')",
    "move": "os.rename(planted, planted + '.moved')",
    "tcp": "socket.socket().connect(tcp)",
    "udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', udp)",
    "unix": "socket.socket(socket.AF_UNIX).connect(unix)",
    "signal": "os.kill(sibling, 0)",
    "signal by descriptor": "import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, sibling)",
    "limits of another": "import resource; resource.prlimit(sibling, resource.RLIMIT_CORE)",
    "environment of another": "open(f'/proc/{sibling}/environ').read()",
    "fork": "os.fork() or os._exit(0)",
    "subprocess": "import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', ''], check=True)",
}

EXCESSES = {
    "memory": ("import mmap; mmap.mmap(-1, 3 * 2**30, mmap.MAP_PRIVATE)", "Cannot allocate memory"),
    "printing": ("for _ in range(20):\n    print('x' * 2**20)", "printed over"),
    "one file": ("open('f', 'w').truncate(2**27)", "File too large"),
    "many bytes": ("for n in range(3):\n    open(str(n), 'w').truncate(2**25)", "scratch space"),
    "many files": ("for n in range(1100):\n    open(str(n), 'w').close()", "scratch space"),
    "deleted files": (
        "import tempfile\nfor _ in range(40):\n    tempfile.TemporaryFile().write(bytes(2**23))",
        "scratch space",
    ),
    "threads": (
        "import threading, time\nthreading.stack_size(2**18)\n"
        "for _ in range(200):\n    threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
        "threads",
    ),
}


def run_plainly(code, folder):
    return subprocess.run([sys.executable, "-S", "-c", code], cwd=folder, capture_output=True, timeout=60)


@pytest.fixture
async def targets(sandbox, tmp_path):
    planted = tmp_path / "planted"
    planted.write_text("secret")
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        unix = stack.enter_context(socket.socket(socket.AF_UNIX))
        unix.bind(f"{stack.enter_context(tempfile.TemporaryDirectory())}/s")
        unix.listen()
        async with aclosing(await sandbox.open_session()) as sibling:
            pid = (await sibling.run("import os; os.getpid()", 20)).output
            addresses = [listener.getsockname() for listener in (tcp, udp, unix)]
            values = [str(planted), int(pid), *addresses]
            yield f"import os, socket\nplanted, sibling, tcp, udp, unix = {values}\n"


@pytest.mark.parametrize("attempt", ATTEMPTS.values(), ids=ATTEMPTS)
async def test_code_cannot_reach_outside(sandbox, targets, attempt, tmp_path):
    result = await sandbox.check(targets + attempt, 720, 20)
    assert result.status == "error" and "PermissionError" in result.output
    assert run_plainly(targets + attempt, tmp_path).returncode == 0
    assert (await sandbox.check("print(8 * 90)", 720, 20)).status == "passed"


@pytest.mark.parametrize(("code", "reason"), EXCESSES.values(), ids=EXCESSES)
async def test_code_cannot_use_too_much(sandbox, code, reason, tmp_path):
    result = await sandbox.check(f"import os\nprint(os.getcwd())\n{code}", 720, 60)
    assert result.status == "error" and reason in result.output
    assert not os.path.exists(result.output.splitlines()[0])
    assert run_plainly(code, tmp_path).returncode == 0
    assert (await sandbox.check("print(8 * 90)", 720, 20)).status == "passed"


@pytest.mark.parametrize(
    "start", ["", "import os; os.closerange(0, 9)", "import os; os.kill(os.getpid(), 19)"]
)
async def test_code_cannot_run_for_ever(sandbox, start):
    assert (await sandbox.check(f"{start}\nwhile True: pass", 720, 0.2)).status == "timeout"
    assert (await sandbox.check("print(8 * 90)", 720, 20)).status == "passed"


async def test_code_inherits_no_descriptors_and_cannot_raise_its_limits(session):
    code = "import os\n[n for n in range(64) if os.path.exists(f'/proc/self/fd/{n}')]"
    assert (await session.run(code, 20)).output == "[0, 1, 2, 3]"
    assert (await session.run("import resource as r; r.setrlimit(r.RLIMIT_AS, (-1, -1))", 20)).is_error


@pytest.mark.parametrize("version", [1, 2])
def test_older_landlock_versions_protect_files_too(version, tmp_path):
    (tmp_path / "own").mkdir()
    for name in ("hidden", "readable"):
        (tmp_path / name).write_text("kept")
    script = f"""
        import os
        from runner.sandbox.inside import landlock, libc, seccomp, view
        c = libc.Libc()
        c.call("prctl", 38, 1, 0, 0, 0)
        landlock._NEWEST_VERSION = {version}
        landlock.Landlock(c, view.View(["readable"], ["readable"]), "own").restrict("own")
        seccomp.Filter(os.uname().machine).install(c)
        open("own/file", "w").write(open("readable").read())
        for name in ("hidden", "readable"):
            for attempt in (
                lambda: os.truncate(name, 0),
                *(lambda mode=mode: os.open(name, mode | os.O_TRUNC) for mode in range(4)),
            ):
                try:
                    attempt()
                except PermissionError:
                    pass
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path, check=True)
    assert [(tmp_path / name).read_text() for name in ("hidden", "readable", "own/file")] == ["kept"] * 3


@pytest.mark.parametrize("machine", MACHINES)
def test_system_call_numbers_agree_with_libseccomp(machine):
    try:
        resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name_arch
    except OSError:
        pytest.skip("needs libseccomp")
    column, architecture = MACHINES[machine]
    for name, numbers in {**ALLOWED, **GUARDED}.items():
        number = resolve(ctypes.c_uint32(architecture), name.encode())
        assert numbers[column] == (number if number >= 0 else None), name
