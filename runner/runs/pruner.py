"""Making stored runs smaller. A kill at any point leaves each run whole."""

import gzip
import hashlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from msgspec import Struct, structs

from runner.core.errors import InputError, StorageError
from runner.core.files import draft_of, replacing, storage_errors
from runner.runs.entries import Started
from runner.runs.finder import folders_under, open_stored, verdicts_under
from runner.runs.folder import REPORT, claim, is_claimed, is_stored, night_folder
from runner.runs.guard import is_foreign
from runner.runs.import_folder import abandoned, remove_abandoned
from runner.runs.index import INDEX, INDEXED_FROM_BYTES, Block, blocks_of, write_index
from runner.runs.journal import JOURNAL, PACKED_JOURNAL, reading
from runner.runs.run import Run, Sweep
from runner.runs.totals import read_results

_LEVEL = 6  # the highest takes twice as long, for one part in a hundred


class Pruned(Struct, frozen=True):
    """What was done to one folder, or would be."""

    folder: Path
    actions: tuple[str, ...] = ()
    before: int = 0  # bytes
    after: int = 0
    left_because: str | None = None
    is_cell: bool = False


@dataclass(frozen=True)
class Pruner:
    dry_run: bool = False
    delete_before: float | None = None  # in seconds since 1970: older complete runs lose their journals
    baselines: frozenset[Path] = frozenset()  # the runs and sweeps that keep theirs all the same
    _finished: set[Path] = field(default_factory=set, init=False)  # sweeps, each checked once

    def prune(self, folder: Path) -> Iterator[Pruned]:
        """A run, a sweep, or the runs and sweeps directly under a folder."""
        if is_stored(folder):
            yield from self._stored(folder)
            return
        yield from self._inside(folder)
        for scratch in abandoned(folder):
            size = sum(path.lstat().st_size for path in scratch.rglob("*"))
            yield Pruned(scratch, ("remove what a killed import left",), size)
        if not self.dry_run:
            remove_abandoned(folder)

    def _inside(self, parent: Path) -> Iterator[Pruned]:
        for folder in folders_under(parent):
            if folder.is_symlink():
                yield Pruned(folder, left_because="it is a link")
            else:
                yield from self._stored(folder)

    def _stored(self, folder: Path) -> Iterator[Pruned]:
        try:
            # First, so that nothing is written into another program's folder that has such a file.
            stored = open_stored(folder)
            if is_claimed(folder):
                raise InputError("it is in use")
            if sweep := stored if isinstance(stored, Sweep) else stored.sweep:
                self._spare_unfinished(sweep)
            with self._claim(folder):
                if isinstance(stored, Sweep):
                    yield from self._sweep(folder)
                else:
                    yield structs.replace(self._run(stored), is_cell=bool(sweep))
        except InputError as error:
            yield Pruned(folder, left_because=str(error))

    def _spare_unfinished(self, sweep: Sweep) -> None:
        """Refuse a sweep that is still to be continued or given its verdict, which needs every journal."""
        if (folder := sweep.folder.absolute()) in self._finished or not self._began_before_the_limit(sweep):
            return
        if unfinished := sweep.unfinished:
            raise InputError(f"its sweep has not finished {unfinished[0]}, and needs every journal to go on")
        self._finished.add(folder)

    def _claim(self, folder: Path) -> AbstractContextManager[None]:
        return nullcontext() if self.dry_run else claim(folder)

    def _sweep(self, folder: Path) -> Iterator[Pruned]:
        yield from self._inside(folder)
        before = _size(folder)
        freed = self._remove(folder / REPORT)
        yield Pruned(folder, (f"remove {REPORT}",) if freed else (), before, before - freed)

    def _run(self, run: Run) -> Pruned:
        folder, journal = run.folder, run.journal
        if read_results(folder, whole=False) is None:
            raise InputError("it has not finished")
        before = _size(folder)
        if run.has_lost_journal:
            return Pruned(folder, (), before, before)  # its report can no longer be made again
        if any((folder / name).is_symlink() for name in (JOURNAL, PACKED_JOURNAL, INDEX)):
            raise InputError("its journal is a link")
        actions, freed = [], 0
        if run.is_finished and night_folder(folder.resolve()) not in self.baselines and self._is_old(run):
            # The report goes first, and a packed journal before a plain one, which may be newer.
            doomed = [folder / name for name in (REPORT, INDEX, PACKED_JOURNAL, JOURNAL)]
            freed = sum(self._remove(path) for one in doomed for path in (draft_of(one), one))
            return Pruned(folder, ("delete its replies",), before, before - freed)
        with reading(journal.path):
            packed = journal.path.name == PACKED_JOURNAL or journal.is_gzipped()
        if not packed:
            actions.append("compress its journal")
            freed += self._pack(journal.path)
        if report := self._remove(folder / REPORT) + self._remove(draft_of(folder / REPORT)):
            actions.append(f"remove {REPORT}")
        return Pruned(
            folder, tuple(actions), before, before - freed - report if self.dry_run else _size(folder)
        )

    def _began_before_the_limit(self, stored: Run | Sweep) -> bool:
        try:
            began = datetime.fromisoformat(stored.created).timestamp()
        except ValueError:
            return False
        return self.delete_before is not None and began < self.delete_before

    def _is_old(self, run: Run) -> bool:
        if self.delete_before is None or not self._began_before_the_limit(run):
            return False
        continued = [entry.time for _, entry in run.journal if isinstance(entry, Started)][1:]
        return all(time < self.delete_before for time in continued)

    def _remove(self, path: Path) -> int:
        """Returns the bytes freed."""
        if not path.is_file() or is_foreign(path):
            return 0
        with storage_errors(path):
            size = path.lstat().st_size
            if not self.dry_run:
                path.unlink()
        return size

    def _pack(self, plain: Path) -> int:
        """Returns the bytes freed."""
        size = plain.stat().st_size
        if self.dry_run:
            with reading(plain), plain.open("rb") as file:
                return size - sum(len(_packed(lines)) for lines in blocks_of(file))
        packed = plain.with_name(PACKED_JOURNAL)
        blocks = _write_packed(plain, packed)
        with storage_errors(packed):
            _confirm_stored(plain, packed)
            if size >= INDEXED_FROM_BYTES:
                write_index(packed, blocks)
            plain.unlink()
        return size - packed.stat().st_size


