"""How many threads llama.cpp should use.

Its threads wait for each other at every step, so one without a core of its own slows them all severalfold.
Left alone it takes one for each physical core, whatever a container allows and however busy they are.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from runner.core.machine import usable_cores

_WATCH_SECONDS = 0.2
_MOST_LOOKS = 50
_BUSY_BELOW = 0.75  # the share of the granted cores that is idle


def measure_threads() -> int | None:
    """The number of threads for this machine now, or None to leave the choice to llama.cpp."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    allowed = os.sched_getaffinity(0)
    granted = usable_cores()
    machine = os.cpu_count() or 1
    has_long_been_busy = os.getloadavg()[0] >= machine
    looks = (_idle_cores(allowed) for _ in range(5 if has_long_been_busy else _MOST_LOOKS))
    return choose_threads(machine, granted, lasting_idleness(looks, granted))


def lasting_idleness(looks: Iterable[float], granted: int) -> float:
    """How many cores are idle. A busy moment is waited out, since the threads cannot change later."""
    seen = []
    for idle in looks:
        if idle >= _BUSY_BELOW * granted:
            return idle
        seen.append(idle)
    return median(seen)


def choose_threads(machine: int, granted: int, idle: float) -> int | None:
    if idle < _BUSY_BELOW * granted:
        return max(1, min(int(idle), granted // 2))
    return granted if granted < machine else None


def _idle_cores(allowed: set[int]) -> float:
    names = {f"cpu{core}" for core in allowed}

    def ticks() -> tuple[int, int]:
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        counts = [list(map(int, row[1:9])) for row in rows if row[0] in names]
        return sum(row[3] + row[4] for row in counts), sum(map(sum, counts))

    try:
        idle_before, all_before = ticks()
        time.sleep(_WATCH_SECONDS)
        idle_after, all_after = ticks()
        return len(allowed) * (idle_after - idle_before) / (all_after - all_before)
    except (OSError, ZeroDivisionError):  # some sandboxes hide the counters
        return len(allowed)
