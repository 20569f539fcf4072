"""The sandbox that a run uses: a fork server, and a limit on how much code runs at once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from runner.core.errors import InputError, SandboxError
from runner.core.machine import usable_cores, usable_memory
from runner.core.records import Answer, CheckResult
from runner.sandbox import limits
from runner.sandbox.base import Sandbox, Session
from runner.sandbox.checks import run_check
from runner.sandbox.forkserver import ForkServer, ServerLost
from runner.sandbox.selftest import prove_confinement
from runner.sandbox.sessions import Sessions
from runner.sandbox.wire import Snippet
from runner.sandbox.worker import Execution, Worker

_TRIES = 4


@asynccontextmanager
async def open_sandbox(*, unconfined: bool = False, cores: int | None = None) -> AsyncIterator[Sandbox]:
    """A sandbox for one event loop. Raises InputError unless confinement is proved or waived."""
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
        # Cluster workers on one machine divide its memory as they divide its cores.
        share = limits.SESSIONS_SHARE * min(1, cores / usable_cores())
        memory = min(limits.SESSIONS_BYTES, int(share * usable_memory()))
        self._sessions = Sessions(workers.start, workers.end, self._cores, memory)

    async def check(self, code: str, answer: Answer, timeout: float) -> CheckResult:
        if len(code) > limits.CODE_CHARACTERS:
            return CheckResult("error", limits.TOO_LONG)
        async with self._cores:
            runs = _CheckRuns(self._workers)
            try:
                return await run_check(runs.execute, code, answer, timeout)
            finally:
                await runs.end_process()

    async def open_session(self) -> Session:
        return self._sessions.open()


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
