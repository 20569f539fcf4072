"""Keeping to the integer part of a mixed set, where a run continues or is gated against one that did."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Raw, Struct

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.datasets.load import Dataset
from runner.runs.distinct import Distinct
from runner.runs.finder import baseline_kind, named_folder, open_stored, runs_under
from runner.runs.folder import HISTORY, RUNS, is_stored
from runner.runs.formats import read_stored, upgrade_history
from runner.runs.run import Run
from runner.runs.series import Identity
from runner.scoring.values import answer_key

# Where an earlier score of the set is kept, and whether it is of the integer part alone.
_Precedent = tuple[Path, bool]


# As much of a history and of a reference file as names their problems. The gate reads the rest.
class _History(Struct):
    identity: Identity


class _FiledCell(Struct):
    problems: dict[str, Raw]


class _ReferenceFile(Struct):
    references: list[_FiledCell]


def integer_predecessor(settings: Settings, dataset: Dataset) -> Path | None:
    """The run, history or reference file that these settings follow on from, if it scored only integers."""
    with suppress(InputError):  # whoever needs that folder or file says what is wrong with it
        for place, is_integer_part in _precedents(settings, dataset):
            return place if is_integer_part else None
    return None


def _precedents(settings: Settings, dataset: Dataset) -> Iterator[_Precedent]:
    folder = Path(settings.run_dir) if settings.run_dir else None
    parent = folder.absolute().parent if folder else RUNS
    if folder and is_stored(folder):
        yield from _among_runs(open_stored(folder).runs, dataset)
    if not settings.skip_bad_rows:
        return
    if settings.resume:
        yield from _among_runs((run for run in runs_under(RUNS) if not run.is_finished), dataset)
    if not (name := settings.baseline):
        return
    if (kind := baseline_kind(name)) == "history":
        paths = sorted((parent / HISTORY).glob("*.json"))
        series = [(path, read_stored(path, _History, upgrade_history).identity) for path in paths]
        series.sort(
            key=lambda one: (one[1].name[0] != settings.label, one[1].shape.get("model") != settings.model)
        )
        yield from _among_keys([(path, identity.problems) for path, identity in series], dataset)
    if kind in ("history", "previous"):
        yield from _among_runs(runs_under(parent), dataset)
    elif kind == "file":
        cells = read_stored(base := named_folder(name), _ReferenceFile).references
        yield from _among_keys([(base, cell.problems) for cell in cells], dataset)
    elif kind == "folder":
        yield from _among_runs(open_stored(named_folder(name)).runs, dataset)


def _among_runs(runs: Iterable[Run], dataset: Dataset) -> Iterator[_Precedent]:
    for run in runs:
        if Path(run.lock.dataset.source).name == Path(dataset.source).name:
            yield run.folder, run.lock.rules != "value" and run.lock.dataset.skipped_rows > 0


def _among_keys(kept: Iterable[tuple[Path, Collection[str]]], dataset: Dataset) -> Iterator[_Precedent]:
    """Counts say nothing of their rules, so the problems that they cover must tell."""
    distinct = Distinct.of(dataset.problems)
    is_integer = {
        distinct.keys[place]: all(
            isinstance(answer_key(gold), int) for gold in distinct.problems[distinct.rows[place][0]].answers
        )
        for place in distinct.in_row_order
    }
    integers = {key for key, is_one in is_integer.items() if is_one}
    for path, keys in kept:
        if shared := is_integer.keys() & keys:
            # A run under `limit` may just have stopped short of the first other value.
            stopped_short = shared == set(list(is_integer)[: len(shared)])
            yield path, shared == integers or (shared < integers and not stopped_short)
