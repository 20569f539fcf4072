"""Time the commands that read stored runs, on six months of nights and on one very large run.

It builds DIR/nights and DIR/large from made-up replies, and keeps them for the next time.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec import structs

from runner.core.records import Problem
from runner.runs.folder import SWEEP, Cell, SweepIndex
from runner.runs.gate_file import GATE, CellVerdict, Gate
from runner.runs.index import index_journal
from runner.runs.lock import LOCK, read_lock, write_json
from testkit.commands import ROOT, command_line
from testkit.journals import boxed
from testkit.stored import store_run

NIGHTS, CELLS = 180, 12
PATTERNS = 6  # different nights; the rest link to their files, to spare the disk


def build_run(folder, problems, samples, reply_bytes, **settings):
    chance = random.Random(str(folder.name) + str(folder.parent.name))
    words = [f"{chance.getrandbits(20):x}" for _ in range(2000)]
    prose = " ".join(chance.choices(words, k=200_000))
    rows = [Problem(f"p{i}", f"Question {i}. {prose[i : i + 300]}", (i % 1000,)) for i in range(problems)]
    answers = {answer: boxed(answer, tokens=900, cost=0.002, seconds=20.0) for answer in range(1001)}

    def records(problem, sample):
        start = chance.randrange(len(prose) - reply_bytes)
        reply = answers[problem.answers[0] + (chance.random() < 0.3)]
        completion = structs.replace(reply.completion, reasoning=prose[start : start + reply_bytes])
        return [structs.replace(reply, completion=completion)]

    store_run(folder, rows, records, samples=samples, **settings)
    index_journal(folder)


def build_nights(parent):
    cells = tuple(Cell(f"model-{n}--set", f"model-{n}", "set", {}) for n in range(CELLS))
    verdicts = tuple(
        CellVerdict(label=c.label, dataset="set", verdict="pass", samples=16, folder=c.folder) for c in cells
    )
    dates = [datetime(2026, 1, 1, 2, tzinfo=UTC) + timedelta(days=night) for night in range(NIGHTS)]
    nights = [parent / f"{date:%Y%m%d-%H%M%S}-0000" for date in dates]
    for number, (night, date) in enumerate(zip(nights, dates, strict=True)):
        for cell in cells:
            folder = night / cell.folder
            if number < PATTERNS:
                build_run(folder, 30, 16, 500, label=cell.label, model=f"compatible/{cell.label}")
            else:
                shutil.copytree(nights[number % PATTERNS] / cell.folder, folder, copy_function=os.link)
            lock = read_lock(folder / LOCK)
            write_json(folder / LOCK, structs.replace(lock, created=date.isoformat(), run_id=str(folder)))
        write_json(night / GATE, Gate(verdict="pass", margin=0.05, cells=verdicts))
        write_json(night / SWEEP, SweepIndex(created=date.isoformat(), cells=cells))


def build(folder, problems=25_000, samples=8, reply_bytes=3000):
    """Returns the folder of nights and the large run."""
    nights, large = folder / "nights", folder / "large"
    if not (folder / "built").exists():
        if nights.exists() or large.exists():
            sys.exit(f"{folder} holds an unfinished build; remove it, or name another folder")
        build_nights(nights)
        build_run(large, problems, samples, reply_bytes)
        (folder / "built").touch()
    return nights, large


def measure(name, *arguments):
    began = time.monotonic()
    command = command_line(arguments)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": str(ROOT)})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"aimo {arguments[0]} failed")
    wall, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    megabytes = usage.ru_maxrss / (10**6 if sys.platform == "darwin" else 10**6 / 1024)
    print(f"{name:<44}{wall:7.2f} s{cpu:7.2f} s of CPU{megabytes:6.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path, help="it takes about 3 GB at its fullest")
    parser.add_argument("--build-only", action="store_true")
    options = parser.parse_args()
    folder = options.folder
    if options.build_only:
        build(folder)
        return
    # In a process of its own, since a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, "-m", "tools.bench_archive", folder, "--build-only"], check=True)
    nights, large = build(folder)
    measure(f"ls, {NIGHTS} nights of {CELLS} cells", "ls", nights)
    measure("show, one night", "show", max(nights.iterdir()))
    measure(
        "show, one sample of a night", "show", max(nights.iterdir()) / "model-0--set", "p7", "--sample", 3
    )
    measure("show, a run of 200,000", "show", large)
    measure("show, a run of 200,000, as JSON", "show", large, "--json")
    last = ("p24999", "--sample", 7)
    measure("show, one sample of 200,000", "show", large, *last)
    for suffix in (".csv", ".jsonl", ".parquet"):
        for text in ([], ["--text"]):
            table = folder / f"samples{suffix}"
            measure(
                f"export of 200,000 as {suffix} {''.join(text)}", "export", large, "--output", table, *text
            )
            table.unlink()
    pruned = shutil.copytree(large, folder / "pruned", copy_function=os.link)
    try:
        measure("prune of 200,000", "prune", pruned)
        measure("show, one sample of 200,000, pruned", "show", pruned, *last)
    finally:
        shutil.rmtree(pruned)


if __name__ == "__main__":
    main()
