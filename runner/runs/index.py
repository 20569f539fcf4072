"""journal.index: where each sample's records lie, so that one can be read without reading the rest.

A journal is taken in blocks of whole lines. The index has a line for each block: where it starts, where it
ends, and the samples in it. Its last line says which journal it describes. It is only ever a short cut:
whatever it does not cover is searched.
"""

import gzip
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from runner.core.files import storage_errors, write_file
from runner.runs.entries import Entry, SampleEntry, Started, decode_line
from runner.runs.journal import (
    MAX_LINE_BYTES,
    RECORD_START,
    JournalReader,
    has_lost_journal,
    holds_gzip,
    lost_journal,
    reading,
)

INDEX = "journal.index"
BLOCK_BYTES = 2**20
# A smaller journal is searched in a tenth of a second, even gzipped.
INDEXED_FROM_BYTES = 16 * 2**20
_SEAL_BYTES = 4096
_STARTED = b'"type":"started"'
_ADDRESS = re.compile(rb'"key":"(\w+)","problem":"(?:[^"\\\n]|\\.)*","sample":(\d+)')


class Block(NamedTuple):
    start: int  # in the file as stored, where a gzipped block is a member of its own
    end: int
    names: bytes

    @classmethod
    def of(cls, lines: bytes, start: int, end: int) -> "Block":
        names = dict.fromkeys(b" %b:%b" % address for address in _ADDRESS.findall(lines))
        return cls(start, end, b"".join(names) + (b" started " if _STARTED in lines else b" "))


def blocks_of(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    while lines := file.read(BLOCK_BYTES):
        yield lines + file.readline(MAX_LINE_BYTES)


def index_journal(folder: Path) -> None:
    """Index a large journal. The caller holds the folder's claim."""
    journal = JournalReader(folder)
    with reading(journal.path):
        size = journal.path.stat().st_size if journal.path.exists() else 0
        if size < INDEXED_FROM_BYTES or journal.is_gzipped():
            return
        with journal.path.open("rb") as file:
            whole = (lines for lines in blocks_of(file) if lines.endswith(b"\n"))
            write_index(
                journal.path, (Block.of(lines, file.tell() - len(lines), file.tell()) for lines in whole)
            )


def write_index(journal: Path, blocks: Iterable[Block]) -> None:
    """Write the journal's index. Its lines wait in a file, since those of a million samples take 24 MB."""
    covered = 0
    with storage_errors(journal.parent), tempfile.TemporaryFile(dir=journal.parent) as listed:
        for block in blocks:
            listed.write(b"%d %d%b\n" % block)
            covered = block.end
        if covered:
            listed.seek(0)
            with journal.open("rb") as file:
                seal = _seal(file, covered, listed)
            listed.seek(0)
            write_file(journal.with_name(INDEX), chain(listed, [seal]))


def _seal(journal: IO[bytes], covered: int, listed: Iterable[bytes]) -> bytes:
    """The index's last line, which stops matching once the journal is packed or cut, or the index damaged."""
    start = max(0, covered - _SEAL_BYTES)
    checksum = zlib.crc32(os.pread(journal.fileno(), covered - start, start))
    for line in listed:
        checksum = zlib.crc32(line, checksum)
    return b"%d %08x\n" % (covered, checksum)


def _read_index(folder: Path, journal: IO[bytes]) -> tuple[list[bytes], int]:
    """Its lines, and how many of the journal's bytes they cover."""
    with suppress(OSError, ValueError, IndexError, OverflowError):
        *lines, seal = (folder / INDEX).read_bytes().splitlines(keepends=True)
        covered = int(seal.split()[0])
        if seal == _seal(journal, covered, lines):
            return lines, covered
    return [], 0


def find_entries(folder: Path, key: str, sample: int | None = None) -> Iterator[Entry]:
    """The records of one problem or one sample, in order, with each start, since it may reopen them."""
    name = f" {key}:{'' if sample is None else f'{sample} '}".encode()
    for lines in _blocks_naming(folder, (name, b" started ")):
        for record in _records_holding(lines, (key.encode(), _STARTED)):
            entry = decode_line(record)
            if isinstance(entry, Started) or (
                isinstance(entry, SampleEntry) and entry.key == key and sample in (None, entry.sample)
            ):
                yield entry


def about_other_samples(samples: Iterable[tuple[str, int]]) -> Callable[[bytes], bool]:
    """A quick test of whether a line is only about samples other than these, each a key and an index."""
    wanted = {(key.encode(), b"%d" % index) for key, index in samples}
    return lambda line: bool(named := _ADDRESS.findall(line)) and wanted.isdisjoint(named)


def _blocks_naming(folder: Path, names: tuple[bytes, ...]) -> Iterator[bytes]:
    journal = JournalReader(folder)
    if has_lost_journal(folder):
        raise lost_journal(folder)
    if not journal.stored_bytes():
        return
    with reading(journal.path), journal.open_stored() as file:
        packed = holds_gzip(file)
        listed, covered = _read_index(folder, file)
        for line in listed:
            if any(name in line for name in names):
                start, end = map(int, line.split(maxsplit=2)[:2])
                stored = os.pread(file.fileno(), end - start, start)
                yield gzip.decompress(stored) if packed else stored
        file.seek(covered)
        yield from blocks_of(gzip.GzipFile(fileobj=file) if packed else file)


def _records_holding(lines: bytes, needles: Iterable[bytes]) -> Iterator[bytes]:
    starts = set()
    for needle in needles:
        at = -1
        while (at := lines.find(needle, at + 1)) >= 0:
            line = lines.rfind(b"\n", 0, at) + 1
            # As in JournalReader, a record is still whole after damage that took the line break before it.
            starts |= {line, max(line, lines.rfind(RECORD_START, line, at))}
    for start in sorted(starts):
        end = lines.find(b"\n", start)
        yield lines[start : end if end >= 0 else None]
