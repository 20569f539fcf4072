"""The files that a user asks for besides the run folder."""

import os
from collections.abc import Iterable
from pathlib import Path

from runner.config.roles import Role
from runner.config.settings import Settings
from runner.config.validate import model_path
from runner.datasets.submission import check_submission_path, write_submission
from runner.errors import InputError
from runner.files import check_writable, write_file
from runner.gate.record import GATE
from runner.runs import Run
from runner.store.folder import RUN_FILES, SWEEP, is_sweep
from runner.store.lock import LOCK

_TABLES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")


def input_files(settings: Settings) -> list[str]:
    return [name for name in (*settings.given(Role.INPUT).values(), model_path(settings.model)) if name]


def check_outputs(
    settings: Settings, *, inputs: Iterable[str | Path | None] = (), rewrites: str | None = None
) -> list[str]:
    """Refuse, before any work, an output that cannot be written or would destroy something. Returns warnings.

    `inputs` are files in use besides those that the settings name. `rewrites` names the derived file
    of a run folder that this command may stand in for.
    """
    taken = {_real(name) for name in (*input_files(settings), *inputs, ".env") if name}
    own_folder = _real(settings.run_dir) if settings.run_dir else None
    for what, name in (
        ("output", settings.output),
        ("submission", settings.submission),
        ("junit", settings.junit),
    ):
        if not name:
            continue
        path = _real(name)
        in_a_run = path.parent == own_folder or (path.parent / LOCK).exists() or is_sweep(path.parent)
        allowed = what != "junit" and path.name == rewrites and own_folder in (None, path.parent)
        if path in taken or (in_a_run and path.name in (*RUN_FILES, SWEEP, GATE) and not allowed):
            raise InputError(
                f"{what}: {name} is in use by a run, and would be overwritten; name another file"
            )
        check_writable(Path(name), what)
        taken.add(path)
    if settings.submission:
        check_submission_path(Path(settings.submission))
    if settings.output and Path(settings.output).suffix.lower() in _TABLES:
        return [f"output: {settings.output} will hold JSON; `aimo export` writes a table of samples"]
    return []


def _real(name: str | Path) -> Path:
    return Path(os.path.realpath(name))


def write_outputs(run: Run, settings: Settings) -> None:
    if settings.output:
        write_file(Path(settings.output), run.results_json())
    if settings.submission:
        answers = [(result.task_id, result.answer) for result in run.problem_results()]
        write_submission(Path(settings.submission), answers, run.lock.rules)
