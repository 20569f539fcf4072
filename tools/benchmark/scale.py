"""The rows about large runs: memory while sampling, and the cost of reading a run back."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import median

from tools.benchmark.process import Cost, expect, measure
from tools.benchmark.table import Row, mb, memory_under, ratio_at_most
from tools.benchmark.trials import (
    AIMO,
    RUN,
    aimo,
    check_report,
    check_results,
    check_run,
    scratch,
    serving,
    trial,
    trial_in,
)
from tools.benchmark.work import Work

SAMPLES_PER_PROBLEM = 10
_GROWTH = 10
_LINEAR = 1.2 * _GROWTH  # with room for noise
_SHARE_OF_REPLIES = 0.25
_MOST_TO_READ = 150e6


class StoredRun:
    def __init__(self, folder: Path, work: Work) -> None:
        self.folder, self.work = folder, work
        self.cost = trial_in(folder, aimo, work).cost

    def continued(self) -> Cost:
        """From the journal alone. Every sample is there, so none may be requested again."""
        for derived in ("results.json", "report.html"):
            (self.folder / RUN / derived).unlink()
        with serving(self.work) as server:
            command = [AIMO, "eval", "--run-dir", RUN, "--base-url", server.url, "--server-moved"]
            cost = measure(command, self.folder)
            expect("Requests when continuing a finished run", server.stats().requests, 0)
        check_run(self.folder / RUN, self.work)
        return cost

    def rescored(self) -> Cost:
        with scratch() as folder:
            # Another way of reading, so that no stored answer can be reused.
            command = [AIMO, "rescore", self.folder / RUN, "--extract=last-integer", "--output=new.json"]
            cost = measure(command, folder)
            check_results(folder / "new.json", self.work)
        return cost

    def reported(self) -> Cost:
        with scratch() as folder:
            cost = measure([AIMO, "report", self.folder / RUN, "--output=new.html"], folder)
            check_report(folder / "new.html", self.work)
        return cost

    def shown(self) -> Cost:
        with scratch() as folder:
            cost = measure([AIMO, "show", self.folder / RUN], folder)
            check_report(folder / "output.txt", self.work)
        return cost

    def shown_as_json(self) -> Cost:
        with scratch() as folder:
            cost = measure([AIMO, "show", self.folder / RUN, "--json"], folder)
            problems = json.loads((folder / "output.txt").read_bytes())["results"]["results"]
        expect("Samples shown", sum(len(problem["samples"]) for problem in problems), self.work.requests)
        return cost

    def exported(self) -> Cost:
        with scratch() as folder:
            cost = measure([AIMO, "export", self.folder / RUN, "--output=new.jsonl"], folder)
            expect("Samples exported", (folder / "new.jsonl").read_bytes().count(b"\n"), self.work.requests)
        return cost


class Scale:
    """The larger run takes minutes, so it is made once, and kept until `cleanup` closes."""

    def __init__(self, problems: int, cleanup: ExitStack) -> None:
        self._problems, self._cleanup = problems, cleanup

    @cached_property
    def _runs(self) -> list[StoredRun]:
        sizes = (Work(self._problems, SAMPLES_PER_PROBLEM * factor) for factor in (1, _GROWTH))
        return [StoredRun(self._cleanup.enter_context(scratch()), work) for work in sizes]

    def memory(self, repeats: int) -> Iterator[Row]:
        small, large = self._runs
        peak = median([small.cost.peak, *(trial(aimo, small.work).cost.peak for _ in range(repeats - 1))])
        label = f"Peak memory, {small.work.problems:,} problems x {small.work.samples} samples"
        yield memory_under(label, peak, 67e6)
        label = f"  x {large.work.samples} samples (one run)"
        yield ratio_at_most(label, mb(large.cost.peak), large.cost.peak / peak, 1.5)

    def reading_back(self, repeats: int) -> Iterator[Row]:
        yield from self._growth("Continuing", StoredRun.continued, repeats)
        yield from self._growth("Rescoring", StoredRun.rescored, repeats)
        yield from self._growth("Reporting", StoredRun.reported, repeats)
        large = self._runs[1]
        for name, action in {
            "show": large.shown,
            "show --json": large.shown_as_json,
            "export": large.exported,
        }.items():
            cost = action()  # once, since peak memory hardly varies
            label = f"{name} of {large.work.requests:,} samples, in {cost.cpu:.1f} s of CPU"
            yield memory_under(label, cost.peak, _MOST_TO_READ)

    def _growth(self, name: str, action: Callable[[StoredRun], Cost], repeats: int) -> Iterator[Row]:
        costs = list(zip(*([action(run) for run in self._runs] for _ in range(repeats)), strict=True))
        few, many = (run.work.requests for run in self._runs)
        short, long = (median(cost.cpu for cost in size) for size in costs)
        low, high = (median(cost.peak for cost in size) for size in costs)
        label = f"{name} {few:,} and {many:,} samples: CPU"
        yield ratio_at_most(label, f"{short:.1f} s, {long:.1f} s", long / short, _LINEAR)
        label = "  peak memory; its growth over that of the replies"
        share = (high - low) / ((many - few) * self._runs[0].work.reply_bytes)
        yield ratio_at_most(label, f"{mb(low)}, {mb(high)}", share, _SHARE_OF_REPLIES)
