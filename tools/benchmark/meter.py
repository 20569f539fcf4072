"""Runs a command and writes what it cost, its children included: meter.py RESULT_FILE COMMAND...

A process of its own, because on Linux a child's peak memory starts from its parent's.
"""

import json
import resource
import signal
import subprocess
import sys
import time

TIME_LIMIT = 1800
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def main(result_file: str, *command: str) -> int:
    started = time.perf_counter()
    with subprocess.Popen(command) as process:
        # A wait with a timeout polls, which would add up to 50 ms to the wall time.
        signal.signal(signal.SIGALRM, lambda *_: process.kill())
        signal.alarm(TIME_LIMIT)
        status = process.wait()
    wall = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = {"cpu": usage.ru_utime + usage.ru_stime, "wall": wall, "peak": usage.ru_maxrss * RSS_UNIT}
    with open(result_file, "w") as file:
        json.dump(cost, file)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
