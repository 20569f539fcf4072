"""The CPU time of plain loops in the sandbox, as a multiple of the bare interpreter's."""

import argparse
import subprocess
import sys
import textwrap
from contextlib import aclosing

import anyio

from runner.sandbox.pool import open_sandbox

_ROUNDING = "total = 0\nfor n in range(1_000_000):\n    total += int(n / 3) + round(n * 0.37)"
LOOPS = {
    "int() and round()": _ROUNDING,
    "the same in a function": f"def work():\n{textwrap.indent(_ROUNDING, '    ')}\nwork()",
    "digit sums": "for n in range(300_000):\n    sum(int(digit) for digit in str(n))",
    "float remainders": "total = 0\nfor n in range(2_000_000):\n    total += n / 7 % 1",
    "numbers from numpy": (
        "import numpy\nsteps, total = list(map(int, numpy.arange(9))), 0\n"
        "for n in range(1_000_000):\n    total = (total + steps[n % 9] * n) % 1009"
    ),
}


def timed(loop: str) -> str:
    imports = "import time, numpy" if "numpy" in loop else "import time"
    return f"{imports}\nbegan = time.process_time()\n{loop}\nprint(time.process_time() - began)"


async def measure(rounds: int) -> None:
    async with open_sandbox() as sandbox:
        for name, loop in LOOPS.items():
            bare, confined = [], []
            for _ in range(rounds):
                bare.append(float(subprocess.check_output([sys.executable, "-c", timed(loop)])))
                async with aclosing(await sandbox.open_session()) as session:
                    confined.append(float((await session.run(timed(loop), 60)).output))
            print(f"{name:24} {min(bare):6.3f} s bare {min(confined) / min(bare):6.2f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="the quickest of these counts")
    anyio.run(measure, parser.parse_args().rounds)
