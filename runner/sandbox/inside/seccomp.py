"""A seccomp allowlist: computing, files and threads, but no processes, sockets or signals to others."""

import ctypes
import errno
import fcntl
import os
import struct
import termios
from collections.abc import Iterable

from runner.sandbox.inside.libc import Libc
from runner.sandbox.inside.syscalls import ALLOWED, GUARDED, MACHINES

_PR_SET_SECCOMP, _MODE_FILTER = 22, 2
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in the kernel's seccomp_data
_KILL, _ERRNO, _ALLOW = 0x80000000, 0x00050000, 0x7FFF0000
_REFUSE = _ERRNO | errno.EPERM
# The C library falls back from clone3 and other recent calls only if they seem not to exist.
_FIRST_RECENT_CALL = 424
_CLONE_THREAD, _CLONE_NAMESPACES = 0x00010000, 0x7E020000
_OWN_PID = 0x7EADBEEF  # stands in for the child's pid until there is one
_EVERY_BIT = 0xFFFFFFFF


class Filter:
    def __init__(self, machine: str) -> None:
        self._machine = machine
        supported = machine in MACHINES and struct.calcsize("P") == 8
        self._program = _assemble(machine) if supported else b""
        self._buffer = ctypes.create_string_buffer(self._program)

    def install(self, libc: Libc) -> None:
        if not self._program:
            raise OSError(f"The sandbox needs 64-bit Python on x86-64 or arm64, and this is {self._machine}")
        self._buffer.raw = self._program.replace(struct.pack("I", _OWN_PID), struct.pack("I", os.getpid()))
        header = struct.pack("HP", len(self._program) // 8, ctypes.addressof(self._buffer))
        try:
            libc.call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, header, 0, 0)
        except OSError as error:
            raise OSError(f"Seccomp filters are not available ({error.strerror})") from error


def _assemble(machine: str) -> bytes:
    column, architecture = MACHINES[machine]
    rules = [(numbers[column], _step(_RETURN, _ALLOW)) for numbers in ALLOWED.values()]
    rules += [(GUARDED[name][column], guard) for name, guard in _guards().items()]
    return b"".join(
        [
            _step(_LOAD, _ARCHITECTURE),
            _step(_IF_EQUAL, architecture, if_true=1),
            _step(_RETURN, _KILL),
            _step(_LOAD, _NUMBER),
            *(_when(number, body) for number, body in rules if number is not None),
            _step(_IF_AT_LEAST, _FIRST_RECENT_CALL, if_false=1),
            _step(_RETURN, _ERRNO | errno.ENOSYS),
            _step(_RETURN, _REFUSE),
        ]
    )


def _guards() -> dict[str, bytes]:
    refuse = _step(_RETURN, _REFUSE)
    # Before its third version, Landlock lets O_TRUNC empty a file that is not opened for writing.
    opening = os.O_ACCMODE | os.O_TRUNC
    modes = (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_TRUNC)
    # Other commands could lock shared files, or have the kernel signal another process.
    commands = (
        fcntl.F_DUPFD,
        fcntl.F_DUPFD_CLOEXEC,
        fcntl.F_GETFD,
        fcntl.F_SETFD,
        fcntl.F_GETFL,
        fcntl.F_SETFL,
    )
    requests = (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO)
    return {
        "open": _allow_if(1, modes, opening) + refuse,
        "openat": _allow_if(2, modes, opening) + refuse,
        "clone": _allow_if(0, [_CLONE_THREAD], _CLONE_THREAD | _CLONE_NAMESPACES) + refuse,
        "kill": _allow_if(0, [_OWN_PID]) + refuse,
        "tgkill": _allow_if(0, [_OWN_PID]) + refuse,
        "fcntl": _allow_if(1, commands) + refuse,
        "ioctl": _allow_if(1, requests) + _step(_RETURN, _ERRNO | errno.ENOTTY),
        # Its own limits only. Without capabilities, it cannot raise a hard one.
        "prlimit64": _allow_if(0, [0]) + refuse,
    }


def _allow_if(argument: int, values: Iterable[int], mask: int = _EVERY_BIT) -> bytes:
    """Steps that allow these values of an argument's low half, which is all that the kernel reads."""
    load = _step(_LOAD, _ARGUMENTS + 8 * argument) + _step(_AND, mask)
    return load + b"".join(_when(value, _step(_RETURN, _ALLOW)) for value in values)


def _when(value: int, body: bytes) -> bytes:
    return _step(_IF_EQUAL, value, if_false=len(body) // 8) + body


def _step(operation: int, value: int, *, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, if_true, if_false, value)
