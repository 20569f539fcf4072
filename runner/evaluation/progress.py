"""Progress on standard error: a live display on a terminal, plain lines in a log."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

import anyio

from runner.evaluation.engine import Ended, Engine, plain_errors
from runner.pipeline.pipeline import Pipeline
from runner.reports.text import percent, printable

LIVE_SECONDS = 0.25
FIRST_LOG_SECONDS = 5.0
LONGEST_LOG_SECONDS = 60.0
_COLUMNS = ("done", "right so far", "in flight", "retries", "tokens", "time left")
_UNSCORED = ("failed", "skipped", "ungraded")


class Gauge:
    """One pipeline's figures."""

    def __init__(self, pipeline: Pipeline, sweep: bool) -> None:
        self._pipeline = pipeline
        self._since, self._done_before = time.monotonic(), pipeline.aggregator.finished_before
        self.name = printable(pipeline.run.folder.name if sweep else pipeline.run.lock.name)
        self.planned = len(pipeline.run.ledger.standings)

    @property
    def done(self) -> int:
        return self._pipeline.aggregator.outcomes.total()

    @property
    def busy(self) -> bool:
        return not self._pipeline.ended

    def figures(self) -> tuple[str, ...]:
        pipeline, outcomes = self._pipeline, self._pipeline.aggregator.outcomes
        scored = self.done - sum(outcomes[name] for name in _UNSCORED)
        sums = pipeline.run.ledger.totals
        return (
            f"{self.done:,}/{self.planned:,}"
            + (f" ({outcomes['failed']:,} failed)" if outcomes["failed"] else ""),
            percent(outcomes["correct"] / scored if scored else None),
            f"{pipeline.in_flight:,}",
            f"{pipeline.dispatcher.retries:,}",
            f"{sums.input_tokens + sums.output_tokens:,}",
            self._time_left(),
        )

    def _time_left(self) -> str:
        pipeline = self._pipeline
        if not self.busy:
            return "stopped" if pipeline.halt else "ended"
        if self.done == self.planned:
            return f"{len(pipeline.run.ledger.due_checks):,} checks"
        if self.done <= self._done_before:
            return "-"
        pace = (time.monotonic() - self._since) / (self.done - self._done_before)
        minutes, seconds = divmod(round(pace * (self.planned - self.done)), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

    def trouble(self) -> str | None:
        dispatcher = self._pipeline.dispatcher
        failing = self.busy and dispatcher.failing and dispatcher.last_error
        return f"{self.name}: retrying after: {printable(failing)[:200]}" if failing else None


Display = Callable[[list[Gauge]], None]


async def run_with_progress(engine: Engine, stream: TextIO) -> list[Ended]:
    with plain_errors():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_watch, engine, stream)
            ended = await engine.run()
            tasks.cancel_scope.cancel()
    return ended


async def _watch(engine: Engine, stream: TextIO) -> None:
    while not engine.pipelines:
        await anyio.sleep(LIVE_SECONDS)
    gauges = [Gauge(pipeline, len(engine.pipelines) > 1) for pipeline in engine.pipelines]
    # A closed terminal or a full log must not end a run.
    with suppress(OSError):
        if stream.isatty() and os.environ.get("TERM") != "dumb":
            with _live(stream) as show:
                while True:
                    show(gauges)
                    await anyio.sleep(LIVE_SECONDS)
        pause = FIRST_LOG_SECONDS
        while True:
            await anyio.sleep(pause)
            _log(gauges, stream)
            pause = min(2 * pause, LONGEST_LOG_SECONDS)


def _log(gauges: list[Gauge], stream: TextIO) -> None:
    for gauge in filter(lambda gauge: gauge.busy, gauges):
        figures = ", ".join(f"{name} {value}" for name, value in zip(_COLUMNS, gauge.figures(), strict=True))
        for line in filter(None, (f"{gauge.name}: {figures}", gauge.trouble())):
            print(time.strftime("%H:%M:%S"), line, file=stream, flush=True)


@contextmanager
def _live(stream: TextIO) -> Iterator[Display]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    console = Console(file=stream)

    def show(gauges: list[Gauge]) -> None:
        grid = Table(box=None, header_style="dim", pad_edge=False)
        grid.add_column(no_wrap=True, max_width=max(12, console.width - 84))
        grid.add_column()
        for name in _COLUMNS:
            grid.add_column(name, justify="right", no_wrap=True)
        for gauge in sorted(gauges, key=lambda gauge: not gauge.busy):
            grid.add_row(Text(gauge.name), ProgressBar(gauge.planned, gauge.done, width=8), *gauge.figures())
        troubles = [Text(trouble, style="yellow") for gauge in gauges if (trouble := gauge.trouble())]
        live.update(Group(grid, *troubles), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield show
