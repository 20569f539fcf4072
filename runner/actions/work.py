"""A run or a sweep from end to end: its baselines, its samples, its verdict, and who is told of it."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio.to_thread
from msgspec import structs

from runner.actions.engine import Ended, Engine
from runner.config.settings import Settings
from runner.core.errors import InputError, StorageError
from runner.core.files import storage_errors, write_file
from runner.core.words import counted
from runner.gate.baselines import Baselines, gated
from runner.gate.night import REBUILT, judge_night
from runner.gate.notices import junit, post, webhook_address
from runner.gate.second_verdict import refuse_second_verdict
from runner.gate.until import shortfalls, stopping_together
from runner.gate.verdicts import concluded
from runner.planning.continuation import is_old
from runner.planning.outputs import write_outputs
from runner.planning.plan import Plan
from runner.planning.sweep_plan import SweepPlan, plan_sweep
from runner.runs.folder import GATE, LEADERBOARDS, REPORT, SWEEP, UNTOLD, claim
from runner.runs.gate_file import Gate
from runner.runs.guard import own
from runner.runs.lock import FAILING, write_json
from runner.runs.run import Run, Sweep
from runner.traffic.budget import Budget

if TYPE_CHECKING:
    from runner.comparison.board import Board

Notify = Callable[[str], None]
Drive = Callable[[Engine], Awaitable[list[Ended]]]

MOST_CELL_REPORTS = 50


@dataclass(frozen=True)
class Work:
    """A run or a sweep that is ready to begin. Nothing has been written or spent."""

    folder: Path
    settings: Settings  # for those that hold for a whole sweep
    plans: Sequence[Plan]
    baselines: Baselines
    warnings: Sequence[str]
    sweep: SweepPlan | None = None

    @property
    def datasets(self) -> list[str]:
        """The name of each plan's dataset."""
        if self.sweep:
            return [cell.dataset for cell in self.sweep.index.cells]
        return [plan.lock.dataset.source for plan in self.plans]


@dataclass
class WorkResult:
    """How a run or a sweep ended, and what was made of it."""

    work: Work
    ended: Sequence[Ended]  # empty if it was interrupted before any run began
    interrupted: bool
    gate: Gate | None = None  # None if it was not gated, or was interrupted
    board: "Board | None" = None  # of a sweep that could be stored
    page: Path | None = None  # report.html, if it was written
    unwritten: list[str] = field(default_factory=list)  # why files that follow from the runs are missing

    @property
    def stored(self) -> bool:
        return bool(self.ended) and all(end.stored for end in self.ended)

    @property
    def complete(self) -> bool:
        return bool(self.ended) and all(end.complete and not end.halt for end in self.ended)


def prepare_run(plan: Plan, *, both_ways: bool = False) -> Work:
    """The work of one run. With `both_ways`, sampling until a verdict goes on while a rise is undecided."""
    if plan.settings.until == "ranked":
        raise InputError(
            "until = ranked compares the models of a sweep; use `aimo sweep`, or until = precise"
        )
    return _prepared(plan.folder, plan.settings, [plan], None, both_ways)


def prepare_sweep(config: Path, flags: Mapping[str, Any]) -> Work:
    sweep = plan_sweep(config, flags)
    if sweep.settings.until == "ranked" and len(stopping_together(sweep.plans)) == len(sweep.plans):
        raise InputError(f"until = ranked needs two cells on the same problems, and {config} has none")
    return _prepared(sweep.folder, sweep.settings, sweep.plans, sweep)


def _prepared(
    folder: Path, settings: Settings, plans: Sequence[Plan], sweep: SweepPlan | None, both_ways: bool = False
) -> Work:
    if settings.baseline:
        refuse_second_verdict(folder, plans)
    plans, baselines = gated(plans, folder, both_ways=both_ways)
    warnings = [*(sweep.warnings if sweep else ()), *(warning for plan in plans for warning in plan.warnings)]
    if baselines.name and (new := sum(not (p.lock.gating and p.lock.gating.reference) for p in plans)):
        which = f"{new:,} of {counted(len(plans), 'cell')}" if sweep else "this config"
        warnings.append(f"not gated yet, for want of an earlier complete run: {which}")
    for plan, baseline in zip(plans, baselines.cells, strict=True):
        if baseline.lineage and baseline.lineage.is_rebuilt:
            warnings.append(f"{plan.lock.name}: {REBUILT}")
    if baselines.name and (old := [plan.lock.created for plan in plans if is_old(plan.lock)]):
        warnings.append(
            f"{folder} began on {min(old)[:10]}, and its verdict rests on the samples taken then. "
            "To gate the model as it is today, use a new folder"
        )
    if not settings.baseline and (idle := [name for name in FAILING if name in settings.given()]):
        warnings.append(f"nothing is gated without a baseline, so {' and '.join(idle)} can have no effect")
    if settings.notify:
        try:
            webhook_address(settings.notify, plans[0].env)
        except ValueError as error:
            warnings.append(f"notify: {error}, so nobody will be told")
    return Work(folder, settings, plans, baselines, list(dict.fromkeys(warnings)), sweep)


