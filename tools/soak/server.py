"""The model server that `serve` starts: the scripted provider, on a GPU that it shares with a daemon."""

import fcntl
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from testkit.loopback import Call, Fault, Loopback, Reply
from testkit.loopback.batch.desk import Batching
from tools.soak.nights import CELLS, MAX_SERVERS
from tools.soak.provider import Script
from tools.soak.workload import REQUEST_LOG

COMPLAINTS = "complaints.txt"


def _complain(words: str) -> None:
    with Path(COMPLAINTS).open("a") as file:
        print(words, file=file)


def _take_a_gpu() -> list[int]:
    """The descriptor of a lock that is free again once all who hold it have ended. Empty if none is free."""
    for number in range(MAX_SERVERS):
        gpu = os.open(f"gpu-{number}", os.O_RDONLY | os.O_CREAT)
        with suppress(BlockingIOError):
            fcntl.flock(gpu, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return [gpu]
    _complain(f"a server started while {MAX_SERVERS} others, or their daemons, were running")
    return []


def _list_models(request_line: str) -> Fault | None:
    """The loopback provider has no such route, and offers every unknown one to this hook."""
    return Fault(200, body={"data": []}) if request_line.endswith("/models") else None


def main(name: str, seed: str, port: str) -> None:
    # The daemon leaves both the session and its parent.
    subprocess.run(["sh", "-c", "sleep 3600 &"], pass_fds=_take_a_gpu(), start_new_session=True, check=True)
    with Path(REQUEST_LOG).open("a") as log:
        script = Script(int(seed), log, luck=(name, os.environ["SOAK_KEY"]))

        def answer(call: Call) -> Reply | Fault:
            if CELLS[call.model].server != name:
                _complain(f"the {name} server was asked for {call.model}")
            return script(call)

        with Loopback(answer, keep_calls=False, batching=Batching(intercept=_list_models), port=int(port)):
            signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
