"""Calling a function in a child process, which has its own environment and may crash alone."""

import os
import pickle
import pkgutil
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from runner.core.errors import InputError
from runner.core.textfiles import printable, shortened


def call_in_child(function: str, *arguments: object, env: Mapping[str, str], crash: str) -> Any:
    """The result of "module:name", which only the child imports. `crash` begins the error if it dies."""
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__, function],
        input=pickle.dumps(arguments),
        capture_output=True,
        env={**os.environ, **env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2].strip()
        raise InputError(f"{crash}: {printable(shortened(last_line, 200))}")
    result = pickle.loads(child.stdout)
    if isinstance(result, InputError):
        raise result
    return result


if __name__ == "__main__":
    try:
        result = pkgutil.resolve_name(sys.argv[1])(*pickle.load(sys.stdin.buffer))
    except InputError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)
