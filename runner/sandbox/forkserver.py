"""Starting and stopping the warm process that every check and session is forked from."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from runner.sandbox import scratch
from runner.sandbox.packages import required_folders, site_folders
from runner.sandbox.wire import Launch

# Without this, writing to a dead server would kill a program that restored SIGPIPE's default.
NO_SIGPIPE: int = getattr(socket, "MSG_NOSIGNAL", 0)

_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]); import json; launch = json.loads(sys.argv[2]);"
    "own = sys.path[:-1]; sys.path += launch['import_path'];"
    "from runner.sandbox.inside.server import serve; sys.path[:] = own + launch['import_path']; serve(launch)"
)
_SECONDS_TO_EXIT = 10


class ServerLost(Exception):
    """The fork server died, and its children with it."""


class ForkServer:
    def __init__(self, *, confined: bool) -> None:
        self.folder = scratch.new_root_name()
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        with theirs:
            try:
                # Its own session keeps the terminal's Ctrl-C away from running code.
                self._process = subprocess.Popen(
                    _command(self.folder, confined),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=theirs.fileno(),
                    cwd="/",
                    env=_environment(),
                    start_new_session=True,
                )
            except OSError:
                self._control.close()
                raise

    async def request_child(self, ends: Sequence[socket.socket]) -> None:
        while True:
            try:
                socket.send_fds(self._control, [b"+"], [end.fileno() for end in ends], NO_SIGPIPE)
                return
            except BlockingIOError:
                await anyio.sleep(0.01)
            except OSError as error:
                if isinstance(error, ConnectionError) or self._control.fileno() < 0:
                    raise ServerLost from error
                raise

    def last_words(self) -> str:
        """The last line that the server wrote to its standard error."""
        with suppress(OSError, IndexError):
            return self._control.recv(65536).decode(errors="replace").splitlines()[-1]
        return "it was killed"

    async def aclose(self) -> None:
        """Let the server end its children itself, so that none is left for init to collect."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        with anyio.move_on_after(_SECONDS_TO_EXIT, shield=True):
            while self._process.poll() is None:
                await anyio.sleep(0.005)
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._control.close()
        scratch.remove(self.folder)


def _command(folder: Path, confined: bool) -> list[str]:
    # sys.path is not passed on: it often holds the user's project, with its keys and answers.
    sites, packages = site_folders(), required_folders()
    own_package = Path(__file__).absolute().parents[1]
    launch = Launch(
        folder=str(folder),
        confined=confined,
        import_path=list(dict.fromkeys([*(str(package.parent) for package in packages), *sites])),
        libraries=[*sites, *(f"{package}{suffix}" for package in packages for suffix in ("", ".libs"))],
        # This package holds the built-in problems' answers.
        hidden=[str(own_package), *_working_folder()],
    )
    return [sys.executable, "-S", "-P", "-c", _BOOTSTRAP, str(own_package.parent), json.dumps(launch)]


def _working_folder() -> list[str]:
    with suppress(OSError):  # it may have been deleted
        return [os.getcwd()]
    return []


def _environment() -> dict[str, str]:
    needed_to_start = {
        name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ
    }
    return {
        **needed_to_start,
        "PYTHONUTF8": "1",
        "PYTHONHASHSEED": "0",  # running a session's code cells again gives sets in the same order
        "MALLOC_ARENA_MAX": "1",  # each further arena would take 64 MiB of the memory limit
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "VECLIB_MAXIMUM_THREADS": "1",
    }
