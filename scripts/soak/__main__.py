"""Run a sweep twice, once cleanly and once through a bad night. Exits 1 unless the two agree."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from scripts.soak import audit, workload
from scripts.soak.disk import fillable_disk, restart_with_private_mounts
from scripts.soak.launch import Stage, Sweep, adopt_orphans
from scripts.soak.night import Night
from tests.support.commands import ROOT

_EXAMPLES = 3


@contextmanager
def staged(folder: Path, options: argparse.Namespace) -> Iterator[Stage]:
    command = [sys.executable, "-m", "scripts.soak.provider", str(options.seed), folder / "requests.jsonl"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as provider:
        config = workload.write_sweep(folder, options.samples, json.loads(provider.stdout.readline()))
        stage = Stage(config, provider.pid)
        try:
            yield stage
        except BaseException:
            for child in psutil.Process().children():  # a sweep would wait for ever for its reader
                child.kill()
            raise
    if provider.returncode:
        stage.failures.append("provider: it crashed")


def soak(stage: Stage, options: argparse.Namespace) -> None:
    folder, began = stage.config.parent, time.monotonic()
    clean = Sweep(stage, folder / "clean")
    clean.launch("clear").end(0)
    describe_clean_run(clean)
    clean.launch("clear").end(0)  # with nothing to do, it shows how many descriptors a process rests at
    stage.failures += audit.unscripted_outcomes(clean.folder, options.seed)
    if not clean.launches[-1].working():
        return
    size = sum(path.stat().st_size for path in clean.folder.rglob("*"))
    with fillable_disk(folder / "night", 2 * size + 2**24) as disk:
        sweep = Sweep(stage, folder / "night")
        night = Night(sweep, disk, clean, options.seed)
        night.run(options.kills)
    print(f"Bad night: {len(sweep.launches)} launches; {listed(night.mishaps)} ({disk.name})")
    stage.failures += audit.differences(clean.folder, sweep.folder)
    for name, run in (("Clean run", clean), ("Bad night", sweep)):
        audit_requests(name, run)
        audit_descriptors(name, run, clean.launches[-1].at_rest or 0)
    print(f"{time.monotonic() - began:.0f} s in all")


def describe_clean_run(clean: Sweep) -> None:
    outcomes, checks = Counter(), Counter()
    for cell in workload.CELLS:
        scores = audit.read_scores(clean.folder, cell)
        outcomes.update(scores.get("outcomes"))
        checks.update({status: counts["samples"] for status, counts in scores.get("checks", {}).items()})
    print(f"Clean run: {outcomes.total():,} samples in {clean.launches[0].seconds:.0f} s; {listed(outcomes)}")
    print(f"Clean run: {checks.total():,} checks; {listed(checks)}", flush=True)


def audit_requests(name: str, sweep: Sweep) -> None:
    log = sweep.stage.config.with_name("requests.jsonl")
    requests = audit.Requests(log, {launch.number for launch in sweep.launches}, sweep.journals)
    sweep.stage.failures += requests.failures()
    print(
        f"{name}: {requests.count:,} requests, {len(sweep.journals.written_by):,} replies journalled, "
        f"{len(requests.repeated):,} requested again, {requests.unrecorded.total():,} dropped in flight "
        f"(at most {max(requests.unrecorded.values(), default=0)} by one launch)"
    )
    if requests.faults:
        print(f"{name}: {requests.faults.total():,} faults; {listed(requests.faults, '{1}: {0:,}')}")


def audit_descriptors(name: str, sweep: Sweep, idle: int) -> None:
    rested = [launch for launch in sweep.launches if launch.at_rest is not None]
    for launch in rested:
        if launch.at_rest > idle:
            launch.fail(
                f"descriptors: {launch.at_rest} were open after the work, against {idle} with no work"
            )
    longest = max(sweep.launches, key=lambda launch: launch.seconds)
    counts = longest.descriptors or [0]
    third = max(1, len(counts) // 3)
    early, late = statistics.median_low(counts[:third]), statistics.median_low(counts[-third:])
    at_rest = max((launch.at_rest for launch in rested), default=None)
    print(
        f"{name}: descriptors over the longest life ({longest.seconds:.0f} s): median {early} in the first "
        f"third, {late} in the last, peak {max(counts)}; {at_rest} at rest, against {idle} with no work"
    )


def listed(counts: Counter[str], form: str = "{0:,} {1}") -> str:
    return ", ".join(form.format(count, name) for name, count in counts.most_common())


def show(failures: list[str]) -> None:
    kinds = defaultdict(list)
    for failure in failures:
        kinds[failure.partition(":")[0]].append(failure)
    for found in kinds.values():
        print(*(f"FAILED {failure}" for failure in found[:_EXAMPLES]), sep="\n")
        if len(found) > _EXAMPLES:
            print(f"       and {len(found) - _EXAMPLES:,} more like it")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.soak", description=__doc__)
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-mount", action="store_true", help="limit file size; mount no tmpfs")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the soak needs Linux")
    if options.samples < 1000 or options.kills < 3:
        parser.error("there is no room for every mishap with fewer than 1,000 samples or 3 kills")
    folder = Path(tempfile.mkdtemp(prefix="aimo-soak-"))
    if not options.no_mount:
        restart_with_private_mounts(folder)
    adopt_orphans()
    with staged(folder, options) as stage:
        soak(stage, options)
    if stage.failures:
        show(stage.failures)
        print(f"The runs are kept in {folder}")
        return 1
    shutil.rmtree(folder)
    print("Passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
