"""Run each night's `aimo sweep` twice against a scripted provider: once cleanly, and once through mishaps.

The bad night's command is repeated until it is complete. A night's figures are printed as it ends, and its
progress goes to standard error. If any check fails, the soak exits 1 and keeps the runs.

It needs Linux and the `cluster` extra. --seed fixes the replies and the schedule, but where exactly a kill
lands depends on timing. Time limits, memory growth and a loss of power are not covered.
"""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tools.soak import checks, mishaps, nights
from tools.soak.disk import restart_with_private_mounts
from tools.soak.nights import NIGHTS
from tools.soak.trial import Report, run_night


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tools.soak",
        description=__doc__,
        epilog="\n".join(module.__doc__ for module in (nights, mishaps, checks)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("nights", nargs="*", metavar="NIGHT", help="the nights to run; by default, all")
    parser.add_argument(
        "--samples", type=int, default=100_000, help="over all the nights; one that is named takes its share"
    )
    parser.add_argument("--jobs", type=int, default=3, help="nights that run side by side")
    parser.add_argument("--kills", type=int, default=10, help="at random moments of each night")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-mount", action="store_true", help="limit file size; mount no tmpfs")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the soak needs Linux")
    if set(options.nights) - set(NIGHTS):
        parser.error(f"name nights from {', '.join(NIGHTS)}")
    if options.samples < 5000 or options.kills < 3:
        parser.error("there is no room for every mishap with fewer than 5,000 samples or 3 kills")
    if options.jobs < 1:
        parser.error("--jobs is at least 1")
    return options


def main() -> int:
    options, folder = parse_options(), Path(tempfile.mkdtemp(prefix="aimo-soak-"))
    if not options.no_mount:
        restart_with_private_mounts(folder)
    began, reports = time.monotonic(), []
    # A process for each night, so that none takes another's children for its own orphans.
    with ProcessPoolExecutor(options.jobs, max_tasks_per_child=1) as pool:
        running = {
            pool.submit(run_night, folder / name, options.samples, options.kills, options.seed): name
            for name in dict.fromkeys(options.nights or NIGHTS)
        }
        for night in as_completed(running):
            if error := night.exception():  # the other nights are still worth their time
                lines = [f"{running[night]}:", "FAILED soak: " + "".join(traceback.format_exception(error))]
            reports.append(Report(lines, 0, False) if error else night.result())
            print(*reports[-1].lines, sep="\n", flush=True)
    figures = f"{sum(report.samples for report in reports):,} samples in {time.monotonic() - began:.0f} s"
    if not all(report.passed for report in reports):
        print(f"Failed: {figures}. The runs are kept in {folder}")
        return 1
    shutil.rmtree(folder)
    print(f"Passed: {figures}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
