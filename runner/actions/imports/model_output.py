"""A model's output as Inspect logs it, and evalscope in the same shape."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

_ATTACHMENT = "attachment://"


class _Part(Struct):
    text: str = ""
    reasoning: str = ""
    redacted: bool = False


class Message(Struct):
    content: str | list[_Part] = ""
    role: str = "user"


class _Choice(Struct):
    message: Message
    stop_reason: str | None = None


class Tokens(Struct):
    input_tokens: int = 0  # Inspect leaves out the cached ones
    output_tokens: int = 0
    input_tokens_cache_read: int | None = None
    input_tokens_cache_write: int | None = None
    reasoning_tokens: int | None = None


class Output(Struct):
    choices: list[_Choice] = []
    completion: str = ""  # what is scored: the reply's text, or the answer that an agent submitted
    usage: Tokens | None = None
    time: float | None = None
    error: str | None = None


def text_of(content: str | list[_Part], attachments: Mapping[str, str], field: str = "text") -> str:
    parts = [_Part(content)] if isinstance(content, str) else content
    pieces: list[str] = [getattr(part, field) for part in parts if not part.redacted]
    attached = (attachments[p[len(_ATTACHMENT) :]] if p.startswith(_ATTACHMENT) else p for p in pieces)
    return "\n".join(filter(None, attached))


def output_cells(output: Output, attachments: Mapping[str, str]) -> dict[str, Any]:
    """The output under the usual names of a table's columns."""
    cells: dict[str, Any] = {"response": None, "seconds": output.time, "error": output.error}
    for choice in output.choices[:1]:
        cells["response"] = text_of(choice.message.content, attachments)
        cells["reasoning"] = text_of(choice.message.content, attachments, "reasoning")
        cells["finish_reason"] = choice.stop_reason
    return cells | (token_cells(output.usage) if output.usage else {})


def token_cells(usage: Tokens) -> dict[str, int | None]:
    names = ("input_tokens", "output_tokens", "reasoning_tokens")
    return {name: getattr(usage, name) for name in names}
