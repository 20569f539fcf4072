"""One night from end to end: its clean run, its bad one, the checks and the figures."""

import os
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from testkit.commands import aimo
from tools.soak import checks
from tools.soak.audit import Requests
from tools.soak.disk import fillable_disk
from tools.soak.launch import Sweep
from tools.soak.mishaps import Mishaps
from tools.soak.nights import NIGHTS
from tools.soak.stage import Stage, adopt_orphans, neighbours, staged

_EXAMPLES = 3
_CAP_STEP = 0.4  # of the clean run's bill
_DISK_BYTES_PER_SAMPLE = 20_000
_SPARE_DISK_BYTES = 2**27


class Report(NamedTuple):
    lines: list[str]
    samples: int
    passed: bool


def run_night(folder: Path, samples: int, kills: int, seed: int) -> Report:
    """The report on the night that the folder is named for. It needs a process to itself."""
    adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is ended too
    night, began = NIGHTS[folder.name], time.monotonic()
    with staged(folder, night, samples, seed) as stage:
        trial = _Trial(stage)
        trial.run(kills, _SPARE_DISK_BYTES + round(_DISK_BYTES_PER_SAMPLE * samples * night.share))
    heading = f"{folder.name}: {time.monotonic() - began:.0f} s, {sum(os.times()[:4]):.0f} s of CPU"
    lines = [heading, *(f"  {line}" for line in trial.figures), *_grouped(stage.failures)]
    return Report(lines, trial.samples, not stage.failures)


class _Trial:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._folder = stage, stage.config.parent
        self.figures: list[str] = []
        self.samples = 0

    def run(self, kills: int, disk_bytes: int) -> None:
        stage, evenings = self._stage, len(self._stage.night.verdicts)
        struck: Counter[str] = Counter()
        with fillable_disk(self._folder / "bad", disk_bytes) as disk:
            for evening in range(evenings):
                clean = self._clean_run(evening)
                if not clean.launches[-1].working():
                    return
                step = round(_CAP_STEP * checks.requests_of(clean).bills.total(), 4)
                bad = Sweep(stage, self._folder / "bad", evening, step if stage.night.capped else None)
                bad.folder.parent.mkdir(exist_ok=True)
                mishaps = Mishaps(bad, disk, clean)
                with neighbours(stage, bad.home) as beside:
                    mishaps.run(-(-kills // evenings))
                struck += mishaps.struck + beside
                self._audit(clean, bad)
                if stage.night.has_faulty_hosts:
                    self.figures.append(f"On the faulty hosts: {_scores(mishaps.errors_before_mending)}")
                    self.figures.append(f"Once they were mended: {_scores(bad.errors_of_scores)}")
        self.figures.append(f"Mishaps ({disk.name}): {_listed(struck)}")

    def _clean_run(self, evening: int) -> Sweep:
        clean = Sweep(self._stage, self._folder / "clean", evening)
        clean.launch("clear").end(clean.complete_status)
        # With nothing to do, it shows how many descriptors a process rests at.
        clean.launch_again("clear").end(clean.complete_status)
        self._stage.failures += checks.unscripted(clean)
        self._stage.note(f"the clean run, after {clean.launches[0].seconds:.1f} s")
        outcomes, statuses = Counter(), Counter()
        for cell in self._stage.night.cells:
            scores = checks.read_scores(clean, cell.name)
            outcomes.update(scores.get("outcomes"))
            statuses.update({status: n["samples"] for status, n in scores.get("checks", {}).items()})
        self.samples += outcomes.total()
        self.figures.append(f"{outcomes.total():,} samples: {_listed(outcomes)}")
        if statuses:
            self.figures.append(f"{statuses.total():,} checks: {_listed(statuses)}")
        return clean

    def _audit(self, clean: Sweep, bad: Sweep) -> None:
        failures = self._stage.failures
        failures += checks.unscripted(bad)
        failures += checks.differences(clean, bad)
        for name, sweep in (("Clean run", clean), ("Bad night", bad)):
            requests = checks.requests_of(sweep)
            failures += checks.waste(sweep, requests)
            failures += checks.overruns(sweep, requests)
            failures += checks.open_descriptors(sweep, clean.launches[-1].at_rest)
            failures += checks.idle_faults(sweep, requests) if sweep is bad else ()
            self.figures += (f"{name}: {line}" for line in _traffic(sweep, requests))
            aimo("prune", "runs", cwd=sweep.home)  # so that both are as far pruned
        failures += checks.stray_files(clean, bad)


def _traffic(sweep: Sweep, requests: Requests) -> Iterator[str]:
    peak = max(count for launch in sweep.launches for count in (0, *launch.descriptors))
    yield (
        f"{len(sweep.launches)} launches, {requests.count:,} requests, {requests.faults.total():,} faults, "
        f"{sweep.journals.replies.total():,} replies journalled, {len(requests.repeated):,} requested again, "
        f"{requests.dropped:,} dropped in flight, at most {peak} descriptors, "
        f"{sweep.readings} readings of a cell held to the script"
    )
    if requests.spoiled:
        redrawn = sweep.journals.reopened.total()
        yield f"{requests.spoiled.total():,} tries met a lasting fault, {redrawn:,} samples drawn again"
    if stops := [requests.billed_by(one.number) / one.cap for one in sweep.launches if one.reached_cap]:
        yield f"{len(stops)} stops at the cap, with at most {max(stops):.1%} of it billed"


def _scores(errors: dict[str, float | None]) -> str:
    given = [abs(error) for error in errors.values() if error is not None]
    exact, worst = sum(error < 1e-9 for error in given), 100 * max(given, default=0)
    return (
        f"{len(errors) - len(given)} scores withheld and {len(given)} given, of which "
        f"{exact} exact, and none off by over {worst:.2f} points"
    )


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in (+counts).most_common())


def _grouped(failures: list[str]) -> Iterator[str]:
    kinds = defaultdict(list)
    for failure in failures:
        kinds[failure.partition(":")[0]].append(failure)
    for found in kinds.values():
        yield from (f"FAILED {failure}" for failure in found[:_EXAMPLES])
        if len(found) > _EXAMPLES:
            yield f"       and {len(found) - _EXAMPLES:,} more like it"
