"""Appending to the journal: one task, batched writes, periodic fsync."""

import os
from pathlib import Path

import aiofiles
import anyio
import anyio.to_thread
from aiofiles.threadpool.binary import AsyncFileIO

from runner.files import storage_errors
from runner.store.entries import Entry, encode_line
from runner.store.journal import JOURNAL

FSYNC_SECONDS = 1.0


class JournalWriter:
    """Records queue up while a write is under way and go out together in the next.

    The queue is bounded by its senders, each of which waits in `flushed` before it takes more work.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / JOURNAL
        self._size = self._path.stat().st_size
        self._lines: list[bytes] = []
        self._written = anyio.Event()  # set once the queued lines are written
        self._writing: anyio.Event | None = None  # the same for the write under way
        self._wake = anyio.Event()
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

    def close(self) -> None:
        self._closing = True
        self._wake.set()

    async def run(self) -> None:
        """Write until closed. Cancellation does not end it, since paid replies may still be queued."""
        with anyio.CancelScope(shield=True), storage_errors(self._path):
            async with aiofiles.open(self._path, "ab", buffering=0) as file:
                try:
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(self._sync_periodically, file.fileno())
                        await self._write_batches(file)
                        tasks.cancel_scope.cancel()
                except* OSError as errors:
                    raise errors.exceptions[0] from None
                await anyio.to_thread.run_sync(os.fsync, file.fileno())

    async def _write_batches(self, file: AsyncFileIO) -> None:
        while self._lines or not self._closing:
            if not self._lines:
                await self._wake.wait()
                self._wake = anyio.Event()
                continue
            rest = memoryview(b"".join(self._lines))
            self._lines = []
            self._writing, self._written = self._written, anyio.Event()
            while rest:
                rest = rest[await file.write(rest) :]
            self._writing.set()
            self._writing, self._unsynced = None, True

    async def _sync_periodically(self, descriptor: int) -> None:
        while True:
            await anyio.sleep(FSYNC_SECONDS)
            if self._unsynced:
                self._unsynced = False
                await anyio.to_thread.run_sync(os.fsync, descriptor)
