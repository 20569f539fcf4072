"""Which runs may be compared with which, under what names, and with what score."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from runner.runs.folder import RUNS, is_sweep
from runner.runs.identity import digest, problem_keys
from runner.runs.run import Run
from runner.scoring.metrics import wilson

Range = tuple[float, float]
RANGES = {
    "similar": "95% interval on similar problems",
    "rerun": "95% interval on a rerun of these problems",
    "bounds": "Bounds of an incomplete run",
}


@dataclass(frozen=True)
class Score:
    """A finished run has a value and intervals, an unfinished one only bounds, an ungraded one neither."""

    value: float | None = None
    similar: Range | None = None
    rerun: Range | None = None
    bounds: Range | None = None

    @property
    def ranges(self) -> dict[str, Range]:
        return {kind: ends for kind in RANGES if (ends := getattr(self, kind))}

    @property
    def words(self) -> str:
        return "; ".join(f"{RANGES[kind]}: {span(ends)}" for kind, ends in self.ranges.items())


@dataclass(frozen=True, eq=False)
class Dataset:
    """One set of problems. The ids and the row order of its `reference` stand for every run's."""

    number: int
    name: str
    reference: Run

    @property
    def is_graded(self) -> bool:
        return self.reference.totals.pass_rate is not None


@dataclass(frozen=True, eq=False)
class Entrant:
    """A run on the page."""

    id: str
    run: Run
    dataset: Dataset

    @cached_property
    def rows(self) -> Sequence[int]:
        """For each of the run's problems, the dataset's row with the same content."""
        reference = self.dataset.reference
        if self.run.lock.dataset.sha256 == reference.lock.dataset.sha256:
            return range(len(reference.problems))
        rows = {key: row for row, key in enumerate(problem_keys(reference.problems))}
        return [rows[key] for key in problem_keys(self.run.problems)]

    def problem_id(self, row: int) -> str:
        return self.dataset.reference.problems[self.rows[row]].id

    @property
    def by_selection(self) -> bool:
        """Whether its share of correct samples is withheld, which leaves its selected answers."""
        return self.run.scored_by_vote

    @property
    def series(self) -> tuple[int, str, str, bool]:
        """Equal for runs that repeat one measurement."""
        return self.dataset.number, self.run.lock.name, self.run.lock.fingerprint, self.by_selection

    @property
    def place(self) -> str:
        """Its folder as a command would name it, without the rest of this machine's path."""
        folder = self.run.folder.resolve()
        depth = 2 if is_sweep(folder.parent) else 1
        depth += folder.parts[-depth - 1 : -depth] == RUNS.parts
        return "/".join(folder.parts[-depth:])


def enter(runs: Sequence[Run]) -> list[Entrant]:
    """The runs in the order given, each with its dataset."""
    contents = _contents(runs)
    groups = defaultdict(list)
    for run in runs:
        groups[contents[run.lock.dataset.sha256]].append(run)
    firsts = {content: min(group, key=lambda run: run.lock.created) for content, group in groups.items()}
    names = numbered(map(_dataset_name, firsts.values()))
    datasets = {content: Dataset(at, names[at], run) for at, (content, run) in enumerate(firsts.items())}
    ids = numbered(run.lock.run_id for run in runs)
    return [Entrant(ids[at], run, datasets[contents[run.lock.dataset.sha256]]) for at, run in enumerate(runs)]


def _contents(runs: Sequence[Run]) -> dict[str, str]:
    """By the file's hash. A file that was shuffled or given new ids still holds the same problems."""
    files = {run.lock.dataset.sha256: run.problems for run in runs}
    if len(files) == 1:
        return dict.fromkeys(files, "")
    return {
        sha256: digest(
            sorted(zip(problem_keys(problems), (sorted(p.answers) for p in problems), strict=True))
        )
        for sha256, problems in files.items()
    }


def _dataset_name(run: Run) -> str:
    source = run.lock.dataset.source
    return source if source.startswith("hf:") else PurePath(source).name


def score(run: Run, by_selection: bool) -> Score:
    totals = run.totals
    if totals.pass_rate is None or totals.bounds is None:
        return Score()
    if by_selection:
        if not totals.complete:
            return Score(bounds=(totals.bounds[0], totals.bounds[1]))
        low, high = totals.intervals["similar_problems"] if run.scored_by_vote else _solved_interval(run)
        return Score(totals.pass_rate, (low, high))
    if not totals.complete:
        return Score(bounds=run.avg_bounds)
    similar, rerun = totals.intervals["similar_problems"], totals.intervals["rerun"]
    return Score(totals.metrics["avg"], (similar[0], similar[1]), (rerun[0], rerun[1]))


def _solved_interval(run: Run) -> Range:
    return wilson(run.totals.pass_rate or 0.0, run.distinct_problems)


def span(ends: Range) -> str:
    return f"{100 * ends[0]:.1f}–{ends[1]:.1%}"


def measure(by_selection: bool) -> str:
    return "Problems solved" if by_selection else "Accuracy"


def planned_samples(run: Run) -> int:
    return len(run.problems) * run.settings.samples


def open_samples(run: Run) -> int:
    return sum(run.totals.outcomes.get(outcome, 0) for outcome in ("failed", "pending"))


def started(run: Run) -> str:
    return run.lock.created[:16].replace("T", " ")


def unique_names(runs: Sequence[Run]) -> list[str]:
    uses = Counter(run.lock.name for run in runs)
    return numbered(f"{r.lock.name} · {started(r)}" if uses[r.lock.name] > 1 else r.lock.name for r in runs)


def numbered(names: Iterable[str]) -> list[str]:
    uses: Counter[str] = Counter()
    unique: dict[str, None] = {}
    for name in names:
        candidate = name
        while candidate in unique:
            uses[name] += 1
            candidate = f"{name} ({uses[name] + 1})"
        unique[candidate] = None
    return list(unique)
