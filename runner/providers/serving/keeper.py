"""A program that runs its arguments, and ends them and all that they start once its parent is gone.

It stands between a run and its server because a run that gets SIGKILL can stop nothing itself. It leads a
process group of its own, imports only the standard library, and exits with the status that a shell gives.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

CANNOT_RUN = 127
GRACE_SECONDS = 5.0  # between SIGTERM and SIGKILL
DYING_SECONDS = 30.0  # a killed process can take long to give back a GPU
_POLL_SECONDS = 0.02
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _descendants() -> list[int]:
    """The ids of all processes below this one, or none where there is no /proc."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = int((stat / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, ())
    return found[1:]


def _signal_descendants(number: int, *, but_group: int | None = None) -> None:
    for pid in _descendants():
        with suppress(OSError):
            if os.getpgid(pid) != but_group:
                os.kill(pid, number)


def _reap(statuses: dict[int, int]) -> bool:
    """Note how each child that has ended did so. Returns whether any child is left."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        return True
    return False


def _ask_all_to_stop() -> None:
    os.killpg(0, signal.SIGTERM)
    _signal_descendants(signal.SIGTERM, but_group=os.getpid())
    deadline = time.monotonic() + GRACE_SECONDS
    while _reap({}) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _kill_descendants() -> None:
    deadline = time.monotonic() + DYING_SECONDS
    while _reap({}) and _descendants() and time.monotonic() < deadline:
        _signal_descendants(signal.SIGKILL)  # each time anew, since one may have forked meanwhile
        time.sleep(_POLL_SECONDS)


def main(parent: int, argv: list[str]) -> int:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so a process that leaves the group and its parent is still found
    try:
        server = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        )
    except OSError as error:
        print(f"cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_RUN
    statuses: dict[int, int] = {}
    while _reap(statuses) and server.pid not in statuses:
        # The parent never writes to our standard input, so it turns readable only when the parent is gone.
        # A fork of the parent can keep that pipe open, so being adopted counts too.
        if select.select([sys.stdin], [], [], 5 * _POLL_SECONDS)[0] or signals or os.getppid() != parent:
            _ask_all_to_stop()
            _kill_descendants()
            os.killpg(0, signal.SIGKILL)
    _kill_descendants()
    status = statuses[server.pid]
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
