"""One attempt at one problem, as a function of its journal records. No I/O happens here."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runner.config.settings import Settings
from runner.core.records import (
    Answer,
    CheckStatus,
    Completion,
    Ending,
    Prompt,
    Request,
    ToolCall,
    Try,
    opening_messages,
)
from runner.pipeline.attempt.toolbox import TurnLog
from runner.pipeline.attempt.tools import fenced_call
from runner.runs.conversation import turn_messages
from runner.runs.entries import Entry, Replied, ToolsRan, regraded
from runner.scoring.extraction import last_python_block
from runner.scoring.rules import claimed_answer
from runner.scoring.values import are_equal

_LAST_TURN_NOTICE = "\n\nNo more tools will run. Give your final answer now."


class Job(Struct, frozen=True, gc=False):
    """A sample to take. It carries no gold answer, so none can reach a prompt, a check or a vote."""

    slot: int
    key: str
    problem_id: str
    text: str
    sample: int

    @property
    def address(self) -> dict[str, Any]:
        """The fields by which a journal record names this sample."""
        return {"key": self.key, "problem": self.problem_id, "sample": self.sample}


class Attempt:
    def __init__(self, job: Job, prompt: Prompt, settings: Settings) -> None:
        self.job, self._prompt, self._settings = job, prompt, settings
        self._any_value = settings.rules == "value"
        self._replies: list[Replied] = []
        self._tools: dict[int, ToolsRan] = {}

    def absorb(self, entry: Entry) -> None:
        """Take in a finished turn. After a damaged record, the turns that built on it are passed over."""
        turns = len(self._replies)
        if isinstance(entry, ToolsRan) and entry.turn < turns:
            self._rewind(entry.turn + 1)
            self._tools[entry.turn] = entry
        elif isinstance(entry, Replied) and (
            entry.turn < turns or (entry.turn == turns and not self.unanswered_calls)
        ):
            self._rewind(entry.turn)
            self._replies.append(entry)

    def _rewind(self, turns: int) -> None:
        if turns < len(self._replies):
            del self._replies[turns:]
            self._tools = {turn: ran for turn, ran in self._tools.items() if turn < turns}

    @property
    def cells(self) -> list[str]:
        return [cell for ran in self._tools.values() for cell in ran.cells]

    @property
    def unanswered_calls(self) -> tuple[ToolCall, ...]:
        if not self._replies or self._replies[-1].turn in self._tools:
            return ()
        return self._calls(self._replies[-1].completion, self._replies[-1].text)

    def _calls(self, completion: Completion, text: str) -> tuple[ToolCall, ...]:
        if not self._settings.tools or completion.finish not in ("stop", "tool_calls"):
            return ()
        if self._settings.tool_mode == "native":
            return completion.tool_calls
        call = fenced_call(text, self._settings.tools, self._any_value)
        return (call,) if call else ()

    def request(self) -> Request:
        job, prompt, seed = self.job, self._prompt, self._settings.seed
        messages = opening_messages(prompt, job.text)
        messages += turn_messages(self._replies, self._tools, self._settings.tool_mode)
        seed = None if seed is None else (seed + job.sample) % 2**31
        return Request(job.problem_id, job.sample, tuple(messages), prompt.system, prompt.tools, seed)

    def tools_entry(self, log: TurnLog) -> ToolsRan:
        *results, last = log.results
        if len(self._replies) + 1 == self._settings.max_turns:
            last = replace(last, output=last.output + _LAST_TURN_NOTICE)
        return ToolsRan(
            **self.job.address,
            turn=len(self._replies) - 1,
            results=(*results, last),
            cells=tuple(log.cells),
            checks=tuple(log.checks),
            malformed=log.malformed,
        )

    def reply_entry(self, completion: Completion, cost: float | None, tried: Try | None) -> Replied:
        paused = self._replies and self._replies[-1].completion.finish == "continue"
        lead = self._replies[-1].text if paused else ""
        entry = Replied(
            **self.job.address,
            turn=len(self._replies),
            completion=completion,
            cost=cost,
            seconds=tried.seconds if tried else 0.0,
            tried=tried,
            lead=lead,
            any_value=self._any_value,
            ending=self._ending(completion, lead + completion.text),
        )
        return self._concluded(entry) if entry.ending else entry

    def _ending(self, completion: Completion, text: str) -> Ending | None:
        if completion.finish == "length" or completion.finish == "refusal":
            return completion.finish
        if completion.finish != "continue" and not self._calls(completion, text):
            return "stop"
        return "length" if len(self._replies) + 1 >= self._settings.max_turns else None

    def _concluded(self, entry: Replied) -> Replied:
        graded = regraded(entry)
        assert isinstance(graded, Replied) and graded.reading
        claimed = claimed_answer(graded.reading, self._settings.extract)
        if claimed is None or entry.ending == "refusal":
            return graded
        if status := self._tool_check(claimed):
            return replace(graded, claimed=claimed, check=status)
        if self._settings.verify and last_python_block(entry.graded_text) is not None:
            return replace(graded, claimed=claimed, check_due=True)
        return graded

    def _tool_check(self, claimed: Answer) -> CheckStatus | None:
        """What verify_answer last said of this answer."""
        statuses = [
            status
            for ran in self._tools.values()
            for answer, status in ran.checks
            if are_equal(answer, claimed)
        ]
        return statuses[-1] if statuses else None
