"""The sandbox that a run uses: a fork server, and a limit on how much code runs at once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from runner.errors import InputError, SandboxError
from runner.records import CellResult, CheckResult
from runner.sandbox import limits
from runner.sandbox.base import Sandbox, Session
from runner.sandbox.checks import run_check
from runner.sandbox.forkserver import ForkServer, ServerLost
from runner.sandbox.selftest import prove_confinement
from runner.sandbox.usage import usable_cores
from runner.sandbox.wire import Snippet
from runner.sandbox.worker import Execution, Worker

_TRIES = 4
_TOO_LONG = f"The code was not run: it is longer than {limits.CODE_CHARACTERS:,} characters."


@asynccontextmanager
async def open_sandbox(*, unconfined: bool = False, cores: int | None = None) -> AsyncIterator[Sandbox]:
    """Raises InputError unless confinement is proved or waived. Use it from one event loop."""
    if cores is not None and cores < 1:
        raise InputError(f"The sandbox needs at least one core, not {cores}.")
    workers = _Workers(confined=not unconfined)
    try:
        await _self_test(workers)
        yield _Pool(workers, cores or usable_cores())
    finally:
        await workers.aclose()


class _Workers:
    """Hands out processes, and replaces the fork server when it dies."""

    def __init__(self, *, confined: bool) -> None:
        self.confined = confined
        self._server: ForkServer | None = None
        self._live: set[Worker] = set()
        self._closed = False

    async def start(self) -> Worker:
        for _ in range(_TRIES):
            if self._closed:
                raise SandboxError("The sandbox is closed.")
            try:
                server = self._server = self._server or ForkServer(confined=self.confined)
                worker = await Worker.start(server)
            except ServerLost:
                cause = server.last_words()
                self._retire(server)
            except OSError as error:
                raise SandboxError(
                    f"No process could be started: {str(error) or 'it took too long'}"
                ) from error
            else:
                self._live.add(worker)
                return worker
        raise SandboxError(f"The fork server keeps dying: {cause}")

    async def end(self, worker: Worker) -> None:
        self._live.discard(worker)
        await worker.aclose()

    async def aclose(self) -> None:
        self._closed = True
        try:
            if self._server:
                await self._server.aclose()
        finally:
            for worker in list(self._live):
                self._live.discard(worker)
                worker.disconnect()

    def _retire(self, server: ForkServer) -> None:
        if server is self._server:
            self._server = None
            server.kill()


class _Pool:
    def __init__(self, workers: _Workers, cores: int) -> None:
        self.cores = cores
        self._workers = workers
        self._cores = anyio.Semaphore(cores)

    async def check(self, code: str, answer: int, timeout: float) -> CheckResult:
        if len(code) > limits.CODE_CHARACTERS:
            return CheckResult("error", _TOO_LONG)
        async with self._cores:
            runs = _CheckRuns(self._workers)
            try:
                return await run_check(runs.execute, code, answer, timeout)
            finally:
                await runs.end_process()

    async def open_session(self) -> Session:
        return _Session(self._workers, self._cores)


class _CheckRuns:
    """The runs of one check. Each has a new process, unless the previous run changed nothing in its own."""

    def __init__(self, workers: _Workers) -> None:
        self._workers = workers
        self._worker: Worker | None = None

    async def execute(self, snippet: Snippet, timeout: float) -> Execution:
        for tries_left in reversed(range(_TRIES)):
            reused = self._worker is not None
            self._worker = self._worker or await self._workers.start()
            try:
                execution = await self._worker.run(snippet, timeout)
            except ServerLost:
                await self.end_process()
                continue
            if not execution.reusable:
                await self.end_process()
            # If it is killed every time, the code is the cause, as when it exhausts a container's memory.
            doubtful = execution.ending == "killed" or (reused and execution.ending == "crashed")
            if not doubtful or not tries_left:
                return execution
        raise SandboxError(f"The fork server died {_TRIES} times during one check.")

    async def end_process(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            await self._workers.end(worker)


class _Session:
    """Its process starts with the first code cell, and is frozen between code cells."""

    def __init__(self, workers: _Workers, cores: anyio.Semaphore) -> None:
        self._workers = workers
        self._cores = cores
        self._turn = anyio.Lock()
        self._running: anyio.CancelScope | None = None
        self._worker: Worker | None = None
        self._closed = False

    async def run(self, code: str, timeout: float) -> CellResult:
        if len(code) > limits.CODE_CHARACTERS:
            return CellResult(_TOO_LONG, is_error=True)
        async with self._turn:
            if self._closed:
                raise SandboxError("The session is closed.")
            execution = Execution("killed", "", "The Python process was killed from outside.")
            try:
                with anyio.CancelScope() as self._running:
                    async with self._cores:
                        execution = await self._run_cell(code, timeout)
            except ServerLost:
                raise SandboxError("The fork server died, and the session with it.") from None
            finally:
                if execution.stopped:
                    await self._end()
        return CellResult(execution.output, execution.ending != "finished", state_lost=execution.stopped)

    async def aclose(self) -> None:
        self._closed = True
        if self._running:
            self._running.cancel()
        with anyio.CancelScope(shield=True):
            async with self._turn:
                await self._end()

    async def _end(self) -> None:
        self._closed = True
        worker, self._worker = self._worker, None
        if worker:
            await self._workers.end(worker)

    async def _run_cell(self, code: str, timeout: float) -> Execution:
        worker = self._worker = self._worker or await self._workers.start()
        worker.resume()
        execution = await worker.run(Snippet(code=code), timeout)
        worker.pause()
        return execution


async def _self_test(workers: _Workers) -> None:
    try:
        for tries_left in reversed(range(_TRIES)):
            worker = await workers.start()
            try:
                if workers.confined:
                    await prove_confinement(worker)
                return
            except ServerLost:
                if not tries_left:
                    raise SandboxError("The fork server keeps dying.") from None
            finally:
                await workers.end(worker)
    except SandboxError as error:
        goal = "confined" if workers.confined else "run"
        remedy = ", or --unconfined to run it with your own permissions" if workers.confined else ""
        raise InputError(
            f"Model-written code cannot be {goal} on this machine. {str(error).rstrip('.')}. "
            f"Use --no-verify (and no code tools) to run none{remedy}."
        ) from error
