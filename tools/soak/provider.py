"""The loopback provider, in a process of its own. It logs each request, and ends with its standard input."""

import asyncio
import json
import random
import sys
import time
from pathlib import Path
from typing import TextIO

from testkit.commands import question
from testkit.loopback import Call, Fault, Loopback, Reply
from testkit.loopback.batch.desk import Batch, Batching
from testkit.loopback.delivery import key_of
from tools.soak import workload
from tools.soak.hosts import FaultyHosts
from tools.soak.nights import CELLS

FAULT_SHARE = 0.03
BATCH_FAULT_SHARE = 0.1
OUTAGE_SECONDS = 2.0
_ITEM_WEIGHTS = {**dict.fromkeys((500, 503, "empty"), 10), 413: 1}
_WEIGHTS = {
    **dict.fromkeys((500, 502, 503, 529, "reset", "cut", "drop", "error_in_200", "empty"), 10),
    429: 3,
    413: 1,  # never retried, so its sample fails and a later launch must take it again
    "stall": 0.2,
    "stall_midway": 0.2,
}
_BILLED = ("cut", "drop", "error_in_200", "stall", "stall_midway", 504)


class Script:
    """What every host answers, in the weather that a request names.

    It is `clear`, `faulty`, `mended` (passing faults, but no host's lasting one) or `outage`. A request also
    names its launch, since one from a killed process may arrive after the next began.
    """

    def __init__(self, seed: int, log: TextIO, luck: object = "") -> None:
        self._seed, self._log, self._rng = seed, log, random.Random(f"{seed} {luck}")
        self._hosts = FaultyHosts(seed)
        self._outage_ends: dict[str, float] = {}
        self._weather = "clear"  # of the last request, for the batch hooks, which are shown no headers

    def __call__(self, call: Call) -> Reply | Fault:
        # A cluster's workers send their own key.
        _, self._weather, launch, evening = (call.headers.get("x-soak") or key_of(call.headers)).split("-")
        turn, lasting = workload.Turn(call.model, question(call), call.seed or 0, call.turn), None
        if fault := self._fault(launch, _ITEM_WEIGHTS if call.item_id else _WEIGHTS):
            answer = fault
        elif CELLS[turn.cell].fault:
            answer, lasting = self._hosts.answer(int(launch), turn, self._weather in ("clear", "mended"))
        else:
            answer = workload.reply(self._seed, int(evening), turn, call)
        if isinstance(answer, Fault):
            failure, dollars = answer.kind, workload.bill(call, None) if answer.kind in _BILLED else 0
        else:
            failure, dollars = None, workload.bill(call, answer)
        print(json.dumps([int(launch), failure, lasting, dollars, *turn]), file=self._log, flush=True)
        return answer

    def _fault(self, launch: str, weights: dict[int | str, float]) -> Fault | None:
        now = time.monotonic()
        if self._weather == "outage" and now < self._outage_ends.setdefault(launch, now + OUTAGE_SECONDS):
            return Fault(503)
        if not self._strikes(FAULT_SHARE):
            return None
        (kind,) = self._rng.choices(list(weights), list(weights.values()))
        return Fault(kind, retry_after=0.05 if kind == 429 else None)

    def _strikes(self, share: float) -> bool:
        return self._weather != "clear" and self._rng.random() < share

    def batch_request(self, line: str) -> Fault | None:
        return Fault(self._rng.choice((503, "reset", "cut"))) if self._strikes(BATCH_FAULT_SHARE) else None

    async def batch_accepted(self, batch: Batch) -> Fault | None:
        await asyncio.sleep(0.2)  # time for a kill to come between a batch and its id
        return Fault("reset") if self._strikes(BATCH_FAULT_SHARE) else None


def main(seed: str, log_path: str) -> None:
    with Path(log_path).open("a") as log:
        script = Script(int(seed), log)
        batching = Batching(polls=2, intercept=script.batch_request, after_accept=script.batch_accepted)
        with Loopback(script, keep_calls=False, batching=batching) as server:
            print(json.dumps({c.prefix: server.base_url(c.prefix) for c in CELLS.values()}), flush=True)
            sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
