"""Where runs repeat: the nights that they fall into, and their series."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from runner.core.textfiles import shortened
from runner.core.words import numbered
from runner.reports.html.entrants import Entrant, started
from runner.runs.identity import digest
from runner.runs.series import Identity, identities

# With more runs than this on a dataset, only the newest of each series are set side by side.
CROWDED = 8
_ONE_NIGHT = timedelta(hours=12)


@dataclass(frozen=True)
class Showing:
    """Runs that are shown together: one night's, or an overview of several."""

    id: str
    title: str
    entrants: Sequence[Entrant]
    is_night: bool = True


@dataclass(frozen=True)
class Series:
    """The runs of one name that repeat one measurement, oldest first."""

    name: str  # with what has changed since the name's first series
    entrants: Sequence[Entrant]


def arrange(entrants: Sequence[Entrant], series: Sequence[Series]) -> list[Showing]:
    """The page's showings. The first is the one that it opens on."""
    groups = _grouped(entrants)
    if len(groups) == 1 or not series:
        return [Showing("all", "All runs", entrants, is_night=False)]
    ids = numbered(group[0].id for group in groups)
    titles = numbered(started(group[0].run) for group in groups)
    nights = [Showing(*parts) for parts in zip(ids, titles, groups, strict=True)][::-1]
    overview = _overview(entrants, series)
    if set(overview.entrants) == set(nights[0].entrants):
        return nights
    return [*nights, overview] if any(e.run.verdict for e in nights[0].entrants) else [overview, *nights]


def _grouped(entrants: Sequence[Entrant]) -> list[list[Entrant]]:
    """The nights, oldest first: each sweep, and other runs by the half day or until a name repeats."""
    sweeps: defaultdict[Path, list[Entrant]] = defaultdict(list)
    for entrant in entrants:
        if entrant.run.sweep:
            sweeps[entrant.run.night].append(entrant)
    groups = list(sweeps.values())
    seen: set[object] = set()
    for entrant in sorted((entrant for entrant in entrants if not entrant.run.sweep), key=_began):
        name = entrant.dataset, entrant.run.lock.name
        if not seen or name in seen or _began(entrant) - _began(groups[-1][0]) > _ONE_NIGHT:
            groups.append([])
            seen.clear()
        groups[-1].append(entrant)
        seen.add(name)
    return sorted(groups, key=lambda group: _began(group[0]))


def _began(entrant: Entrant) -> datetime:
    return datetime.fromisoformat(entrant.run.created)


def _overview(entrants: Sequence[Entrant], series: Sequence[Series]) -> Showing:
    if max(Counter(entrant.dataset for entrant in entrants).values()) <= CROWDED:
        return Showing("all", "All runs", entrants, is_night=False)
    older = {entrant for one in series for entrant in one.entrants[:-1]}
    return Showing("all", "The newest of each", [e for e in entrants if e not in older], is_night=False)


def find_series(entrants: Sequence[Entrant]) -> Iterator[Series]:
    """Each series of a name that repeats on a dataset."""
    by_name = defaultdict(list)
    for entrant in sorted(entrants, key=_began):
        by_name[entrant.dataset, entrant.run.lock.name].append(entrant)
    repeated = [(name, own) for (_, name), own in by_name.items() if own[1:]]
    known = {run: own.anywhere for run, own in identities(e.run for _, own in repeated for e in own).items()}
    for name, own in repeated:
        setups = defaultdict(list)
        for entrant in own:
            setups[digest(known[entrant.run].shape), entrant.run.scored_by_vote].append(entrant)
        for members in setups.values():
            run = members[0].run
            yield Series(_named(name, known[run], known[own[0].run], by_vote=run.scored_by_vote), members)


def _named(name: str, identity: Identity, first: Identity, *, by_vote: bool) -> str:
    changes = "problems solved" if by_vote else ", ".join(identity.changes_since(first, brief=True))
    return f"{name} ({shortened(changes, 80)})" if changes else name
