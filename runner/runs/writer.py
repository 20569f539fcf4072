"""Appending to the journal: one task, batched writes, periodic fsync."""

import asyncio
import os
from pathlib import Path

import anyio
from aiofiles.os import wrap as in_thread
from anyio.abc import TaskGroup

from runner.core.files import storage_errors
from runner.runs.entries import Entry, encode_line
from runner.runs.journal import JOURNAL, read_entries_at

FSYNC_SECONDS = 1.0


class JournalWriter:
    """Records queue up while a write is under way and go out together in the next.

    The queue is bounded by its senders, each of which waits in `flushed` before it takes more work.
    The file is open only during a write, since a sweep may have thousands of journals.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / JOURNAL
        self._size = self._path.stat().st_size
        self._lines: list[bytes] = []
        self._written = asyncio.Event()  # set once the queued lines are written
        self._writing: asyncio.Event | None = None  # the same for the write under way
        self._wake = asyncio.Event()
        self._closing = False
        self._unsynced = False

    def append(self, entry: Entry) -> int:
        """Queue a record and return its offset. It never waits, so a cancellation cannot drop it."""
        line = encode_line(entry)
        if not self._lines:
            self._wake.set()
        self._lines.append(line)
        self._size += len(line)
        return self._size - len(line)

    async def flushed(self) -> None:
        """Wait until every record appended so far would survive a kill."""
        if self._lines:
            await self._written.wait()
        elif self._writing:
            await self._writing.wait()

    async def read_back(self, offsets: list[int]) -> list[Entry]:
        await self.flushed()
        entries: list[Entry] = await _read_at(self._path.parent, offsets)
        return entries

    def close(self) -> None:
        self._closing = True
        self._wake.set()

    async def run(self) -> None:
        """Write until closed. Cancellation does not end it, since paid replies may still be queued."""
        with anyio.CancelScope(shield=True), storage_errors(self._path):
            try:
                async with anyio.create_task_group() as tasks:
                    await self._write_batches(tasks)
                    tasks.cancel_scope.cancel()
            except* OSError as errors:
                raise errors.exceptions[0] from None
            await _sync(self._path)

    async def _write_batches(self, tasks: TaskGroup) -> None:
        while self._lines or not self._closing:
            if not self._lines:
                await self._wake.wait()
                self._wake = asyncio.Event()
                continue
            data, self._lines = b"".join(self._lines), []
            self._writing, self._written = self._written, asyncio.Event()
            await _append(self._path, data)
            self._writing.set()
            self._writing = None
            if not self._unsynced:
                self._unsynced = True
                tasks.start_soon(self._sync_soon)

    async def _sync_soon(self) -> None:
        await anyio.sleep(FSYNC_SECONDS)
        self._unsynced = False
        await _sync(self._path)


_read_at = in_thread(read_entries_at)


@in_thread
def _append(path: Path, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)  # a journal that has gone is not made anew
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


@in_thread
def _sync(path: Path) -> None:
    with path.open("r+b", buffering=0) as file:
        os.fsync(file)
