"""What solving needs of a sandbox, whether it is on this machine or on a cluster."""

from typing import Protocol

from runner.records import CellResult, CheckResult


class Session(Protocol):
    """A Python process that keeps its variables between code cells."""

    async def run(self, code: str, timeout: float) -> CellResult:
        """Run one code cell. After `state_lost` or SandboxError, the session can only be closed."""

    async def aclose(self) -> None:
        """End the process and remove its files, even inside a cancelled scope."""


class Sandbox(Protocol):
    """Timeouts count running time only: waiting for a free core is not counted."""

    @property
    def cores(self) -> int:
        """How many pieces of code can run at once."""

    async def check(self, code: str, answer: int, timeout: float) -> CheckResult:
        """Run a check, decoys included. Raises SandboxError only for a fault that is not the code's."""

    async def open_session(self) -> Session: ...
