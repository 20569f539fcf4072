"""Starting a server's process, waiting for it, quoting its log and stopping it."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import IO, NamedTuple, TypeVar

import anyio
from anyio.abc import Process

from runner.core.errors import Halt
from runner.core.textfiles import printable, shortened
from runner.providers.credentials import Scrubber
from runner.providers.serving import keeper

T = TypeVar("T")

_LOG_TAIL_BYTES = 2**16
_SHOWN_LINES = 40
_LONGEST_LINE = 300
_QUOTED_CHARS = 320  # so that a journal, which shortens errors, keeps the log's last line
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass(frozen=True)
class Child:
    """A process under a keeper."""

    name: str  # as it stands in a sentence
    process: Process  # the keeper's, which ends when the child does
    log: IO[bytes]
    scrubber: Scrubber
    notify: Callable[[str], None]

    async def wait_for(self, readiness: Awaitable[T | None], seconds: float | None) -> T:
        """The result of `readiness`, which is None if the child has ended. Raises Halt if there is none."""
        with anyio.move_on_after(seconds):
            if (result := await readiness) is None:
                raise await self.ending("before it was ready")
            return result
        raise self._fault(f"was not ready within the serve_timeout of {seconds:g} s")

    async def ending(self, when: str) -> Halt:
        """Wait for it to end by itself. Returns the halt for the runs that needed it."""
        status = await self.process.wait()
        if status == keeper.CANNOT_RUN:
            return self._fault("could not be started", bad_input=True)
        return self._fault(f"ended {when} ({_in_words(status)})")

    def last_lines(self) -> list[str]:
        """The end of its log, safe to show and to store."""
        start = max(0, os.fstat(self.log.fileno()).st_size - _LOG_TAIL_BYTES)
        text = os.pread(self.log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace")
        # Where the tail begins it may have cut a key, which would no longer be known for one.
        text = self.scrubber.text(_COLOUR.sub("", re.sub(r"^\S*", "", text) if start else text))
        lines = [line.rstrip() for line in text.splitlines() if line.strip()][-_SHOWN_LINES:]
        return [shortened(printable(line), _LONGEST_LINE) for line in lines]

    def quoted_log(self) -> str:
        """A sentence with the very end of its log, in one line."""
        quote = " | ".join(line.strip() for line in self.last_lines())
        quote = quote if len(quote) <= _QUOTED_CHARS else "…" + quote[-_QUOTED_CHARS:]
        return f"Its log ends: {quote}" if quote else "Its log is empty"

    def _fault(self, what: str, *, bad_input: bool = False) -> Halt:
        """A halt that quotes the log. Where the quote leaves lines out, more are shown at once."""
        lines, quote = self.last_lines(), self.quoted_log()
        if lines and lines[0].strip() not in quote:
            self.notify("\n  ".join([f"The log of {self.name} ends:", *lines]))
        return Halt(f"{self.name} {what}. {quote}", bad_input=bad_input)


class Server(NamedTuple):
    """A server that is ready for requests."""

    port: int
    child: Child
    key: str = ""  # if one was made for it alone


def _in_words(status: int) -> str:
    if status == 0:
        return "exit status 0; it must stay in the foreground"
    number = -status if status < 0 else status - 128
    if number == signal.SIGKILL:
        return "killed, perhaps for want of memory"
    return str(signal.strsignal(number)) if 0 < number < signal.SIGSYS else f"exit status {status}"


@asynccontextmanager
async def open_child(
    name: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    notify: Callable[[str], None],
    *,
    scrubber: Scrubber,
    reports: bool = False,
) -> AsyncIterator[Child]:
    """Run `argv` until the block ends or this process does. If it `reports`, its output is a pipe."""
    kept = [sys.executable, "-I", "-S", keeper.__file__, str(os.getpid()), *argv]
    with tempfile.TemporaryFile("a+b") as log:
        with anyio.CancelScope(shield=True):  # or the keeper might be killed, and not asked to stop
            # Its own session keeps the terminal's Ctrl-C away, so the run decides when it stops.
            process = await anyio.open_process(
                kept, stdout=subprocess.PIPE if reports else log, stderr=log, env=env, start_new_session=True
            )
        try:
            yield Child(name, process, log, scrubber, notify)
        finally:
            await _stop(process)


async def _stop(process: Process) -> None:
    with anyio.CancelScope(shield=True):
        with suppress(ProcessLookupError):
            process.terminate()
        with anyio.move_on_after(keeper.GRACE_SECONDS + 2 * keeper.DYING_SECONDS):
            await process.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # what is left if the keeper itself was killed
        await process.aclose()
