"""The loopback provider, in a process of its own. It logs each request, and ends with its standard input."""

import json
import random
import sys
import time
from typing import TextIO

from scripts.soak import workload
from tests.support.commands import question
from tests.support.loopback import Call, Fault, Loopback, Reply
from tests.support.loopback.delivery import key_of

FAULT_SHARE = 0.03
OUTAGE_SECONDS = 2.0
_WEIGHTS = {
    **dict.fromkeys((500, 502, 503, 529, "reset", "cut", "drop", "error_in_200", "empty"), 10),
    429: 3,
    413: 1,  # never retried, so its sample fails and a later launch must take it again
    "stall": 0.2,
    "stall_midway": 0.2,
}


class Script:
    """A request's key names its launch, since one from a killed process may arrive after the next began."""

    def __init__(self, seed: int, log: TextIO) -> None:
        self._seed, self._log, self._rng = seed, log, random.Random(seed)
        self._outage_ends: dict[str, float] = {}

    def __call__(self, call: Call) -> Reply | Fault:
        _, weather, launch = key_of(call.headers).split("-")
        turn = workload.Turn(call.model, question(call), call.seed or 0, call.turn)
        fault = self._fault(weather, launch)
        print(json.dumps([int(launch), fault and fault.kind, *turn]), file=self._log, flush=True)
        return fault or workload.reply(self._seed, turn, call)

    def _fault(self, weather: str, launch: str) -> Fault | None:
        now = time.monotonic()
        if weather == "outage" and now < self._outage_ends.setdefault(launch, now + OUTAGE_SECONDS):
            return Fault(503)
        if weather == "clear" or self._rng.random() >= FAULT_SHARE:
            return None
        (kind,) = self._rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        return Fault(kind, retry_after=0.05 if kind == 429 else None)


def main(seed: str, log_path: str) -> None:
    with open(log_path, "w") as log, Loopback(Script(int(seed), log), keep_calls=False) as server:
        urls = {name: server.base_url(cell.model.split("/")[0]) for name, cell in workload.CELLS.items()}
        print(json.dumps(urls), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
