"""The fork server: loads the libraries once, then forks, pauses, kills and cleans up after children."""

import gc
import importlib
import os
import resource
import selectors
import signal
import site
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from runner.sandbox import scratch, wire
from runner.sandbox.inside.child import run_child
from runner.sandbox.inside.confine import Confinement
from runner.sandbox.inside.execute import rehearse

_SECONDS_BETWEEN_PARENT_CHECKS = 1.0

_MODULES = (
    "bisect cmath collections dataclasses decimal fractions functools heapq itertools math mpmath numpy "
    "numpy.linalg operator random re select socket statistics string sympy.abc threading"
)

# Sympy imports much of itself, and fills its dispatch tables, on first use.
_TYPICAL_WORK = """
from sympy import *
x, y = symbols("x y")
n = symbols("n", integer=True, positive=True)
solve([x + 2 * y - 7, x - y - 1], [x, y])
solve(Eq(x**2 - x, 1), x)
solve(n**2 - 9, n)
simplify((x**2 - 1) / (x - 1) + sqrt(8) * sin(pi / 5))
factor(expand((x + y) ** 3))
summation(n**2, (n, 1, 9)), integrate(x**2, (x, 0, 3)), diff(x**3, x)
Matrix([[1, 2], [3, 5]]).det(), Poly(x**3 - 2, x).degree()
factorint(5040), isprime(10**9 + 7), divisors(36), totient(36), binomial(9, 4), factorial(9), gcd(4, 6)
str(nsimplify(N(Rational(3, 7) + sqrt(2), 30))), (x + 1).subs(x, 2) > 1, sympify("x + 1")
assert int(7 / 2) == 3
"""


def serve(launch: wire.Launch) -> NoReturn:
    parent = os.getppid()
    del sys.argv[1:]
    warm_up()
    root = Path(launch["folder"])
    scratch.remove_abandoned_roots(root.parent)
    _allow_many_descriptors()
    # A collection in a child would otherwise touch, and so copy, every page that it shares.
    gc.collect()
    gc.freeze()
    with ExitStack() as cleanup:
        cleanup.callback(scratch.remove, root)
        scratch.create_root(root)
        server = _Server(root, Confinement(launch))
        cleanup.callback(server.end_children)
        server.run(parent)
    os._exit(0)  # unloading sympy in order takes longer than many checks


class _Server:
    def __init__(self, root: Path, confinement: Confinement) -> None:
        self._root = root
        self._confinement = confinement
        self._leashes: dict[int, socket.socket] = {}
        self._control = socket.socket(fileno=os.dup(0))
        self._signals, self._signal_bell = socket.socketpair()
        self._signal_bell.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._control, selectors.EVENT_READ)
        self._selector.register(self._signals, selectors.EVENT_READ)

    def run(self, parent: int) -> None:
        signal.set_wakeup_fd(self._signal_bell.fileno(), warn_on_full_buffer=False)
        # Both are acted on in the loop: an exception just after a fork would lose track of the child.
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        # The control socket stays open if the parent forked before it died.
        while os.getppid() == parent:
            for key, _ in self._selector.select(_SECONDS_BETWEEN_PARENT_CHECKS):
                if key.fileobj is self._signals:
                    if signal.SIGTERM in self._signals.recv(4096):
                        return
                    self._reap()
                elif key.fileobj is not self._control:
                    self._obey(key.data)
                elif not self._accept():
                    return

    def end_children(self) -> None:
        for pid in self._leashes:
            _signal(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            while True:
                os.wait()

    def _accept(self) -> bool:
        """Start the child that was asked for. False once the pool has gone."""
        try:
            message, descriptors, _, _ = socket.recv_fds(self._control, 1, 2)
        except ConnectionError:
            return False
        if not message:
            return False
        leash, channel = socket.socket(fileno=descriptors[0]), descriptors[1]
        try:
            pid = self._fork(channel)
        except OSError as error:
            _tell(leash, -(error.errno or 1))
            leash.close()
        else:
            self._leashes[pid] = leash
            self._selector.register(leash, selectors.EVENT_READ, pid)
            _tell(leash, pid)
        os.close(channel)
        return True

    def _fork(self, channel: int) -> int:
        server = os.getpid()
        pid = os.fork()
        if pid == 0:
            try:
                run_child(channel, self._root / str(os.getpid()), self._confinement, server)
            finally:
                os._exit(1)
        # A group of its own, so that what unconfined code starts is killed with it.
        with suppress(OSError):
            os.setpgid(pid, pid)
        return pid

    def _obey(self, pid: int) -> None:
        leash = self._leashes.get(pid)
        if leash is None:
            return
        try:
            order = leash.recv(1)
        except ConnectionError:
            order = b""
        if order:
            _signal(pid, wire.ORDERS[order])
        else:
            self._selector.unregister(leash)
            _signal(pid, signal.SIGKILL)

    def _reap(self) -> None:
        while self._leashes:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            _signal(pid, signal.SIGKILL)
            scratch.remove(self._root / str(pid))
            with self._leashes.pop(pid) as leash:
                with suppress(KeyError):
                    self._selector.unregister(leash)
                _tell(leash, os.waitstatus_to_exitcode(status))


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _tell(leash: socket.socket, number: int) -> None:
    with suppress(OSError):
        leash.send(wire.NUMBER.pack(number))


def _allow_many_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def warm_up() -> None:
    """Load the libraries once, so that no child pays for it."""
    site.setquit()  # `exit` and `quit`, which starting without the site module left out
    for name in _MODULES.split():
        importlib.import_module(name)
    rehearse(_TYPICAL_WORK)
