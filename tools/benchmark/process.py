"""Running one measured command, the same way for every tool."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent

# Nothing else is passed on: no key, no proxy, and nothing that turns the bytecode cache off.
_INHERITED = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH", "TMPDIR")
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


class BenchmarkError(Exception):
    """A run did not do its work, so its cost means nothing."""


@dataclass(frozen=True)
class Cost:
    cpu: float  # seconds, children included
    wall: float
    peak: int  # resident bytes of the largest process


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchmarkError(f"{what}: expected {wanted}, found {found}.")


def measure(command: Sequence[object], folder: Path) -> Cost:
    """Run in `folder`, which is also its home and receives its output as output.txt."""
    words = [str(word) for word in command]
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    output, cost = folder / "output.txt", folder / "cost.json"
    with output.open("wb") as sink:
        status = subprocess.call(
            [sys.executable, "-I", "-S", HERE / "meter.py", cost, *words],
            cwd=folder,
            env={**environment, **_OFFLINE, "HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
        )
    if status:
        last_words = output.read_text(errors="replace")[-3000:]
        raise BenchmarkError(f"{shlex.join(words)} exited with {status}:\n{last_words}")
    return Cost(**json.loads(cost.read_text()))
