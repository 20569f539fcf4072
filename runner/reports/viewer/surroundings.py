"""What a night's page needs of the other nights: their scores, and the replies from before a fall."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from runner.comparison.trend import forerunners, has_fallen, is_before_the_fall, series_name
from runner.core.errors import InputError
from runner.runs.finder import open_stored
from runner.runs.run import Run, Sweep

TREND_NIGHTS = 14
_MOST_JOINED = 3  # each has its journals read


@dataclass(frozen=True)
class Surroundings:
    joined: Sequence[Path] = ()  # the nights that come onto the page
    scored: Mapping[Run, str] = field(default_factory=dict)  # runs for the trend, with their nights' names

    @classmethod
    def of(cls, folder: Path, folders: Mapping[str, Path]) -> "Surroundings":
        """Among `folders`, the nearest nights of its series, and further back to the last good one."""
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
        return cls(joined, {run: name for run, name in scored.items() if folders[name] not in joined})


def _related(own: Run | Sweep, others: Sequence[tuple[str, Run | Sweep]]) -> Iterator[tuple[str, list[Run]]]:
    """Each night's runs with results that are of one of its series, or its baseline. Damage is skipped."""
    names = set(map(series_name, own.runs))
    baselines = {run.verdict.baseline_folder for run in own.runs if run.verdict}
    for name, other in others:
        with suppress(InputError):
            runs = [run for run in other.runs if series_name(run) in names or run.night.name in baselines]
            _ = other.gate
            if runs := [run for run in runs if run.summary]:
                yield name, runs
