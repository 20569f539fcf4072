"""`aimo show`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, note, show, show_json
from runner.cli.flags import one_run, run_path
from runner.core.errors import InputError
from runner.reports.listing import as_json
from runner.reports.stored_text import problem_text, progress_words, run_text, sweep_text, transcript_text
from runner.runs.folder import is_sweep
from runner.runs.overview import run_overview, sweep_overview
from runner.runs.stored import StoredRun
from runner.runs.watcher import Watcher

SETTINGS = ()
EXAMPLES = ("aimo show latest --follow", "aimo show runs/first p7", "aimo show runs/first p7 --sample 0")

_FOLLOW_SECONDS = 1.0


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
        text = _sweep(folder, in_json) if is_sweep(folder) else _run(StoredRun(folder), in_json)
    elif arguments.sample is None:
        text = _problem(StoredRun(one_run(folder)), task_id, in_json)
    else:
        found = StoredRun(one_run(folder)).transcript(task_id, arguments.sample)
        text = as_json({**found.row, "steps": found.steps}) if in_json else transcript_text(found)
    (show_json if in_json else show)(text)
    return Exit.COMPLETE


def _follow(folder: Path) -> None:
    watcher, said = Watcher(folder), None
    while (progress := watcher.progress()).state == "running":
        if progress != said:
            note(f"{time.strftime('%H:%M:%S')} {progress_words(said := progress)}")
        time.sleep(_FOLLOW_SECONDS)


def _sweep(folder: Path, in_json: bool) -> str:
    overview = sweep_overview(folder)
    return as_json(overview.to_dict()) if in_json else sweep_text(overview)


def _run(stored: StoredRun, in_json: bool) -> str:
    overview = run_overview(stored, quick=not in_json)
    if not in_json:
        return run_text(stored, overview)
    return as_json(overview.to_dict() | {"results": stored.results.to_dict()})


def _problem(stored: StoredRun, task_id: str, in_json: bool) -> str:
    problem, (result, rows) = stored.problem(task_id), stored.problem_rows(task_id)
    if not in_json:
        return problem_text(problem, result, rows)
    selected = {"expected": result.expected, "answer": result.answer, "passed": result.passed}
    return as_json({"task_id": task_id, "problem": problem.text, **selected, "samples": rows})
