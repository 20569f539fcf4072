"""One sample's conversation, step by step."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from runner.core.records import Completion, Prompt, UserText, opening_messages
from runner.runs.entries import Checked, Failed, Replied, SampleEntry, Skipped, ToolsRan

StepKind = Literal[
    "system",
    "user",
    "example",
    "reasoning",
    "reply",
    "call",
    "tool",
    "tool_error",
    "check",
    "failed",
    "skipped",
]


class Step(Struct, frozen=True):
    kind: StepKind
    text: str
    name: str = ""  # the tool's, the check's status, or how the last reply ended


def prompt_steps(prompt: Prompt, problem: str) -> Iterator[Step]:
    if prompt.system:
        yield Step("system", prompt.system)
    for message in opening_messages(prompt, problem):
        if isinstance(message, UserText | Completion):
            yield Step("user" if isinstance(message, UserText) else "example", message.text)


def record_steps(records: Iterable[SampleEntry]) -> Iterator[Step]:
    for record in records:
        match record:
            case Replied():
                yield from _reply_steps(record)
            case ToolsRan():
                for result in record.results:
                    yield Step("tool_error" if result.is_error else "tool", result.output, result.call.name)
            case Checked():
                yield Step("check", record.output, record.status or "dropped")
            case Failed():
                yield Step("failed", record.error)
            case Skipped():
                yield Step("skipped", record.reason)


def _reply_steps(reply: Replied) -> Iterator[Step]:
    completion = reply.completion
    if completion.reasoning:
        yield Step("reasoning", completion.reasoning)
    # A paused reply's text comes again at the head of the reply that continues it.
    if reply.ending or (reply.text and completion.finish != "continue"):
        yield Step("reply", reply.text, reply.ending or "")
    for call in completion.tool_calls:
        yield Step("call", call.arguments, call.name)
