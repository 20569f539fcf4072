"""What solving needs of a sandbox, whether it is on this machine or on a cluster."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from runner.core.errors import SandboxError
from runner.core.records import Answer, CellResult, CheckResult

# A code cell that finished once gets longer: a busier machine must not cost an attempt its state.
_PATIENCE = 3


class UndoneCell(CellResult, frozen=True):
    """A code cell that ran out of time. Its session lives on, with the variables that it had before."""

    unsaved: tuple[str, ...] = ()  # except these, which it may have changed


async def run_again(run: Callable[[str, float], Awaitable[CellResult]], code: str, timeout: float) -> None:
    """Repeat an earlier code cell, to rebuild a session."""
    result = await run(code, timeout * _PATIENCE)
    if result.state_lost or isinstance(result, UndoneCell):
        raise SandboxError("an earlier cell did not finish when it was run again")


class Session(Protocol):
    """A Python process that keeps its variables between code cells."""

    async def run(self, code: str, timeout: float) -> CellResult:
        """Run one code cell. After `state_lost` or SandboxError, the session can only be closed."""

    async def aclose(self) -> None:
        """End the process and remove its files, even inside a cancelled scope."""


class Sandbox(Protocol):
    """Runs checks and sessions. A timeout counts running time only, not the wait for a free core."""

    @property
    def cores(self) -> int:
        """How many pieces of code can run at once."""

    async def check(self, code: str, answer: Answer, timeout: float) -> CheckResult:
        """Run a check, decoys included. Raises SandboxError only for a fault that is not the code's."""

    async def open_session(self) -> Session: ...
