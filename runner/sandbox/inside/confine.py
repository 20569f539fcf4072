"""The restrictions that a child puts on itself before it sees any code."""

import ctypes
import os
import resource
import signal
import struct
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from runner.sandbox import limits, wire
from runner.sandbox.inside import landlock, seatbelt, seccomp
from runner.sandbox.inside.libc import Libc

_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/dev/urandom")


class Confinement:
    """Prepared once in the fork server, applied in each child."""

    def __init__(self, launch: wire.Launch) -> None:
        self._confined = launch["confined"]
        self._readable = _readable_paths(launch["libraries"])
        self._libc = Libc()
        self._address_space = _address_space() + limits.MEMORY_BYTES
        self._filter = seccomp.Filter(os.uname().machine)

    def apply(self, folder: Path, server: int) -> None:
        """Raises OSError, with a message for the user, if a layer is missing."""
        if sys.platform == "linux":
            self._libc.call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() != server:
            os._exit(1)
        if self._confined:
            self._confine(folder)
        self._limit_resources()
        if self._confined and sys.platform == "linux":
            self._filter.install(self._libc)

    def _confine(self, folder: Path) -> None:
        if sys.platform == "linux":
            self._libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
            self._libc.call("capset", header, bytes(24))
            landlock.restrict(self._libc, self._readable, str(folder))
        elif sys.platform == "darwin":
            seatbelt.restrict(self._readable, str(folder))
        else:
            raise OSError(f"There is no sandbox for {sys.platform}")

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


def _readable_paths(libraries: list[str]) -> list[str]:
    """Never a whole prefix: a virtual environment may be the project's folder itself."""
    standard = Path(os.__file__).parent
    # The standard library's parent holds the shared objects of conda, pyenv and uv builds.
    python = [str(standard), str(standard.parent), sysconfig.get_config_var("DESTSHARED") or str(standard)]
    candidates = (os.path.realpath(path) for path in (*libraries, *python, *_SYSTEM_LIBRARIES))
    paths = sorted({Path(path) for path in candidates if os.path.exists(path)})
    return [str(path) for path in paths if not any(parent in paths for parent in path.parents)]
