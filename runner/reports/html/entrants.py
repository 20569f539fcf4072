"""The runs on a page, and the datasets whose rows they share."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from runner.comparison.tables import dataset_names
from runner.core.records import Problem
from runner.core.words import numbered
from runner.runs.folder import RUNS
from runner.runs.identity import problem_keys
from runner.runs.run import Run


@dataclass(frozen=True, eq=False)
class PageDataset:
    """The problems of one table's runs, with the ids and the order of the oldest run that has each."""

    number: int
    name: str
    problems: Sequence[Problem]

    @property
    def is_graded(self) -> bool:
        return any(problem.answers for problem in self.problems)


@dataclass(frozen=True, eq=False)
class Entrant:
    """A run on the page."""

    id: str
    run: Run
    dataset: PageDataset
    rows: Sequence[int]  # for each of the run's problems, the dataset's row for the same problem

    def problem_id(self, row: int) -> str:
        return self.dataset.problems[self.rows[row]].id

    def has_solved(self, problem_id: str) -> bool:
        """Whether any of its samples of that problem is right."""
        rows = (row for row in range(len(self.rows)) if self.problem_id(row) == problem_id)
        return any(sample.outcome == "correct" for row in rows for sample in self.run.graded(row))

    @property
    def place(self) -> str:
        """Its folder as a command would name it, without the rest of this machine's path."""
        folder = self.run.folder.resolve()
        depth = 2 if self.run.sweep else 1
        depth += folder.parts[-depth - 1 : -depth] == RUNS.parts
        return "/".join(folder.parts[-depth:])


def enter(runs: Sequence[Run]) -> list[Entrant]:
    """The runs in the order given, each with its dataset."""
    groups = defaultdict(list)
    for run, name in zip(runs, dataset_names(runs), strict=True):
        groups[name].append(run)
    homes: dict[Run, tuple[PageDataset, Sequence[int]]] = {}
    for number, (name, members) in enumerate(groups.items()):
        problems, rows = _merged(members)
        dataset = PageDataset(number, name, problems)
        homes |= {run: (dataset, rows[run.lock.dataset.sha256]) for run in members}
    ids = numbered(run.lock.run_id for run in runs)
    return [Entrant(name, run, *homes[run]) for name, run in zip(ids, runs, strict=True)]


def _merged(runs: Sequence[Run]) -> tuple[Sequence[Problem], dict[str, Sequence[int]]]:
    """These runs' problems with their newest gold answers, and by each file's hash its rows among them."""
    files = {run.lock.dataset.sha256: run for run in sorted(runs, key=lambda run: run.created)}
    if len(files) == 1:
        return runs[0].problems, dict.fromkeys(files, range(len(runs[0].problems)))
    keys: dict[str, list[str]] = {}
    merged: dict[str, Problem] = {}
    for sha256, run in files.items():
        keys[sha256] = _keys_among(merged, next(iter(files.values())), run)
        for key, problem in zip(keys[sha256], run.problems, strict=True):
            first = merged.get(key, problem)
            merged[key] = Problem(first.id, first.text, problem.answers or first.answers)
    rows, ids = {key: row for row, key in enumerate(merged)}, numbered(p.id for p in merged.values())
    named = [Problem(name, p.text, p.answers) for name, p in zip(ids, merged.values(), strict=True)]
    return named, {sha256: [rows[key] for key in own] for sha256, own in keys.items()}


def _keys_among(known: Collection[str], oldest: Run, run: Run) -> list[str]:
    """A key for each of a run's problems: the oldest run's, where comparisons take the two for the same."""
    keys = problem_keys(run.problems)
    if run is oldest or (own := set(keys)).issubset(known):
        return keys
    earlier, theirs = oldest.distinct, problem_keys(oldest.problems)
    for there, here in zip(*earlier.shared(run.distinct), strict=True):
        free = (theirs[row] for row in earlier.rows[there] if theirs[row] not in own)
        for row, key in zip((r for r in run.distinct.rows[here] if keys[r] not in known), free, strict=False):
            keys[row] = key
    return keys


def planned_samples(run: Run) -> int:
    return len(run.problems) * run.settings.samples


def started(run: Run) -> str:
    return run.created[:16].replace("T", " ")
