"""`aimo accept`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, show, warn
from runner.cli.flags import run_path
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.words import percent
from runner.gate.night import accept
from runner.gate.reference_file import FiledCell, write_references
from runner.planning.outputs import check_outputs, inputs_of
from runner.runs.finder import open_stored
from runner.runs.run import Run, Sweep

SETTINGS = ()
EXAMPLES = ("aimo accept runs/second", "aimo accept runs/second --output reference.json")

_NO_LEVEL = "is incomplete, ungraded or cut short by a time limit, so it has no level to accept"


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=run_path, help="a run, a sweep, or one cell of a sweep")
    about = "write the reference to a .json file for --baseline, and change no history"
    parser.add_argument("--output", metavar="FILE", default=SUPPRESS, help=about)


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    stored = open_stored(arguments.run)
    if "output" in flags:
        return _write_file(stored, Settings(**flags))
    runs = stored.runs
    accepted = list(zip(runs, accept(runs), strict=True)) if runs else []
    if all(score is None for _, score in accepted):
        raise InputError(f"{arguments.run} {_NO_LEVEL}")
    for run, score in accepted:
        if score is None:
            warn([f"{run.folder} {_NO_LEVEL}"])
        else:
            show(f"{run.folder}: the history of {run.lock.name} starts again here, at {percent(score)}")
    return Exit.COMPLETE


def _write_file(stored: Run | Sweep, settings: Settings) -> Exit:
    """Write the reference file. Every cell needs a score, since one that is left out would go ungated."""
    assert settings.output
    cells = {run.folder: FiledCell.of(run) for run in stored.runs}
    if lacking := [folder for folder in stored.run_folders if not cells.get(folder)]:
        raise InputError(f"{lacking[0]} {_NO_LEVEL}")
    check_outputs(settings, inputs_of(stored.runs))
    write_references(Path(settings.output), filed := list(filter(None, cells.values())))
    for cell in filed:
        show(f"{settings.output}: {cell.label} on {cell.dataset}, at {percent(cell.score)}")
    return Exit.COMPLETE
