"""The files that a user asks for besides the run folder."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from runner.config.settings import Settings
from runner.core.files import write_file
from runner.datasets.submission import check_submission_path, write_submission
from runner.runs.guard import check_form, check_output, input_keys, place_key, stored_input_keys
from runner.runs.run import Run

BOARD_FORMS = (".json", ".csv", ".md", ".tex")


def check_outputs(
    settings: Settings,
    inputs: Iterable[str] = (),
    *,
    forms: Sequence[str] = (".json",),
    rewrites: Collection[str] = (),
) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy something.

    `inputs` are the keys of files in use besides those that the settings name. `forms` are the suffixes
    that `output` may have, and `rewrites` the derived files of a folder that it may stand in for.
    """
    taken, run_dir = {*inputs, *input_keys(settings)}, settings.run_dir
    for what in ("output", "submission", "junit"):
        if name := getattr(settings, what):
            path = Path(os.path.realpath(name))
            is_here = not run_dir or place_key(run_dir) == place_key(path.parent)
            ours = what == "output" and path.name in rewrites and is_here
            check_output(name, what, taken, run_dir, ours=ours)
            taken.add(place_key(name))
    if settings.output:
        check_form(settings.output, "output", forms)
    if settings.junit:
        check_form(settings.junit, "junit", (".xml",))
    if settings.submission:
        check_submission_path(Path(settings.submission))


def inputs_of(runs: Iterable[Run]) -> set[str]:
    """The keys of the files that these stored runs read, which no output may replace."""
    return {key for run in runs for key in stored_input_keys(run.folder, run.lock)}


def write_outputs(run: Run, settings: Settings) -> None:
    if settings.output:
        write_file(Path(settings.output), run.results_json())
    if settings.submission:
        answers = [(result.task_id, result.answer) for result in run.problem_results()]
        write_submission(Path(settings.submission), answers, run.lock.rules)
