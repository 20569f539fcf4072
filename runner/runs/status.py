"""How a run or a sweep stands: what `aimo ls`, `aimo show` and the viewer's progress say of it."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

import msgspec
from msgspec import Struct, structs

from runner.core.errors import InputError
from runner.core.records import Spend
from runner.core.results import Caveat, Results, Served
from runner.core.words import counted
from runner.runs.caveats.fates import CAUSES
from runner.runs.finder import folders_under, open_stored
from runner.runs.folder import LEADERBOARDS, has_problems, is_claimed, is_stored, is_sweep
from runner.runs.gate_file import CellVerdict, Gate, GateVerdict
from runner.runs.journal import last_stop
from runner.runs.run import Run, Stop, Sweep
from runner.runs.service import Service
from runner.runs.totals import read_results
from runner.scoring.metrics import known_sum
from runner.scoring.rules import grade

State = Literal["running", "complete", "incomplete", "unreadable"]
Follow = Callable[[Run], Run]  # gives the run with its ledger up to date

_OF_BEST_CELL = ("score", "avg", "avg_bounds", "truncated_share", "mean_output_tokens")
_NOT_ENDED = ("skipped", "failed", "pending")


class Status(Struct, frozen=True, kw_only=True):
    name: str  # the folder's
    path: str
    kind: Literal["run", "sweep", "cell"]
    created: str = ""
    label: str | None = None
    model: str | None = None
    dataset: str | None = None
    state: State = "unreadable"
    score: float | None = None  # the pass rate, once no sample is missing; a sweep has its best cell's
    avg: float | None = None
    avg_bounds: list[float] | None = None
    truncated_share: float | None = None
    mean_output_tokens: float | None = None
    served: Served = msgspec.field(default_factory=Served)
    verdict: GateVerdict | None = None
    cost: float | None = None
    caveats: list[Caveat] = []
    is_pruned: bool = False  # whether its replies were deleted, in every cell
    error: str | None = None  # why it is unreadable
    cells: tuple["Status", ...] = ()
    # An unfinished run has these only if its journal is read.
    planned: int = 0
    done: int = 0  # samples that are no longer pending
    outcomes: dict[str, int] = {}
    stopped: Stop | None = None  # a complete run has it only from `in_detail`
    gate: Gate | None = None
    service: Service | None = None  # only from `in_detail`

    @property
    def caveat_kinds(self) -> list[str]:
        return list(dict.fromkeys(caveat.kind for caveat in self.caveats))

    @property
    def was_killed(self) -> bool:
        stops = (one.stopped for one in self.cells or [self])
        return self.state == "incomplete" and any(stop and stop.reason == "killed" for stop in stops)

    @property
    def alarms(self) -> list[tuple["Status", CellVerdict]]:
        """The runs whose verdicts call for attention, with the worst verdict and the largest fall first."""
        cells = {cell.name: cell for cell in self.cells}
        verdicts = [own for own in self.gate.cells if own.is_news] if self.gate else []
        return [(cells.get(own.folder, self), own) for own in sorted(verdicts, key=lambda own: own.urgency)]


def status_at(folder: Path, follow: Follow | None = None) -> Status:
    """The status of a folder. Damage is reported in its `state`, so that it cannot hide the others."""
    try:
        return status_of(open_stored(folder), follow)
    except InputError as error:
        return Status(
            name=folder.name, path=str(folder), kind="sweep" if is_sweep(folder) else "run", error=str(error)
        )


def statuses_at(folder: Path) -> list[Status]:
    """Those of a run, of a sweep's cells, or of what another folder holds, newest first."""
    if is_stored(folder):
        named = status_at(folder)
        return list(named.cells) or [named]
    return sorted(map(status_at, folders_under(folder)), key=lambda status: status.created, reverse=True)


def status_of(stored: Run | Sweep, follow: Follow | None = None) -> Status:
    """How a run or a sweep stands. Without `follow`, an unfinished run's journal is left unread."""
    return _sweep(stored, follow) if isinstance(stored, Sweep) else _run(stored, follow)


