"""The fork server: loads the libraries once, then forks, pauses, kills and cleans up after children."""

import os
import resource
import selectors
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from runner.sandbox import scratch, wire
from runner.sandbox.inside.child import run_child
from runner.sandbox.inside.confine import Confinement
from runner.sandbox.inside.warm_up import warm_up

_SECONDS_BETWEEN_PARENT_CHECKS = 1.0


def serve(launch: wire.Launch) -> NoReturn:
    parent = os.getppid()
    del sys.argv[1:]
    warm_up()
    root = Path(launch["folder"])
    scratch.remove_abandoned_roots(root.parent)
    _allow_many_descriptors()
    with ExitStack() as cleanup:
        cleanup.callback(scratch.remove, root)
        scratch.create_root(root)
        server = _Server(str(root), Confinement(launch))
        cleanup.callback(server.end_children)
        server.run(parent)
    os._exit(0)  # unloading sympy in order takes longer than many checks


class _Server:
    def __init__(self, root: str, confinement: Confinement) -> None:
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
        signal.signal(wire.INTERRUPT_SIGNAL, signal.SIG_IGN)  # for each child to inherit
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
                run_child(channel, f"{self._root}/{os.getpid()}", self._confinement, server)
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
            scratch.remove(f"{self._root}/{pid}")
            with self._leashes.pop(pid) as leash:
                if leash.fileno() in self._selector.get_map():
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
