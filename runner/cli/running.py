"""Running plans as a command does: with progress, signals and an exit status."""

import gc
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio

from runner.cli.console import Exit, note
from runner.evaluation.engine import Ended, Engine, plain_errors
from runner.evaluation.planning import Plan
from runner.evaluation.progress import run_with_progress

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_plans(plans: Sequence[Plan], on_begin: Callable[[], None]) -> tuple[list[Ended], Exit]:
    gc.freeze()  # one collection of all that was imported would stall every request
    engine = Engine(plans, note, on_begin=on_begin)
    ended = anyio.run(_run_until_signalled, engine, backend_options={"use_uvloop": True})
    if not ended:
        raise KeyboardInterrupt
    if all(end.complete and not end.halt for end in ended):
        return ended, Exit.COMPLETE
    return ended, Exit.INTERRUPTED if engine.interrupted else Exit.INCOMPLETE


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
