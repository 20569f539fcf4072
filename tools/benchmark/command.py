"""Measure `aimo eval` against its speed targets, beside a bare aiohttp loop, lm-eval and Inspect.

Figures are medians. Exit status: 0 if every target is met, 1 if one is missed, 2 if a run failed.
"""

import argparse
import os
import platform
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from runner.traffic.open_files import ensure_open_files
from tools.benchmark import checks, dialects, night, sizes, speed
from tools.benchmark.process import BenchmarkError
from tools.benchmark.scale import Scale
from tools.benchmark.table import Row, line
from tools.benchmark.trials import AIMO, aimo, trial
from tools.benchmark.work import Work

NAMES = (
    *("cpu", "crowd", "events", "long", "dialects", "slots", "checks", "defaults", "start"),
    *("night", "flood", "sweeps", "memory", "stored", "million"),
)
_OPEN_FILES = 5000  # the mock holds a socket for each of 4,096 requests


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME", help=f"any of {', '.join(NAMES)}")
    add("--repeats", type=positive, default=3, metavar="N", help="runs behind each median (default: 3)")
    add("--no-peers", action="store_true", help="leave out lm-eval and Inspect")
    add("--problems", type=positive, default=2000, metavar="N", help="for memory and stored (default: 2000)")
    add(
        "--lengths", type=Path, metavar="FILE", help=f"for night, in place of made-up ones: {night.FILE_FORM}"
    )
    return parser.parse_args()


def hardware() -> str:
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    models = (text.partition(":")[2].strip() for text in lines if text.startswith("model name"))
    return (
        f"{next(models, platform.machine())}, {os.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} {platform.release()}, "
        f"Python {platform.python_version()}"
    )


def rows(options: argparse.Namespace) -> Iterator[Row]:
    if not AIMO.exists():
        raise BenchmarkError(f"{AIMO} is missing. Use the Python that aimo-runner is installed in.")
    if {"crowd", "flood"} & {*options.only} and ensure_open_files(_OPEN_FILES) < _OPEN_FILES:
        raise BenchmarkError(f"These rows need {_OPEN_FILES} open files. Raise the limit: ulimit -n")
    trial(aimo, Work(1))  # fills the bytecode cache
    with ExitStack() as cleanup:
        scale = Scale(options.problems, cleanup)
        sections: dict[str, Callable[[int], Iterator[Row]]] = {
            "cpu": partial(speed.per_sample, with_peers=not options.no_peers),
            "crowd": speed.crowded,
            "events": speed.per_event,
            "long": partial(speed.long_replies, with_peers=not options.no_peers),
            "dialects": dialects.parsing,
            "slots": speed.full_slots,
            "checks": checks.in_the_sandbox,
            "defaults": checks.in_a_run,
            "start": speed.start_up,
            "night": partial(night.batches, file=options.lengths),
            "flood": sizes.long_replies_in_flight,
            "sweeps": sizes.sweeps,
            "memory": scale.memory,
            "stored": scale.reading_back,
            "million": sizes.million,
        }
        for name in sorted(set(options.only), key=NAMES.index):
            yield from sections[name](options.repeats)


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and folders are cleared
    print(f"{hardware()}\nMedians of {options.repeats}; load {os.getloadavg()[0]:.1f} at the start\n")
    print(line("Work", "Figure", "Ratio", "Target"), flush=True)
    missed = 0
    try:
        for row in rows(options):
            print(row, flush=True)
            missed += row.target is not None and not row.target.met
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print(f"\nTargets missed: {missed}; load {os.getloadavg()[0]:.1f} at the end")
    return 1 if missed else 0
