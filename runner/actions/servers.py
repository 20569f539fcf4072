"""Which of a command's servers are up. Each starts when a run needs it, and makes way once none does."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from runner.core.errors import Halt, InputError, ProviderError
from runner.core.records import AnnouncedLimits, Completion, Request
from runner.providers.base import Meter, Provider

if TYPE_CHECKING:
    from runner.providers.serving.process import Server

Launch = Callable[[], AbstractAsyncContextManager["Server"]]

_DYING_SECONDS = 1.0  # a server's connections close a moment before it is known to have ended


class Machine:
    """The room for servers, given in the order of asking: so many at once, and one at each fixed port."""

    def __init__(self, tasks: TaskGroup, most: int) -> None:
        self.tasks = tasks
        self.waiting = 0
        self._tenants: set[SharedServer] = set()
        self._places = anyio.Semaphore(most, fast_acquire=True)
        self._ports = defaultdict[int, anyio.Lock](lambda: anyio.Lock(fast_acquire=True))

    async def admit(self, server: "SharedServer", port: int | None, stay: AsyncExitStack) -> None:
        """Wait for room, which is the server's until `stay` is closed."""
        self.waiting += 1
        try:
            for tenant in self._tenants:  # they look only if this has to wait
                tenant.look_again()
            if port:
                await stay.enter_async_context(self._ports[port])
            await stay.enter_async_context(self._places)
        finally:
            self.waiting -= 1
        self._tenants.add(server)
        stay.callback(self._tenants.remove, server)


class SharedServer:
    """The server of one or more runs. One that has failed is not started again."""

    def __init__(self, machine: Machine, launch: Launch, runs: int, fixed_port: int | None) -> None:
        self.running: Server | None = None
        self._machine, self._launch, self._port = machine, launch, fixed_port
        self._unfinished_runs, self._holders = runs, 0
        self._fault: Halt | None = None
        self._has_task = False
        self._changed = anyio.Event()

    def look_again(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep it from making way for another until the block ends. This does not start it."""
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self.look_again()

    def run_finished(self) -> None:
        self._unfinished_runs -= 1
        self.look_again()

    async def ready(self) -> "Server":
        """The server, started if need be. Raises Halt if it has failed."""
        with self.held():
            while not self.running:
                self._raise_if_failed()
                if not self._has_task:
                    self._has_task = True
                    self._machine.tasks.start_soon(self._keep)
                await self._changed.wait()
            return self.running

    async def raise_if_dying(self) -> None:
        with anyio.move_on_after(_DYING_SECONDS):
            while not self._fault:
                await self._changed.wait()
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._fault:
            raise Halt(str(self._fault), bad_input=self._fault.bad_input)

    async def _keep(self) -> None:
        try:
            async with AsyncExitStack() as stay:
                await self._machine.admit(self, self._port, stay)
                if self._holders:  # an interrupt may have come meanwhile
                    await self._serve(await stay.enter_async_context(self._launch()))
        except Halt as halt:
            self._fault = halt
        except InputError as error:
            self._fault = Halt(str(error), bad_input=True)
        finally:
            self._has_task = False
            self.look_again()

    async def _serve(self, server: "Server") -> None:
        async def watch() -> None:
            self._fault = await server.child.ending("during the run")
            self.look_again()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            self.running = server
            self.look_again()
            while not self._fault and (
                self._holders or (self._unfinished_runs and not self._machine.waiting)
            ):
                await self._changed.wait()
            self.running = None
            tasks.cancel_scope.cancel()


class ServedProvider:
    """Sends to wherever a server now listens, and halts the run if that server dies."""

    def __init__(self, server: SharedServer, provider_for: Callable[["Server"], Awaitable[Provider]]) -> None:
        self._server, self._provider_for = server, provider_for
        self._reached: tuple[Server, Provider] | None = None

    async def complete(
        self, request: Request, meter: Meter | None = None
    ) -> tuple[Completion, AnnouncedLimits | None]:
        meter = meter or Meter()
        with self._server.held():
            running = await self._server.ready()
            if not (self._reached and self._reached[0] is running):
                self._reached = running, await self._provider_for(running)
            try:
                return await self._reached[1].complete(request, meter)
            except ProviderError as error:
                if meter.cut or error.fault == "unreachable":
                    await self._server.raise_if_dying()
                if error.fault in ("unreachable", "stalled"):  # as when a wrapper outlives the server
                    error.args = (f"{error}. {running.child.quoted_log()}",)
                raise
