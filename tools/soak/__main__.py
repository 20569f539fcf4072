"""Run each night's sweep twice, once cleanly and once through mishaps. Exits 1 unless the two agree."""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from testkit.commands import aimo
from tools.soak import checks
from tools.soak.disk import fillable_disk, restart_with_private_mounts
from tools.soak.launch import Sweep
from tools.soak.mishaps import Mishaps
from tools.soak.nights import NIGHTS
from tools.soak.stage import Stage, adopt_orphans, neighbours, staged

_EXAMPLES = 3
_CAP_STEP = 0.4  # of the clean run's bill
_DISK_BYTES_PER_SAMPLE = 20_000


def soak(stage: Stage, kills: int, disk_bytes: int) -> None:
    folder, evenings = stage.config.parent, len(stage.night.verdicts)
    struck: Counter[str] = Counter()
    with fillable_disk(folder / "bad", disk_bytes) as disk:
        for evening in range(evenings):
            clean = clean_run(stage, evening)
            if not clean.launches[-1].working():
                return
            step = round(_CAP_STEP * checks.requests_of(clean).bills.total(), 4)
            bad = Sweep(stage, folder / "bad", evening, step if stage.night.capped else None)
            bad.folder.parent.mkdir(exist_ok=True)
            mishaps = Mishaps(bad, disk, clean)
            with neighbours(stage, bad.home) as beside:
                mishaps.run(-(-kills // evenings))
            struck += mishaps.struck + beside
            audit(clean, bad)
    print(f"  Mishaps ({disk.name}): {listed(struck)}")


def clean_run(stage: Stage, evening: int) -> Sweep:
    clean = Sweep(stage, stage.config.parent / "clean", evening)
    clean.launch("clear").end(clean.complete_status)
    # With nothing to do, it shows how many descriptors a process rests at.
    clean.launch_again("clear").end(clean.complete_status)
    stage.failures += checks.unscripted(clean)
    outcomes, statuses = Counter(), Counter()
    for cell in stage.night.cells:
        scores = checks.read_scores(clean, cell.name)
        outcomes.update(scores.get("outcomes"))
        statuses.update({status: counts["samples"] for status, counts in scores.get("checks", {}).items()})
    print(f"  {outcomes.total():,} samples: {listed(outcomes)}")
    if statuses:
        print(f"  {statuses.total():,} checks: {listed(statuses)}", flush=True)
    return clean


def audit(clean: Sweep, bad: Sweep) -> None:
    failures = clean.stage.failures
    failures += checks.differences(clean, bad)
    for name, sweep in (("Clean run", clean), ("Bad night", bad)):
        requests = checks.requests_of(sweep)
        failures += checks.waste(sweep, requests)
        failures += checks.overruns(sweep, requests)
        failures += checks.open_descriptors(sweep, clean.launches[-1].at_rest)
        peak = max(count for launch in sweep.launches for count in (0, *launch.descriptors))
        print(
            f"  {name}: {len(sweep.launches)} launches, {requests.count:,} requests, "
            f"{requests.faults.total():,} faults, {len(sweep.journals.written_by):,} replies journalled, "
            f"{len(requests.repeated):,} requested again, {requests.dropped:,} dropped in flight, "
            f"at most {peak} descriptors"
        )
        if stops := [requests.billed_by(one.number) / one.cap for one in sweep.launches if one.reached_cap]:
            print(f"  {name}: {len(stops)} stops at the cap, with at most {max(stops):.1%} of it billed")
        aimo("prune", "runs", cwd=sweep.home)  # so that both are as far pruned
    failures += checks.stray_files(clean, bad)


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in (+counts).most_common())


def show(failures: list[str]) -> None:
    kinds = defaultdict(list)
    for failure in failures:
        kinds[failure.partition(":")[0]].append(failure)
    for found in kinds.values():
        print(*(f"FAILED {failure}" for failure in found[:_EXAMPLES]), sep="\n")
        if len(found) > _EXAMPLES:
            print(f"       and {len(found) - _EXAMPLES:,} more like it")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.soak", description=__doc__)
    parser.add_argument("nights", nargs="*", metavar="NIGHT", help=", ".join(NIGHTS))
    parser.add_argument("--samples", type=int, default=100_000, help="about so many over all the nights")
    parser.add_argument("--kills", type=int, default=10, help="at random moments of each night")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-mount", action="store_true", help="limit file size; mount no tmpfs")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the soak needs Linux")
    if set(options.nights) - set(NIGHTS):
        parser.error(f"name nights from {', '.join(NIGHTS)}")
    if options.samples < 3000 or options.kills < 3:
        parser.error("there is no room for every mishap with fewer than 3,000 samples or 3 kills")
    return options


def main() -> int:
    options, folder = parse_options(), Path(tempfile.mkdtemp(prefix="aimo-soak-"))
    if not options.no_mount:
        restart_with_private_mounts(folder)
    adopt_orphans()
    failed = False
    for name in options.nights or NIGHTS:
        began = time.monotonic()
        print(f"{name}:", flush=True)
        with staged(folder / name, NIGHTS[name], options.samples, options.seed) as stage:
            soak(
                stage,
                options.kills,
                2**26 + round(_DISK_BYTES_PER_SAMPLE * options.samples * stage.night.share),
            )
        print(f"  {time.monotonic() - began:.0f} s", flush=True)
        show(stage.failures)
        failed |= bool(stage.failures)
    if failed:
        print(f"The runs are kept in {folder}")
        return 1
    shutil.rmtree(folder)
    print("Passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
