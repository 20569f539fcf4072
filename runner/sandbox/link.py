"""The pool's end of a socket to a child or to its fork server.

It waits on the event loop directly: a cancel scope for each timed read was a sixth of the pool's time.
"""

import asyncio
import socket
from contextlib import suppress

from runner.sandbox.forkserver import NO_SIGPIPE


class Link:
    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.socket = end
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[bool] | None = None

    @property
    def is_open(self) -> bool:
        return self.socket.fileno() >= 0

    def send(self, message: bytes | memoryview) -> int:
        return self.socket.send(message, NO_SIGPIPE)

    async def read(self, size: int, timeout: float) -> bytes | None:
        """The next bytes: None if none came in time, and empty once either end is closed."""
        with suppress(ConnectionError):
            while self.is_open:
                with suppress(BlockingIOError):
                    return self.socket.recv(size)
                if not await self._wait(timeout):
                    return None
        return b""

    def close(self) -> None:
        if self._waiter and self.is_open:
            self._loop.remove_reader(self.socket.fileno())
            self._wake(True)
        self.socket.close()

    async def _wait(self, timeout: float) -> bool:
        """Whether the socket became readable, or was closed, in time."""
        self._waiter = self._loop.create_future()
        self._loop.add_reader(self.socket.fileno(), self._wake, True)
        timer = self._loop.call_later(timeout, self._wake, False)
        try:
            return await self._waiter
        finally:
            self._waiter = None
            timer.cancel()
            if self.is_open:
                self._loop.remove_reader(self.socket.fileno())

    def _wake(self, in_time: bool) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(in_time)
