"""What each sample's replies were like, answers aside: their size, source, loops and thinking."""

import sys
import zlib
from array import array

from runner.core.records import REPETITION, Completion, Usage
from runner.runs.entries import Replied

_NO_USAGE = Usage()
_LARGEST = 2**32 - 1
_SHORTEST_LOOP, _LONGEST_TAIL, _MARK = 300, 24_000, 60  # characters
_ROUNDS = 3
_NEAR_LOOP_TAIL, _NEAR_LOOP_SHARE = 4000, 0.08
_THINKING_MARKS = ("think>", "thinking>", "THINK]", "think▷", "<|channel", "assistantfinal", "thought|>")
_LEAST_CHARACTERS_PER_TOKEN = 1.5


class Manners:
    def __init__(self, slots: int) -> None:
        self.characters = array("I", [0]) * slots  # of all its turns
        self.prompt_tokens = array("I", [0]) * slots  # of its first; 0 is unknown
        self.thinks = bytearray(slots)
        self.loops: set[int] = set()
        self.upstreams: list[str | None] = []  # of its last turn; empty until a reply names one
        self.hides_reasoning = False

    def note(self, slot: int, reply: Replied) -> None:
        completion = reply.completion
        usage = completion.usage or _NO_USAGE
        if not reply.turn:
            self.characters[slot] = self.thinks[slot] = 0
            self.prompt_tokens[slot] = max(0, min(usage.input or 0, _LARGEST))
            self.loops.discard(slot)
        written = len(completion.text) + len(completion.reasoning)
        for call in completion.tool_calls:
            written += len(call.arguments)
        self.characters[slot] = min(self.characters[slot] + written, _LARGEST)
        if completion.reasoning or usage.reasoning or _holds_thinking(completion.text):
            self.thinks[slot] = True
            self.hides_reasoning |= written < _LEAST_CHARACTERS_PER_TOKEN * (usage.reasoning or 0)
        if completion.upstream:
            self.upstreams = self.upstreams or [None] * len(self.thinks)
            self.upstreams[slot] = sys.intern(completion.upstream)
        if completion.finish == "length" and ends_in_loop(completion):
            self.loops.add(slot)


def _holds_thinking(text: str) -> bool:
    # A search for one character is many times faster, and often enough.
    return any(mark[-1] in text and mark in text for mark in _THINKING_MARKS)


def ends_in_loop(completion: Completion) -> bool:
    """Whether a truncated reply was repeating itself, so that more tokens would not have finished it."""
    if completion.detail == REPETITION:
        return True
    last = completion.tool_calls[-1].arguments if completion.tool_calls else completion.text
    tail = (completion.reasoning[-_LONGEST_TAIL:] + last[-_LONGEST_TAIL:])[-_LONGEST_TAIL:].rstrip("\ufffd")
    if (before := tail.rfind(tail[-_MARK:], 0, -1)) >= 0:
        period = len(tail) - _MARK - before
        span = max(_ROUNDS * period, _SHORTEST_LOOP)
        if period > 0 and span <= len(tail) and tail[-span:-period] == tail[period - span :]:
            return True
    # A loop whose rounds differ a little still packs far smaller than any working does.
    data = tail[-_NEAR_LOOP_TAIL:].encode(errors="replace")
    return len(tail) >= _NEAR_LOOP_TAIL and len(zlib.compress(data)) < _NEAR_LOOP_SHARE * len(data)
