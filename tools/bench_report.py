"""The CPU time, memory and file size of writing a report, for runs of several shapes.

python -m tools.bench_report DIR    builds the runs in DIR, and keeps them
"""

import random
import resource
import subprocess
import sys
import time
from pathlib import Path

# Runs, problems, samples of each, and characters in a reply.
SHAPES = (
    (1, 1, 1, 4000),
    (1, 30, 64, 4000),
    (1, 500, 16, 4000),
    (1, 1250, 16, 4000),
    (1, 10_000, 100, 60),
    (500, 3, 2, 200),
    (2000, 3, 2, 200),
)
WORDS = ("we", "so", "then", "the", "sum", "of", "digits", "must", "be", "equal", "to", "modulo", "prime")


def reply_text(chance: random.Random, chars: int) -> str:
    """One word in twenty is a formula, and nearly every formula is new."""
    text = ""
    while len(text) < chars:
        formula = rf"$x^2 + {chance.randrange(999)} = \frac{{{chance.randrange(99)}}}{{7}}$"
        text += (formula if chance.random() < 0.05 else chance.choice(WORDS)) + " "
    return text + rf"$\boxed{{{chance.choice((1, 1, 2))}}}$"


def build(folder: Path, runs: int, problems: int, samples: int, chars: int) -> None:
    from runner.core.records import Problem
    from testkit.journals import reply
    from testkit.stored import store_run

    chance = random.Random(1)
    pool = [
        reply(reply_text(chance, chars), tokens=900 + n, cost=0.001, seconds=1 + n / 99) for n in range(2000)
    ]
    asked = [Problem(f"p{n}", f"Find $x^{{{n}}}$.", (1,)) for n in range(problems)]
    for n in range(runs):
        settings = {"samples": samples, "label": f"m{n}"}
        store_run(folder / str(n), asked, lambda *_: [chance.choice(pool)], finished=False, **settings)


def measure(folder: Path) -> None:
    """As at the end of a run: the engine is loaded and the scores are known, but the report is not loaded."""
    import runner.actions.engine  # noqa: F401
    from runner.runs.finder import open_run

    runs = [open_run(path.parent) for path in folder.glob("*/lock.json")]
    assert all(run.totals.complete for run in runs)
    memory, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    from runner.reports.html import write_report

    write_report(runs, folder / "report.html")
    seconds, rise = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
    size = (folder / "report.html").stat().st_size
    print(f"{folder.name}: {seconds:.2f} s CPU, {rise / 1024:.0f} MB more memory, {size / 1e6:.2f} MB file")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(Path(sys.argv[2]))
    elif sys.argv[1:2] == ["--build"]:
        build(Path(sys.argv[2]), *map(int, sys.argv[3:]))
    elif len(sys.argv) == 2 and not sys.argv[1].startswith("-"):
        for shape in SHAPES:
            folder = Path(sys.argv[1]) / "x".join(map(str, shape))
            # Each in a process of its own, since a child starts from its parent's peak memory.
            if not folder.exists():
                subprocess.run(
                    [sys.executable, "-m", "tools.bench_report", "--build", folder, *map(str, shape)],
                    check=True,
                )
            subprocess.run([sys.executable, "-m", "tools.bench_report", "--measure", folder], check=True)
    else:
        sys.exit(__doc__)
