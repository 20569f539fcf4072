"""Landlock decides which files a child can open."""

import os
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runner.sandbox.inside.libc import Libc
from runner.sandbox.inside.view import View

# The same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_NEWEST_VERSION = 3  # of the ABI, whose rights are used. Seccomp covers what the older ones lack.

_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(1, 6))
_MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_READ = _READ_FILE | _READ_DIR
_FILE_RIGHTS = _READ_FILE | _WRITE_FILE | _TRUNCATE
_OWN = _READ | _FILE_RIGHTS | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _REFER
_NULL = (os.devnull, _FILE_RIGHTS)


class _Rule(NamedTuple):
    allowed: int
    target: int  # an open descriptor


class Landlock:
    """Two layers. The long list of readable files is built once; each child adds a short one of its own."""

    def __init__(self, libc: Libc, view: View, root: str) -> None:
        self._libc = libc
        self._missing: str | None = None
        try:
            version = min(_NEWEST_VERSION, libc.call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION))
        except OSError as error:
            self._missing = os.strerror(error.errno or 0)
            return
        self._handled = (1 << (12 + version)) - 1  # ABI 1 has 13 rights; ABI 2 and 3 each add one
        grants = [(path, _READ_DIR) for path in view.listable] + [(path, _READ) for path in view.readable]
        self._shared = self._ruleset()
        for rule in self._rules([*grants, (root, _OWN), _NULL]):
            self._add(self._shared, rule)
        self._common = list(self._rules([*((path, _READ) for path in view.listable), _NULL]))

    def restrict(self, writable: str) -> None:
        if self._missing:
            raise OSError(
                f"Landlock is not available ({self._missing}); it needs Linux 5.13 or newer "
                "with Landlock enabled, and a container that allows it"
            )
        own = self._ruleset()
        for rule in (*self._common, *self._rules([(writable, _OWN)])):
            self._add(own, rule)
        for ruleset in (own, self._shared):
            self._libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
            os.close(ruleset)

    def _ruleset(self) -> int:
        return self._libc.call("syscall", _CREATE_RULESET, struct.pack("Q", self._handled), 8, 0)

    def _rules(self, grants: Iterable[tuple[str, int]]) -> Iterator[_Rule]:
        for path, rights in grants:
            try:
                target = os.open(path, os.O_PATH)
            except (FileNotFoundError, PermissionError):
                continue
            yield _Rule(rights & self._handled & (-1 if os.path.isdir(target) else _FILE_RIGHTS), target)

    def _add(self, ruleset: int, rule: _Rule) -> None:
        """Add the rule, and close its descriptor."""
        if rule.allowed:
            self._libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", *rule), 0)
        os.close(rule.target)
