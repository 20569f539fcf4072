"""A stored run and a stored sweep. Each reads only as much as it is asked for, and neither writes."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Problem, Standing
from runner.core.results import ProblemResult, Results, results_json
from runner.runs.caveats.evidence import Evidence
from runner.runs.caveats.fates import Fates, decide_fates
from runner.runs.distinct import Distinct
from runner.runs.entries import Entry, SampleEntry, is_late, regraded
from runner.runs.folder import (
    PROBLEMS,
    RESULTS,
    Cell,
    is_claimed,
    is_sweep,
    night_folder,
    read_lock_and_problems,
    read_sweep,
)
from runner.runs.gate_file import CellVerdict, Gate, read_gate, worst
from runner.runs.identity import dataset_hash, problem_keys
from runner.runs.index import about_other_samples
from runner.runs.journal import JournalReader, ended_at_cap, has_lost_journal
from runner.runs.ledger import Ledger, check_size
from runner.runs.lock import LOCK, Lock, read_lock
from runner.runs.rows import SampleRow, sample_rows
from runner.runs.service import Measures, measure
from runner.runs.signature import signature_of
from runner.runs.totals import read_results, scores_of, totals_of
from runner.scoring.behaviour import Signature
from runner.scoring.rules import Grading, Sample, grade
from runner.scoring.scores import Scores, problem_result
from runner.scoring.selection import check_strategy

_STOPS = {
    "finished": "every sample was tried",
    "time_limit": "its time limit was reached",
    "interrupted": "it was interrupted",
    "cost_cap": "its cost cap was reached",
    "provider": "the provider stopped serving it",
    "sandbox": "the sandbox failed",
    "bad_input": "its settings or its key were refused",
    "crashed": "aimo-runner crashed",
    "killed": "its process was killed, or could not write to the folder",
}


class Stop(Struct, frozen=True):
    """Why work on a run last ended."""

    reason: str  # as the journal gives it, or "killed" where it gives none
    detail: str = ""

    @property
    def words(self) -> str:
        if self.reason in ("cost_cap", "host_fault", "finished") and self.detail:  # which says it all
            return self.detail
        return _STOPS.get(self.reason, self.reason) + (f": {self.detail}" if self.detail else "")


class Run:
    """A run, with every reply read by today's grader. Opening it reads only its lock."""

    def __init__(
        self,
        folder: Path,
        planned: tuple[Lock, Sequence[Problem]] | None = None,
        *,
        revise: Callable[[Entry], Entry | None] = regraded,
        judges_host: bool = True,
    ) -> None:
        """`planned` stands in for the folder's lock and problems. `revise` may change or drop each record.

        Without `judges_host`, no sample is failed for a fault of the host's that its reply shows.
        """
        self._judges_host, self._fates = judges_host, (0, Fates())
        self.folder, self.journal, self.revise = folder, JournalReader(folder), revise
        self.shown_as = str(folder)  # in its rows
        self._is_planned = planned is not None
        if planned:
            self.lock, self.problems = planned
        else:
            self.lock = read_lock(folder / LOCK)

    def __repr__(self) -> str:
        size = f"{self.lock.dataset.problems:,} × {self.settings.samples:,} samples"
        state = "incomplete"
        if self.is_complete and (totals := self.summary) and totals.complete:
            state = "complete" if totals.pass_rate is None else f"complete, {totals.pass_rate:.1%} passed"
        return f"<Run {self.shown_as}: {self.lock.name}, {size}, {state}>"

    # What its lock and its place say.

    @property
    def settings(self) -> Settings:
        return self.lock.settings

    @property
    def created(self) -> str:
        return self.lock.created

    @cached_property
    def grading(self) -> Grading:
        return Grading.of(self.settings)

    @property
    def runs(self) -> list["Run"]:
        return [self]

    @property
    def run_folders(self) -> list[Path]:
        return [self.folder]

    @cached_property
    def night(self) -> Path:
        """Its sweep's folder, or else its own."""
        return night_folder(self.folder)

    @cached_property
    def sweep(self) -> "Sweep | None":
        return Sweep(self.night) if is_sweep(self.night) else None

    @property
    def cell(self) -> Cell | None:
        """Its entry in its sweep's index."""
        return self.sweep.cells.get(self.folder.absolute().name) if self.sweep else None

    @cached_property
    def gate(self) -> Gate | None:
        """The gate's record. A cell has its sweep's, cut down to that cell."""
        if own := read_gate(self.folder):
            return own
        whole = self.sweep.gate if self.sweep else None
        cell = self.sweep.verdicts.get(self.folder.absolute().name) if self.sweep else None
        if not (whole and cell):
            return None
        return Gate(verdict=cell.verdict, fails=cell.fails, margin=whole.margin, cells=(cell,))

    @property
    def verdict(self) -> CellVerdict | None:
        return self.gate.cells[0] if self.gate else None

    # What its results.json says.

    @property
    def has_lost_journal(self) -> bool:
        return has_lost_journal(self.folder)

    @cached_property
    def summary(self) -> Results | None:
        """Its totals, from results.json unless another grader wrote that. None while it has no such file."""
        written = read_results(self.folder, whole=False)
        return (
            self.totals if written and not (self.lock.has_todays_grader or self.has_lost_journal) else written
        )

    @property
    def is_complete(self) -> bool:
        """Whether it stopped with every sample. The journal is asked only if results.json is damaged."""
        try:
            written = read_results(self.folder, whole=False)
        except InputError:
            return not self.has_lost_journal and self.totals.complete
        return bool(written and written.complete)

    @property
    def is_finished(self) -> bool:
        """Whether nothing is left to do: no sample, no batch that the cost cap denied, and no verdict."""
        if not self.is_complete or self.is_capped:
            return False
        return not (self.lock.gating and self.lock.gating.baseline) or self.gate is not None

    @property
    def is_capped(self) -> bool:
        """Whether the cost cap ended its sampling under `until`. Only the journal's last record is read."""
        return bool(self.lock.gating and self.lock.gating.until) and ended_at_cap(self.folder)

    # What its journal says.

    @cached_property
    def problems(self) -> Sequence[Problem]:
        self.lock, problems = read_lock_and_problems(self.folder)  # a solver may have added some since
        return problems

    @cached_property
    def distinct(self) -> Distinct:
        return Distinct.of(self.problems)

    @cached_property
    def evidence(self) -> Evidence:
        witness = self.ledger.witness
        return witness if isinstance(witness, Evidence) else Evidence(self.lock, self.problems)

    @cached_property
    def ledger(self) -> Ledger:
        """The journal, added up as it stood when this was first asked for."""
        problems, lock = self.problems, self.lock
        if not self._is_planned and dataset_hash(problems) != lock.dataset.sha256:
            raise InputError(f"{self.folder / PROBLEMS} does not match the dataset hash in {LOCK}")
        check_strategy(lock.settings.select)
        check_size(len(problems), lock.settings.samples)
        ledger = Ledger(
            problem_keys(problems, lock.fingerprint), lock.settings.samples, Evidence(lock, problems)
        )
        for offset, entry in self.journal:
            if revised := self.revise(entry):
                ledger.apply(revised, offset)
        return ledger

    def read(self) -> "Run":
        """Read the journal now, and raise InputError if that cannot be done."""
        _ = self.ledger
        return self

    def catch_up(self) -> None:
        """Add to the ledger what the journal has gained."""
        for offset, entry in self.read().journal.unread():
            if revised := self.revise(entry):
                self.ledger.apply(revised, offset)

    @property
    def fates(self) -> Fates:
        """What the host's faults do to the samples that the ledger has so far."""
        if self._judges_host and self._fates[0] != self.ledger.records:
            self._fates = self.ledger.records, decide_fates(self)
        return self._fates[1]

    @property
    def standings(self) -> Sequence[Standing]:
        """How each sample counts. The ledger's own standings are as the host gave them."""
        return self.fates.standings or self.ledger.standings

    def with_settings(self, problems: Sequence[Problem] | None = None, **changes: Any) -> "Run":
        """The same samples under other gold answers, grading or selection."""
        lock = structs.replace(self.read().lock, settings=structs.replace(self.settings, **changes))
        other = Run(self.folder, (lock, problems or self.problems), judges_host=self._judges_host)
        other.ledger, other.journal = self.ledger, copy.copy(self.journal)
        return other

    def graded(self, row: int) -> list[Sample]:
        """The samples of the problem in this row."""
        ledger, standings, grading = self.ledger, self.standings, self.grading
        golds = self.problems[row].answers
        return [
            grade(index, standings[slot], ledger.spend(slot), golds, grading)
            for index, slot in enumerate(ledger.slots(row))
        ]

    def sample_entries(
        self, *, discarded: bool = False, needed: Collection[tuple[int, int]] = ()
    ) -> Iterator[tuple[int, SampleEntry]]:
        """Each record about a sample, with its problem's row, streamed from disk.

        `discarded` takes in the attempts that were drawn again. If only some samples are `needed`, each a row
        and an index, the records of the rest may be left out.
        """
        ledger = self.ledger
        skips = about_other_samples((ledger.keys[row], index) for row, index in needed) if needed else None
        for offset, entry in JournalReader(self.folder, skips):
            if not isinstance(entry, SampleEntry) or (slot := ledger.slot(entry.key, entry.sample)) is None:
                continue
            if discarded or offset >= ledger.reopened_at.get(slot, 0):
                yield slot // ledger.samples, entry

    def samples(self, *, text: bool = False) -> Iterator[SampleRow]:
        """A row for each planned sample. `text` adds its last reply and that reply's reasoning."""
        return sample_rows(self, text=text)

    def problem_results(self) -> Iterator[ProblemResult]:
        for row, problem in enumerate(self.problems):
            yield problem_result(problem, self.graded(row), self.grading)

    @cached_property
    def scores(self) -> Scores:
        return scores_of(self)

    @cached_property
    def totals(self) -> Results:
        """The results without their list of problems. Computed once, so only for a run at rest."""
        return totals_of(self)

    @cached_property
    def results(self) -> Results:
        """As results.json would have them today, or as it has them if the journal is gone."""
        written = read_results(self.folder, whole=True) if self.has_lost_journal else None
        return written or structs.replace(self.totals, results=list(self.problem_results()))

    def results_json(self) -> Iterator[bytes]:
        return results_json(self.totals, self.problem_results())

    @cached_property
    def measures(self) -> Measures:
        return measure(self)

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self)

    @property
    def scored_by_vote(self) -> bool:
        """Whether `avg` is withheld however far the run gets, as under early stop."""
        return self.scores.bias is not None

    @property
    def ran_out_of_time(self) -> bool:
        """Whether a time limit skipped samples. That leaves the quick ones, which are more often right."""
        return any(map(is_late, self.standings))

    @property
    def stop(self) -> Stop | None:
        """None while it is under way, and where it has results but no record of a stop."""
        if stopped := self.ledger.stopped:
            return Stop(stopped.reason, stopped.detail)
        return None if is_claimed(self.folder) or (self.folder / RESULTS).exists() else Stop("killed")

    @property
    def is_short_of_aim(self) -> bool:
        """Whether it is complete only in that the cost cap ended its sampling under `until`."""
        return self.is_capped and self.totals.complete

    @property
    def lacks_entropy(self) -> bool:
        """Whether some answer came without log-probabilities."""
        ledger = self.ledger
        answered = (slot for slot, s in enumerate(ledger.standings) if s.reading.stated is not None)
        return any(ledger.spend(slot).entropy is None for slot in answered)

    def warnings(self) -> list[str]:
        if not (damaged := self.read().journal.damaged):
            return []
        lines = ", ".join(map(str, damaged[:10])) + (", ..." if damaged[10:] else "")
        return [f"{self.folder}: {len(damaged)} damaged journal line(s) were left out: line {lines}"]