def _run(run: Run, follow: Follow | None) -> Status:
    # In this order, since a run writes its results before it gives up its claim.
    claimed, totals = is_claimed(run.folder), run.summary
    is_complete = bool(totals and totals.complete) and not run.is_capped
    status = Status(
        name=run.folder.name,
        path=str(run.folder),
        kind="run",
        created=run.created,
        label=run.lock.name,
        model=run.settings.model,
        dataset=run.lock.dataset.source,
        state=_state(running=claimed and not totals, complete=is_complete),
        verdict=run.verdict.verdict if run.verdict else None,
        gate=run.gate,
        is_pruned=run.has_lost_journal,
    )
    if status.state == "incomplete" and not is_claimed(run.night):
        status = structs.replace(status, stopped=_brief_stop(run, has_results=bool(totals)))
    if totals:
        score, avg = (totals.pass_rate, totals.metrics.get("avg")) if totals.complete else (None, None)
        status = _with_totals(structs.replace(status, score=score, avg=avg), totals)
        return _counted(status, totals.outcomes, totals.total_cost)
    if follow and has_problems(run.folder):
        run = follow(run)
        return _counted(status, _outcomes(run), run.ledger.known_cost)
    return status


def _brief_stop(run: Run, *, has_results: bool) -> Stop | None:
    """Why an incomplete run stopped, without reading its journal whole."""
    stopped = last_stop(run.folder)
    if not has_results and not stopped:
        return Stop("killed") if has_problems(run.folder) else None
    if stopped and (stopped.detail or stopped.reason != "finished"):
        return Stop(stopped.reason, stopped.detail)
    results = read_results(run.folder, whole=True)
    samples = (sample for problem in (results.results if results else ()) for sample in problem.samples)
    if not (errors := Counter(sample.error for sample in samples if sample.error)):
        return None
    error, count = errors.most_common(1)[0]
    return Stop("finished", f"{counted(count, 'sample')} failed: {error}")


def _with_totals(status: Status, totals: Results) -> Status:
    totals = with_lengths(totals)
    return structs.replace(
        status,
        avg_bounds=totals.avg_bounds if totals.bounds else None,
        truncated_share=totals.truncated_share,
        mean_output_tokens=totals.mean_output_tokens,
        served=totals.served,
        caveats=totals.caveats,
    )


def ended_samples(totals: Results) -> int:
    return sum(count for outcome, count in totals.outcomes.items() if outcome not in _NOT_ENDED)


def with_lengths(totals: Results) -> Results:
    """The results, with the share truncated and the mean length worked out if an older file lacks them."""
    if totals.truncated_share is not None or not (ended := ended_samples(totals)):
        return totals
    samples = (s for problem in totals.results for s in problem.samples if s.outcome not in _NOT_ENDED)
    lengths = [sample.output_tokens for sample in samples if sample.output_tokens is not None]
    return structs.replace(
        totals,
        truncated_share=totals.outcomes.get("truncated", 0) / ended,
        mean_output_tokens=fmean(lengths) if any(lengths) else None,
    )


def other_failures(run: Run) -> Counter[str]:
    """Its failed samples by error, but for those that a caveat accounts for."""
    told = {CAUSES.get(caveat.kind) for caveat in run.totals.caveats}
    errors = (standing.note or "" for standing in run.standings if standing.state == "failed")
    return Counter(error for error in errors if error not in told)


def is_under_way(run: Run) -> bool:
    """Whether a live process has it or its sweep, and has yet to end it."""
    return not run.ledger.stopped and (is_claimed(run.folder) or is_claimed(run.night))


def unfinished(run: Run) -> list[Caveat]:
    """Why a run has fewer samples than were asked for, if it has and its own caveats do not say."""
    stop = run.stop
    if run.is_short_of_aim and stop:
        lacking = len(run.problems) * (run.lock.most_samples - run.settings.samples)
        return [Caveat("unfinished", lacking, stop.detail)]
    if run.totals.complete:
        return []
    errors = other_failures(run)
    if not (errors or any(s.state == "pending" or s.check_due for s in run.standings)):
        return []
    why = (stop.detail or next(iter(errors), stop.words)) if stop else next(iter(errors), "it is under way")
    dead = "unfinished" if run.ledger.totals.replies else "dead, no request was answered"
    return [Caveat("unfinished", sum(s.is_open or s.check_due for s in run.standings), f"{dead}: {why}")]


def _state(*, running: bool, complete: bool) -> State:
    if running:
        return "running"
    return "complete" if complete else "incomplete"


def _counted(status: Status, outcomes: dict[str, int], cost: float | None) -> Status:
    planned = sum(outcomes.values())
    done = planned - outcomes.get("pending", 0)
    return structs.replace(status, planned=planned, done=done, outcomes=outcomes, cost=cost)


