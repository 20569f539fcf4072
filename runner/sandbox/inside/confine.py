"""The restrictions that a child puts on itself before it sees any code."""

import ctypes
import os
import resource
import signal
import struct
import sys
from contextlib import suppress
from pathlib import Path

from runner.sandbox import limits, wire
from runner.sandbox.inside import seatbelt, seccomp, view
from runner.sandbox.inside.landlock import Landlock
from runner.sandbox.inside.libc import Libc

_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


class Confinement:
    """Prepared once in the fork server, applied in each child.

    A layer that is missing raises OSError there, with a message for the user.
    """

    def __init__(self, launch: wire.Launch) -> None:
        self._confined = launch["confined"]
        self._libc = Libc()
        self._address_space = _address_space() + limits.MEMORY_BYTES
        self._filter = seccomp.Filter(os.uname().machine)
        self._capability_header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
        self._view = view.of_libraries(launch["libraries"], launch["hidden"])
        self._landlock = (
            Landlock(self._libc, self._view, launch["folder"]) if sys.platform == "linux" else None
        )

    def restrict_files(self, folder: str) -> None:
        if not self._confined:
            return
        if self._landlock:
            self._libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            self._landlock.restrict(folder)
        elif sys.platform == "darwin":
            seatbelt.restrict(self._view, folder)
        else:
            raise OSError(f"There is no sandbox for {sys.platform}")

    def restrict_process(self, server: int) -> None:
        self._limit_resources()
        if sys.platform != "linux":
            return
        self._libc.call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() != server:
            os._exit(1)
        if self._confined:
            self._libc.call("capset", self._capability_header, bytes(24))
            self._filter.install(self._libc)

    def _limit_resources(self) -> None:
        _lower(resource.RLIMIT_CORE, 0)
        _lower(resource.RLIMIT_FSIZE, limits.SCRATCH_BYTES)
        _lower(resource.RLIMIT_NOFILE, limits.DESCRIPTORS)
        if sys.platform == "linux":  # macOS does not enforce it
            _lower(resource.RLIMIT_AS, self._address_space)


def _lower(kind: int, most: int) -> None:
    hard = resource.getrlimit(kind)[1]
    value = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(kind, (value, value))


def _address_space() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return 0
