"""When a reply is a fair stand-in for one that a host spoiled.

Simply asking again favours the replies that the fault spares, such as short ones. But a reply that broke
off after L bytes is known to be longer than L, so one that gets past L is drawn from the same replies.
"""

from msgspec import Struct

from runner.runs.caveats.symptoms import unseen_seconds, written_size
from runner.runs.entries import Replied

_FIRST_WORDS = 100  # bytes; a reply that broke off within these is not known to be long
_COUNTING_SLACK = 0.98  # a stream's bytes and a whole reply's are not counted quite alike


class Bar(Struct, frozen=True, gc=False):
    """What a spoiled reply is known to have reached, and so what its stand-in has to reach."""

    fault: str  # the caveat's kind
    size: int = 0  # bytes
    tokens: int = 0
    seconds: float = 0.0  # without any output
    has_call: bool = False
    turn: int = 0

    def raised_by(self, other: "Bar | None") -> "Bar":
        if other is None:
            return self
        return Bar(
            self.fault,
            max(self.size, other.size),
            max(self.tokens, other.tokens),
            max(self.seconds, other.seconds),
            self.has_call or other.has_call,
            max(self.turn, other.turn),
        )

    def is_cleared_by(self, reply: Replied) -> bool:
        """Whether a reply that is itself sound reaches it."""
        completion = reply.completion
        if reply.turn < self.turn or (self.has_call and not completion.tool_calls):
            return False
        if completion.finish == "length":  # no reply is longer
            return True
        written = completion.usage.output if completion.usage else None
        return (
            (self.size <= _FIRST_WORDS or written_size(completion) >= _COUNTING_SLACK * self.size)
            and (not self.tokens or written is None or written > self.tokens)
            and not _was_quicker(reply, self.seconds)
        )


def _was_quicker(reply: Replied, silence: float) -> bool:
    """Whether it took less time. That tells only where the model works unseen, as in an unstreamed reply."""
    tried = reply.tried
    return tried is not None and tried.seconds / 2 <= unseen_seconds(tried) < silence
