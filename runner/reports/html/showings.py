"""Where runs repeat: the nights that they fall into, and their series."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path

from runner.comparison.trend import stored_score
from runner.core.textfiles import shortened
from runner.core.words import numbered
from runner.reports.html.entrants import Entrant, PageDataset, started
from runner.runs.identity import digest
from runner.runs.run import Run
from runner.runs.series import Identity, identities, series_name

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
    dataset: PageDataset
    runs: Sequence[Run]
    entrants: Sequence[Entrant]  # those of its runs that are on the page


def arrange(entrants: Sequence[Entrant], series: Sequence[Series]) -> list[Showing]:
    """The page's showings. The first is the one that it opens on."""
    groups = _grouped(entrants)
    names = {(entrant.dataset, series_name(entrant.run.lock)[0]) for entrant in entrants}
    if len(groups) == 1 or len(names) == len(entrants):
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
        name = entrant.dataset, series_name(entrant.run.lock)[0]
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


def find_series(entrants: Sequence[Entrant], scored: Collection[Run] = ()) -> Iterator[Series]:
    """Each series of a name that repeats on a dataset. Of the `scored`, the page has only scores."""
    on_page, by_name = {entrant.run: entrant for entrant in entrants}, defaultdict(list)
    datasets = {run: entrant.dataset for run, entrant in on_page.items()} | _datasets_of(scored, entrants)
    for run in sorted(datasets, key=lambda run: datetime.fromisoformat(run.created)):
        by_name[datasets[run], series_name(run.lock)[0]].append(run)
    repeated = {key: own for key, own in by_name.items() if own[1:]}
    known = {run: own.anywhere for run, own in identities(chain(*repeated.values())).items()}
    for (dataset, name), own in repeated.items():
        setups = defaultdict(list)
        for run in own:
            by_vote = run.scored_by_vote if run in on_page else stored_score(run)[1]
            setups[digest(known[run].shape), by_vote].append(run)
        for (_, by_vote), runs in setups.items():
            words = _named(name, known[runs[0]], known[own[0]], by_vote=by_vote)
            yield Series(words, dataset, runs, [on_page[run] for run in runs if run in on_page])


def _datasets_of(runs: Collection[Run], entrants: Sequence[Entrant]) -> dict[Run, PageDataset]:
    """For each of these runs, the page's dataset of the same name and problems, if it has one."""
    if not runs:
        return {}
    examples = {
        (e.dataset, e.run.cell and e.run.cell.dataset, series_name(e.run.lock)[1]): e.run for e in entrants
    }
    known, found = identities([*examples.values(), *runs]), {}
    for run in filter(known.__contains__, runs):
        for (dataset, label, file), example in examples.items():
            is_named = run.cell.dataset == label if run.cell and label else series_name(run.lock)[1] == file
            if is_named and known[run].is_same_set(known[example]):
                found[run] = dataset
    return found


def _named(name: str, identity: Identity, first: Identity, *, by_vote: bool) -> str:
    changes = "problems solved" if by_vote else ", ".join(identity.changes_since(first, brief=True))
    return f"{name} ({shortened(changes, 80)})" if changes else name