def _outcomes(run: Run) -> dict[str, int]:
    """The samples by outcome. Equal standings are graded once, which is far quicker than scoring the run."""
    ledger, spend = run.ledger, Spend()
    outcomes: Counter[str] = Counter()
    for row, problem in enumerate(run.problems):
        slots = ledger.slots(row)
        for standing, count in Counter(run.standings[slots.start : slots.stop]).items():
            outcomes[grade(0, standing, spend, problem.answers, run.grading).outcome] += count
    return dict(outcomes)


def _sweep(sweep: Sweep, follow: Follow | None) -> Status:
    claimed = is_claimed(sweep.folder)
    cells = [_cell(sweep, name, follow) for name in sweep.cells]
    states = {cell.state for cell in cells}
    status = Status(
        name=sweep.folder.name,
        path=str(sweep.folder),
        kind="sweep",
        created=sweep.created,
        state=_state(running=claimed or "running" in states, complete=states == {"complete"}),
        verdict=sweep.gate.verdict if sweep.gate else None,
        gate=sweep.gate,
        is_pruned=bool(cells) and all(cell.is_pruned for cell in cells),
    )
    return _with_cells(status, cells)


def _with_cells(sweep: Status, cells: Sequence[Status]) -> Status:
    scored = [cell for cell in cells if cell.score is not None]
    # As on the leaderboard, accuracy decides unless some cell has only its selected answers.
    by_vote = any(cell.avg is None for cell in scored)
    best = max(
        scored or cells,
        key=lambda cell: (cell.score if by_vote else 0, cell.avg or 0, cell.score or 0),
        default=sweep,
    )
    caveats = [caveat for cell in cells for caveat in cell.caveats]
    figures = {name: getattr(best, name) for name in _OF_BEST_CELL}
    sweep = structs.replace(sweep, **figures, caveats=caveats, cells=tuple(cells))
    outcomes = sum((Counter(cell.outcomes) for cell in cells), Counter())
    return _counted(sweep, dict(outcomes), known_sum(cell.cost for cell in cells))


def _cell(sweep: Sweep, name: str, follow: Follow | None) -> Status:
    status = Status(name=name, path=str(sweep.folder / name), kind="cell", state="incomplete")
    try:
        status = _run(run, follow) if (run := sweep.run(name)) else status
    except InputError as error:
        status = structs.replace(status, state="unreadable", error=str(error))
    cell = sweep.cells[name]
    return structs.replace(status, kind="cell", created=sweep.created, label=cell.label, dataset=cell.dataset)


class Follower:
    """Unfinished runs, kept up to date by what their journals gain. It is for one thread at a time."""

    def __init__(self) -> None:
        self.runs: dict[Path, Run] = {}

    def __call__(self, run: Run) -> Run:
        known = self.runs.get(run.folder)
        if known and (known.lock, known.journal.path) == (run.lock, run.journal.path):
            known.catch_up()
            return known
        self.runs[run.folder] = run.read()
        return run

    def forget_stopped(self) -> None:
        self.runs = {folder: run for folder, run in self.runs.items() if is_claimed(folder)}


def in_detail(stored: Run | Sweep, *, reads_journal: bool = True) -> Status:
    """The status with the service figures and the reason for stopping.

    Of a sweep, only the journals of unfinished cells are read.
    """
    follower = Follower()
    status = status_of(stored, follower)
    if isinstance(stored, Run):
        return _with_journal(status, stored) if reads_journal else structs.replace(status, service=Service())
    services, cells = _published_services(stored.folder), []
    for cell in status.cells:
        if cell.state == "complete" or not cell.planned:
            cells.append(structs.replace(cell, service=services.get(cell.name)))
        else:
            cells.append(_with_journal(cell, follower.runs.get(Path(cell.path)) or Run(Path(cell.path))))
    return _with_cells(status, cells)


def _with_journal(status: Status, run: Run) -> Status:
    stop = None if status.state == "running" else run.stop
    return structs.replace(_with_totals(status, run.totals), stopped=stop, service=run.measures.service)


class _PublishedCell(Struct):
    cell: str
    service: Service | None = None


class _Published(Struct):
    cells: list[_PublishedCell]


def _published_services(folder: Path) -> dict[str, Service | None]:
    path = folder / LEADERBOARDS[0]
    try:
        return {
            one.cell: one.service for one in msgspec.json.decode(path.read_bytes(), type=_Published).cells
        }
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
