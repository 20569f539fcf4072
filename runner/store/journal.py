"""Reading a journal: line by line, plain or gzipped, past any damage."""

import gzip
import io
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

from runner.errors import InputError
from runner.files import replacing
from runner.store.entries import Entry, decode_line

JOURNAL = "journal.jsonl"
MAX_LINE_BYTES = 512 * 2**20
_RECORD_START = b'{"crc":"'


class JournalReader:
    """Yields each record with its offset. After one pass, `damaged` holds the bad lines' numbers."""

    def __init__(self, folder: Path) -> None:
        plain, packed = folder / JOURNAL, folder / f"{JOURNAL}.gz"
        self.path = packed if packed.exists() and not plain.exists() else plain
        self.damaged: list[int] = []
        self.sound_bytes = 0  # where a torn last line starts, or else the end

    def __iter__(self) -> Iterator[tuple[int, Entry]]:
        if not self.path.exists():
            return
        try:
            with self._open() as file:
                yield from self._entries(file)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot read {self.path}: {error}") from None

    def _entries(self, file: io.BufferedIOBase) -> Iterator[tuple[int, Entry]]:
        self.damaged, self.sound_bytes, number = [], 0, 0
        while line := file.readline(MAX_LINE_BYTES):
            number += 1
            if len(line) == MAX_LINE_BYTES:
                raise InputError(f"{self.path}, line {number}: longer than {MAX_LINE_BYTES >> 20} MiB")
            if entry := self._decode(line, number):
                yield self.sound_bytes, entry
            elif not line.endswith(b"\n"):
                return
            elif line.strip():
                self.damaged.append(number)
                # Damage may have taken a line break; the record after it is still whole.
                start = line.rfind(_RECORD_START, 1)
                if start > 0 and (entry := self._decode(line[start:], number)):
                    yield self.sound_bytes + start, entry
            self.sound_bytes += len(line)

    def _decode(self, line: bytes, number: int) -> Entry | None:
        try:
            return decode_line(line)
        except InputError as error:
            raise InputError(f"{self.path}, line {number}: {error}") from None

    def _is_gzipped(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(2) == b"\x1f\x8b"

    def _open(self) -> io.BufferedIOBase:
        return gzip.open(self.path) if self._is_gzipped() else self.path.open("rb")

    def prepare_for_appending(self) -> None:
        """After a full pass: unpack the journal, and leave it ending in a line break."""
        plain = self.path.with_name(JOURNAL)
        if self.path.exists() and (self.path != plain or self._is_gzipped()):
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


def read_entries_at(folder: Path, offsets: list[int]) -> list[Entry]:
    """Records of a journal that is open for appending."""
    entries = []
    with (folder / JOURNAL).open("rb") as file:
        for offset in offsets:
            file.seek(offset)
            if entry := decode_line(file.readline()):
                entries.append(entry)
    return entries
