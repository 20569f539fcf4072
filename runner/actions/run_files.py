"""Writing a run's folder: what it begins with, and what it ends with."""

from runner.core.files import storage_errors, write_file
from runner.datasets.export import problem_line
from runner.planning.plan import Plan
from runner.runs.folder import GATE, REPORT, RESULTS, write_lock_and_problems
from runner.runs.guard import own
from runner.runs.index import index_journal
from runner.runs.journal import JournalReader
from runner.runs.run import Run


def begin_folder(plan: Plan, journal: JournalReader) -> None:
    with storage_errors(plan.folder):
        for derived in (RESULTS, REPORT, GATE) if plan.outdates_verdict else (RESULTS, REPORT):
            own(plan.folder / derived).unlink(missing_ok=True)
        store_plan(plan)
        journal.prepare_for_appending()


def store_plan(plan: Plan) -> None:
    write_lock_and_problems(plan.folder, plan.lock, map(problem_line, plan.problems))


def end_folder(run: Run) -> None:
    index_journal(run.folder)
    write_file(run.folder / RESULTS, run.results_json())
