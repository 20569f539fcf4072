"""Following a run or a sweep from outside the process that works on it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from runner.core.records import Spend
from runner.runs.folder import (
    has_problems,
    is_claimed,
    is_sweep,
    read_lock_and_problems,
    read_sweep,
    run_folder,
)
from runner.runs.journal import JournalReader
from runner.runs.lock import LOCK, read_lock
from runner.runs.run import Run, replay_journal
from runner.runs.status import State, known_sum, state_and_headline, sweep_state
from runner.scoring.rules import grade


class Progress(Struct, frozen=True, kw_only=True):
    name: str  # the folder's
    state: State
    planned: int = 0  # 0 for a cell that has not begun
    done: int = 0  # samples that are no longer pending
    outcomes: dict[str, int] = {}
    cost: float | None = None
    cells: tuple["Progress", ...] = ()  # a sweep's, in the order of its index

    @classmethod
    def of_sweep(cls, name: str, state: State, cells: Sequence["Progress"]) -> "Progress":
        return cls(
            name=name,
            state=state,
            planned=sum(cell.planned for cell in cells),
            done=sum(cell.done for cell in cells),
            outcomes=dict(sum((Counter(cell.outcomes) for cell in cells), Counter())),
            cost=known_sum(cell.cost for cell in cells),
            cells=tuple(cells),
        )


class Watcher:
    """Each call reads only what the journals have gained since the last. It is for one thread at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder if is_sweep(folder) else run_folder(folder)
        self._followed: dict[Path, tuple[Run, JournalReader]] = {}

    def progress(self) -> Progress:
        folder = self._folder
        if not is_sweep(folder):
            return self._run_progress(folder)
        claimed = is_claimed(folder)
        cells = [self._run_progress(folder / cell.folder) for cell in read_sweep(folder).cells]
        return Progress.of_sweep(folder.name, sweep_state(claimed, [cell.state for cell in cells]), cells)

    def _run_progress(self, folder: Path) -> Progress:
        state, headline = state_and_headline(folder)
        if headline:
            self._followed.pop(folder, None)
            return _progress(folder, state, headline.outcomes, headline.total_cost)
        if has_problems(folder):
            return ledger_progress(self._caught_up(folder), state)
        return Progress(name=folder.name, state=state)

    def _caught_up(self, folder: Path) -> Run:
        lock, journal = read_lock(folder / LOCK), JournalReader(folder)
        if folder in self._followed:
            run, followed = self._followed[folder]
            if (run.lock, followed.path) == (lock, journal.path):
                for offset, entry in followed.unread():
                    run.ledger.apply(entry, offset)
                return run
        run = replay_journal(journal, *read_lock_and_problems(folder))
        self._followed[folder] = run, journal
        return run


def ledger_progress(run: Run, state: State) -> Progress:
    """Equal standings are graded once, which is many times quicker than scoring the run."""
    ledger, spend = run.ledger, Spend()
    outcomes: Counter[str] = Counter()
    for row, problem in enumerate(run.problems):
        slots = ledger.slots(row)
        for standing, count in Counter(ledger.standings[slots.start : slots.stop]).items():
            outcomes[grade(0, standing, spend, problem.answers, run.grading).outcome] += count
    return _progress(run.folder, state, dict(outcomes), ledger.known_cost)


def _progress(folder: Path, state: State, outcomes: dict[str, int], cost: float | None) -> Progress:
    planned = sum(outcomes.values())
    done = planned - outcomes.get("pending", 0)
    return Progress(name=folder.name, state=state, planned=planned, done=done, outcomes=outcomes, cost=cost)
