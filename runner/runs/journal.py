"""Reading a journal: line by line, plain or gzipped, past any damage."""

import gzip
import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.core.errors import InputError
from runner.core.files import replacing
from runner.runs.entries import Entry, Stopped, decode_line

JOURNAL = "journal.jsonl"
PACKED_JOURNAL = f"{JOURNAL}.gz"
RESULTS = "results.json"
_READ_BYTES = 2**17  # the default would take a system call for nearly every record
MAX_LINE_BYTES = 512 * 2**20
_LONGEST_STOP_BYTES = 4096
RECORD_START = b'{"crc":"'


def journal_path(folder: Path) -> Path:
    """The plain journal or else the packed one. Where a kill has left both, the plain is never the older."""
    plain, packed = folder / JOURNAL, folder / PACKED_JOURNAL
    return packed if packed.exists() and not plain.exists() else plain


def has_lost_journal(folder: Path) -> bool:
    """Whether the run had samples that are now gone. It must not be scored as one that has none yet."""
    return (folder / RESULTS).exists() and not any((folder / n).exists() for n in (JOURNAL, PACKED_JOURNAL))


def lost_journal(folder: Path) -> InputError:
    return InputError(
        f"{folder} has results but no {JOURNAL}, as after `aimo prune --older-than`; "
        "`aimo show` and `aimo export` still give its scores"
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def holds_gzip(stored: io.BufferedIOBase) -> bool:
    return os.pread(stored.fileno(), 2, 0) == b"\x1f\x8b"


class JournalReader:
    """Yields each record with its offset. After one pass, `damaged` holds the bad lines' numbers."""

    def __init__(self, folder: Path, skips: Callable[[bytes], bool] | None = None) -> None:
        """A line for which `skips` holds is not decoded, which is most of the work."""
        self.path, self._skips = journal_path(folder), skips
        self.damaged: list[int] = []
        self.sound_bytes = 0  # where a torn last line starts, or else the end
        self._lines = 0

    def __iter__(self) -> Iterator[tuple[int, Entry]]:
        self.damaged, self.sound_bytes, self._lines = [], 0, 0
        return self.unread()

    def unread(self) -> Iterator[tuple[int, Entry]]:
        """The records after those of the last pass, for following a journal as it grows."""
        self.path = journal_path(self.path.parent)  # it may have been packed since
        if has_lost_journal(self.path.parent):
            raise lost_journal(self.path.parent)
        if self.stored_bytes():
            with self.opened() as file:
                file.seek(self.sound_bytes)
                yield from self._entries(file)

    def open_stored(self) -> io.BufferedReader:
        """The file as it is stored now. A prune may pack it at any moment, and a continued run unpack it."""
        try:
            return io.BufferedReader(io.FileIO(self.path), _READ_BYTES)
        except FileNotFoundError:
            self.path = journal_path(self.path.parent)
            return io.BufferedReader(io.FileIO(self.path), _READ_BYTES)

    def stored_bytes(self) -> int:
        """The size of that file, or 0 if there is none."""
        with reading(self.path), suppress(FileNotFoundError), self.open_stored() as stored:
            return stored.seek(0, os.SEEK_END)
        return 0

    @contextmanager
    def opened(self) -> Iterator[io.BufferedIOBase]:
        """The journal's lines, unpacked as they are read."""
        with reading(self.path), self._open() as file:
            yield file

    @contextmanager
    def seekable(self) -> Iterator[io.BufferedIOBase]:
        """The same for reading out of order, which gzip could do only by starting again each time."""
        with self.opened() as file:
            if not isinstance(file, gzip.GzipFile):
                yield file
                return
            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(file, unpacked)
                yield unpacked

    def _entries(self, file: io.BufferedIOBase) -> Iterator[tuple[int, Entry]]:
        while line := file.readline(MAX_LINE_BYTES):
            number = self._lines + 1
            if len(line) == MAX_LINE_BYTES:
                raise InputError(f"{self.path}, line {number}: longer than {MAX_LINE_BYTES >> 20} MiB")
            if self._skips and self._skips(line):
                pass
            elif entry := self._decode(line, number):
                yield self.sound_bytes, entry
            elif not line.endswith(b"\n"):
                return
            elif line.strip():
                self.damaged.append(number)
                # Damage may have taken a line break; the record after it is still whole.
                start = line.rfind(RECORD_START, 1)
                if start > 0 and (entry := self._decode(line[start:], number)):
                    yield self.sound_bytes + start, entry
            self.sound_bytes += len(line)
            self._lines += line.endswith(b"\n")

    def _decode(self, line: bytes, number: int) -> Entry | None:
        try:
            return decode_line(line)
        except InputError as error:
            raise InputError(f"{self.path}, line {number}: {error}") from None

    def is_gzipped(self) -> bool:
        with self.open_stored() as stored:
            return holds_gzip(stored)

    @contextmanager
    def _open(self) -> Iterator[io.BufferedIOBase]:
        with self.open_stored() as stored:
            yield gzip.GzipFile(fileobj=stored) if holds_gzip(stored) else stored

    def prepare_for_appending(self) -> None:
        """After a full pass: unpack the journal, and leave it ending in a line break."""
        plain = self.path.with_name(JOURNAL)
        if self.path.exists() and (self.path != plain or self.is_gzipped()):
            with self._open() as source, replacing(plain) as target:
                shutil.copyfileobj(source, target)
            if self.path != plain:
                self.path.unlink()
        self.path = plain
        with plain.open("a+b") as file:
            file.truncate(self.sound_bytes)
            file.seek(max(0, self.sound_bytes - 1))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")


def ended_at_cap(folder: Path) -> bool:
    stopped = last_stop(folder)
    return bool(stopped and stopped.reason == "cost_cap")


def last_stop(folder: Path) -> Stopped | None:
    """Why work last ended, by the journal's last record alone, so that many runs can be asked."""
    try:
        with JournalReader(folder).open_stored() as stored:
            file = gzip.GzipFile(fileobj=stored) if holds_gzip(stored) else stored
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_STOP_BYTES))
            last = decode_line(file.read().rstrip().rpartition(b"\n")[2])
    except (OSError, EOFError, zlib.error):
        return None
    return last if isinstance(last, Stopped) else None


def read_entries_at(folder: Path, offsets: list[int]) -> list[Entry]:
    """Records of a journal that is open for appending."""
    entries = []
    with (folder / JOURNAL).open("rb") as file:
        for offset in offsets:
            file.seek(offset)
            if entry := decode_line(file.readline()):
                entries.append(entry)
    return entries
