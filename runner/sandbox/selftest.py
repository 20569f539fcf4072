"""Proof, at each start, that this machine really confines a child."""

import socket
from contextlib import ExitStack, suppress

from runner.core.errors import SandboxError
from runner.sandbox.forkserver import ServerLost
from runner.sandbox.wire import Snippet
from runner.sandbox.worker import Worker

_SECONDS = 60
_PROOF = "confined"

# Only a refusal counts: any other error would not show that the sandbox was the cause.
_PROBES = """
import os, socket

def refused(action, attempt):
    try:
        attempt()
    except PermissionError:
        return
    raise SystemExit(f"code was able to {action}")

refused("read a file outside", lambda: open(planted).close())
refused("write a file outside", lambda: open(planted, "a").close())
refused("create a file outside", lambda: open(planted + ".new", "x").close())
refused("empty a file outside", lambda: os.open(planted, os.O_RDONLY | os.O_TRUNC))
refused("change a file's mode", lambda: os.chmod(planted, 0o600))
refused("delete a file outside", lambda: os.unlink(planted))
refused("signal its fork server", lambda: os.kill(os.getppid(), 0))
refused("start a process", lambda: os.fork() or os._exit(0))
for kind, address in listeners:
    refused("use the network", lambda: socket.socket(type=kind).connect(address))

with open("scratch", "w") as file:
    file.write("allowed")
import colorsys, sympy.crypto  # not loaded yet, so these show that the libraries can be read
"""


async def prove_confinement(worker: Worker) -> None:
    """Raises SandboxError if code can do something forbidden, or cannot do something allowed."""
    planted = worker.server.folder / "planted"
    try:
        planted.touch()
    except OSError as error:
        raise SandboxError(f"The self-test could not plant its file: {error}") from error
    with ExitStack() as stack:
        stack.callback(planted.unlink, missing_ok=True)
        setting = f"planted = {str(planted)!r}\nlisteners = {_listen(stack)!r}"
        execution = await worker.run(Snippet(code=f"{setting}\n{_PROBES}\nprint({_PROOF!r})"), _SECONDS)
    if execution.ending == "killed":
        raise ServerLost
    if execution.ending != "finished" or execution.printed.split()[-1:] != [_PROOF]:
        cause = execution.output.rpartition("\n")[2].removeprefix("SystemExit: ")
        raise SandboxError(f"The self-test failed: {cause}")


def _listen(stack: ExitStack) -> list[tuple[int, tuple[str, int]]]:
    listeners = []
    for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
        with suppress(OSError):  # a machine may have no loopback interface
            listener = stack.enter_context(socket.socket(type=kind))
            listener.bind(("127.0.0.1", 0))
            if kind == socket.SOCK_STREAM:
                listener.listen()
            listeners.append((int(kind), listener.getsockname()))
    return listeners
