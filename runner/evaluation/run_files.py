"""Writing a run's folder: what it begins with, and what it ends with."""

from runner.config.settings import Settings
from runner.datasets.export import problem_line
from runner.errors import StorageError
from runner.evaluation.outputs import write_outputs
from runner.evaluation.planning import Plan
from runner.files import storage_errors, write_file
from runner.gate.record import GATE
from runner.runs import Run
from runner.store.folder import PROBLEMS, REPORT, RESULTS
from runner.store.index import index_journal
from runner.store.journal import JournalReader
from runner.store.lock import LOCK, write_json


def begin_folder(plan: Plan, journal: JournalReader) -> None:
    with storage_errors(plan.folder):
        for derived in (RESULTS, REPORT, *[GATE] * plan.adds_samples):
            (plan.folder / derived).unlink(missing_ok=True)
        # The lock goes first: it marks the folder as a run, which a restart may then complete.
        write_json(plan.folder / LOCK, plan.lock)
        write_file(plan.folder / PROBLEMS, map(problem_line, plan.problems))
        journal.prepare_for_appending()


def end_folder(run: Run) -> None:
    index_journal(run.folder)
    write_file(run.folder / RESULTS, run.results_json())


def write_copies(run: Run, settings: Settings, *, page: bool) -> None:
    """The outputs that the user named and, with `page`, the report. Raises OSError, as the library does."""
    try:
        write_outputs(run, settings)
        if page:
            from runner.reports.html import write_report

            write_report([run], run.folder / REPORT)
    except StorageError as error:
        raise OSError(str(error)) from None
