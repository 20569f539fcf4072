"""The worker's side: it holds one coordinator's connections, sandbox and sessions, and carries out orders.

This is a Dask plugin because Dask does not stop a task that its client releases, but does tell plugins.
The plugin then cancels that order, or closes itself if the released task is the one that opened it.
The scheduler releases every task of a dead client, so a killed coordinator leaves nothing behind.
"""

import asyncio
import logging
import uuid
from contextlib import AsyncExitStack
from typing import Any

import anyio
from distributed import Worker, WorkerPlugin
from distributed.worker_state_machine import SecedeEvent

from runner.config.files import read_environment
from runner.config.settings import Settings
from runner.core.errors import InputError, ProviderError, SandboxError
from runner.core.machine import usable_cores
from runner.pipeline.cluster import messages
from runner.providers.base import Meter, Provider
from runner.providers.endpoint import resolve_endpoint
from runner.providers.http import HttpProvider
from runner.providers.transport import open_transport
from runner.sandbox.base import Sandbox, Session
from runner.sandbox.pool import open_sandbox
from runner.traffic.open_files import ensure_open_files

_log = logging.getLogger(__name__)
_OPEN_FILES = 65_536  # when all others die, one worker holds every request and session
_RELEASED = ("cancelled", "released", "forgotten")


class CoordinatorPlugin(WorkerPlugin):
    def __init__(self, worker: Worker, key: messages.TaskKey) -> None:
        self._worker, self._key = worker, key
        self._name = f"aimo-{uuid.uuid4().hex}"
        self._providers: list[Provider] = []
        self._sandbox: Sandbox | None = None
        self._sessions: dict[int, Session] = {}
        self._running: dict[object, anyio.CancelScope] = {}
        self._used = bytearray()  # a flag for each number; orders and sessions share one sequence
        self._closing = anyio.Event()
        self._life: asyncio.Task[None] | None = None

    async def open(self, setup: messages.Setup) -> messages.Opened | messages.Unfit:
        if not self._leave_thread(self._key):
            return messages.Unfit("the coordinator has gone")
        await self._worker.plugin_add(self, name=self._name)
        admission: asyncio.Future[messages.Opened | messages.Unfit] = asyncio.Future()
        # The plugin outlives this Dask task, so no task group here can own it. `teardown` awaits it.
        self._life = asyncio.create_task(self._live(setup, admission))
        return await asyncio.shield(admission)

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

    async def perform(
        self, key: messages.TaskKey, order: messages.Order
    ) -> messages.Response | messages.Gone:
        if self._closing.is_set() or not self._first_use(key[1]) or not self._leave_thread(key):
            return messages.Gone()
        try:
            with anyio.CancelScope() as self._running[key]:
                response = await self._response(order)
                # Closing the sandbox kills running code, which must not be reported as the code's crash.
                if isinstance(order, messages.SendRequest) or not self._closing.is_set():
                    return response
            return messages.Gone()
        finally:
            del self._running[key]

    def _close(self) -> None:
        self._closing.set()
        for scope in self._running.values():
            scope.cancel()

    def _leave_thread(self, key: messages.TaskKey) -> bool:
        """Stop counting against the worker's threads. False if the task was released before it began."""
        if self._worker.state.tasks[key].state != "executing":
            return False
        self._worker.handle_stimulus(SecedeEvent(key=key, compute_duration=0.0, stimulus_id=self._name))
        return True

    def _first_use(self, number: int) -> bool:
        self._used.extend(bytes(max(0, number + 1 - len(self._used))))
        first, self._used[number] = not self._used[number], True
        return first

    async def _live(
        self, setup: messages.Setup, admission: asyncio.Future[messages.Opened | messages.Unfit]
    ) -> None:
        try:
            async with AsyncExitStack() as stack:
                admission.set_result(await self._equip(setup, stack))
                if isinstance(admission.result(), messages.Opened):
                    await self._closing.wait()
        except Exception as error:
            _log.exception("aimo-runner failed on this worker")
            if not admission.done():
                admission.set_result(messages.Unfit(_unexpected(error)))
        finally:
            self._worker.plugins.pop(self._name, None)

    async def _equip(self, setup: messages.Setup, stack: AsyncExitStack) -> messages.Opened | messages.Unfit:
        ensure_open_files(_OPEN_FILES)
        try:
            if setup.models:
                env = read_environment()
                transport = await stack.enter_async_context(open_transport(env))
                models = [Settings(**values) for values in setup.models]
                self._providers = [HttpProvider(resolve_endpoint(s, env), transport, s) for s in models]
        except InputError as error:
            return messages.Unfit(str(error), bad_input=True)
        cores = min(self._worker.state.nthreads, usable_cores())
        try:
            if setup.runs_code:
                sandbox = open_sandbox(unconfined=setup.unconfined, cores=cores)
                self._sandbox = await stack.enter_async_context(sandbox)
        except InputError as error:
            return messages.Unfit(str(error))
        return messages.Opened(self._name, cores)

    async def _response(self, order: messages.Order) -> messages.Response:
        try:
            if isinstance(order, messages.SendRequest):
                return await self._send(order)
            return messages.Done(await self._do(order))
        except SandboxError as error:
            return messages.Broken(str(error))
        except Exception as error:
            _log.exception("aimo-runner failed on this worker")
            return messages.Broken(_unexpected(error))

    async def _send(self, order: messages.SendRequest) -> messages.Response:
        meter, began = Meter(), anyio.current_time()
        try:
            completion, limits = await self._providers[order.model].complete(order.request, meter)
        except ProviderError as error:
            return messages.TryFailed(error, meter)
        finally:
            # The coordinator's own clock would add the trip through the scheduler.
            meter.seconds = meter.seconds or anyio.current_time() - began
        return messages.Done(messages.TryAnswered(completion, limits, meter))

    async def _do(self, order: messages.RunCheck | messages.RunCodeCell | messages.CloseSession) -> object:
        assert self._sandbox
        if isinstance(order, messages.RunCheck):
            return await self._sandbox.check(order.code, order.answer, order.timeout)
        # CloseSession can arrive before a cancelled first code cell, which must not reopen the session.
        is_new = self._first_use(order.session)
        if isinstance(order, messages.CloseSession):
            if session := self._sessions.pop(order.session, None):
                await session.aclose()
            return None
        if is_new:
            self._sessions[order.session] = await self._sandbox.open_session()
        if order.session not in self._sessions:
            raise SandboxError("The session is closed.")
        return await self._sessions[order.session].run(order.code, order.timeout)


def _unexpected(error: Exception) -> str:
    # The error's text may hold a key, so only its type leaves the worker.
    return f"it raised {type(error).__name__}; its log has the details"
