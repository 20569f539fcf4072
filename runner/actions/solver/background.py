"""What a solver keeps going between problems: its journal's writer, and requests that are left to finish."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from runner.core.errors import StorageError
from runner.pipeline.pipeline import Keeper
from runner.runs.writer import JournalWriter


class Background:
    def __init__(self, folder: Path, writers: TaskGroup, requests: TaskGroup) -> None:
        self._folder, self._writers, self._requests = folder, writers, requests
        self._writer: JournalWriter | None = None
        self._error: StorageError | None = None
        self._work = anyio.CancelScope()

    def keeper(self) -> Keeper:
        """What a pipeline leaves its writes and late requests with. The folder must have its journal."""
        if not self._writer:
            self._writer = JournalWriter(self._folder)
            self._writers.start_soon(self._write, self._writer)
        return Keeper(self._requests, self._writer)

    async def _write(self, writer: JournalWriter) -> None:
        try:
            await writer.run()
        except StorageError as error:
            self._writer, self._error = None, error
            self._work.cancel()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """For work that needs the journal. It ends with StorageError if a write fails, or has failed."""
        if not self._error:
            with anyio.CancelScope() as self._work:
                yield
        if error := self._error:
            self._error = None
            raise error

    async def flushed(self) -> None:
        if self._writer:
            await self._writer.flushed()

    def close(self) -> None:
        if self._writer:
            self._writer.close()


@asynccontextmanager
async def open_background(folder: Path) -> AsyncIterator[Background]:
    """At its end, the requests still under way are cancelled, and the journal is told so."""
    async with anyio.create_task_group() as writers:
        requests = anyio.create_task_group()
        background = Background(folder, writers, requests)
        try:
            async with requests:
                yield background
                requests.cancel_scope.cancel()
        finally:
            background.close()
