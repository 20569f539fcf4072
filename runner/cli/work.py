"""Carrying out a run or a sweep as a command does: with progress, signals and an exit status."""

import gc
import importlib
import shlex
import signal
import sys
from functools import partial
from pathlib import Path

import anyio

from runner.actions.engine import Ended, Engine, plain_errors
from runner.actions.progress import run_with_progress
from runner.actions.work import Work, WorkResult, carry_out
from runner.cli.console import Exit, note, show
from runner.gate.notices import gate_text
from runner.runs.gate_file import CellVerdict

_YOUNG_OBJECTS = 50_000  # fewer than at start-up, since requests do leave garbage
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_work(work: Work, greeting: str) -> WorkResult:
    if any(plan.source.endpoint for plan in work.plans):
        importlib.import_module("runner.providers.transport")  # now, so that it is frozen with the rest
    gc.freeze()  # one collection of all that was imported would stall every request
    gc.set_threshold(_YOUNG_OBJECTS)
    whole = partial(carry_out, work, note, drive=_run_until_signalled, on_begin=lambda: note(greeting))
    result = anyio.run(whole, backend_options={"use_uvloop": True})
    if not result.ended:
        raise KeyboardInterrupt
    for failure in dict.fromkeys(result.unwritten):
        note(f"error: {failure}")
    return result


def exit_status(result: WorkResult) -> Exit:
    """The command's exit status. Unfinished work never passes, though its finished cells are gated."""
    if not result.complete:
        return Exit.INTERRUPTED if result.interrupted else Exit.INCOMPLETE
    if not (result.gate and result.gate.fails):
        return Exit.INCOMPLETE if result.unwritten else Exit.COMPLETE
    on_change = result.work.settings.fail_on_change
    is_red = any(
        c.fails and (c.verdict == "regression" or (on_change and c.has_changed)) for c in result.gate.cells
    )
    return Exit.REGRESSION if is_red else Exit.INCONCLUSIVE


def with_page(text: str, result: WorkResult) -> str:
    return f"{text}\n\nReport: {result.page}" if result.page else text


def show_comparisons(result: WorkResult) -> None:
    """Explain each cell that was held to one run at one look. A sweep explains only falls and doubts."""
    work = result.work
    cells = {
        end.run.folder.name: (baseline.run, end.run)
        for end, baseline in zip(result.ended, work.baselines.cells, strict=True)
        if (gating := end.run.lock.gating) and baseline.run and gating.reference and gating.until != "verdict"
    }
    if not (cells and result.gate):
        return
    from runner.comparison.pair import compare_cells
    from runner.reports.comparison import explanation_text

    verdicts = {end.run.folder.name: cell for end, cell in zip(result.ended, result.gate.cells, strict=True)}
    for name, found in compare_cells(cells, work.settings.margin).items():
        verdict, said = verdicts[name], cells[name][1].totals.caveats
        is_doubted = found.base.caveats or found.new.caveats != said
        is_unlike = found.notes or found.changed_golds or found.base.unpaired or found.new.unpaired
        is_brief = bool(work.sweep) and verdict.verdict != "regression"
        if not is_brief or is_doubted or (is_unlike and verdict.verdict != "pass"):
            against = f"{name}, against" if work.sweep else "Against"
            text = explanation_text(found, verdict, said, brief=is_brief)
            show(f"\n{against} {found.base.folder}:\n\n{text}")


def show_gate(result: WorkResult) -> None:
    if not result.gate:
        return
    show(f"\n{gate_text(result.gate)}")
    work, stuck = result.work, [cell for cell in result.gate.cells if _may_be_accepted(cell)]
    if not stuck or work.settings.baseline != "history":
        return
    # Accepting a whole sweep would also discard the histories of the cells that passed.
    for folder in (
        [work.folder] if len(stuck) == len(result.gate.cells) else [work.folder / c.folder for c in stuck]
    ):
        note(f"If this level is the new normal: aimo accept {shlex.quote(str(folder))}", fold=False)


def _may_be_accepted(cell: CellVerdict) -> bool:
    is_unsettled = cell.verdict == "inconclusive" if cell.edited else cell.has_changed
    return cell.verdict == "regression" or is_unsettled


def note_how_to_continue(folder: Path) -> None:
    note(
        "Finished samples are kept. To continue, repeat the command with --run-dir "
        f"{shlex.quote(str(folder))}"
    )


async def _run_until_signalled(engine: Engine) -> list[Ended]:
    # Under nohup, SIGHUP is ignored and must stay so.
    heeded = [s for s in _STOP_SIGNALS if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN]

    async def interrupt_on_signal() -> None:
        async for _ in signals:
            engine.interrupt()

    with anyio.open_signal_receiver(*heeded) as signals, plain_errors():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(interrupt_on_signal)
            ended = await run_with_progress(engine, sys.stderr)
            tasks.cancel_scope.cancel()
    return ended
