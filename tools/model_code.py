"""Run code that models wrote through the sandbox, and print how it fared.

Each line of the file has `mode`, `cells`, `recorded_outputs`, `claimed` and `gold`. A `mode` of "check"
runs its one cell as a check of the claim; any other runs its cells as the `python` tool would.
"""

import argparse
import json
import re
from collections import Counter
from contextlib import aclosing
from pathlib import Path
from typing import Any, get_args

import anyio

from runner.core.records import CheckStatus
from runner.pipeline.attempt.toolbox import Notebook
from runner.sandbox.base import Sandbox
from runner.sandbox.pool import open_sandbox

Row = dict[str, Any]
_WENT_WRONG = re.compile(r"Error\b|Traceback|\[ERROR\]|TIMEOUT|[Tt]imed out")


async def check(sandbox: Sandbox, row: Row, timeout: float) -> None:
    result = await sandbox.check(row["cells"][0], row["claimed"], timeout)
    row["status"], row["output"] = result.status, result.output


async def trace(sandbox: Sandbox, row: Row, timeout: float) -> None:
    async with aclosing(Notebook(sandbox, [], timeout)) as notebook:
        row["results"] = [await notebook.run(cell) for cell in row["cells"]]


async def run_all(rows: list[Row], timeout: float) -> None:
    async def work() -> None:
        for row in pending:
            await (check if row["mode"] == "check" else trace)(sandbox, row, timeout)

    pending = iter(rows)
    async with open_sandbox() as sandbox, anyio.create_task_group() as tasks:
        for _ in range(sandbox.cores):
            tasks.start_soon(work)


def last_line(output: str) -> str:
    return ascii(output.strip().rpartition("\n")[2][-120:])


def print_checks(checks: list[Row], *, details: bool) -> None:
    right = [row for row in checks if row["claimed"] == row["gold"]]
    statuses = get_args(CheckStatus)
    print(f"{'':18}" + "".join(f"{status:>9}" for status in statuses))
    wrong = [row for row in checks if row["claimed"] != row["gold"]]
    for title, rows in (("checks", checks), ("right claims", right), ("wrong claims", wrong)):
        counts = Counter(row["status"] for row in rows)
        print(f"{len(rows):4} {title:13}" + "".join(f"{counts[status]:9}" for status in statuses))
    for row in sorted(right if details else (), key=lambda row: row["status"]):
        if row["status"] != "passed":
            print(f"line {row['line']}: {row['status']} for {row['claimed']}: {last_line(row['output'])}")


def print_traces(traces: list[Row], *, details: bool) -> None:
    worked = [
        (row["line"], number, result)
        for row in traces
        for number, (result, recorded) in enumerate(
            zip(row["results"], row["recorded_outputs"], strict=True), 1
        )
        if not _WENT_WRONG.search(str(recorded))
    ]
    broken = [(line, number, result.output) for line, number, result in worked if result.is_error]
    slow = sum("Timed out after" in output for _, _, output in broken)
    print(
        f"{len(worked)} code cells recorded with no error: {len(broken) - slow} raise here, {slow} time out"
    )
    for line, number, output in broken if details else ():
        print(f"line {line}, cell {number}: {last_line(output)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--timeout", type=float, default=5, help="seconds for each check or code cell")
    parser.add_argument("--only", choices=("checks", "traces"))
    parser.add_argument("--details", action="store_true", help="list what did not pass or run")
    options = parser.parse_args()
    lines = options.file.read_text(encoding="utf-8").split("\n")
    rows = [{**json.loads(line), "line": number} for number, line in enumerate(lines, 1) if line]
    checks = [row for row in rows if row["mode"] == "check" and options.only != "traces"]
    traces = [row for row in rows if row["mode"] != "check" and options.only != "checks"]
    anyio.run(run_all, checks + traces, options.timeout)
    if checks:
        print_checks(checks, details=options.details)
    if traces:
        print_traces(traces, details=options.details)


if __name__ == "__main__":
    main()
