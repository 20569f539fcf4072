"""Which runs share a table, and under what names. Every view of several runs goes by this."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from runner.config.roles import Role
from runner.config.settings import named
from runner.core.words import numbered
from runner.runs.folder import short_value
from runner.runs.identity import content_keys, digest
from runner.runs.run import Run

_SAME_SET = 0.8


@dataclass
class _Table:
    name: str
    first: Run
    problems: set[str] = field(default_factory=set)
    nights: set[Path] = field(default_factory=set)  # the sweeps that have a cell here

    def holds(self, name: str, run: Run, problems: set[str]) -> bool:
        """Whether a run's problems are a part of this set under its name, or nearly all of it under any."""
        needed = 0 if name == self.name else _SAME_SET * max(len(problems), len(self.problems))
        if len(self.problems & problems) > needed:
            return True
        needed = needed and _SAME_SET * max(len(problems), len(self.first.problems))
        is_possible = min(len(problems), len(self.first.problems)) > needed
        return is_possible and len(self.first.distinct.shared(run.distinct)[0]) > needed


def dataset_names(runs: Sequence[Run]) -> list[str]:
    """Each run's table. Runs on one set share one, unless their sweep names two datasets."""
    problems: dict[str, set[str]] = {}
    tables: list[_Table] = []
    of_sweeps: dict[tuple[Path, str], _Table] = {}
    homes = []
    for run in runs:
        sha256, source = run.lock.dataset.sha256, run.lock.dataset.source
        if sha256 not in problems:
            problems[sha256] = set(content_keys(run.problems)) if runs[1:] else set()
        name = run.cell.dataset if run.cell else source if source.startswith("hf:") else PurePath(source).name
        if not (table := of_sweeps.get((run.night, name))):
            fitting = [
                t
                for t in tables
                if not (run.cell and run.night in t.nights) and t.holds(name, run, problems[sha256])
            ]
            if not (table := min(fitting, key=lambda t: t.name != name, default=None)):
                tables.append(table := _Table(numbered([*(t.name for t in tables), name])[-1], run))
        if run.cell:
            of_sweeps[run.night, name] = table
            table.nights.add(run.night)
        table.problems |= problems[sha256]
        homes.append(table.name)
    return homes


def run_labels(tables: Collection[Sequence[Run]]) -> dict[Run, str]:
    """Each run's name, which is its own in its table, and its row across the tables."""
    namesakes: dict[str, dict[int, list[Run]]] = {}
    for place, runs in enumerate(tables):
        for run in runs:
            namesakes.setdefault(run.lock.name, {}).setdefault(place, []).append(run)
    names = {run: name for own in namesakes.values() for run, name in _told_apart(list(own.values()))}
    return {
        run: name
        for runs in tables
        for run, name in zip(runs, numbered(map(names.__getitem__, runs)), strict=True)
    }


def _told_apart(tables: Sequence[Sequence[Run]]) -> Iterator[tuple[Run, str]]:
    """Names for the runs of one label, given by table.

    A sweep that is in every table is a row. The rest make one for each way of asking, where the newest
    whole run stands in each table, whatever its score.
    """
    if not any(runs[1:] for runs in tables):
        yield from ((run, run.lock.name) for (run,) in tables)
        return
    whole_nights = set.intersection(*({run.night for run in runs} for runs in tables))
    rest = [[run for run in runs if run.night not in whole_nights] for runs in tables]
    yield from ((r, _with(r, r.night.name)) for runs in tables for r in runs if r.night in whole_nights)
    varied = [
        name
        for name in named(Role.SAMPLES)
        if any(len({digest(getattr(run.settings, name)) for run in runs}) > 1 for runs in rest)
        and name != "seed"
    ]
    for runs in rest:
        taken = set()
        for run in sorted(runs, key=lambda run: (run.totals.complete, len(run.problems), run.created))[::-1]:
            values = {name: getattr(run.settings, name) for name in varied}
            row = _with(run, ", ".join(f"{k}={short_value(v)}" for k, v in values.items() if v is not None))
            yield run, _with(run, run.night.name) if row in taken else row
            taken.add(row)


def _with(run: Run, more: str) -> str:
    return f"{run.lock.name} ({more})" if more else run.lock.name


def cell_names(runs: Sequence[Run]) -> list[str]:
    """Each run's folder: inside their sweep's if they are all of one, and otherwise as it was named."""
    is_one_sweep = len({run.night for run in runs}) == 1
    return [run.cell.folder if run.cell and is_one_sweep else str(run.folder) for run in runs]
