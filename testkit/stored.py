"""Whole run folders made from journal records, and commands run on them in this process."""

from pathlib import Path

from runner.cli.parser import parse
from runner.core.files import write_file
from runner.core.records import Problem
from runner.datasets.export import problem_line
from runner.runs.folder import PROBLEMS, RESULTS, SWEEP, Cell, SweepIndex
from runner.runs.lock import LOCK, write_json
from testkit.journals import boxed, make_run


def store_run(folder, problems, records, finished=True, **settings):
    run = make_run(folder, problems, records, **settings)
    write_json(folder / LOCK, run.lock)
    write_file(folder / PROBLEMS, map(problem_line, problems))
    if finished:
        write_file(folder / RESULTS, run.results_json())
    return folder


def run_command(*arguments):
    return parse([str(argument) for argument in arguments])()


PROBLEM_SET = [Problem(f"p{i}", f"Question {i}", (i,)) for i in range(3)]


def three_in_four(problem, sample):
    """Sample 3 is wrong, and each reply's reasoning says whose it is."""
    answer = problem.answers[0] + (sample == 3)
    return [boxed(answer, reasoning=f"thoughts {problem.id}/{sample}", tokens=50, cost=0.25, seconds=2.0)]


def plain_run(folder, records=three_in_four, problems=PROBLEM_SET, **settings):
    return store_run(Path(folder), problems, records, **{"samples": 4, **settings})


def plain_sweep(folder, created="2026-03-02T02:00:00+00:00", **cells):
    """Each keyword is a cell's label, with its arguments to `plain_run`, or None if it never began."""
    for label, arguments in cells.items():
        if arguments is not None:
            plain_run(Path(folder, label), label=label, created=created, **arguments)
    index = SweepIndex(created=created, cells=tuple(Cell(label, label, "set", {}) for label in cells))
    write_json(Path(folder, SWEEP), index)
    return Path(folder)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
