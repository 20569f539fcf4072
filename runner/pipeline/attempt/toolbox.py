"""Running one attempt's tool calls. Whatever the model's code does comes back to it as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.config.settings import Settings
from runner.core.errors import SandboxError
from runner.core.records import Answer, CellResult, CheckStatus, ToolCall, ToolResult
from runner.pipeline.attempt.tools import MalformedCall, parse_arguments
from runner.sandbox.base import Sandbox, Session, UndoneCell, run_again

MAX_CALLS_PER_TURN = 16
SANDBOX_TRIES = 3

_MEANINGS: dict[CheckStatus, str] = {
    "passed": "The check holds for this answer.",
    "failed": "The check does not hold for this answer.",
    "vacuous": "The check passes for wrong answers too, so it shows nothing. Compute the result in the code.",
    "error": "The check gave no verdict. Its last line or value must be True, False or an integer.",
    "timeout": "The check ran out of time.",
}


@dataclass
class TurnLog:
    results: list[ToolResult] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)
    checks: list[tuple[Answer, CheckStatus]] = field(default_factory=list)
    malformed: int = 0


class Notebook:
    """Python state that outlives its process, by running the earlier cells again in a new one."""

    def __init__(self, sandbox: Sandbox, cells: Sequence[str], timeout: float) -> None:
        self._sandbox, self._cells, self._timeout = sandbox, list(cells), timeout
        self._session: Session | None = None

    async def run(self, code: str) -> CellResult:
        for tries_left in reversed(range(SANDBOX_TRIES)):
            try:
                result = await (self._session or await self._rebuild()).run(code, self._timeout)
                break
            except SandboxError:
                await self.aclose()
                if not tries_left:
                    raise
        if result.state_lost:
            await self.aclose()
        elif not isinstance(result, UndoneCell):
            self._cells.append(code)
        return result

    async def _rebuild(self) -> Session:
        self._session = session = await self._sandbox.open_session()
        for cell in self._cells:
            await run_again(session.run, cell, self._timeout)
        return session

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.aclose()


class Toolbox:
    def __init__(self, settings: Settings, sandbox: Sandbox | None, cells: Sequence[str]) -> None:
        self._settings, self._sandbox = settings, sandbox
        self._notebook = Notebook(sandbox, cells, settings.check_timeout) if sandbox else None

    async def run(self, calls: Sequence[ToolCall]) -> TurnLog:
        log = TurnLog()
        for position, call in enumerate(calls):
            try:
                if position >= MAX_CALLS_PER_TURN:
                    raise MalformedCall(f"Not run: at most {MAX_CALLS_PER_TURN} calls are run in one turn.")
                log.results.append(await self._run(call, log))
            except MalformedCall as error:
                log.malformed += 1
                log.results.append(ToolResult(call, str(error), is_error=True))
        return log

    async def _run(self, call: ToolCall, log: TurnLog) -> ToolResult:
        arguments = parse_arguments(call, self._settings.tools, self._settings.rules == "value")
        if call.name == "think":
            return ToolResult(call, "Noted.")
        assert self._sandbox and self._notebook
        code = arguments["code"]
        if call.name == "verify_answer":
            check = await self._sandbox.check(code, arguments["answer"], self._settings.check_timeout)
            log.checks.append((arguments["answer"], check.status))
            output = f"\nOutput:\n{check.output}" if check.output.strip() else ""
            return ToolResult(call, f"{check.status}: {_MEANINGS[check.status]}{output}")
        cell = await self._notebook.run(code)
        if cell.state_lost or isinstance(cell, UndoneCell):
            unsaved = ", ".join(cell.unsaved) if isinstance(cell, UndoneCell) else ""
            but = f", but it may have changed {unsaved}" if unsaved else ""
            return ToolResult(
                call, f"{cell.output}\nVariables are as they were before this cell{but}.", is_error=True
            )
        log.cells.append(code)
        return ToolResult(call, cell.output if cell.output.strip() else "(no output)", cell.is_error)

    async def aclose(self) -> None:
        if self._notebook:
            await self._notebook.aclose()
