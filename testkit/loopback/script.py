"""What a script is told and what it may answer, in terms that no wire format owns."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

FAULT_STATUS = {"quota": 429, "overflow": 400, "echo_key": 401}
BROKEN_DELIVERIES = ("reset", "stall", "stall_midway", "cut", "drop", "error_in_200", "empty")


@dataclass(slots=True)
class Call:
    format: str  # chat, responses, messages or gemini
    model: str
    body: dict[str, Any]
    headers: Mapping[str, str]  # looked up in any case
    stream: bool = False
    user_texts: list[str] = field(default_factory=list)
    assistant_texts: list[str] = field(default_factory=list)  # in the chat format
    system: str | None = None
    turn: int = 0  # assistant turns so far
    tool_results: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)  # the names on offer
    seed: int | None = None
    max_tokens: int | None = None
    thinking: str | int | None = None  # a lower-case level, or a token budget
    hop: int = 0  # Gemini continuations so far
    item_id: str | None = None  # within a batch
    time: float = 0.0  # monotonic
    number: int = 0  # from 0, in order of arrival

    @property
    def prompt(self) -> str:
        return self.user_texts[-1] if self.user_texts else ""


@dataclass(frozen=True)
class Reply:
    """Token totals include their cached and reasoning parts, and are estimated where not given."""

    text: str = ""
    reasoning: str = ""
    finish: str | None = None  # stop, length, refusal, tool_calls, continue, or a provider's own word
    tool_calls: Sequence[tuple[str, str | dict[str, Any]]] = ()
    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_read: int = 0
    cache_write: int = 0
    usage: bool = True  # False leaves it out, as some compatible servers do
    cost: float | None = None  # as OpenRouter reports it
    reasoning_field: str = "reasoning_content"  # in the chat format
    model: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)  # more fields beside the model's name
    logprobs: Sequence[float | Sequence[float]] = ()  # per token: its own, or the top few, its own first
    delay: float = 0.0  # before the first byte
    chunk_interval: float = 0.0  # between stream events
    chunk_chars: int | None = None  # text per stream event; by default a word, or more of a long text
    split_bytes: int | None = None  # bytes per write, whatever the events' boundaries
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Fault:
    """`kind` is an HTTP status, sent with the format's own error body, or one of these.

    quota         the account has no credit left
    overflow      the prompt is longer than the context
    echo_key      a 401, or `status`, whose message repeats the key that was sent
    reset         the connection is reset before any reply
    stall         silence from the start
    stall_midway  half a reply, then silence
    cut           half a reply, ended as though it were whole
    drop          half a reply, then a reset
    error_in_200  half a reply, then an error event; 503 unless `status` says otherwise
    empty         a well-formed reply with no text, reasoning or output tokens
    """

    kind: int | str
    retry_after: float | str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    message: str | None = None
    status: int | None = None
    body: Any = None  # sent in place of the error body: JSON, or bytes as they are
    delay: float = 0.0
    doomed: Reply | None = None  # the reply of which half is sent, in place of a short one

    def __post_init__(self):
        if not isinstance(self.kind, int) and self.kind not in (*FAULT_STATUS, *BROKEN_DELIVERIES):
            raise ValueError(f"unknown fault {self.kind!r}")

    @property
    def code(self) -> int:
        return self.kind if isinstance(self.kind, int) else self.status or FAULT_STATUS.get(self.kind, 503)


def default_script(call: Call) -> str:
    planted = re.findall(r"\[\[(-?\d+)\]\]", call.prompt)
    return f"The answer is \\boxed{{{planted[-1] if planted else 42}}}."


def settle(reply: Reply, call: Call) -> Reply:
    """Fill in whatever the script left open."""
    calls = [(name, a if isinstance(a, str) else json.dumps(a)) for name, a in reply.tool_calls]
    asked = "".join([call.system or "", *call.user_texts, *call.assistant_texts, *call.tool_results])
    reasoning = _given(reply.reasoning_tokens, _tokens(reply.reasoning))
    written = reasoning + _tokens(reply.text + "".join(arguments for _, arguments in calls))
    output = _given(reply.output_tokens, min(written, call.max_tokens or written))
    return replace(
        reply,
        finish=reply.finish or ("tool_calls" if calls else "stop"),
        tool_calls=calls,
        input_tokens=_given(reply.input_tokens, _tokens(asked) + reply.cache_read + reply.cache_write),
        output_tokens=output,
        reasoning_tokens=min(reasoning, output),
        model=reply.model or call.model,
    )


def _given(value, otherwise):
    return otherwise if value is None else value


def _tokens(text):
    return (len(text) + 3) // 4
