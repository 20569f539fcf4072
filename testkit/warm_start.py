"""Real `aimo` processes that are forked with the imports done, which would be most of a short one's time."""

import atexit
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

_PRELOADED = (
    *("runner.cli.eval", "runner.cli.sweep", "runner.cli.compare", "runner.cli.show", "runner.reports.html"),
    *("runner.providers.http", "runner.providers.wire.chat", "runner.scoring.extraction.choice"),
    *("tenacity", "uvloop", "anyio._backends._asyncio"),
)
_turn = threading.Lock()


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, "-P", __file__], text=True, **pipes)
    atexit.register(server.communicate)
    return server


def run(arguments, cwd, env, timeout):
    """As `subprocess.run` would give it."""
    with _turn, tempfile.TemporaryDirectory() as folder:
        outputs = [os.path.join(folder, name) for name in ("stdout", "stderr")]
        order = [list(map(str, arguments)), os.path.abspath(cwd), env, outputs, timeout]
        print(json.dumps(order, default=str), file=_server().stdin, flush=True)
        status = int(_server().stdout.readline())
        return subprocess.CompletedProcess(arguments, status, *(Path(path).read_text() for path in outputs))


def _serve():
    """Returns only in a child, which is then ready to be the command."""
    for name in _PRELOADED:
        importlib.import_module(name)
    importlib.import_module("chardet").detect(b"text")
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        sys.argv[1:], cwd, env, outputs, timeout = json.loads(line)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        for descriptor, path in enumerate([os.devnull, *outputs]):
            os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
        signal.alarm(timeout)
        return
    sys.exit()


if __name__ == "__main__":
    _serve()
    from runner.cli.main import main

    sys.exit(main())