def baselines_in_use(folder: Path) -> frozenset[Path]:
    """Of the runs and sweeps in or beside `folder`, those whose replies the next gate may need.

    For each cell that was last gated against a folder, that is this folder and the gated one.
    """
    folder = folder.resolve()
    parent = night_folder(folder).parent if is_stored(folder) else folder
    last: dict[tuple[str, str], tuple[Path, str | None]] = {}
    for night, cell in verdicts_under(parent):
        last.setdefault((cell.label, cell.dataset), (night, cell.baseline_folder))
    pairs = ((night, parent / base) for night, base in last.values() if base and is_stored(parent / base))
    return frozenset(one.resolve() for pair in pairs for one in pair)


def _packed(lines: bytes) -> bytes:
    return gzip.compress(lines, _LEVEL, mtime=0)


def _write_packed(plain: Path, packed: Path) -> list[Block]:
    """Each block is a gzip member: one can be unpacked alone, and any gzip tool reads them all as one."""
    blocks = []
    with replacing(packed) as target, plain.open("rb") as source:
        for lines in blocks_of(source):
            start = target.tell()
            target.write(_packed(lines))
            blocks.append(Block.of(lines, start, target.tell()))
    return blocks


def _confirm_stored(plain: Path, packed: Path) -> None:
    """The copy reads back the same, and its name would survive a power cut."""
    with plain.open("rb") as original, gzip.open(packed) as copy:
        if hashlib.file_digest(original, "sha256").digest() != hashlib.file_digest(copy, "sha256").digest():
            raise StorageError(f"{packed} does not read back as it was written; {plain.name} is kept")
    descriptor = os.open(packed.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.iterdir() if path.is_file())
