"""Reads Parquet and Arrow in a child process.

pyarrow aborts on some damaged files, and a file may understate its sizes. Either costs only the child.
"""

import os
import pickle
import resource
import subprocess
import sys
from contextlib import suppress

from runner.datasets.columns import Wanted
from runner.datasets.rows import Table, printable
from runner.errors import InputError
from runner.textfiles import MEGABYTE

_MEMORY_BYTES = 3072 * MEGABYTE
# Thread pools and arenas reserve memory that would count against the limit.
_FRUGAL = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def read_columnar_apart(data: bytes, name: str, wanted: Wanted) -> Table:
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((data, name, wanted)),
        capture_output=True,
        env=os.environ | _FRUGAL | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2].strip()
        raise InputError(
            f"{name} is damaged, or too large to unpack; pyarrow stopped: {printable(last_words[:200])}"
        )
    outcome: Table | InputError = pickle.loads(child.stdout)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _serve() -> None:
    from runner.datasets.columnar import read_columnar

    for kind, limit in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, _MEMORY_BYTES)):
        with suppress(ValueError, OSError):  # a lower limit already holds, or the system has none
            resource.setrlimit(kind, (limit, limit))
    try:
        outcome: Table | InputError = read_columnar(*pickle.load(sys.stdin.buffer))
    except InputError as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
