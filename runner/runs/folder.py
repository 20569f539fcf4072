"""The files of a run folder or a sweep folder, and the claim that keeps a second process out."""

import fcntl
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from runner.core.errors import InputError
from runner.core.files import new_file, storage_errors, write_file
from runner.core.records import Answer, Problem
from runner.runs.formats import FORMAT, read_stored
from runner.runs.identity import digest
from runner.runs.index import INDEX
from runner.runs.journal import JOURNAL, PACKED_JOURNAL
from runner.runs.journal import RESULTS as RESULTS
from runner.runs.lock import LOCK, Lock, check_name, read_lock, write_json

PROBLEMS = "problems.jsonl"
REPORT = "report.html"
SWEEP = "sweep.json"
GATE = "gate.json"
UNTOLD = ".untold"  # beside a gate.json until the command that wrote it has done all that follows
ACCEPTED = "accepted.json"
DIFFERENCES = "differences.csv"
LEADERBOARDS = ("leaderboard.json", "leaderboard.csv", "leaderboard.md")
RUN_FILES = (LOCK, PROBLEMS, JOURNAL, PACKED_JOURNAL, INDEX, RESULTS, REPORT, GATE, ACCEPTED)
SWEEP_FILES = (SWEEP, *LEADERBOARDS, REPORT, GATE)
HISTORY = ".history"
RUNS = Path("runs")
_CLAIM, _WORKING = ".claim", ".working"
CLAIM_FILES = (_CLAIM, _WORKING, f"{_WORKING}.part")
_STAGED = ".problems-"


class Cell(Struct, frozen=True):
    folder: str  # inside the sweep's; the same from night to night
    label: str
    dataset: str
    matrix: dict[str, Any]


def short_value(value: object) -> str:
    """A value of the matrix, as a cell's label gives it."""
    text = "+".join(map(str, value)) or "none" if isinstance(value, tuple | list) else str(value)
    return text if len(text) <= 30 and not isinstance(value, dict) else f"#{digest(value)[:6]}"


class SweepIndex(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    created: str
    cells: tuple[Cell, ...]

    def __post_init__(self) -> None:
        for cell in self.cells:
            check_name(cell.folder, "a cell's folder")


class _StoredProblem(Struct):
    id: str
    problem: str
    answer: Answer | tuple[Answer, ...] | None

    def as_problem(self) -> Problem:
        return Problem(
            self.id, self.problem, (self.answer,) if isinstance(self.answer, Answer) else self.answer or ()
        )


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def new_folder() -> Path:
    return RUNS / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP).is_file()


def night_folder(folder: Path) -> Path:
    """The run's own folder, or that of the sweep which it is a cell of."""
    folder = Path(os.path.abspath(folder))
    return folder.parent if is_sweep(folder.parent) else folder


def read_sweep(folder: Path) -> SweepIndex:
    return read_stored(folder / SWEEP, SweepIndex)


def is_stored(folder: Path) -> bool:
    """Whether it looks like a run or a sweep. A folder that may not be entered does not."""
    return os.path.isfile(folder / SWEEP) or os.path.isfile(folder / LOCK)


def write_lock_and_problems(folder: Path, lock: Lock, lines: Iterable[bytes]) -> None:
    """Write both so that they agree at every moment, for a reader and after a kill.

    The problems wait under a name that follows from their lock, where readers look first.
    """
    staged = _staged(folder, lock)
    if staged.is_symlink():
        staged.unlink()
    write_file(staged, lines)
    write_json(folder / LOCK, lock)
    with storage_errors(folder / PROBLEMS):
        staged.replace(folder / PROBLEMS)
        for left_by_a_kill in folder.glob(_STAGED + "[0-9a-f]" * 16):
            left_by_a_kill.unlink()


def _staged(folder: Path, lock: Lock) -> Path:
    return folder / f"{_STAGED}{digest(lock.dataset.sha256)[:16]}"


def has_problems(folder: Path) -> bool:
    """False for a cell that has not begun, and for a lock that was sent alone."""
    is_staged = (folder / LOCK).is_file() and _staged(folder, read_lock(folder / LOCK)).exists()
    return is_staged or (folder / PROBLEMS).exists()


def read_lock_and_problems(folder: Path) -> tuple[Lock, Sequence[Problem]]:
    """The lock and the problems as they were at one moment, though a solver may be adding to them."""
    path, decoder = folder / PROBLEMS, msgspec.json.Decoder(_StoredProblem)
    while True:
        lock = read_lock(folder / LOCK)
        try:
            with _open_problems(folder, lock) as file:
                if read_lock(folder / LOCK).dataset != lock.dataset:
                    continue
                problems = [row.as_problem() for row in map(decoder.decode, filter(bytes.strip, file))]
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"cannot read {path}: {error}") from None
        if not problems:
            raise InputError(f"{path} is empty")
        return lock, problems


def _open_problems(folder: Path, lock: Lock) -> BinaryIO:
    try:
        return _staged(folder, lock).open("rb")
    except FileNotFoundError:
        return (folder / PROBLEMS).open("rb")


def read_problems(folder: Path) -> Sequence[Problem]:
    return read_lock_and_problems(folder)[1]


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder for this process. The kernel ends the claim with it, so a kill leaves none behind."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / _CLAIM, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        raise InputError(f"run_dir: cannot write to {folder}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder} is in use by another aimo process; wait for it, or stop it") from None
        with _shown_as_working(folder):
            yield
    finally:
        os.close(descriptor)


@contextmanager
def _shown_as_working(folder: Path) -> Iterator[None]:
    """Hold a second lock for onlookers, since a lock can be tested only by taking it.

    It is locked before it has the name that they look for, so they are never in its way.
    """
    sign, draft = folder / _WORKING, folder / f"{_WORKING}.part"
    with ExitStack() as held:
        with storage_errors(sign):
            fcntl.flock(held.enter_context(new_file(draft)), fcntl.LOCK_EX)
            draft.replace(sign)
        try:
            yield
        finally:
            with suppress(OSError):
                sign.unlink()


def is_claimed(folder: Path) -> bool:
    """Whether a live process holds the folder's claim. The claim itself is not touched."""
    try:
        with (folder / _WORKING).open("rb") as sign:
            fcntl.flock(sign, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
