"""What one coordinator has on one worker: connections, a sandbox, sessions and the jobs under way.

Dask lets a released task run on, but tells plugins of the release. A station is a plugin, and takes
that as its order to cancel. It lives while the coordinator holds the task that opened it, and the
scheduler releases all that a dead client held, so a killed coordinator leaves nothing behind.
"""

import asyncio
import logging
import uuid
from contextlib import AsyncExitStack
from typing import Any

import anyio
from distributed import Worker, WorkerPlugin
from distributed.worker_state_machine import SecedeEvent

from runner.cluster import jobs
from runner.cluster.tasks import Key
from runner.config.files import read_environment
from runner.errors import InputError, ProviderError, SandboxError
from runner.providers.base import Provider
from runner.providers.endpoint import resolve_endpoint
from runner.providers.http import HttpProvider
from runner.providers.transport import open_transport
from runner.sandbox.base import Sandbox, Session
from runner.sandbox.pool import open_sandbox
from runner.sandbox.usage import usable_cores
from runner.traffic.open_files import ensure_open_files

_log = logging.getLogger(__name__)
_OPEN_FILES = 65_536  # when all others die, one worker holds every request and session
_RELEASED = ("cancelled", "released", "forgotten")


class Station(WorkerPlugin):
    def __init__(self, worker: Worker, key: Key) -> None:
        self._worker, self._key = worker, key
        self._name = f"aimo-{uuid.uuid4().hex}"
        self._providers: list[Provider] = []
        self._sandbox: Sandbox | None = None
        self._sessions: dict[int, Session] = {}
        self._running: dict[object, anyio.CancelScope] = {}
        self._used = bytearray()  # by number, of jobs and sessions alike
        self._closing = anyio.Event()
        self._life: asyncio.Task[None] | None = None

    async def open(self, needs: jobs.Needs) -> jobs.Opened | jobs.Refused:
        if not self._leave_thread(self._key):
            return jobs.Refused("the coordinator has gone")
        await self._worker.plugin_add(self, name=self._name)
        verdict: asyncio.Future[jobs.Opened | jobs.Refused] = asyncio.Future()
        # It outlasts this Dask task, so no task group can own it; `teardown` waits for it.
        self._life = asyncio.create_task(self._live(needs, verdict))
        return await asyncio.shield(verdict)

    def transition(self, key: object, start: str, finish: str, **kwargs: Any) -> None:
        if finish not in _RELEASED:
            return
        if key == self._key:
            self._close()
        elif scope := self._running.get(key):
            scope.cancel()

    async def teardown(self, worker: Worker) -> None:
        self._close()
        if self._life:
            await asyncio.wait([self._life])

    async def perform(self, key: Key, job: jobs.Job) -> jobs.Outcome | jobs.Gone:
        if self._closing.is_set() or not self._first_use(key[1]) or not self._leave_thread(key):
            return jobs.Gone()
        try:
            with anyio.CancelScope() as self._running[key]:
                outcome = await self._outcome(job)
                # Code that a closing sandbox killed must not pass for code that crashed.
                if isinstance(job, jobs.Ask) or not self._closing.is_set():
                    return outcome
            return jobs.Gone()
        finally:
            del self._running[key]

    def _close(self) -> None:
        self._closing.set()
        for scope in self._running.values():
            scope.cancel()

    def _leave_thread(self, key: Key) -> bool:
        """Stop counting against the worker's threads. False if the task was released before it began."""
        if self._worker.state.tasks[key].state != "executing":
            return False
        self._worker.handle_stimulus(SecedeEvent(key=key, compute_duration=0.0, stimulus_id=self._name))
        return True

    def _first_use(self, number: int) -> bool:
        self._used.extend(bytes(max(0, number + 1 - len(self._used))))
        first, self._used[number] = not self._used[number], True
        return first

    async def _live(self, needs: jobs.Needs, verdict: asyncio.Future[jobs.Opened | jobs.Refused]) -> None:
        try:
            async with AsyncExitStack() as stack:
                verdict.set_result(await self._equip(needs, stack))
                if isinstance(verdict.result(), jobs.Opened):
                    await self._closing.wait()
        except Exception as error:
            _log.exception("aimo-runner failed on this worker")
            if not verdict.done():
                verdict.set_result(jobs.Refused(_unexpected(error)))
        finally:
            self._worker.plugins.pop(self._name, None)

    async def _equip(self, needs: jobs.Needs, stack: AsyncExitStack) -> jobs.Opened | jobs.Refused:
        ensure_open_files(_OPEN_FILES)
        try:
            if needs.models:
                env, transport = read_environment(), await stack.enter_async_context(open_transport())
                self._providers = [HttpProvider(resolve_endpoint(s, env), transport, s) for s in needs.models]
        except InputError as error:
            return jobs.Refused(str(error), bad_input=True)
        slots = min(self._worker.state.nthreads, usable_cores())
        try:
            if needs.runs_code:
                sandbox = open_sandbox(unconfined=needs.unconfined, slots=slots)
                self._sandbox = await stack.enter_async_context(sandbox)
        except InputError as error:
            return jobs.Refused(str(error))
        return jobs.Opened(self._name, slots)

    async def _outcome(self, job: jobs.Job) -> jobs.Outcome:
        try:
            return jobs.Done(await self._do(job))
        except ProviderError as error:
            return jobs.TryFailed(
                error.fault, str(error), error.retry_after, error.maybe_billed, error.limits
            )
        except SandboxError as error:
            return jobs.Broken(str(error))
        except Exception as error:
            _log.exception("aimo-runner failed on this worker")
            return jobs.Broken(_unexpected(error))

    async def _do(self, job: jobs.Job) -> object:
        if isinstance(job, jobs.Ask):
            return await self._providers[job.model].complete(job.request)
        assert self._sandbox
        if isinstance(job, jobs.Check):
            return await self._sandbox.check(job.code, job.answer, job.timeout)
        # A close can overtake a cancelled first cell, which must then not open the session.
        is_new = self._first_use(job.session)
        if isinstance(job, jobs.CloseSession):
            if session := self._sessions.pop(job.session, None):
                await session.aclose()
            return None
        if is_new:
            self._sessions[job.session] = await self._sandbox.open_session()
        if job.session not in self._sessions:
            raise SandboxError("The session is closed.")
        return await self._sessions[job.session].run(job.code, job.timeout)


def _unexpected(error: Exception) -> str:
    # Its text has not been scrubbed of keys, so it stays on the worker.
    return f"it raised {type(error).__name__}; its log has the details"
