"""What a night's page needs of the other nights: their scores, and the replies from before a fall."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from runner.comparison.trend import forerunners, has_fallen, is_before_the_fall
from runner.core.errors import InputError
from runner.runs.finder import open_stored
from runner.runs.run import Run, Sweep
from runner.runs.series import series_name
from runner.runs.totals import read_results

TREND_NIGHTS = 14
_MOST_JOINED = 3  # each has its journals read


@dataclass(frozen=True)
class Surroundings:
    """The folders that a page holds, and the runs of which it has only scores."""

    folders: Sequence[Path]
    scored: Mapping[Run, str] = field(default_factory=dict)  # each with its night's name
    nights: Sequence[str] = ()  # the names of both kinds, where some that it has only scores of have replies

    @property
    def outline(self) -> object:
        """What a page that was made from these must have in common with one made now."""
        return self.folders, {run.folder: run.folder.stat().st_mtime_ns for run in self.scored}

    @classmethod
    def of(cls, own_name: str, folders: Mapping[str, Path]) -> "Surroundings":
        """One night, with the nearest of its series, and further back to the last good one."""
        folder = folders[own_name]
        own, others = open_stored(folder), []
        for name, other in folders.items():
            with suppress(InputError):
                others += [(name, open_stored(other))] if other != folder else []
        others.sort(key=lambda pair: pair[1].created)
        later = _related(own, [pair for pair in others if pair[1].created > own.created])
        earlier = _related(own, [pair for pair in others if pair[1].created <= own.created][::-1])
        scored = {run: name for name, runs in islice(later, TREND_NIGHTS) for run in runs}
        fallen = [run for run in own.runs if has_fallen(run)]
        waiting = fallen
        for count, (name, runs) in enumerate(earlier):
            if count >= TREND_NIGHTS and not waiting:
                break
            scored |= dict.fromkeys(runs, name)
            waiting = [r for r in waiting if not any(is_before_the_fall(o, r) for o in forerunners(r, runs))]
        whole = [run for run in scored if not run.has_lost_journal]
        good = (
            folders[scored[old]]
            for run in sorted(fallen, key=lambda run: run.verdict.urgency if run.verdict else ())
            for old in forerunners(run, whole)[:1]
            if is_before_the_fall(old, run)
        )
        joined = list(dict.fromkeys(good))[:_MOST_JOINED]
        apart = {run: name for run, name in scored.items() if folders[name] not in joined}
        has_more = any(run in apart for run in whole)
        return cls([folder, *joined], apart, [own_name, *dict.fromkeys(scored.values())] if has_more else ())


def _related(own: Run | Sweep, others: Sequence[tuple[str, Run | Sweep]]) -> Iterator[tuple[str, list[Run]]]:
    """Each night's runs with results that are of one of its series, or its baseline. Damage is skipped."""
    names = {series_name(run.lock) for run in own.runs}
    baselines = {run.verdict.baseline_folder for run in own.runs if run.verdict}
    for name, other in others:
        with suppress(InputError):
            runs = [
                run for run in other.runs if series_name(run.lock) in names or run.night.name in baselines
            ]
            _ = other.gate
            if runs := [run for run in runs if read_results(run.folder, whole=False)]:
                yield name, runs
