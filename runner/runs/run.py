"""A run as its folder holds it, and the scores that follow from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from msgspec import structs

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.core.results import ProblemResult, Results, results_json
from runner.runs.caveats.evidence import Evidence
from runner.runs.caveats.finders import find_caveats
from runner.runs.entries import Entry, SampleEntry
from runner.runs.folder import PROBLEMS, read_lock_and_problems, run_folder
from runner.runs.identity import dataset_hash, problem_groups, problem_keys
from runner.runs.journal import JournalReader
from runner.runs.ledger import Ledger, check_size
from runner.runs.lock import LOCK, Lock
from runner.scoring.rules import Grading, Sample, grade
from runner.scoring.scores import Scores, problem_result
from runner.scoring.selection import check_strategy

BENCHMARK = "aimo3"


@dataclass(frozen=True)
class Run:
    folder: Path
    lock: Lock
    problems: Sequence[Problem]
    ledger: Ledger
    damaged_lines: Sequence[int] = field(default=())

    @property
    def settings(self) -> Settings:
        return self.lock.settings

    @cached_property
    def evidence(self) -> Evidence:
        """Empty unless the ledger came from `replay_journal`."""
        witness = self.ledger.witness
        return witness if isinstance(witness, Evidence) else Evidence(self.lock, self.problems)

    @cached_property
    def grading(self) -> Grading:
        return Grading.of(self.settings)

    def with_settings(self, **changes: object) -> "Run":
        """The same samples under other grading or selection."""
        settings = structs.replace(self.settings, **changes)
        return replace(self, lock=structs.replace(self.lock, settings=settings))

    def samples(self, row: int) -> list[Sample]:
        ledger, golds, grading = self.ledger, self.problems[row].answers, self.grading
        return [
            grade(index, ledger.standings[slot], ledger.spend(slot), golds, grading)
            for index, slot in enumerate(ledger.slots(row))
        ]

    def sample_entries(self) -> Iterator[tuple[int, SampleEntry]]:
        """Each record about a sample, with its problem's row, streamed from disk."""
        for _, entry in JournalReader(self.folder):
            if (
                isinstance(entry, SampleEntry)
                and (slot := self.ledger.slot(entry.key, entry.sample)) is not None
            ):
                yield slot // self.ledger.samples, entry

    def problem_results(self) -> Iterator[ProblemResult]:
        for row, problem in enumerate(self.problems):
            yield problem_result(problem, self.samples(row), self.grading)

    @cached_property
    def distinct_problems(self) -> int:
        return len(problem_groups(self.problems))

    @cached_property
    def _scores(self) -> Scores:
        if self.lock.format == 1:  # its results.json must still match byte for byte
            scores = Scores(self.grading, withholds_unfinished=False)
        else:
            scores = Scores(self.grading, self.distinct_problems)
        for row, problem in enumerate(self.problems):
            scores.add(problem.answers, self.samples(row))
        return scores

    @property
    def scored_by_vote(self) -> bool:
        """Whether `avg` is withheld however far the run gets, as under early stop."""
        return self._scores.bias is not None

    @property
    def is_short_of_aim(self) -> bool:
        """Whether it is complete only in that the cost cap ended its sampling under `until`."""
        stopped, gating = self.ledger.stopped, self.lock.gating
        return bool(
            gating and gating.until and stopped and stopped.reason == "cost_cap" and self.totals.complete
        )

    @property
    def avg_bounds(self) -> tuple[float, float]:
        return self._scores.avg_bounds

    @cached_property
    def totals(self) -> Results:
        """The results without their list of problems. Computed once, so only for a run at rest."""
        settings, ledger, scores = self.settings, self.ledger, self._scores
        return Results(
            format=self.lock.format,
            benchmark=BENCHMARK,
            model=settings.model or "",
            rules=settings.rules,
            rules_reason=self.lock.rules_reason,
            extract=settings.extract,
            select=settings.select,
            complete=scores.complete,
            total=scores.total,
            passed=scores.passed,
            pass_rate=scores.pass_rate,
            bounds=scores.bounds,
            caveats=find_caveats(self),
            metrics=scores.metrics,
            withheld=scores.withheld,
            intervals=scores.intervals,
            outcomes=scores.outcomes,
            right_after_reduction=scores.right_after_reduction,
            checks=scores.checks,
            total_cost=ledger.known_cost,
            unpriced_requests=ledger.totals.unpriced,
            unsettled_cost=ledger.unsettled_cost or None,
            results=[],
        )

    def results(self) -> Results:
        return structs.replace(self.totals, results=list(self.problem_results()))

    def results_json(self) -> Iterator[bytes]:
        return results_json(self.totals, self.problem_results())

    @property
    def lacks_entropy(self) -> bool:
        """Whether some answer came without log-probabilities."""
        ledger = self.ledger
        answered = (slot for slot, s in enumerate(ledger.standings) if s.reading.stated is not None)
        return any(ledger.spend(slot).entropy is None for slot in answered)

    def warnings(self) -> list[str]:
        if not self.damaged_lines:
            return []
        lines = ", ".join(map(str, self.damaged_lines[:10])) + (
            ", ..." if len(self.damaged_lines) > 10 else ""
        )
        return [
            f"{self.folder}: {len(self.damaged_lines)} damaged journal line(s) were left out: line {lines}"
        ]


def replay_journal(
    journal: JournalReader,
    lock: Lock,
    problems: Sequence[Problem],
    revise: Callable[[Entry], Entry] | None = None,
) -> Run:
    check_strategy(lock.settings.select)
    check_size(len(problems), lock.settings.samples)
    evidence = Evidence(lock, problems)
    ledger = Ledger(problem_keys(problems, lock.fingerprint), lock.settings.samples, evidence)
    for offset, entry in journal:
        ledger.apply(revise(entry) if revise else entry, offset)
    return Run(journal.path.parent, lock, problems, ledger, journal.damaged)


def open_run(path: Path, revise: Callable[[Entry], Entry] | None = None) -> Run:
    """Read a stored run without changing it. `revise` may alter each record on its way in."""
    folder = run_folder(path)
    lock, problems = read_lock_and_problems(folder)
    if dataset_hash(problems) != lock.dataset.sha256:
        raise InputError(f"{folder / PROBLEMS} does not match the dataset hash in {LOCK}")
    return replay_journal(JournalReader(folder), lock, problems, revise)
