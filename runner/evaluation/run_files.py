"""Writing a run's folder: what it begins with, and what it ends with."""

from runner.config.settings import Settings
from runner.datasets.export import problem_line
from runner.errors import StorageError
from runner.evaluation.outputs import write_outputs
from runner.evaluation.planning import Plan
from runner.files import storage_errors, write_file
from runner.runs import Run
from runner.store.folder import GATE, REPORT, RESULTS, write_lock_and_problems
from runner.store.guard import own
from runner.store.index import index_journal
from runner.store.journal import JournalReader


def begin_folder(plan: Plan, journal: JournalReader) -> None:
    with storage_errors(plan.folder):
        for derived in (RESULTS, REPORT, *[GATE] * plan.adds_samples):
            own(plan.folder / derived).unlink(missing_ok=True)
        store_plan(plan)
        journal.prepare_for_appending()


def store_plan(plan: Plan) -> None:
    write_lock_and_problems(plan.folder, plan.lock, map(problem_line, plan.problems))


def end_folder(run: Run) -> None:
    index_journal(run.folder)
    write_file(run.folder / RESULTS, run.results_json())


def write_copies(run: Run, settings: Settings, *, page: bool) -> None:
    """The outputs that the user named and, with `page`, the report. Raises OSError, as the library does."""
    try:
        write_outputs(run, settings)
        if page:
            from runner.reports.html import write_report

            write_report([run], own(run.folder / REPORT))
    except StorageError as error:
        raise OSError(str(error)) from None
