"""What a journal shows of its host, gathered as each record enters the ledger.

Nothing here depends on the order in which samples arrived, so neither do a run's caveats.
"""

import zlib
from array import array
from collections import Counter
from collections.abc import Sequence

from runner.core.records import Completion, Problem, Usage
from runner.runs.caveats.context import ContextWatch
from runner.runs.caveats.symptoms import broke_off, ends_in_answer, holds_call, is_blank, said
from runner.runs.entries import Released, Replied, ToolsRan
from runner.runs.lock import Lock

_NO_USAGE = Usage()
_LONGEST_NOTED = 255


class Evidence:
    def __init__(self, lock: Lock, problems: Sequence[Problem]) -> None:
        self._offers_tools = bool(lock.prompt.tools)
        self.context = ContextWatch(lock, problems)
        self.cuts: Counter[int] = Counter()  # by slot, the tries that broke off
        self.in_reasoning = 0
        self.calls_as_text = 0
        self.empty_turns = 0
        self.calls = 0
        self.malformed_calls = 0
        self.lowered_caps: Counter[int] = Counter()
        self.truncated_at_lowered_cap = 0
        self.truncated_at: Counter[tuple[int, int]] = Counter()  # the others, by input and output tokens
        self.overflowed = 0  # prompts that left no room for a reply
        self.out_of_turns = 0
        self.longest_output = 0  # of replies that finished
        self.longest_exchange = 0  # the same with their input
        # By slot, a checksum of all that the model wrote, and its length up to _LONGEST_NOTED.
        slots = len(problems) * lock.settings.samples if lock.settings.samples > 1 else 0
        self.checksums = array("I", [0]) * slots
        self.lengths = bytearray(slots)

    def replied(self, slot: int, reply: Replied) -> None:
        completion = reply.completion
        self.context.replied(slot, reply)
        if self.lengths:
            self._note_wording(slot, reply)
        if completion.lowered_cap:
            self.lowered_caps[completion.lowered_cap] += 1
        if reply.ending == "stop":
            self._finished(completion, reply.text)
        elif reply.ending == "length":
            self._truncated(reply)

    def tools_ran(self, slot: int, ran: ToolsRan) -> None:
        self.context.tools_ran(slot, ran)
        self.calls += len(ran.results)
        self.malformed_calls += ran.malformed

    def released(self, slot: int, released: Released) -> None:
        if released.tried and broke_off(released.tried):
            self.cuts[slot] += 1

    def _note_wording(self, slot: int, reply: Replied) -> None:
        completion = reply.completion
        checksum, length = (self.checksums[slot], self.lengths[slot]) if reply.turn else (0, 0)
        text = completion.reasoning + (said(completion) if completion.tool_calls else completion.text)
        self.checksums[slot] = zlib.crc32(text.encode(errors="replace"), checksum)
        self.lengths[slot] = min(length + len(text), _LONGEST_NOTED)

    def _finished(self, completion: Completion, text: str) -> None:
        usage = completion.usage or _NO_USAGE
        if written := usage.output:
            self.longest_output = max(self.longest_output, written)
            self.longest_exchange = max(self.longest_exchange, written + (usage.input or 0))
        if not is_blank(text):
            self.calls_as_text += self._offers_tools and holds_call(text)
        elif self._offers_tools and holds_call(completion.reasoning):
            self.calls_as_text += 1
        elif ends_in_answer(completion.reasoning):
            self.in_reasoning += 1
        else:
            self.empty_turns += self._offers_tools

    def _truncated(self, reply: Replied) -> None:
        completion = reply.completion
        usage = completion.usage or _NO_USAGE
        if completion.finish != "length":
            self.out_of_turns += 1
        elif completion.lowered_cap:
            self.truncated_at_lowered_cap += 1
        elif not (usage.output or completion.text or completion.reasoning):
            self.overflowed += 1
        elif usage.output and not reply.lead and completion.detail != "repetition":
            self.truncated_at[usage.input or 0, usage.output] += 1
