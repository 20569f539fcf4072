"""A freshly forked child: sheds what it inherited, confines itself, then runs snippets."""

import json
import os
import random
import resource
import signal
import sys
import types

import numpy.random
import sympy.core.random

from runner.sandbox import wire
from runner.sandbox.inside.confine import Confinement
from runner.sandbox.inside.execute import execute


def run_child(channel: int, folder: str, confinement: Confinement, server: int) -> None:
    _reset_signals()
    try:
        _move_into(folder)
        _reseed(int.from_bytes(os.urandom(16)))
        confinement.restrict_files(folder)
        channel = _keep_only(channel)
        confinement.restrict_process(server)
    except OSError as error:
        os.write(channel, str(error).encode(errors="replace"))
        return
    main = _new_main()
    with (
        open(wire.CHANNEL, "rb", closefd=False) as snippets,
        open(wire.CHANNEL, "wb", closefd=False) as reports,
    ):
        os.write(wire.CHANNEL, wire.READY)
        for number, line in enumerate(filter(bytes.strip, snippets), start=1):
            token, _, message = line.partition(b" ")
            os.dup2(wire.CHANNEL, 1)
            snippet = json.loads(message)
            if "seed" in snippet:
                _reseed(snippet["seed"])
            if "claim" in snippet:
                vars(main).clear()  # frees the last run's memory at once, cycles included
                main = _new_main()
            report = execute(snippet, vars(main), number)
            reports.write(token + json.dumps(report).encode() + b"\n")
            reports.flush()


def _new_main() -> types.ModuleType:
    """A new, registered `__main__`, since pickling and dataclasses look a class's module up by name."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    return main


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _keep_only(channel: int) -> int:
    os.dup2(channel, wire.CHANNEL, inheritable=False)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(null, standard)
    os.closerange(wire.CHANNEL + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    return wire.CHANNEL


def _move_into(folder: str) -> None:
    os.mkdir(folder, 0o700)
    os.chdir(folder)
    os.environ["HOME"] = os.environ["TMPDIR"] = folder
    sys.dont_write_bytecode = True


def _reseed(seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(random.getrandbits(32))
    sympy.core.random.seed(random.getrandbits(128))
