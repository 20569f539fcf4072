"""A cell's nights: their counts, kept in one small file that outlives the run folders."""

import fcntl
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from runner.core.errors import InputError
from runner.core.files import storage_errors, write_file
from runner.core.lazy import np
from runner.gate.drift import find_drift
from runner.gate.looks import are_counts
from runner.runs.caveats.echoes import marks_of
from runner.runs.distinct import count
from runner.runs.folder import HISTORY
from runner.runs.formats import FORMAT, read_stored
from runner.runs.guard import own
from runner.runs.run import Run
from runner.runs.series import Identity
from runner.scoring.paired import Counts, Gap, Rule

POOLED_NIGHTS = 14


class Night(Struct, frozen=True, omit_defaults=True):
    run_id: str
    name: str  # of its folder
    created: str
    right: tuple[int, ...] = ()  # both empty if the night showed a regression, but cannot be pooled
    taken: tuple[int, ...] = ()
    regressed: bool = False
    deep: bool = False  # whether it took more samples, to build the reference
    output_tokens: float | None = None  # for one sample of every problem, as is the cost
    cost: float | None = None
    marks: dict[str, int] = {}  # of its replies, as in a reference; only the last two nights keep them

    @classmethod
    def of(cls, run: Run) -> "Night":
        """A run's night. It has counts only if the run's samples are a fair draw."""
        night = cls(run.lock.run_id, run.night.name, run.lock.created)
        if not (run.totals.complete and run.distinct.keys) or run.ran_out_of_time:
            return night
        counts = count(run, by_vote=run.grading.stops_early)
        rounds, cost = run.settings.samples, run.ledger.known_cost
        return structs.replace(
            night,
            deep=bool(run.lock.gating and run.lock.gating.deep),
            right=tuple(counts.right.tolist()),
            taken=tuple(counts.taken.tolist()),
            output_tokens=run.ledger.totals.output_tokens / rounds or None,
            cost=None if cost is None else (cost - run.ledger.cost_ahead) / rounds,
            marks=marks_of(run),
        )

    @property
    def counts(self) -> Counts:
        return Counts(np.array(self.right), np.array(self.taken))


class History(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    identity: Identity
    problems: tuple[str, ...]  # their keys, in the order of each night's counts
    started: str = ""  # when the night that was last accepted began
    nights: tuple[Night, ...] = ()  # in the order in which they were judged

    @property
    def pooled(self) -> list[Night]:
        """The first nights that were no regression. A reference that rolled on would follow a slide down.

        They are counted from the last deep night, so that a reference is never frozen while it is thin.
        """
        sound = [night for night in self.nights if not night.regressed]
        return sound[: POOLED_NIGHTS + max((i for i, night in enumerate(sound) if night.deep), default=0)]

    @property
    def reference(self) -> Counts | None:
        nights = self.pooled
        if not nights:
            return None
        return Counts(np.sum([n.right for n in nights], axis=0), np.sum([n.taken for n in nights], axis=0))

    @property
    def nights_running(self) -> int:
        """How many of the last nights were regressions."""
        return next(
            (i for i, night in enumerate(reversed(self.nights)) if not night.regressed), len(self.nights)
        )

    def before(self, run_id: str) -> "History":
        ids = [night.run_id for night in self.nights]
        return structs.replace(self, nights=self.nights[: ids.index(run_id)]) if run_id in ids else self

    def with_night(self, night: Night) -> "History":
        """The history with this night, counted once. One that a later night has leant on stays as it was."""
        earlier = self.before(night.run_id).nights
        if night.created <= self.started or len(earlier) < len(self.nights) - 1:
            return self
        return structs.replace(
            self, nights=(*(structs.replace(n, marks={}) for n in earlier[:-1]), *earlier[-1:], night)
        )

    def with_judged(self, nights: Iterable[Night], rule: Rule) -> "History":
        """The history with these nights, each judged first, so that no regression among them is pooled."""
        history = self
        for night in nights:
            reference = history.reference
            fell = reference is not None and rule.verdict(Gap(reference, night.counts)) == "regression"
            history = history.with_night(structs.replace(night, regressed=fell))
        return history

    def accepting(self, night: Night, rule: Rule) -> "History":
        later = [n for n in self.nights if n.created > night.created and n.right]
        return structs.replace(self, started=night.created, nights=(night,)).with_judged(later, rule)

    def drift(self) -> tuple[Night, Gap] | None:
        nights = [night for night in self.nights if night.right]
        found = find_drift([n.counts for n in nights], [n.regressed for n in nights]) if nights else None
        return (nights[found[0]], found[1]) if found else None


class Histories:
    """The histories of the runs and sweeps directly under one folder, by file name."""

    def __init__(self, parent: Path) -> None:
        self.folder = parent / HISTORY

    def read(self, name: str) -> History | None:
        if not (path := self.folder / name).exists():
            return None
        try:
            history = read_stored(path, History)
            if any(len(n.right) != len(n.taken) or not _fits(n, history.problems) for n in history.nights):
                raise InputError(f"{path} is damaged: a night's counts do not fit its problems")
        except InputError as error:
            raise InputError(
                f"{error}. Without that file, the history is built again from the runs"
            ) from None
        return history

    def read_all(self) -> dict[str, History]:
        found = {path.name: self.read(path.name) for path in sorted(self.folder.glob("*.json"))}
        return {name: history for name, history in found.items() if history}

    def write(self, name: str, history: History) -> None:
        write_file(own(self.folder / name), [msgspec.json.encode(history), b"\n"])

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other processes waiting between a read and the write that follows from it."""
        with storage_errors(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            file = own(self.folder / ".claim").open("a")
        with file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _fits(night: Night, problems: Sequence[str]) -> bool:
    if not night.right:
        return night.regressed
    return len(night.right) == len(problems) and are_counts(zip(night.right, night.taken, strict=True))
