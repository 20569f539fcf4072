"""The vocabulary that every part shares. Those that the journal stores are part of the run format."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

Rules = Literal["aimo3", "mod1000", "exact", "value"]
# An integer, or any other value as it was written. Texts are compared by their keys: see `scoring.values`.
Answer = int | str
CheckStatus = Literal["passed", "failed", "vacuous", "error", "timeout"]
Outcome = Literal[
    "correct", "wrong", "no_answer", "truncated", "refused", "ungraded", "skipped", "failed", "pending"
]
# "length" covers a context overflow. "continue" is a reply that the provider paused: the same
# conversation, with that reply appended, asks for the rest.
Finish = Literal["stop", "length", "refusal", "tool_calls", "continue"]

# CPython refuses to convert integers past 4,300 digits to or from text.
MAX_ANSWER_DIGITS = 4000
REPETITION = "repetition"  # a completion's detail, for a loop that the server ended
PROBLEM = "{problem}"  # where a template takes the problem's text
_LONGEST_TOKEN = 256  # characters; no reply's tokens come near it on average


class Problem(Struct, frozen=True, gc=False):
    id: str
    text: str
    answers: tuple[Answer, ...] = ()  # any of them is right; none means ungraded


class Usage(Struct, frozen=True, omit_defaults=True):
    """Token counts. The totals include their cached and reasoning parts; None is unknown."""

    input: int | None = None
    output: int | None = None
    reasoning: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # as the model wrote them, so possibly not JSON


class Completion(Struct, frozen=True, omit_defaults=True):
    """One reply from a model, with the same meaning whatever the wire format."""

    text: str
    finish: Finish
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    reported_cost: float | None = None  # dollars, where the provider says
    model: str | None = None  # the name that the server reported
    upstream: str | None = None  # the host behind a router, where it says
    fingerprint: str | None = None  # of the server's build, where it says
    detail: str | None = None  # the provider's own words for an unusual finish
    context: int | None = None  # its size in tokens, where the server named it in refusing the prompt
    entropy: float | None = None  # mean per token in nats, from log-probabilities
    lowered_cap: int | None = None  # the output cap that was sent, where the one asked for did not fit
    native: Any = None  # JSON for echoing this turn; None where text alone will do

    @property
    def size(self) -> int:
        """Bytes of text and reasoning."""
        return len((self.text + self.reasoning).encode(errors="replace"))

    def believed(self) -> "Completion":
        """The reply with each figure that cannot be true made unknown, such as a 0 that means uncounted."""
        written = len(self.text) + len(self.reasoning)
        for call in self.tool_calls:
            written += len(call.name) + len(call.arguments)
        if not written and self.detail:
            return self  # it was turned away, which may really have cost nothing
        usage = self.usage
        if usage and usage.output is not None and usage.output * _LONGEST_TOKEN < written:
            usage = replace(usage, output=None, reasoning=None)
        if usage and usage.input == 0:
            usage = replace(usage, input=None)
        is_counted = usage and usage.input is not None and usage.output is not None
        cost = self.reported_cost if is_counted else self.reported_cost or None
        if usage is self.usage and cost == self.reported_cost:
            return self
        return replace(self, usage=usage, reported_cost=cost)


class ToolResult(Struct, frozen=True, omit_defaults=True):
    call: ToolCall
    output: str
    is_error: bool = False


class UserText(Struct, frozen=True):
    text: str


class ToolResults(Struct, frozen=True):
    results: tuple[ToolResult, ...]


Message = UserText | Completion | ToolResults


class Request(Struct, frozen=True):
    """What a provider is asked. It carries no gold answer."""

    problem_id: str
    sample: int
    messages: tuple[Message, ...]
    system: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    seed: int | None = None  # already different for each sample
    cap: int | None = None  # output tokens, in place of max_tokens


class AnnouncedLimit(Struct, frozen=True, gc=False):
    """One limit as response headers describe it."""

    per_minute: float | None = None
    left: float | None = None
    reset: float | None = None  # seconds from now


class AnnouncedLimits(Struct, frozen=True):
    requests: AnnouncedLimit | None = None
    tokens: AnnouncedLimit | None = None  # counted in the host's own way
    input_tokens: AnnouncedLimit | None = None
    output_tokens: AnnouncedLimit | None = None


TryError = Literal[
    "rate_limit",
    "server",  # a 5xx, an error inside a 200, or an empty reply
    "cut",  # a reset, or a stream that ended before its reply did
    "stalled",  # past either timeout
    "unreachable",
    "rejected",  # a refusal of this one request, such as a 400
    "fatal",  # a refusal of the key or the model, or no credit
    "cancelled",  # by our own Ctrl-C, early stop or time limit
]
StopReason = Literal[
    "finished",
    "time_limit",
    "interrupted",
    "cost_cap",
    "provider",  # an outage, or too long a wait
    "host_fault",  # the run could not have given a score
    "sandbox",
    "bad_input",
    "crashed",
]


_LONG_SILENCE = 30.0
_GATEWAY_TIMEOUTS = (504, 524)
_TURNED_AWAY = (503, 529)
SHORTEST_GATEWAY_LIMIT = 0.25  # a sooner timeout was not caused by the reply's length


class Try(Struct, frozen=True, omit_defaults=True, gc=False):
    """One request, sent once. Its times start after every wait of ours."""

    began: float  # seconds since 1970
    seconds: float
    in_flight: int  # on its quota when it was sent, itself included
    first_token: float | None = None  # seconds to the first streamed output, reasoning included
    output_bytes: int = 0  # streamed by the time it ended
    read_lag: float | None = None  # the most that our pauses in reading the stream added to `seconds`
    bytes_before_lag: int = 0  # output_bytes as the last of those pauses began
    status: int | None = None  # HTTP
    error: TryError | None = None
    finish_tests: int = 0  # small requests sent to learn whether the server ever gives a finish reason

    @property
    def broke_off(self) -> bool:
        """Whether it failed, and lost a reply that the model had begun."""
        if self.error in (None, "cancelled"):
            return False
        # Hidden reasoning and unstreamed replies show no output, so there the wait is the only evidence.
        if self.status in _GATEWAY_TIMEOUTS:
            return self.seconds >= SHORTEST_GATEWAY_LIMIT
        dropped = self.error in ("cut", "stalled", "server") and self.status not in _TURNED_AWAY
        return self.output_bytes > 0 or (dropped and self.seconds >= _LONG_SILENCE)

    @property
    def timed_out(self) -> bool:
        return self.error == "stalled" or self.status in _GATEWAY_TIMEOUTS


class Reading(Struct, frozen=True, omit_defaults=True):
    """What the extractors found in a reply, before any rules reduce it."""

    stated: Answer | None = None
    last_integer: int | None = None
    rule: str | None = None  # which extraction rule decided `stated`


class CheckResult(Struct, frozen=True):
    status: CheckStatus
    output: str  # what the code printed or raised, with any arithmetic warnings


class CellResult(Struct, frozen=True):
    output: str  # as a notebook would show it, with any arithmetic warnings
    is_error: bool = False
    state_lost: bool = False  # the session's process is gone, as after a timeout


class Example(Struct, frozen=True):
    """A worked example, as the user's turn and the model's."""

    question: str
    reply: str


class Prompt(Struct, frozen=True):
    """Everything that a run says to the model, but for the problem."""

    template: str
    system: str | None = None
    examples: tuple[Example, ...] = ()
    tools: tuple[ToolSpec, ...] = ()


# How an attempt ended. Running out of turns is "length".
Ending = Literal["stop", "length", "refusal"]


class Standing(Struct, frozen=True, gc=False):
    """Where one planned sample stands, before any gold answer is looked at."""

    state: Ending | Literal["skipped", "failed", "pending"]
    reading: Reading = Reading()
    check: CheckStatus | None = None
    checked_answer: Answer | None = None
    check_due: bool = False
    note: str | None = None  # why it failed or was skipped

    @property
    def is_open(self) -> bool:
        return self.state in ("failed", "pending")


class Spend(Struct, frozen=True, gc=False):
    """What one sample took over all its turns, and how sure its last one was. None is unknown."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    entropy: float | None = None


def opening_messages(prompt: Prompt, problem: str) -> list[Message]:
    messages: list[Message] = []
    for example in prompt.examples:
        messages += [UserText(example.question), Completion(example.reply, "stop")]
    messages.append(UserText(prompt.template.replace(PROBLEM, problem)))
    return messages
