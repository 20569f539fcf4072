"""Which runs share a table, and under what names. Every view of several runs goes by this."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from runner.core.words import numbered
from runner.runs.identity import content_keys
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


def run_labels(runs: Sequence[Run]) -> list[str]:
    """The names of one table's runs, each with its night's folder where two share one."""
    uses = Counter(run.lock.name for run in runs)
    return numbered(f"{r.lock.name} ({r.night.name})" if uses[r.lock.name] > 1 else r.lock.name for r in runs)


def cell_names(runs: Sequence[Run]) -> list[str]:
    """Each run's folder: inside their sweep's if they are all of one, and otherwise as it was named."""
    is_one_sweep = len({run.night for run in runs}) == 1
    return [run.cell.folder if run.cell and is_one_sweep else str(run.folder) for run in runs]