class Sweep:
    """A sweep. Opening it reads only its index."""

    def __init__(self, folder: Path) -> None:
        index = read_sweep(folder)
        self.folder = folder
        self.created, self.cells = index.created, {cell.folder: cell for cell in index.cells}

    def adopt(self, run: Run) -> Run:
        """Have a cell share this object, so that the index and the gate's record are read once for all."""
        run.sweep = self
        return run

    def run(self, name: str) -> Run | None:
        """The cell in the folder of this name. None if it has not begun."""
        return self.adopt(Run(self.folder / name)) if (self.folder / name / LOCK).exists() else None

    @property
    def run_folders(self) -> list[Path]:
        """Its cells' folders, begun or not."""
        return [self.folder / name for name in self.cells]

    @cached_property
    def runs(self) -> list[Run]:
        """Its cells that have begun, in the order of its config."""
        return [run for name in self.cells if (run := self.run(name))]

    @cached_property
    def written_gate(self) -> Gate | None:
        return read_gate(self.folder)

    @cached_property
    def gate(self) -> Gate | None:
        """The gate's record, with the later verdict of each cell that has since been continued alone."""
        if not (gate := self.written_gate):
            return None
        later = {name: own.cells[0] for name in self.cells if (own := read_gate(self.folder / name))}
        cells = tuple(later[c.folder].in_place_of(c) if c.folder in later else c for c in gate.cells)
        if not later:
            return gate
        fails = any(cell.fails for cell in cells) or (gate.fails and bool(gate.missing))
        verdict = worst((cell.verdict for cell in cells), gate.missing)
        return structs.replace(gate, cells=cells, verdict=verdict, fails=fails)

    @cached_property
    def verdicts(self) -> dict[str, CellVerdict]:
        return {cell.folder: cell for cell in self.gate.cells} if self.gate else {}

    @property
    def unfinished(self) -> list[str]:
        """The folders of the cells that have something left to do."""
        return [name for name in self.cells if not self._is_finished(name)]

    def _is_finished(self, name: str) -> bool:
        try:
            return bool((run := self.run(name)) and run.is_finished)
        except InputError:
            return False
