"""Python sessions, and the bound on the memory that they hold between code cells."""

import secrets
from collections.abc import Awaitable, Callable

import anyio

from runner.core.errors import SandboxError
from runner.core.records import CellResult
from runner.sandbox import limits
from runner.sandbox.base import Session, UndoneCell, run_again
from runner.sandbox.forkserver import ServerLost
from runner.sandbox.wire import Snippet
from runner.sandbox.worker import Execution, Worker

_SECONDS_TO_FORK = 0.05


class Sessions:
    """A sandbox's sessions. Past the bound, waiting ones give up their processes, and are rebuilt on use."""

    def __init__(
        self,
        start: Callable[[], Awaitable[Worker]],
        end: Callable[[Worker], Awaitable[None]],
        cores: anyio.Semaphore,
        memory: int,
    ) -> None:
        self.start, self.end, self.cores = start, end, cores
        self._memory = memory
        self._waiting: dict[_Session, int] = {}  # with the bytes that each holds

    def open(self) -> Session:
        return _Session(self)

    async def rest(self, session: "_Session", held: int) -> None:
        """Count the session as waiting, and end the processes of others until all fit.

        The newcomer always stays, or a lone large session would be rebuilt for every code cell.
        """
        self._waiting[session] = held
        while sum(self._waiting.values()) > self._memory:
            others = [other for other in self._waiting if other is not session]
            if not others:
                return
            # The most memory back for the least work to do again.
            await max(others, key=lambda other: self._waiting[other] / other.seconds).end_process()

    def forget(self, session: "_Session") -> None:
        self._waiting.pop(session, None)


class _Session:
    """A session whose process starts with the first code cell, and is frozen between code cells."""

    def __init__(self, sessions: Sessions) -> None:
        self.seconds = _SECONDS_TO_FORK  # what rebuilding it would take
        self._sessions = sessions
        self._turn = anyio.Lock()
        self._running: anyio.CancelScope | None = None
        self._worker: Worker | None = None
        self._seed = secrets.randbits(128)
        self._is_seeded = False
        self._history: list[tuple[str, float]] = []
        self._closed = False

    async def run(self, code: str, timeout: float) -> CellResult:
        if len(code) > limits.CODE_CHARACTERS:
            return CellResult(limits.TOO_LONG, is_error=True)
        async with self._turn:
            if self._closed:
                raise SandboxError("The session is closed.")
            execution = Execution("killed", "", "The Python process was killed from outside.")
            try:
                with anyio.CancelScope() as self._running:
                    async with self._sessions.cores:
                        execution = await self._run_cell(code, timeout)
            except ServerLost:
                raise SandboxError("The fork server died, and the session with it.") from None
            finally:
                if execution.stopped:
                    self._closed = True
                    await self.end_process()
        return _result(execution)

    async def aclose(self) -> None:
        self._closed = True
        if self._running:
            self._running.cancel()
        with anyio.CancelScope(shield=True):
            async with self._turn:
                await self.end_process()

    async def end_process(self) -> None:
        self._sessions.forget(self)
        worker, self._worker = self._worker, None
        if worker:
            await self._sessions.end(worker)

    async def _run_cell(self, code: str, timeout: float) -> Execution:
        self._sessions.forget(self)
        for tries_left in (1, 0):
            worker = await self._resumed() or await self._rebuild()
            execution = await self._execute(worker, code, timeout)
            # A machine short of memory kills even a waiting process. Only a second death is the code's.
            if execution.ending != "killed" or not tries_left:
                break
            await self.end_process()
        if execution.stopped:
            return execution
        worker.pause()
        if execution.ending != "undone":
            self._history.append((code, timeout))
            self.seconds += execution.seconds
        await self._sessions.rest(self, worker.memory())
        return execution

    async def _resumed(self) -> Worker | None:
        """The process, running again. None if there is none, or its server has died."""
        try:
            if self._worker:
                self._worker.resume()
        except ServerLost:
            await self.end_process()
        return self._worker

    async def _rebuild(self) -> Worker:
        worker = self._worker = await self._sessions.start()
        self._is_seeded = False

        async def run(code: str, timeout: float) -> CellResult:
            return _result(await self._execute(worker, code, timeout))

        for code, timeout in self._history:
            await run_again(run, code, timeout)
        return worker

    async def _execute(self, worker: Worker, code: str, timeout: float) -> Execution:
        snippet = Snippet(code=code) if self._is_seeded else Snippet(code=code, seed=self._seed)
        self._is_seeded = True
        return await worker.run(snippet, timeout)


def _result(execution: Execution) -> CellResult:
    if execution.ending == "undone":
        return UndoneCell(execution.output, is_error=True, unsaved=tuple(execution.unsaved))
    return CellResult(execution.output, execution.ending != "finished", state_lost=execution.stopped)
