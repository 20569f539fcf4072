"""Where runs repeat: the nights that they fall into, their series, and the problems that moved."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from runner.config.roles import Role
from runner.config.settings import named
from runner.reports.html.boards import Entrant, numbered, started
from runner.reports.html.survey import HeatTile, shortened
from runner.runs.folder import is_sweep
from runner.runs.gate_file import CellVerdict, Gate, Moved, Verdict, read_gate

# With more runs than this on a dataset, only the newest of each series are set side by side.
CROWDED = 8
LEAST_MOVE = 0.2
# A night has hundreds of problems, so a milder threshold would list some every time.
_MOVE_P_VALUE = 0.002
_ONE_NIGHT = timedelta(hours=12)
_WORST_FIRST: tuple[Verdict, ...] = ("regression", "incomplete", "inconclusive", "pass", "ungated")


@dataclass(frozen=True)
class Night:
    """Runs that are shown together: one night's, or an overview of several."""

    id: str
    title: str
    entrants: Sequence[Entrant]
    is_night: bool = True


def arrange_nights(entrants: Sequence[Entrant], gates: "Gates") -> list[Night]:
    """The first is the one that the page opens on."""
    groups = _grouped(entrants)
    names = {(entrant.dataset, entrant.run.lock.name) for entrant in entrants}
    if len(groups) == 1 or len(names) == len(entrants):
        return [Night("all", "All runs", entrants, is_night=False)]
    ids = numbered(group[0].id for group in groups)
    titles = numbered(started(group[0].run) for group in groups)
    nights = [Night(*parts) for parts in zip(ids, titles, groups, strict=True)][::-1]
    overview = _overview(entrants)
    if set(overview.entrants) == set(nights[0].entrants):
        return nights
    return [*nights, overview] if gates.verdict(nights[0].entrants) else [overview, *nights]


def _grouped(entrants: Sequence[Entrant]) -> list[list[Entrant]]:
    """Oldest first. A sweep is a night. Other runs share one for half a day, or until a name repeats."""
    sweeps: defaultdict[Path, list[Entrant]] = defaultdict(list)
    for entrant in entrants:
        sweeps[entrant.run.folder.parent].append(entrant)
    groups = [group for folder, group in sweeps.items() if is_sweep(folder)]
    others = [entrant for folder, group in sweeps.items() if not is_sweep(folder) for entrant in group]
    seen: set[object] = set()
    for entrant in sorted(others, key=_began):
        name = entrant.dataset, entrant.run.lock.name
        if not seen or name in seen or _began(entrant) - _began(groups[-1][0]) > _ONE_NIGHT:
            groups.append([])
            seen.clear()
        groups[-1].append(entrant)
        seen.add(name)
    return sorted(groups, key=lambda group: _began(group[0]))


def _began(entrant: Entrant) -> datetime:
    return datetime.fromisoformat(entrant.run.lock.created)


def _overview(entrants: Sequence[Entrant]) -> Night:
    if max(Counter(entrant.dataset for entrant in entrants).values()) <= CROWDED:
        return Night("all", "All runs", entrants, is_night=False)
    return Night("all", "The newest of each", [runs[-1] for runs in by_series(entrants)], is_night=False)


def by_series(entrants: Sequence[Entrant]) -> list[list[Entrant]]:
    """Each series' runs, oldest first."""
    series = defaultdict(list)
    for entrant in sorted(entrants, key=_began):
        series[entrant.series].append(entrant)
    return list(series.values())


def trends(entrants: Sequence[Entrant]) -> Iterator[tuple[str, list[Entrant]]]:
    """Each series of a name that repeats. Those after its first are named by what changed."""
    by_name = defaultdict(list)
    for runs in by_series(entrants):
        by_name[runs[0].dataset, runs[0].run.lock.name].append(runs)
    for (dataset, name), series in by_name.items():
        if dataset.is_graded and sum(map(len, series)) > 1:
            for runs in series:
                changes = ", ".join(_changes(series[0][0], runs[0]))
                yield f"{name} ({shortened(changes, 80)})" if changes else name, runs


