"""Landlock decides which files a child can open."""

import os
import struct
from collections.abc import Sequence

from runner.sandbox.inside.libc import Libc

# The same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(1, 6))
_MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_READ = _READ_FILE | _READ_DIR
_FILE_RIGHTS = _READ_FILE | _WRITE_FILE | _TRUNCATE
_OWN = _READ | _FILE_RIGHTS | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _REFER


def restrict(libc: Libc, readable: Sequence[str], writable: str, newest: int = 3) -> None:
    """Use the rights of ABI versions up to `newest`. Seccomp covers what the older ones lack."""
    try:
        version = min(newest, libc.call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION))
    except OSError as error:
        raise OSError(
            f"Landlock is not available ({os.strerror(error.errno or 0)}); it needs Linux 5.13 or newer "
            "with Landlock enabled, and a container that allows it"
        ) from error
    handled = (1 << (12 + version)) - 1  # thirteen rights at first, then one more in each of two versions
    ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", handled), 8, 0)
    grants = [*((path, _READ) for path in readable), (os.devnull, _FILE_RIGHTS), (writable, _OWN)]
    for path, rights in grants:
        target = os.open(path, os.O_PATH)
        allowed = rights & handled if os.path.isdir(target) else rights & handled & _FILE_RIGHTS
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, target), 0)
        os.close(target)
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
