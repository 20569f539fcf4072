"""Making stored runs smaller. A kill at any point leaves each run whole."""

import gzip
import hashlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from runner.core.errors import InputError, StorageError
from runner.core.files import draft_of, replacing, storage_errors
from runner.runs.entries import Started
from runner.runs.folder import (
    REPORT,
    claim,
    created,
    is_claimed,
    is_stored,
    is_sweep,
    night_folder,
    read_sweep,
    stored_folders,
)
from runner.runs.gate_file import is_finished, verdicts_under
from runner.runs.guard import is_foreign
from runner.runs.import_folder import abandoned, remove_abandoned
from runner.runs.index import INDEX, INDEXED_FROM_BYTES, Block, blocks_of, write_index
from runner.runs.journal import JOURNAL, PACKED_JOURNAL, JournalReader, has_lost_journal, reading
from runner.runs.status import read_headline

_LEVEL = 6  # the highest takes twice as long, for one part in a hundred


class Pruned(Struct, frozen=True):
    """What was done to one folder, or would be."""

    folder: Path
    actions: tuple[str, ...] = ()
    before: int = 0  # bytes
    after: int = 0
    left_because: str | None = None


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
        for folder in stored_folders(parent):
            if folder.is_symlink():
                yield Pruned(folder, left_because="it is a link")
            else:
                yield from self._stored(folder)

    def _stored(self, folder: Path) -> Iterator[Pruned]:
        try:
            # First, so that nothing is written into another program's folder that has such a file.
            created(folder)
            if is_claimed(folder):
                raise InputError("it is in use")
            self._spare_unfinished(folder)
            with self._claim(folder):
                if is_sweep(folder):
                    yield from self._sweep(folder)
                else:
                    yield self._run(folder)
        except InputError as error:
            yield Pruned(folder, left_because=str(error))

    def _spare_unfinished(self, folder: Path) -> None:
        """To be continued or given its verdict, a sweep needs the journal of every cell."""
        night = night_folder(folder)
        if not is_sweep(night) or night in self._finished or not self._began_before_the_limit(night):
            return
        for cell in read_sweep(night).cells:
            if not is_finished(night / cell.folder):
                raise InputError(
                    f"its sweep has not finished {cell.folder}, and needs every journal to go on"
                )
        self._finished.add(night)

    def _claim(self, folder: Path) -> AbstractContextManager[None]:
        return nullcontext() if self.dry_run else claim(folder)

    def _sweep(self, folder: Path) -> Iterator[Pruned]:
        yield from self._inside(folder)
        before = _size(folder)
        freed = self._remove(folder / REPORT)
        yield Pruned(folder, (f"remove {REPORT}",) * bool(freed), before, before - freed)

    def _run(self, folder: Path) -> Pruned:
        if read_headline(folder) is None:
            raise InputError("it has not finished")
        before, journal = _size(folder), JournalReader(folder)
        if has_lost_journal(folder):
            return Pruned(folder, (), before, before)  # its report can no longer be made again
        if any((folder / name).is_symlink() for name in (JOURNAL, PACKED_JOURNAL, INDEX)):
            raise InputError("its journal is a link")
        actions, freed = [], 0
        if (
            is_finished(folder)
            and night_folder(folder.resolve()) not in self.baselines
            and self._is_old(journal)
        ):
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

    def _began_before_the_limit(self, folder: Path) -> bool:
        try:
            began = datetime.fromisoformat(created(folder)).timestamp()
        except ValueError:
            return False
        return self.delete_before is not None and began < self.delete_before

    def _is_old(self, journal: JournalReader) -> bool:
        if self.delete_before is None or not self._began_before_the_limit(journal.path.parent):
            return False
        continued = [entry.time for _, entry in journal if isinstance(entry, Started)][1:]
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
    nights = {night.name: night for night in stored_folders(parent)}
    gated = []
    for night, cell in verdicts_under(parent):
        with suppress(InputError):
            gated.append((created(night), night, cell))
    last = {
        (cell.label, cell.dataset): (night, nights.get(cell.baseline or ""))
        for _, night, cell in sorted(gated, key=lambda found: found[0])
    }
    return frozenset(one.resolve() for night, base in last.values() if base for one in (night, base))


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
