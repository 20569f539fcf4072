"""The rows about checks: their CPU time in the sandbox, and in a run with default settings.

A *plain check* is `mock_provider.plain_check`: four lines of arithmetic that pass. It costs what any passing
check must: a process, its confinement, a run for the answer and one for a decoy. A *sympy check* also solves
a quadratic in each run. Every figure is the user and system time of all the processes involved.
"""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import anyio
import psutil

from runner.sandbox.base import Sandbox
from runner.sandbox.pool import open_sandbox
from tools.benchmark.mock_provider import plain_check
from tools.benchmark.process import Cost, expect, measure
from tools.benchmark.speed import further_cpu, interleaved
from tools.benchmark.table import Row, mb, ms, ratio_at_least, ratio_at_most
from tools.benchmark.trials import AIMO, RUN, check_run
from tools.benchmark.work import DATASET, Work

_PLAIN_CHECKS, _SYMPY_CHECKS, _FRESH_CHECKS, _SESSIONS = 300, 60, 3, 256
# Replies are streamed by default. These come at once, so that waiting for events is no part of the figure.
_REPLY = Work(1, stream=True, event_interval=0)
_NO_CODE = replace(_REPLY, problems=500), replace(_REPLY, problems=3500)
_WITH_CHECKS = tuple(replace(_REPLY, problems=count, with_check=True) for count in (100, 1100))
# With compiled modules cached and no BLAS threads, as the sandbox has it.
_LIKE_THE_SANDBOX = {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
_BARE_FORKS = """
import os, resource, sys
import numpy, sympy

def cpu():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

before = cpu()
for _ in range(int(sys.argv[1])):
    os.waitpid(os.fork() or os._exit(0), 0)
print(cpu() - before)
"""

Check = tuple[str, int]  # its code and its answer


class _Round(NamedTuple):
    """CPU seconds for one of each, measured in turn so that a change of load falls on all of them."""

    fork: float
    plain: float
    fresh: float
    sympy: float


def in_the_sandbox(repeats: int) -> Iterator[Row]:
    # On the event loop that the command uses.
    start, rounds, memory = anyio.run(_measure, repeats, backend_options={"use_uvloop": True})
    fork, plain, fresh, sympy = map(median, zip(*rounds, strict=True))
    yield Row("CPU for a bare fork, with sympy and numpy imported", ms(fork))
    yield ratio_at_most("  a further plain check in the sandbox", ms(plain), plain / fork, 3)
    yield Row("Sympy checks per CPU second: a fresh interpreter each", f"{1 / fresh:.1f}")
    yield ratio_at_least("  the sandbox, decoy runs included", f"{1 / sympy:.1f}", fresh / sympy, 10)
    yield Row("CPU to start the sandbox", f"{start:.2f} s")
    yield Row(f"Summed PSS of {_SESSIONS} sessions", mb(memory))


def in_a_run(repeats: int) -> Iterator[Row]:
    no_code, with_checks = interleaved(repeats, (_by_default, _NO_CODE), (_by_default, _WITH_CHECKS))
    yield Row("CPU per further sample, default settings: no code", ms(further_cpu(no_code)))
    yield Row("  a plain check in every reply", ms(further_cpu(with_checks)))


def _by_default(work: Work, url: str, folder: Path) -> Cost:
    work.write_dataset(folder)
    what = ["--model", "compatible/mock", "--base-url", url, "--dataset", DATASET, "--run-dir", RUN]
    cost = measure([AIMO, "eval", *what], folder)
    check_run(folder / RUN, work)
    checks = json.loads((folder / RUN / "results.json").read_bytes())["checks"]
    passed = checks["passed"]["samples"] if "passed" in checks else 0
    expect("The checks that passed", passed, work.requests if work.with_check else 0)
    return cost


async def _measure(repeats: int) -> tuple[float, list[_Round], int]:
    """The CPU seconds of the sandbox's start, each round, and the bytes that many sessions hold."""
    before = _cpu_seconds()
    async with open_sandbox() as sandbox:
        start = _cpu_seconds() - before
        rounds = [
            _Round(
                fork=_fork_cost(_PLAIN_CHECKS),
                plain=await _sandbox_cost(sandbox, _plain_check, _PLAIN_CHECKS),
                fresh=_fresh_cost(_FRESH_CHECKS),
                sympy=await _sandbox_cost(sandbox, _sympy_check, _SYMPY_CHECKS),
            )
            for _ in range(repeats)
        ]
        return start, rounds, await _sessions_memory(sandbox, _SESSIONS)


def _plain_check(index: int) -> Check:
    return plain_check(index), index


def _sympy_check(index: int) -> Check:
    """The numbers vary, so that no cache holds the result."""
    root = 1000 + index
    code = (
        "from sympy import symbols, solve\n"
        "x = symbols('x')\n"
        f"print(max(solve(x**2 - {root + 3} * x + {3 * root}, x)) == answer)\n"
    )
    return code, root


def _cpu_seconds() -> float:
    """Of this process and all its descendants, living or collected."""
    collected = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    living = (sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    return sum(usage.ru_utime + usage.ru_stime for usage in collected) + sum(living)


def _python(code: str, *arguments: str) -> str:
    """What a fresh interpreter prints."""
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.check_output(command, env={**os.environ, **_LIKE_THE_SANDBOX}, text=True)


def _fork_cost(count: int) -> float:
    return float(_python(_BARE_FORKS, str(count))) / count


def _fresh_cost(count: int) -> float:
    before = _cpu_seconds()
    for code, answer in map(_sympy_check, range(count)):
        expect("A check's output in a fresh interpreter", _python(f"answer = {answer}\n{code}"), "True\n")
    return (_cpu_seconds() - before) / count


async def _sandbox_cost(sandbox: Sandbox, make_check: Callable[[int], Check], count: int) -> float:
    async def check(index: int) -> None:
        statuses.add((await sandbox.check(*make_check(index), timeout=60)).status)

    statuses: set[str] = set()
    before = _cpu_seconds()
    async with anyio.create_task_group() as tasks:
        for index in range(count):
            tasks.start_soon(check, index)
    expect("The statuses of the checks", statuses, {"passed"})
    return (_cpu_seconds() - before) / count


async def _sessions_memory(sandbox: Sandbox, count: int) -> int:
    """Summed PSS of the fork server and of `count` sessions that each hold a sympy result and an array."""
    async with AsyncExitStack() as stack:
        opened = [
            await stack.enter_async_context(aclosing(await sandbox.open_session())) for _ in range(count)
        ]
        for index, session in enumerate(opened):
            code, answer = _sympy_check(index)
            await session.run(f"import numpy\nanswer = {answer}\ntable = numpy.arange(10_000)\n{code}", 60)
        for index, session in enumerate(opened):
            kept = (await session.run("answer", 60)).output
            expect("A session's own variable", kept, str(_sympy_check(index)[1]))
        return sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True))
