"""An attempt's conversation, as its model is sent it and as chat messages to train on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from runner.core.records import Completion, Message, Prompt, ToolResults, UserText, opening_messages
from runner.runs.entries import Replied, ToolsRan

Json = dict[str, Any]


def turn_messages(replies: Iterable[Replied], tools: Mapping[int, ToolsRan], tool_mode: str) -> list[Message]:
    """Each reply, followed by what its tools gave. `tools` are by turn."""
    messages: list[Message] = []
    for reply in replies:
        messages.append(reply.completion)
        if not (ran := tools.get(reply.turn)):
            continue
        if tool_mode == "native":
            messages.append(ToolResults(ran.results))
        else:
            messages.append(UserText(f"```output\n{ran.results[0].output.rstrip()}\n```"))
    return messages


def chat_messages(
    prompt: Prompt, problem: str, records: Sequence[Replied | ToolsRan], tool_mode: str
) -> list[Json] | None:
    """The conversation in the form of Chat Completions. None if a damaged record has left a gap in it.

    Of the records of one turn, the last counts.
    """
    turns = range(records[-1].turn + 1)
    replies = {record.turn: record for record in records if isinstance(record, Replied)}
    tools = {
        record.turn: record
        for record in records
        if isinstance(record, ToolsRan) and record.turn in turns[:-1]
    }
    if not all(turn in replies for turn in turns) or any(
        turn not in tools and replies[turn].completion.finish != "continue" for turn in turns[:-1]
    ):
        return None
    said = turn_messages((replies[turn] for turn in turns), tools, tool_mode)
    chat = [{"role": "system", "content": prompt.system}] if prompt.system else []
    return chat + [one for m in _unpaused([*opening_messages(prompt, problem), *said]) for one in _chat(m)]


def chat_tools(prompt: Prompt) -> list[Json] | None:
    return [{"type": "function", "function": asdict(tool)} for tool in prompt.tools] or None


def _unpaused(messages: Iterable[Message]) -> list[Message]:
    """A reply that the provider paused is one message with its continuation."""
    joined: list[Message] = []
    for message in messages:
        if isinstance(message, Completion) and isinstance(last := joined[-1], Completion):
            whole = {"text": last.text + message.text, "reasoning": last.reasoning + message.reasoning}
            joined[-1] = replace(message, **whole)
        else:
            joined.append(message)
    return joined


def _chat(message: Message) -> list[Json]:
    if isinstance(message, UserText):
        return [{"role": "user", "content": message.text}]
    if isinstance(message, ToolResults):
        return [{"role": "tool", "tool_call_id": r.call.id, "content": r.output} for r in message.results]
    turn: Json = {"role": "assistant", "content": message.text}
    if message.reasoning:
        turn["reasoning_content"] = message.reasoning
    if message.tool_calls:
        turn["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    return [turn]
