"""How near `aimo eval` comes to a server's limit, and how many requests are refused on the way.

Each case is a real run against a loopback server that enforces one kind of limit. Throughput is the
requests served between the first and the last arrival, as a share of what the limit allows.
"""

import argparse
import asyncio
import math
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from testkit.commands import command_line, model_flags, write_problems
from testkit.loopback import Fault, Loopback, Reply
from testkit.server_limits import Bucket, Cap, FixedWindow, SlidingWindow

INPUT_TOKENS, OUTPUT_TOKENS = 100, 900
LATENCY = 0.2
RATE = 40


@dataclass(frozen=True)
class Case:
    limit: Callable[[], Any]
    retry_after: bool = False  # in whole seconds, rounded up
    flags: tuple[str, ...] = ()
    amount: int = 1  # what each request counts against the limit


CASES = {
    "cap": Case(partial(Cap, 8)),
    "cap-retry-after": Case(partial(Cap, 8), retry_after=True),
    "bucket": Case(partial(Bucket, RATE, RATE)),
    "bucket-retry-after": Case(partial(Bucket, RATE, RATE), retry_after=True),
    "fixed": Case(partial(FixedWindow, RATE, 1)),
    "fixed-retry-after": Case(partial(FixedWindow, RATE, 1), retry_after=True),
    "sliding": Case(partial(SlidingWindow, RATE, 1)),
    "sliding-retry-after": Case(partial(SlidingWindow, RATE, 1), retry_after=True),
    "rpm": Case(partial(SlidingWindow, RATE, 1), flags=("--rpm", str(RATE * 60))),
    "tpm": Case(partial(SlidingWindow, RATE * 1000, 1), flags=("--tpm", str(RATE * 60_000)), amount=1000),
}


class LimitedScript:
    def __init__(self, case: Case) -> None:
        self.case, self.limit = case, case.limit()
        self.arrivals: list[float] = []
        self.refused = self.in_flight = 0

    async def __call__(self, call: object) -> Fault | Reply:
        self.arrivals.append(time.monotonic())
        wait = self.limit.refusal(self.arrivals[-1], self.case.amount, self.in_flight)
        if wait is not None:
            self.refused += 1
            return Fault(429, retry_after=math.ceil(wait) if self.case.retry_after else None)
        self.in_flight += 1
        try:
            await asyncio.sleep(LATENCY)
        finally:
            self.in_flight -= 1
        return Reply(r"\boxed{1}", input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)


def measure(case: Case, requests: int) -> tuple[float, float]:
    """Throughput as a share of the limit, and the share of requests refused."""
    script = LimitedScript(case)
    with tempfile.TemporaryDirectory() as folder, Loopback(script, keep_calls=False) as server:
        dataset = write_problems(Path(folder, "set.jsonl"), [1] * requests)
        flags = ["--dataset", dataset, *model_flags(server), "--no-verify", *case.flags]
        command = command_line(["eval", *flags])
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise SystemExit(f"The run ended with status {done.returncode}:\n{done.stderr}")
    served = len(script.arrivals) - script.refused
    return served / (script.arrivals[-1] - script.arrivals[0]) / RATE, script.refused / len(script.arrivals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--seconds", type=float, default=20, help="each run's length at the limit")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    for name in options.cases or CASES:
        throughput, refused = measure(CASES[name], round(RATE * options.seconds))
        print(f"{name:20} {throughput:6.1%} of the limit, {refused:5.1%} refused", flush=True)


if __name__ == "__main__":
    main()
