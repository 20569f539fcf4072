"""One stored run, read only as far as each question needs."""

import difflib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.core.results import ProblemResult, Results
from runner.runs.entries import Entry, SampleEntry
from runner.runs.folder import RESULTS, read_problems, run_folder
from runner.runs.identity import problem_keys
from runner.runs.index import find_entries
from runner.runs.journal import JournalReader, has_lost_journal
from runner.runs.ledger import Ledger
from runner.runs.lock import LOCK, read_lock
from runner.runs.rows import SampleRow, graded_rows, problem_rows, sample_rows
from runner.runs.run import Run, open_run
from runner.runs.status import describe
from runner.runs.transcripts import Step, prompt_steps, record_steps
from runner.scoring.rules import Grading, Sample, grade
from runner.scoring.scores import problem_result

_AROUND_MATCH = 80

_log = logging.getLogger("runner")


class Transcript(Struct, frozen=True):
    problem: Problem
    sample: Sample
    row: SampleRow
    records: Sequence[SampleEntry]  # as the journal has them
    steps: list[Step]  # the same for reading, after the prompt


class Match(Struct, frozen=True):
    task_id: str
    sample: int
    kind: str  # of the step
    before: str
    text: str
    after: str


class StoredRun:
    """Opening reads only the lock. Nothing here writes to the folder or claims it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = run_folder(Path(folder))
        self.lock = read_lock(self.folder / LOCK)

    def __repr__(self) -> str:
        size = f"{self.lock.dataset.problems:,} × {self.settings.samples:,} samples"
        listed = describe(self.folder)
        score = "" if listed.score is None else f", {listed.score:.1%} passed"
        return f"<Run {self.folder}: {self.lock.name}, {size}, {listed.state}{score}>"

    @property
    def settings(self) -> Settings:
        return self.lock.settings

    @cached_property
    def run(self) -> Run:
        """The whole journal, added up as it stood when this was first asked for."""
        run = open_run(self.folder)
        for warning in run.warnings():
            _log.warning(warning)
        return run

    @cached_property
    def results(self) -> Results:
        return self.written_results if has_lost_journal(self.folder) else self.run.results()

    @cached_property
    def written_results(self) -> Results:
        """As results.json has them, which a run writes when it stops."""
        try:
            return msgspec.json.decode((self.folder / RESULTS).read_bytes(), type=Results)
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"cannot read {self.folder / RESULTS}: {error}") from None

    @cached_property
    def problems(self) -> Sequence[Problem]:
        return read_problems(self.folder)

    def samples(self, *, text: bool = False) -> Iterator[SampleRow]:
        """A row for each planned sample. `text` adds its last reply and that reply's reasoning."""
        if not has_lost_journal(self.folder):
            yield from sample_rows(self.run, text=text)
            return
        for problem in self.results.results:
            for row in problem_rows(self.folder, self.lock, problem):
                if text:
                    row["response"] = row["reasoning"] = None
                yield row

    def problem(self, task_id: str) -> Problem:
        for problem in self.problems:
            if problem.id == task_id:
                return problem
        ids = [problem.id for problem in self.problems[:2000]]
        near = difflib.get_close_matches(task_id[:100], ids) or ids[:5]
        raise InputError(f"{self.folder} has no problem {task_id!r:.80}; its ids include {', '.join(near)}")

    def problem_samples(self, task_id: str) -> list[Sample]:
        problem = self.problem(task_id)
        key = self._key(problem)
        return self._graded(problem, key, find_entries(self.folder, key), range(self.settings.samples))

    def problem_rows(self, task_id: str) -> tuple[ProblemResult, list[SampleRow]]:
        problem = self.problem(task_id)
        if has_lost_journal(self.folder):
            result = self.results.results[self.problems.index(problem)]
            return result, list(problem_rows(self.folder, self.lock, result))
        samples = self.problem_samples(task_id)
        result = problem_result(problem, samples, Grading.of(self.settings))
        return result, list(graded_rows(self.folder, self.lock, result, samples))

    def transcript(self, task_id: str, sample: int) -> Transcript:
        problem, last = self.problem(task_id), self.settings.samples - 1
        if not 0 <= sample <= last:
            raise InputError(f"{self.folder} has no sample {sample}; they are numbered from 0 to {last}")
        key = self._key(problem)
        entries = list(find_entries(self.folder, key, sample))
        (graded,) = self._graded(problem, key, iter(entries), [sample])
        records = [entry for entry in entries if isinstance(entry, SampleEntry)]
        steps = [*prompt_steps(self.lock.prompt, problem.text), *record_steps(records)]
        result = problem_result(problem, [graded], Grading.of(self.settings))
        (row,) = graded_rows(self.folder, self.lock, result, [graded])
        return Transcript(problem, graded, row, records, steps)

    def search(self, text: str) -> Iterator[Match]:
        """The first match in each sample, whatever its case, as the journal is read."""
        pattern = re.compile(re.escape(text), re.IGNORECASE)
        keys = problem_keys(self.problems, self.lock.fingerprint)
        ids = {key: problem.id for key, problem in zip(keys, self.problems, strict=True)}
        matched = set()
        for _, entry in JournalReader(self.folder):
            if not isinstance(entry, SampleEntry) or entry.key not in ids:
                continue
            for step in record_steps([entry]):
                if (entry.key, entry.sample) not in matched and (found := pattern.search(step.text)):
                    matched.add((entry.key, entry.sample))
                    before = step.text[max(0, found.start() - _AROUND_MATCH) : found.start()]
                    after = step.text[found.end() : found.end() + _AROUND_MATCH]
                    yield Match(ids[entry.key], entry.sample, step.kind, before, found[0], after)

    def _key(self, problem: Problem) -> str:
        # A key depends on no problem but those with the same text, and hashing them all takes seconds.
        copies = [other for other in self.problems if other.text == problem.text]
        return problem_keys(copies, self.lock.fingerprint)[copies.index(problem)]

    def _graded(
        self, problem: Problem, key: str, entries: Iterator[Entry], indices: Sequence[int]
    ) -> list[Sample]:
        ledger, grading = Ledger([key], self.settings.samples), Grading.of(self.settings)
        for entry in entries:
            ledger.apply(entry, 0)
        return [grade(i, ledger.standings[i], ledger.spend(i), problem.answers, grading) for i in indices]
