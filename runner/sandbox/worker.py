"""One child of the fork server, as the pool sees it: snippets in, output back, limits enforced."""

import itertools
import json
import os
import re
import secrets
import signal
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Literal, Self

import anyio
import msgspec

from runner.core.errors import SandboxError
from runner.sandbox import limits, scratch, usage, wire
from runner.sandbox.forkserver import ForkServer, ServerLost
from runner.sandbox.link import Link
from runner.sandbox.packages import maths_packages

_SECONDS_TO_START = 120
_SECONDS_TO_DIE = 10
_SECONDS_TO_UNDO = 1
_POLL_SECONDS = 0.05
_PAUSE_SECONDS = 0.001
# Later output is read in batches, or code that prints a lot would keep this process busy.
_IMMEDIATE_READS = 16
_READ_BYTES = 120_000  # for a larger buffer, malloc would map fresh pages at each read
# Waiting for a core extends a timeout, but only this many times over: code can cause the wait.
_MAX_TIMEOUT_FACTOR = 5
_INEXACT_FLOAT = re.compile(r"[\d.]e\+(?:1[6-9]|[2-9]\d|\d{3,})\b|(?<![\d.])9(?:0[1-9]|[1-9]\d)\d{13}\.0\b")
_LACKS: dict[wire.Lack, str] = {
    "package": "Nothing can be installed here.",
    "process": "No other process can be started here, so use a plain loop.",
}

ForcedEnd = Literal["timeout", "limit", "crashed", "killed"]


@dataclass(frozen=True)
class Execution:
    """How one snippet went. Apart from a ForcedEnd, the code itself reports all this and could forge it."""

    ending: wire.RunEnd | ForcedEnd
    printed: str
    notes: str
    seconds: float = 0.0
    kept_data: bool = False
    reusable: bool = False
    blind: bool = False
    value: str = ""
    lack: wire.Lack | None = None
    unsaved: Sequence[str] = ()

    @property
    def stopped(self) -> bool:
        return self.ending in ("timeout", "limit", "crashed", "killed")

    @property
    def output(self) -> str:
        shown = "\n".join(filter(None, [self.printed.rstrip("\n"), self.value]))
        parts = [_shorten(shown), _shorten(self.notes)]
        if self.lack:
            parts.append(
                f"{_LACKS[self.lack]} You have {', '.join(maths_packages())} and the standard library."
            )
        if _INEXACT_FLOAT.search(parts[0]) and wire.INEXACT_WARNING not in self.notes:
            parts.append(wire.INEXACT_WARNING)
        return "\n".join(part for part in parts if part).replace("\0", "\ufffd")


class _Stopped(Exception):
    def __init__(self, ending: ForcedEnd, reason: str) -> None:
        super().__init__(reason)
        self.ending = ending


