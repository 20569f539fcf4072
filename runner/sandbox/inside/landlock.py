"""Landlock decides which files a child can open."""

import os
import struct
from collections.abc import Sequence

from runner.sandbox.inside.libc import Libc
from runner.sandbox.inside.view import View

# The same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(1, 6))
_MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_READ = _READ_FILE | _READ_DIR
_FILE_RIGHTS = _READ_FILE | _WRITE_FILE | _TRUNCATE
_OWN = _READ | _FILE_RIGHTS | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _REFER


class Landlock:
    """Two layers. The long list of readable files is built once; each child adds a short one of its own."""

    def __init__(self, libc: Libc, view: View, root: str, newest: int = 3) -> None:
        """Uses the rights of ABI versions up to `newest`. Seccomp covers what the older ones lack."""
        self._libc = libc
        self._libraries = [(path, _READ) for path in view.listable]
        self._missing: str | None = None
        try:
            version = min(newest, libc.call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION))
        except OSError as error:
            self._missing = os.strerror(error.errno or 0)
            return
        self._handled = (1 << (12 + version)) - 1  # ABI 1 has 13 rights; ABI 2 and 3 each add one
        listable = [(path, _READ_DIR) for path in view.listable]
        self._shared = self._ruleset([*listable, *((path, _READ) for path in view.readable), (root, _OWN)])

    def restrict(self, writable: str) -> None:
        if self._missing:
            raise OSError(
                f"Landlock is not available ({self._missing}); it needs Linux 5.13 or newer "
                "with Landlock enabled, and a container that allows it"
            )
        for ruleset in (self._ruleset([*self._libraries, (writable, _OWN)]), self._shared):
            self._libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
            os.close(ruleset)

    def _ruleset(self, grants: Sequence[tuple[str, int]]) -> int:
        ruleset = self._libc.call("syscall", _CREATE_RULESET, struct.pack("Q", self._handled), 8, 0)
        for path, rights in (*grants, (os.devnull, _FILE_RIGHTS)):
            try:
                target = os.open(path, os.O_PATH)
            except (FileNotFoundError, PermissionError):
                continue
            allowed = rights & self._handled & (-1 if os.path.isdir(target) else _FILE_RIGHTS)
            if allowed:
                rule = struct.pack("=Qi", allowed, target)
                self._libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(target)
        return ruleset
