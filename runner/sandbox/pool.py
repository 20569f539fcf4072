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
from runner.sandbox.wire import Job
from runner.sandbox.worker import Execution, Worker

_TRIES = 4
_TOO_LONG = f"The code was not run: it is longer than {limits.CODE_CHARACTERS:,} characters."


@asynccontextmanager
async def open_sandbox(*, unconfined: bool = False, slots: int | None = None) -> AsyncIterator[Sandbox]:
    """Raises InputError unless confinement is proved or waived. Use it from one event loop."""
    if slots is not None and slots < 1:
        raise InputError(f"The sandbox needs at least one slot, not {slots}.")
    workers = _Workers(confined=not unconfined)
    try:
        await _self_test(workers)
        yield _Pool(workers, slots or usable_cores())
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
    def __init__(self, workers: _Workers, slots: int) -> None:
        self.slots = slots
        self._workers = workers
        self._cores = anyio.Semaphore(slots)

    async def check(self, code: str, answer: int, timeout: float) -> CheckResult:
        if len(code) > limits.CODE_CHARACTERS:
            return CheckResult("error", _TOO_LONG)
        async with self._cores:
            return await run_check(self._run_alone, code, answer, timeout)

    async def open_session(self) -> Session:
        return _Session(self._workers, self._cores)

    async def _run_alone(self, job: Job, timeout: float) -> Execution:
        """Run a job in a process of its own, and again if something else kills that."""
        for tries_left in reversed(range(_TRIES)):
            worker = await self._workers.start()
            try:
                execution = await worker.run(job, timeout)
            except ServerLost:
                continue
            finally:
                await self._workers.end(worker)
            # Code that is killed every time brings it on itself, as by exhausting a container's memory.
            if execution.ending != "killed" or not tries_left:
                return execution
        raise SandboxError(f"The fork server died {_TRIES} times during one check.")


class _Session:
    """Its process starts with the first cell, and is frozen between cells."""

    def __init__(self, workers: _Workers, cores: anyio.Semaphore) -> None:
        self._workers = workers
        self._cores = cores
        self._turn = anyio.Lock()
        self._worker: Worker | None = None
        self._closed = False

    async def run(self, code: str, timeout: float) -> CellResult:
        if len(code) > limits.CODE_CHARACTERS:
            return CellResult(_TOO_LONG, is_error=True)
        async with self._turn, self._cores:
            if self._closed:
                raise SandboxError("The session is closed.")
            try:
                execution = await self._run_cell(code, timeout)
            except ServerLost:
                execution = Execution("killed", "", "The Python process was killed from outside.")
            except BaseException:
                await self.aclose()
                raise
            if execution.stopped or self._closed:
                await self.aclose()
        return CellResult(execution.output, is_error=execution.ending != "finished", state_lost=self._closed)

    async def aclose(self) -> None:
        self._closed = True
        worker, self._worker = self._worker, None
        if worker:
            await self._workers.end(worker)

    async def _run_cell(self, code: str, timeout: float) -> Execution:
        worker = self._worker = self._worker or await self._workers.start()
        worker.resume()
        execution = await worker.run(Job(code=code), timeout)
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