class Worker:
    def __init__(self, server: ForkServer, leash: socket.socket, channel: socket.socket) -> None:
        self.server = server
        self._leash = Link(leash)
        self._channel = Link(channel)
        self._pid = 0
        self._reaped = False

    @classmethod
    async def start(cls, server: ForkServer) -> Self:
        with ExitStack() as their_ends, ExitStack() as our_ends:
            pairs = []
            for _ in range(2):
                ours, theirs = socket.socketpair()
                pairs.append((our_ends.enter_context(ours), their_ends.enter_context(theirs)))
            await server.request_child([theirs for _, theirs in pairs])
            our_ends.pop_all()
        worker = cls(server, *(ours for ours, _ in pairs))
        try:
            await worker._await_ready()
        except BaseException:
            await worker.aclose()
            raise
        return worker

    async def run(self, snippet: wire.Snippet, timeout: float) -> Execution:
        """How the snippet went. After one that is `stopped`, or an exception, the worker can only close."""
        token = secrets.token_hex(16).encode()
        received = bytearray()
        meter = _Meter(self._pid, timeout, grace=0 if "claim" in snippet else _SECONDS_TO_UNDO)
        try:
            await self._send(b"%b %b\n" % (token, json.dumps(snippet).encode()), meter)
            end = await self._receive(received, token, meter)
            self._enforce_space(meter)
            report = _decode_report(received[end + len(token) :].partition(b"\n")[0])
        except _Stopped as stop:
            printed = received.partition(token)[0].decode(errors="replace")
            return Execution(stop.ending, printed, str(stop))
        if report["ending"] in ("undone", "timeout"):
            report["notes"] = meter.timed_out
        printed = received[:end].decode(errors="replace")
        return Execution(printed=printed, seconds=meter.seconds(), **report)

    def memory(self) -> int:
        return usage.own_memory(self._pid)

    def pause(self) -> None:
        """Freeze the process, threads and all. A dead server is noticed on resuming."""
        with suppress(OSError):
            self._leash.send(wire.PAUSE)

    def resume(self) -> None:
        try:
            self._leash.send(wire.RESUME)
        except OSError as error:
            raise ServerLost from error

    async def aclose(self) -> None:
        """Kill the process, and wait until it and its files are gone."""
        if not self._leash.is_open:
            return
        try:
            with suppress(OSError):
                self._leash.socket.shutdown(socket.SHUT_WR)
            if self._pid and not self._reaped:
                with anyio.CancelScope(shield=True), suppress(ServerLost):
                    await self._exit_code(_SECONDS_TO_DIE)
        finally:
            if self._pid and not self._reaped and sys.platform != "linux":
                with suppress(OSError):  # only Linux ends a child along with its server
                    os.killpg(self._pid, signal.SIGKILL)
            self.disconnect()

    def disconnect(self) -> None:
        self._leash.close()
        self._channel.close()

    async def _await_ready(self) -> None:
        greeting = await self._channel.read(4096, _SECONDS_TO_START)  # comes last, so one wait serves both
        if greeting is None or (pid := await self._read_number(_SECONDS_TO_START)) is None:
            raise TimeoutError
        if pid < 0:
            raise OSError(-pid, os.strerror(-pid))
        self._pid = pid
        if not greeting:
            raise ServerLost
        if greeting != wire.READY:
            raise SandboxError(greeting.decode(errors="replace"))

    async def _send(self, message: bytes, meter: "_Meter") -> None:
        rest = memoryview(message)
        while rest:
            try:
                rest = rest[self._channel.send(rest) :]
            except BlockingIOError:
                await anyio.sleep(_PAUSE_SECONDS)
                self._look(meter)
            except OSError:
                return  # the process is gone, and receiving finds out why

    async def _receive(self, received: bytearray, token: bytes, meter: "_Meter") -> int:
        """Read until the report is whole, and return where its token starts."""
        for reads in itertools.count():
            chunk = await self._channel.read(_READ_BYTES, _POLL_SECONDS)
            if chunk == b"":
                break
            received += chunk or b""
            end = received.find(token, max(0, len(received) - len(chunk or b"") - wire.REPORT_BYTES))
            if end >= 0 and received.find(b"\n", end) >= 0:
                return end
            if len(received) > limits.PRINTED_BYTES:
                raise _Stopped("limit", f"Stopped: printed over {limits.PRINTED_BYTES // limits.MIB} MiB.")
            if self._look(meter) and meter.overrun() >= 0:
                self._interrupt()
            if reads > _IMMEDIATE_READS:
                await anyio.sleep(_PAUSE_SECONDS)
        raise await self._explain_death(meter)

    def _look(self, meter: "_Meter") -> bool:
        """Enforce the limits if it is time to look at them again, and return whether it was."""
        if is_due := meter.look_is_due():
            meter.enforce_time()
            self._enforce_space(meter)
        return is_due

    def _interrupt(self) -> None:
        with suppress(OSError):
            self._channel.send(b"\n")
            self._leash.send(wire.INTERRUPT)

    def _enforce_space(self, meter: "_Meter") -> None:
        if usage.threads(self._pid) > limits.THREADS:
            raise _Stopped("limit", f"Stopped: more than {limits.THREADS} threads.")
        if meter.wrote_too_much() or scratch.is_overfull(f"{self.server.folder}/{self._pid}"):
            allowed = f"{limits.SCRATCH_BYTES // limits.MIB} MiB in {limits.SCRATCH_ENTRIES} files"
            raise _Stopped("limit", f"Stopped: used more scratch space than {allowed}.")

    async def _explain_death(self, meter: "_Meter") -> _Stopped:
        code = None
        while code is None:  # code can close its channel and carry on
            self._look(meter)
            code = await self._exit_code(_POLL_SECONDS)
        if code >= 0:
            return _Stopped("crashed", f"The Python process ended abruptly, with status {code}.")
        ending: ForcedEnd = "killed" if -code in (signal.SIGKILL, signal.SIGTERM) else "crashed"
        return _Stopped(ending, f"The Python process died of signal {-code} ({signal.strsignal(-code)}).")

    async def _exit_code(self, timeout: float) -> int | None:
        code = await self._read_number(timeout)
        self._reaped = code is not None
        return code

    async def _read_number(self, timeout: float) -> int | None:
        if (message := await self._leash.read(wire.NUMBER.size, timeout)) is None:
            return None
        if len(message) < wire.NUMBER.size:
            raise ServerLost
        return int(wire.NUMBER.unpack(message)[0])


class _Meter:
    """One snippet's running time and writes."""

    def __init__(self, pid: int, timeout: float, grace: float) -> None:
        self.timed_out = f"Timed out after {timeout:g} s."
        self._pid = pid
        self._timeout = timeout
        self._grace = grace
        self._queued = usage.seconds_queued(pid)
        self._written = usage.bytes_written(pid)
        self._held_up = 0.0
        self._started = self._looked = time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self._started

    def look_is_due(self) -> bool:
        now = time.monotonic()
        gap = now - self._looked
        if gap < _POLL_SECONDS:
            return False
        self._looked = now
        # While this event loop was held up, the code may have finished, or been unable to print.
        self._held_up += max(0.0, gap - 4 * _POLL_SECONDS)
        return True

    def overrun(self) -> float:
        """The running time past the timeout; negative before it."""
        elapsed = self.seconds()
        if elapsed < self._timeout:
            return elapsed - self._timeout
        queued = usage.seconds_queued(self._pid) - self._queued
        return max(elapsed - queued, elapsed / _MAX_TIMEOUT_FACTOR) - self._held_up - self._timeout

    def enforce_time(self) -> None:
        if self.overrun() >= self._grace:
            raise _Stopped("timeout", self.timed_out)

    def wrote_too_much(self) -> bool:
        return usage.bytes_written(self._pid) - self._written > limits.WRITTEN_BYTES


def _decode_report(line: bytearray) -> wire.Report:
    try:
        return msgspec.json.decode(line, type=wire.Report)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise _Stopped("crashed", "The code interfered with the sandbox's own messages.") from None


def _shorten(text: str) -> str:
    half = limits.SHOWN_CHARACTERS // 2
    if len(text) <= 2 * half:
        return text
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[-half:]}"
