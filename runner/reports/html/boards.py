"""Which runs may be compared with which, under what names, and in what order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from runner.runs import Run
from runner.scoring.metrics import wilson
from runner.store.identity import digest, problem_keys

# With more runs than this on a dataset, only the newest run of each setup is ranked.
CROWDED = 8

Range = tuple[float, float]


@dataclass(frozen=True)
class Score:
    """A finished run has a value and intervals, an unfinished one only bounds, an ungraded one neither."""

    value: float | None = None
    similar: Range | None = None
    rerun: Range | None = None
    bounds: Range | None = None


@dataclass(frozen=True)
class Entrant:
    run: Run
    name: str
    score: Score


@dataclass(frozen=True)
class Board:
    """The runs on one set of problems, best first."""

    name: str
    by_selection: bool  # scored by selected answers, since some run's share of correct samples is withheld
    entrants: Sequence[Entrant]
    earlier: Sequence[Entrant]

    @property
    def reference(self) -> Run:
        """The run whose ids and row order stand for the problems."""
        return self.entrants[0].run

    @property
    def is_graded(self) -> bool:
        return self.reference.totals.pass_rate is not None

    @property
    def measure(self) -> str:
        return "Problems solved" if self.by_selection else "Accuracy"

    def rank(self, entrant: Entrant) -> int | None:
        if (value := entrant.score.value) is None:
            return None
        return 1 + sum((other.score.value or 0.0) > value for other in self.entrants)

    def rows(self, run: Run) -> Sequence[int]:
        """For each of a run's problems, the reference's row with the same content."""
        if run.lock.dataset.sha256 == self.reference.lock.dataset.sha256:
            return range(len(run.problems))
        rows = {key: row for row, key in enumerate(problem_keys(self.reference.problems))}
        return [rows[key] for key in problem_keys(run.problems)]


def arrange(runs: Sequence[Run]) -> list[Board]:
    groups = _by_content(runs)
    names = _numbered([_dataset_name(group[0]) for group in groups])
    return [_board(name, group) for name, group in zip(names, groups, strict=True)]


def series_numbers(boards: Sequence[Board]) -> dict[str, int]:
    """A name keeps its colour and shape from one dataset to the next."""
    names = dict.fromkeys(entrant.name for board in boards for entrant in board.entrants)
    return {name: number for number, name in enumerate(names)}


def _by_content(runs: Sequence[Run]) -> list[list[Run]]:
    """A file that was shuffled or given new ids still holds the same problems."""
    files = {run.lock.dataset.sha256: run.problems for run in runs}
    if len(files) == 1:
        return [list(runs)]
    contents = {
        sha256: digest(
            sorted(zip(problem_keys(problems), (sorted(p.answers) for p in problems), strict=True))
        )
        for sha256, problems in files.items()
    }
    groups = defaultdict(list)
    for run in runs:
        groups[contents[run.lock.dataset.sha256]].append(run)
    return list(groups.values())


def _dataset_name(run: Run) -> str:
    source = run.lock.dataset.source
    return source if source.startswith("hf:") else PurePath(source).name


def _board(name: str, runs: list[Run]) -> Board:
    runs = sorted(runs, key=lambda run: run.lock.created)
    newest = {(run.lock.name, run.lock.fingerprint): run for run in runs}
    kept = {id(run) for run in (newest.values() if len(runs) > CROWDED else runs)}
    current, earlier = [r for r in runs if id(r) in kept], [r for r in runs if id(r) not in kept]
    by_selection = any(run.totals.withheld for run in runs)
    entrants = [
        Entrant(run, label, _score(run, by_selection))
        for run, label in zip(current, _unique_names(current), strict=True)
    ]
    entrants.sort(key=lambda e: (e.score.value is None, -(e.score.value or 0.0)))
    dated = _numbered([_dated(run) for run in earlier])
    past = [Entrant(run, label, _score(run, by_selection)) for run, label in zip(earlier, dated, strict=True)]
    return Board(name, by_selection, entrants, past[::-1])


def _score(run: Run, by_selection: bool) -> Score:
    totals = run.totals
    if totals.pass_rate is None or totals.bounds is None:
        return Score()
    if by_selection:
        if totals.complete:
            return Score(totals.pass_rate, wilson(totals.pass_rate, totals.total))
        return Score(bounds=(totals.bounds[0], totals.bounds[1]))
    if not totals.complete:
        correct, planned = totals.outcomes.get("correct", 0), planned_samples(run)
        return Score(bounds=(correct / planned, (correct + open_samples(run)) / planned))
    similar, rerun = totals.intervals["similar_problems"], totals.intervals["rerun"]
    return Score(totals.metrics["avg"], (similar[0], similar[1]), (rerun[0], rerun[1]))


def planned_samples(run: Run) -> int:
    return len(run.problems) * run.settings.samples


def open_samples(run: Run) -> int:
    return sum(run.totals.outcomes.get(outcome, 0) for outcome in ("failed", "pending"))


def started(run: Run) -> str:
    return run.lock.created[:16].replace("T", " ")


def _dated(run: Run) -> str:
    return f"{run.lock.name} · {started(run)}"


def _unique_names(runs: Sequence[Run]) -> list[str]:
    uses = Counter(run.lock.name for run in runs)
    return _numbered([_dated(run) if uses[run.lock.name] > 1 else run.lock.name for run in runs])


def _numbered(names: Sequence[str]) -> list[str]:
    unique: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in unique:
            number += 1
            candidate = f"{name} ({number})"
        unique.append(candidate)
    return unique
