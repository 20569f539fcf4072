"""The one place where a run's records are written down and added up."""

from collections import Counter

from runner.core.records import Request, Spend, Try
from runner.core.textfiles import shortened
from runner.pipeline.attempt.attempt import Job
from runner.pipeline.silence import Silence
from runner.runs.caveats.fates import CAUSES
from runner.runs.entries import Entry, Failed, Released, Reopened, Replied, Reserved, Skipped
from runner.runs.run import Run
from runner.runs.writer import JournalWriter
from runner.scoring.rules import grade

MAX_ERROR_CHARS = 500
_NO_SPEND = Spend()
_UNSCORED = ("failed", "skipped", "ungraded")


class Aggregator:
    def __init__(self, run: Run, writer: JournalWriter | None = None) -> None:
        self.run, self.ledger = run, run.ledger
        self.writer = writer or JournalWriter(run.folder)
        self.flushed = self.writer.flushed
        self._rows = {problem.id: row for row, problem in enumerate(run.problems)}
        self.outcomes: Counter[str] = Counter()  # so far, for the progress display
        self._right, self._scored = [0] * len(run.problems), [0] * len(run.problems)  # the same, by row
        self.finished_before = 0
        self.silence: Silence | None = None  # watched only under a time limit

    @property
    def share_right(self) -> float | None:
        """The mean over problems. Pooled samples would read low while the long, hard ones go first."""
        shares = [right / scored for right, scored in zip(self._right, self._scored, strict=True) if scored]
        return sum(shares) / len(shares) if shares else None

    def record(self, entry: Entry) -> None:
        self.ledger.apply(entry, self.writer.append(entry))
        if self.silence and isinstance(entry, Replied | Released) and entry.tried:
            self.silence.observe(entry.problem, entry.tried)

    def count_outcomes(self) -> None:
        """Start the running count from what earlier processes finished."""
        for slot, standing in enumerate(self.ledger.standings):
            if not standing.is_open:
                self._count(slot)
        self.finished_before = self.outcomes.total()

    def conclude(self, job: Job, entry: Replied | Failed | Skipped) -> None:
        self.record(entry)
        self._count(job.slot)

    def fail(self, job: Job, error: Exception) -> None:
        self.conclude(job, Failed(**job.address, error=shortened(str(error), MAX_ERROR_CHARS)))

    def skip(self, slot: int, reason: str) -> None:
        job = self.job(slot)
        self.conclude(job, Skipped(**job.address, reason=reason))

    def reopen(self, slot: int, fault: str) -> None:
        self._count(slot, -1)
        self.record(Reopened(**self.job(slot).address, fault=fault, error=CAUSES[fault]))

    def _count(self, slot: int, step: int = 1) -> None:
        row, standing = slot // self.ledger.samples, self.ledger.standings[slot]
        outcome = grade(0, standing, _NO_SPEND, self.run.problems[row].answers, self.run.grading).outcome
        self.outcomes[outcome] += step
        if outcome not in _UNSCORED:
            self._scored[row] += step
            self._right[row] += step if outcome == "correct" else 0

    def job(self, slot: int) -> Job:
        row, sample = divmod(slot, self.ledger.samples)
        problem = self.run.problems[row]
        return Job(slot, self.ledger.keys[row], problem.id, problem.text, sample)

    def reserve(self, request: Request, amount: float) -> None:
        self.record(Reserved(**self._job_of(request).address, amount=amount))

    def release(self, request: Request, lost: float | None, tried: Try | None) -> None:
        self.record(Released(**self._job_of(request).address, lost=lost, tried=tried))

    def _job_of(self, request: Request) -> Job:
        return self.job(self._rows[request.problem_id] * self.ledger.samples + request.sample)
