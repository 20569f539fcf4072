"""Progress on standard error: a live display on a terminal, plain lines in a log."""

import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TextIO

import anyio

from runner.actions.engine import Ended, Engine, plain_errors
from runner.core.textfiles import printable, shortened
from runner.core.words import dollars, percent
from runner.pipeline.pipeline import Snapshot
from runner.scoring.metrics import known_sum

LIVE_SECONDS = 0.25
FIRST_LOG_SECONDS = 5.0
LONGEST_LOG_SECONDS = 60.0
_COLUMNS = ("done", "right so far", "in flight", "retries", "tokens", "cost")
_LIVE_COLUMNS = ("done", "failed", "right", "flight", "retries", "tokens", "cost", "left")
_MOST_LOGGED = 10  # cells; any more are summed
_BAR_WIDTH = 8
_SHORTEST_NAME = 12


def _name(run: Snapshot, sweep: bool) -> str:
    return printable(run.folder if sweep else run.name)


def _figures(run: Snapshot) -> tuple[str, ...]:
    failed = run.outcomes["failed"]
    return (
        f"{run.done:,}/{run.planned:,}" + (f" ({failed:,} failed)" if failed else ""),
        percent(run.share_right),
        f"{run.in_flight:,}",
        f"{run.retries:,}",
        f"{run.tokens:,}",
        dollars(run.cost),
        _time_left(run),
    )


def _live_figures(run: Snapshot) -> tuple[str, ...]:
    """A run's figures, shorter than in a log to leave room for its name in 80 columns."""
    return (
        f"{run.done}/{run.planned}",
        _abridged(run.outcomes["failed"]),
        percent(run.share_right),
        *map(_abridged, (run.in_flight, run.retries, run.tokens)),
        "-" if run.cost is None else dollars(run.cost),
        _time_left(run),
    )


def _abridged(count: int) -> str:
    for size, unit in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= size:
            return f"{count / size:.1f}{unit}"
    return str(count)


def _without_middle(name: str, width: int) -> str:
    """The name, shortened in its middle, since cells' names differ at either end."""
    tail = (width - 1) // 3
    return name if len(name) <= width else f"{name[: width - 1 - tail]}…{name[-tail:]}"


def _time_left(run: Snapshot) -> str:
    if run.state != "working":
        return run.state
    if run.done == run.planned:
        return f"{run.checks_due:,} checks"
    if run.done <= run.done_before:
        return "-"
    pace = run.seconds / (run.done - run.done_before)
    minutes, seconds = divmod(round(pace * (run.planned - run.done)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _trouble(run: Snapshot, name: str) -> str | None:
    return f"{name}: retrying after: {shortened(printable(run.trouble), 200)}" if run.trouble else None


async def run_with_progress(engine: Engine, stream: TextIO) -> list[Ended]:
    with plain_errors():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_watch, engine, stream)
            ended = await engine.run()
            tasks.cancel_scope.cancel()
    return ended


async def _watch(engine: Engine, stream: TextIO) -> None:
    while not engine.snapshots():
        await anyio.sleep(LIVE_SECONDS)
    # A closed terminal or a full log must not end a run.
    with suppress(OSError):
        if stream.isatty() and os.environ.get("TERM") != "dumb":
            with _live(stream) as show:
                while True:
                    show(engine.snapshots())
                    await anyio.sleep(LIVE_SECONDS)
        pause = FIRST_LOG_SECONDS
        while True:
            await anyio.sleep(pause)
            _log(engine.snapshots(), stream)
            pause = min(2 * pause, LONGEST_LOG_SECONDS)


def _log(runs: list[Snapshot], stream: TextIO) -> None:
    for line in filter(None, log_lines(runs)):
        print(time.strftime("%H:%M:%S"), line, file=stream, flush=True)


def log_lines(runs: list[Snapshot]) -> Iterator[str | None]:
    """A line for each cell at work or, if they are many, one for all. Each is followed by its troubles."""
    working = [run for run in runs if run.state == "working"]
    if len(working) > _MOST_LOGGED:
        done, planned = sum(run.done for run in runs), sum(run.planned for run in runs)
        yield (
            f"{len(working):,} of {len(runs):,} cells at work: done {done:,}/{planned:,}, "
            f"failed {sum(run.outcomes['failed'] for run in runs):,}, "
            f"in flight {sum(run.in_flight for run in runs):,}, "
            f"cost {dollars(known_sum(run.cost for run in runs))}"
        )
        yield from (_trouble(run, _name(run, True)) for run in {run.trouble: run for run in working}.values())
        return
    for run in working:
        name = _name(run, len(runs) > 1)
        columns = (*_COLUMNS, "waiting for" if run.done == run.planned else "time left")
        figures = ", ".join(f"{column} {value}" for column, value in zip(columns, _figures(run), strict=True))
        yield from (f"{name}: {figures}", _trouble(run, name))


@contextmanager
def _live(stream: TextIO) -> Iterator[Callable[[list[Snapshot]], None]]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    console = Console(file=stream)

    def show(runs: list[Snapshot]) -> None:
        shown = sorted(runs, key=lambda run: run.state != "working")[: console.height]
        names = [_name(run, len(runs) > 1) for run in shown]
        rows = [_live_figures(run) for run in shown]
        room = console.width - sum(
            1 + max(map(len, column)) for column in zip(_LIVE_COLUMNS, *rows, strict=True)
        )
        has_bar = room > max(map(len, names)) + _BAR_WIDTH
        grid = Table(box=None, header_style="dim", pad_edge=False, padding=(0, 0, 0, 1))
        for heading in ("", "") if has_bar else ("",):
            grid.add_column(heading, no_wrap=True)
        for heading in _LIVE_COLUMNS:
            grid.add_column(heading, justify="right", no_wrap=True)
        troubles = []
        for run, name, figures in zip(shown, names, rows, strict=True):
            bar = [ProgressBar(run.planned, run.done, width=_BAR_WIDTH)] if has_bar else []
            grid.add_row(Text(_without_middle(name, max(_SHORTEST_NAME, room))), *bar, *figures)
            if trouble := _trouble(run, name):
                troubles.append(Text(trouble, style="yellow"))
        live.update(Group(grid, *troubles), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield show


def driver(progress: bool) -> Callable[[Engine], Awaitable[list[Ended]]]:
    """How the library runs an engine: with progress on standard error, or silently."""
    return partial(run_with_progress, stream=sys.stderr) if progress else Engine.run
