"""The rows about the sizes that a real night has. Peak memory hardly varies, so each is run once."""

from collections.abc import Iterator
from dataclasses import replace

from tools.benchmark.speed import LONG_REPLY
from tools.benchmark.table import Row, memory_under, ratio_at_least, ratio_at_most
from tools.benchmark.trials import aimo, aimo_sweep, trial
from tools.benchmark.work import Work

# The latency lets all the requests pile up, so that all the replies arrive together.
_CROWD = replace(LONG_REPLY, problems=1024, in_flight=1024, latency=3)
_NIGHT = Work(30, 8, cells=200)
_FEW_CELLS, _MANY_CELLS = Work(1, 2, cells=500), Work(1, 2, cells=2000)
_LINEAR = 1.2 * _MANY_CELLS.cells / _FEW_CELLS.cells  # with room for noise
_MILLION = Work(10_000, 100, reply_bytes=256)  # short replies keep the journal under a gigabyte


def long_replies_in_flight(_repeats: int) -> Iterator[Row]:
    run = trial(aimo, _CROWD)
    label = f"Peak memory, {_CROWD.in_flight:,} replies of {_CROWD.reply_bytes // 1000} KB in flight"
    yield memory_under(label, run.cost.peak, 450e6)
    reached = run.server.peak_in_flight
    yield ratio_at_least("  in flight really reached", f"{reached:,}", reached / _CROWD.in_flight, 0.95)


def sweeps(_repeats: int) -> Iterator[Row]:
    night, few, many = (trial(aimo_sweep, work).cost for work in (_NIGHT, _FEW_CELLS, _MANY_CELLS))
    shape = f"{_NIGHT.cells} cells of {_NIGHT.problems} x {_NIGHT.samples}"
    yield memory_under(f"Peak memory, a sweep of {shape}", night.peak, 150e6)
    yield Row("  its CPU", f"{night.cpu:.1f} s")
    yield memory_under(f"Peak memory, {_MANY_CELLS.cells:,} cells of 2 samples", many.peak, 500e6)
    label = f"  CPU for {_FEW_CELLS.cells:,} and {_MANY_CELLS.cells:,} such cells"
    yield ratio_at_most(label, f"{few.cpu:.1f} s, {many.cpu:.1f} s", many.cpu / few.cpu, _LINEAR)


def million(_repeats: int) -> Iterator[Row]:
    cost = trial(aimo, _MILLION).cost
    yield memory_under(f"Peak memory, one run of {_MILLION.requests:,} samples", cost.peak, 150e6)
    yield Row("  its CPU", f"{cost.cpu:.0f} s")