def _changes(first: Entrant, later: Entrant) -> Iterator[str]:
    if later.by_selection:
        yield "problems solved"
    before, after = first.run.lock, later.run.lock
    if before.fingerprint != after.fingerprint:
        changed = [
            n for n in named(Role.SAMPLES) if getattr(before.settings, n) != getattr(after.settings, n)
        ]
        for name in changed or ["prompt"]:
            value = getattr(after.settings, name)
            yield (
                f"{name} {value}" if name == "model" or isinstance(value, int | float) else f"another {name}"
            )


class Gates:
    """What the gate decided about each run. A sweep's record is read once for all its cells."""

    def __init__(self, entrants: Sequence[Entrant]) -> None:
        read = cache(_indexed_gate)
        self.cells: dict[Entrant, CellVerdict] = {}
        self._gates: dict[Entrant, Gate] = {}
        for entrant in entrants:
            folder = entrant.run.folder.resolve()
            for home, name in ((folder.parent, folder.name), (folder, ".")):
                if (name == "." or is_sweep(home)) and (found := read(home)) and name in found[1]:
                    self._gates[entrant], self.cells[entrant] = found[0], found[1][name]
                    break

    def verdict(self, entrants: Sequence[Entrant]) -> Verdict | None:
        gated = [entrant for entrant in entrants if entrant in self.cells]
        if not gated:
            return None
        gate = self._gates[gated[0]]
        if len(gated) == len(gate.cells) and all(self._gates[entrant] is gate for entrant in gated):
            return gate.verdict
        return min((self.cells[entrant].verdict for entrant in gated), key=_WORST_FIRST.index)


def _indexed_gate(folder: Path) -> tuple[Gate, dict[str, CellVerdict]] | None:
    gate = read_gate(folder)
    return (gate, {cell.folder: cell for cell in gate.cells}) if gate else None


@dataclass(frozen=True)
class Change:
    """A run against the earlier runs of its series on this page, pooled."""

    earlier: int
    difference: float
    moved: Sequence[Moved]  # by the dataset's ids, the largest first


def changes(
    entrants: Sequence[Entrant], tiles: Mapping[Entrant, Sequence[HeatTile | None]]
) -> Iterator[tuple[Entrant, Change]]:
    for series in by_series(entrants):
        runs = [e for e in series if e.run.totals.complete and not e.by_selection]
        if len(runs) < 2:
            continue
        problems = runs[0].dataset.reference.problems
        right: Counter[int] = Counter()
        taken, accuracy = 0, 0.0
        for earlier, entrant in enumerate(runs):
            samples, own = entrant.run.settings.samples, entrant.run.totals.metrics["avg"] or 0.0
            now = {row: tile.correct for row, tile in enumerate(tiles[entrant]) if tile}
            if earlier:
                moved = [
                    Moved(problems[row].id, right[row] / taken, correct / samples)
                    for row, correct in now.items()
                    if _has_moved(right[row], taken, correct, samples)
                ]
                moved.sort(key=lambda move: -abs(move.after - move.before))
                yield entrant, Change(earlier, own - accuracy / taken, moved)
            right.update(now)
            taken, accuracy = taken + samples, accuracy + own * samples


def _has_moved(right_before: int, before: int, right_now: int, now: int) -> bool:
    """From always right to never, or the reverse, or past chance by Fisher's exact test."""
    gap = right_now / now - right_before / before
    if abs(gap) == 1 or abs(gap) < LEAST_MOVE:
        return abs(gap) == 1
    right, total = right_before + right_now, before + now
    tail = range(right_now + 1) if gap < 0 else range(right_now, now + 1)
    ways = sum(math.comb(right, k) * math.comb(total - right, now - k) for k in tail)
    return ways / math.comb(total, now) < _MOVE_P_VALUE
