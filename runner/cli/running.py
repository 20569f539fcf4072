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
from runner.actions.work import Outcome, Work, carry_out
from runner.cli.console import Exit, note, show
from runner.core.errors import InputError
from runner.gate.notices import gate_text
from runner.runs.folder import is_stored, named_folder

_YOUNG_OBJECTS = 50_000  # fewer than at start-up, since requests do leave garbage
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def refuse_namesake(run_dir: str | None) -> None:
    """Other commands take `latest` or a name under runs/. Here it would start a run, paid for again."""
    if not run_dir or run_dir.startswith("./"):
        return
    try:
        meant = named_folder(run_dir)
    except InputError:
        return
    if meant != Path(run_dir) and is_stored(meant):
        raise InputError(
            f"--run-dir takes a path: give {meant} to continue that, or ./{run_dir} to start afresh"
        )


def run_work(work: Work, greeting: str) -> Outcome:
    if any(plan.source.endpoint for plan in work.plans):
        importlib.import_module("runner.providers.transport")  # now, so that it is frozen with the rest
    gc.freeze()  # one collection of all that was imported would stall every request
    gc.set_threshold(_YOUNG_OBJECTS)
    whole = partial(carry_out, work, note, drive=_run_until_signalled, on_begin=lambda: note(greeting))
    outcome = anyio.run(whole, backend_options={"use_uvloop": True})
    if not outcome.ended:
        raise KeyboardInterrupt
    for failure in dict.fromkeys(outcome.unwritten):
        note(f"error: {failure}")
    return outcome


def exit_status(outcome: Outcome) -> Exit:
    """The finished cells are gated even beside a dead one, but unfinished work never passes."""
    if not outcome.complete:
        return Exit.INTERRUPTED if outcome.interrupted else Exit.INCOMPLETE
    if not (outcome.gate and outcome.gate.fails):
        return Exit.INCOMPLETE if outcome.unwritten else Exit.COMPLETE
    regressed = any(cell.fails and cell.verdict == "regression" for cell in outcome.gate.cells)
    return Exit.REGRESSION if regressed else Exit.INCONCLUSIVE


def with_page(text: str, outcome: Outcome) -> str:
    return f"{text}\n\nReport: {outcome.page}" if outcome.page else text


def show_gate(work: Work, outcome: Outcome) -> None:
    if not outcome.gate:
        return
    show(f"\n{gate_text(outcome.gate)}")
    regressed = [work.folder / cell.folder for cell in outcome.gate.cells if cell.verdict == "regression"]
    if regressed and work.settings.baseline == "history":
        # Accepting a whole sweep would also discard the histories of the cells that passed.
        for folder in [work.folder] if len(regressed) == len(outcome.gate.cells) else regressed:
            note(f"If this level is the new normal: aimo accept {shlex.quote(str(folder))}", fold=False)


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