async def carry_out(
    work: Work,
    notify: Notify,
    *,
    drive: Drive = Engine.run,
    on_begin: Callable[[], None] = lambda: None,
    budget: Budget | None = None,
    page: bool = True,
) -> WorkResult:
    """Sample, judge and write a run or a sweep. Every command and the library come through here.

    `drive` runs the engine, and may watch or interrupt it. `budget` is for a cap that outlasts this work.
    """
    with ExitStack() as held:

        def begin() -> None:
            if work.sweep:
                held.enter_context(claim(work.folder))
                _begin_sweep(work, work.sweep)
            on_begin()

        engine = Engine(work.plans, notify, on_begin=begin, budget=budget)
        result = WorkResult(work, await drive(engine), engine.interrupted)
        if result.ended:
            # The verdict is told before the pages are written, which may fail or take long.
            await anyio.to_thread.run_sync(_conclude, result, notify)
            if result.gate and work.settings.notify:
                await _post(result.gate, work, notify)
        if result.stored:
            await anyio.to_thread.run_sync(_write, result, page)
        if result.gate and result.stored and not result.unwritten:
            with _noting(result), storage_errors(work.folder):
                (work.folder / UNTOLD).unlink(missing_ok=True)
    return result


def _begin_sweep(work: Work, sweep: SweepPlan) -> None:
    if any(plan.outdates_verdict for plan in work.plans):
        with storage_errors(work.folder):
            own(work.folder / GATE).unlink(missing_ok=True)
    write_json(work.folder / SWEEP, sweep.index)


def _conclude(result: WorkResult, notify: Notify) -> None:
    work, settings = result.work, result.work.settings
    if (settings.baseline or settings.junit or settings.notify) and (
        result.complete or not result.interrupted
    ):
        _judge(result)
    for group in stopping_together(work.plans) if settings.until and result.complete else ():
        for shortfall in shortfalls([result.ended[row].run for row in group]):
            notify(f"warning: {shortfall}")


def _judge(result: WorkResult) -> None:
    work = result.work
    judged = judge_night([end.run for end in result.ended], work.baselines.cells, result.unwritten.append)
    cells = [
        verdict
        if end.stored or verdict.verdict == "regression"
        else structs.replace(verdict, verdict="incomplete", reason=str(end.halt))
        for verdict, end in zip(judged, result.ended, strict=True)
    ]
    if work.sweep:
        cells = [
            structs.replace(verdict, label=cell.label, dataset=cell.dataset, folder=cell.folder)
            for verdict, cell in zip(cells, work.sweep.index.cells, strict=True)
        ]
    result.gate = concluded(cells, work.settings, work.baselines.missing)
    if result.stored:
        with _noting(result):
            write_file(own(work.folder / UNTOLD), [])
            write_json(own(work.folder / GATE), result.gate)
    if work.settings.junit:
        with _noting(result):
            write_file(Path(work.settings.junit), [junit(result.gate, work.folder.name)])


def _write(result: WorkResult, page: bool) -> None:
    """Write the files that follow from the runs. Each is tried, whatever became of the others."""
    work, runs = result.work, [end.run for end in result.ended]
    if work.sweep:
        with _noting(result):
            _write_leaderboards(result, list(map(Sweep(work.folder).adopt, runs)))
    else:
        with _noting(result):
            write_outputs(runs[0], work.settings)
    if not page:
        return
    from runner.reports.html import write_report

    for run in runs if work.sweep and len(runs) <= MOST_CELL_REPORTS else ():
        with _noting(result):
            write_report([run], own(run.folder / REPORT))
    with _noting(result):
        write_report(runs, own(work.folder / REPORT), keep_order=work.settings.keep_order)
        result.page = work.folder / REPORT


@contextmanager
def _noting(result: WorkResult) -> Iterator[None]:
    try:
        yield
    except (StorageError, InputError) as error:
        result.unwritten.append(str(error))


def _write_leaderboards(result: WorkResult, runs: Sequence[Run]) -> None:
    from runner.comparison.board import make_board
    from runner.reports.leaderboard import board_file

    work = result.work
    board = result.board = make_board(runs, keep_order=work.settings.keep_order)
    for path in (work.folder / name for name in LEADERBOARDS):
        with _noting(result):
            write_file(own(path), [board_file(board, path)])
    if output := work.settings.output:
        write_file(Path(output), [board_file(board, Path(output))])


async def _post(gate: Gate, work: Work, notify: Notify) -> None:
    env = work.plans[0].env
    try:
        address = webhook_address(str(work.settings.notify), env)
    except ValueError:  # said before the run began
        return
    if failure := await post(gate, work.folder.name, address, env):
        notify(f"warning: notify: the webhook was not told ({failure})")
