"""`aimo show`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from msgspec import structs

from runner.cli.console import Exit, note, show, show_ascii_json, warn
from runner.cli.flags import run_path
from runner.core.errors import InputError
from runner.reports.listing import json_pieces
from runner.reports.stored_text import problem_text, progress_words, run_text, sweep_text, transcript_text
from runner.runs.finder import open_run, open_stored
from runner.runs.run import Run, Sweep
from runner.runs.status import Follower, in_detail, status_of
from runner.runs.transcripts import find_problem, problem_samples, read_transcript

SETTINGS = ()
EXAMPLES = ("aimo show latest --follow", "aimo show runs/first p7", "aimo show runs/first p7 --sample 0")

_Shown = str | dict[str, object]  # text, or the fields of its JSON

_FOLLOW_SECONDS = 1.0
_SAMPLES_AT_ONCE = 1000  # of one problem; to write them one by one takes less memory and more time
QUICK_SAMPLES = 40_000  # a journal of this many is read in about two seconds


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=run_path, help="a run or sweep folder, or latest")
    parser.add_argument("problem", metavar="PROBLEM", nargs="?", help="a problem's id, for its samples")
    parser.add_argument("--sample", metavar="N", type=int, help="that sample's transcript; the first is 0")
    parser.add_argument("--follow", action="store_true", help="first report progress until the run stops")
    parser.add_argument("--json", action="store_true", help="print JSON")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    folder, task_id, in_json = arguments.run, arguments.problem, arguments.json
    if task_id is None and arguments.sample is not None:
        raise InputError("--sample needs a problem: aimo show RUN PROBLEM --sample N")
    if arguments.follow:
        _follow(folder)
    if task_id is None:
        stored = open_stored(folder)
        shown = _sweep(stored, in_json) if isinstance(stored, Sweep) else _run(stored, in_json)
    elif arguments.sample is None:
        shown = _problem(open_run(folder), task_id, in_json)
    else:
        found = read_transcript(open_run(folder), task_id, arguments.sample)
        shown = {**found.row, "steps": found.steps} if in_json else transcript_text(found)
    if isinstance(shown, str):
        show(shown)
    else:
        show_ascii_json(json_pieces(shown))
    return Exit.COMPLETE


def _follow(folder: Path) -> None:
    follower, said = Follower(), None
    while (status := status_of(open_stored(folder), follower)).state == "running":
        if (words := progress_words(status)) != said:
            note(f"{time.strftime('%H:%M:%S')} {(said := words)}")
        time.sleep(_FOLLOW_SECONDS)


def _sweep(sweep: Sweep, in_json: bool) -> _Shown:
    status = in_detail(sweep)
    return structs.asdict(status) if in_json else sweep_text(status)


def _run(run: Run, in_json: bool) -> _Shown:
    is_large = run.lock.dataset.problems * run.settings.samples > QUICK_SAMPLES
    is_slow = is_large and not in_json and run.is_complete and run.lock.has_todays_grader
    reads_journal = not (run.has_lost_journal or is_slow)
    status = in_detail(run, reads_journal=reads_journal)
    warn(run.warnings() if reads_journal else ())
    if in_json:
        return structs.asdict(status) | {"results": _streamed_results(run)}
    return run_text(run, status, from_journal=reads_journal)


def _streamed_results(run: Run) -> dict[str, object]:
    """The fields of `run.results`, with its problems worked out one at a time."""
    totals = run.results if run.has_lost_journal else run.totals
    problems = iter(totals.results or run.problem_results())
    if run.settings.samples <= _SAMPLES_AT_ONCE:
        return structs.asdict(totals) | {"results": problems}
    in_pieces = (structs.asdict(problem) | {"samples": iter(problem.samples)} for problem in problems)
    return structs.asdict(totals) | {"results": in_pieces}


def _problem(run: Run, task_id: str, in_json: bool) -> _Shown:
    problem = find_problem(run, task_id)
    result, rows = problem_samples(run, problem)
    if not in_json:
        return problem_text(problem, result, rows)
    selected = {"expected": result.expected, "answer": result.answer, "passed": result.passed}
    return {"task_id": task_id, "problem": problem.text, **selected, "samples": iter(rows)}
