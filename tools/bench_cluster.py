"""How a Dask cluster scales on checks, and what a sample costs the coordinator and the scheduler.

Starts a scheduler and one-thread workers on 127.0.0.1, and runs `aimo eval` against the loopback provider.
The scaling figure is wall time, so it needs an idle machine with two cores or more.
"""

import argparse
import resource
import statistics
import tempfile
from pathlib import Path

import psutil

from testkit.cluster import Cluster
from testkit.commands import aimo, journal, model_flags, read_json, write_problems
from testkit.loopback import Loopback, default_script

# It fails, and so runs once: a check that passes is run again for a decoy.
SLOW_CHECK = "import time\nwhile time.process_time() < 1:\n    pass\nprint(False)"
QUICK_CHECK = "print(False)"
BASELINE_SAMPLES = 50


def evaluate(cluster: Cluster, samples: int, check: str | None) -> Path:
    folder = Path(tempfile.mkdtemp(dir=cluster.folder))
    write_problems(folder / "set.jsonl", [7] * (samples // 10))
    flags = ["--dataset", "set.jsonl", "--samples", 10, "--concurrency", 256, "--run-dir", "run"]
    block = f"\n```python\n{check}\n```" if check else ""
    with Loopback(lambda call: default_script(call) + block, keep_calls=False) as server:
        aimo("eval", *flags, *model_flags(server), *cluster.flags, cwd=folder, env=cluster.env)
    checked = read_json(folder / "run/results.json")["checks"].get("failed", {}).get("samples", 0)
    if (server.call_count, checked) != (samples, samples if check else 0):
        raise SystemExit(f"{samples} samples gave {server.call_count} requests and {checked} checks.")
    return folder / "run"


def checks_per_second(cluster: Cluster, checks: int) -> float:
    """From the journal's first record to its last, so connecting and the report are left out."""
    run = evaluate(cluster, checks, SLOW_CHECK)
    return checks / ((run / "journal.jsonl").stat().st_mtime - journal(run, "started")[0]["time"])


def cpu_seconds(cluster: Cluster, samples: int, check: str | None) -> list[float]:
    """Of the coordinator, the scheduler, and the workers without their sandboxes."""

    def so_far() -> list[float]:
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        scheduler, *workers = (
            sum(psutil.Process(process.pid).cpu_times()[:2])
            for process in (cluster.scheduler, *cluster.workers)
        )
        return [ended.ru_utime + ended.ru_stime, scheduler, sum(workers)]

    before = so_far()
    evaluate(cluster, samples, check)
    return [end - start for start, end in zip(before, so_far(), strict=True)]


def report_costs(cluster: Cluster, samples: int, rounds: int) -> None:
    print(f"{'CPU ms per sample':22} {'coordinator':>12} {'scheduler':>12} {'workers':>12}")
    for name, check in (("a request", None), ("a request and a check", QUICK_CHECK)):
        costs = []
        for _ in range(rounds):
            few, many = (
                cpu_seconds(cluster, n, check) for n in (BASELINE_SAMPLES, BASELINE_SAMPLES + samples)
            )
            costs.append([1000 * (more - less) / samples for less, more in zip(few, many, strict=True)])
        print(f"{name:22}", *(f"{statistics.median(cost):12.2f}" for cost in zip(*costs, strict=True)))


def main(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        rates = []
        for workers in (1, 2):
            cluster.add_worker()
            if options.checks:
                rates.append(checks_per_second(cluster, options.checks))
                print(f"{f'{workers} one-core worker(s)':22} {rates[-1]:5.2f} checks a second", flush=True)
        if rates:
            print(f"{'ratio':22} {rates[1] / rates[0]:5.2f}\n", flush=True)
        if options.samples:
            report_costs(cluster, options.samples, options.rounds)


def tens(text: str) -> int:
    return -(-int(text) // 10) * 10


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", type=tens, default=30, help="one-second checks in each run; 0 skips them")
    parser.add_argument("--samples", type=tens, default=500, help="samples for the CPU figures; 0 skips them")
    parser.add_argument("--rounds", type=int, default=3, help="each CPU figure is the median of this many")
    main(parser.parse_args())
