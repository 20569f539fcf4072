"""Checks per CPU second in the sandbox, decoy runs included, against one fresh interpreter per check.

Each figure is the CPU time of every process involved. The sandbox's start is reported apart,
and so is the memory of many open sessions.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
from contextlib import AsyncExitStack, aclosing

import anyio
import psutil

from runner.sandbox.base import Sandbox
from runner.sandbox.pool import open_sandbox

CHECKS = 60


def small_check(index: int) -> tuple[str, int]:
    """A check and its answer. The numbers vary, so that no cache holds the result."""
    root = 1000 + index
    code = (
        "from sympy import symbols, solve\n"
        "x = symbols('x')\n"
        f"print(max(solve(x**2 - {root + 3} * x + {3 * root}, x)) == answer)\n"
    )
    return code, root


def cpu_seconds() -> float:
    """Of this process and all its descendants, living or collected."""
    collected = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    living = (sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    return sum(usage.ru_utime + usage.ru_stime for usage in collected) + sum(living)


def fresh_cost(count: int) -> float:
    # With compiled modules cached and no BLAS threads, as the sandbox has it.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
    before = cpu_seconds()
    for code, answer in map(small_check, range(count)):
        command = [sys.executable, "-c", f"answer = {answer}\n{code}"]
        if subprocess.check_output(command, env=environment, text=True) != "True\n":
            raise SystemExit("The check did not pass in a fresh interpreter.")
    return (cpu_seconds() - before) / count


async def sandbox_cost(sandbox: Sandbox, count: int) -> float:
    async def check(index: int) -> None:
        result = await sandbox.check(*small_check(index), timeout=60)
        if result.status != "passed":
            raise SystemExit(f"The check did not pass in the sandbox: {result}")

    before = cpu_seconds()
    async with anyio.create_task_group() as tasks:
        for index in range(count):
            tasks.start_soon(check, index)
    return (cpu_seconds() - before) / count


async def cost_pair(sandbox: Sandbox, checks: int) -> tuple[float, float]:
    """CPU seconds for a check in a fresh interpreter, and in the sandbox."""
    return fresh_cost(3), await sandbox_cost(sandbox, checks)


async def paired_costs(rounds: int) -> list[tuple[float, float]]:
    async with open_sandbox() as sandbox:
        return [await cost_pair(sandbox, CHECKS) for _ in range(rounds)]


async def sessions_memory(sandbox: Sandbox, count: int) -> int:
    """Summed PSS of the fork server and of `count` sessions that each hold a sympy result and an array."""
    async with AsyncExitStack() as stack:
        opened = [
            await stack.enter_async_context(aclosing(await sandbox.open_session())) for _ in range(count)
        ]
        for index, session in enumerate(opened):
            code, answer = small_check(index)
            await session.run(f"import numpy\nanswer = {answer}\ntable = numpy.arange(10_000)\n{code}", 60)
        for index, session in enumerate(opened):
            if (await session.run("answer", 60)).output != str(small_check(index)[1]):
                raise SystemExit("A session did not keep its own state.")
        return sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True))


async def measure(rounds: int, checks: int, sessions: int) -> None:
    before = cpu_seconds()
    async with open_sandbox() as sandbox:
        start = cpu_seconds() - before
        pairs = [await cost_pair(sandbox, checks) for _ in range(rounds)]
        memory = await sessions_memory(sandbox, sessions)
    for name, costs in zip(("fresh interpreter", "sandbox"), zip(*pairs, strict=True), strict=True):
        cost = statistics.median(costs)
        print(f"{name:18} {cost * 1000:7.1f} ms a check {1 / cost:7.1f} checks per CPU second")
    print(f"{'ratio':18} {statistics.median(fresh / warm for fresh, warm in pairs):7.1f}")
    print(f"{'sandbox start':18} {start:7.2f} s, once")
    print(f"{f'{sessions} sessions':18} {memory / 1e9:7.2f} GB summed PSS")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--checks", type=int, default=CHECKS, help="sandbox checks in each round")
    parser.add_argument("--sessions", type=int, default=256, help="sessions held at once")
    options = parser.parse_args()
    anyio.run(measure, options.rounds, options.checks, options.sessions)
