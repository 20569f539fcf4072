"""The hosts that have the lasting faults of tools.host_faults, over HTTP.

Their model is right in its long replies and wrong in its short ones. So a stand-in that is as long as the
reply which it replaces has that reply's outcome, and simply asking again would lower the score.
"""

import random
from collections import Counter
from typing import NamedTuple

from runner.core.records import Completion, ToolCall, Usage
from testkit.loopback import Fault, Reply
from tools.host_faults import LONG, spoiled
from tools.soak import workload
from tools.soak.nights import CELLS
from tools.soak.workload import Turn

# After these a request gets a new draw. The others meet the same reply again, as under a fixed seed.
_BY_LENGTH = ("cut_long", "limit", "leak")
_LONG_REPLIES, _SHORT_REPLIES = (LONG + 100, LONG + 900), (1100, 2000)  # tokens, of a byte each
_PROMPT_TOKENS = 900
_GATEWAY_SECONDS = 0.3
_EVENT_SECONDS = 0.004


class Sent(NamedTuple):
    answer: Reply | Fault
    fault: str | None  # if it struck


class FaultyHosts:
    def __init__(self, seed: int) -> None:
        self._seed, self._luck = seed, random.Random(seed)
        # By launch too, since a kill may keep a fault out of the journal. A launch starts from the true draw.
        self._redraws: Counter[tuple[int, Turn]] = Counter()

    def answer(self, launch: int, turn: Turn, is_sound: bool) -> Sent:
        cell = CELLS[turn.cell]
        luck = random.Random(f"{self._seed} {turn}") if cell.fault == "timeout" else self._luck
        whole = self._completion(turn, self._redraws[launch, turn])
        if is_sound or turn.turn or luck.random() >= cell.rate:
            return Sent(_streamed(whole), None)
        if cell.fault == "cache":
            given = self._completion(turn._replace(sample=0), 0)
        else:
            given = spoiled(cell.fault, whole, luck)
        if given == whole:
            return Sent(_streamed(whole), None)
        self._redraws[launch, turn] += cell.fault in _BY_LENGTH
        if isinstance(given, Completion):
            return Sent(_streamed(given), cell.fault)
        if cell.fault == "timeout":
            return Sent(Fault(504, delay=_GATEWAY_SECONDS), cell.fault)
        return Sent(_cut(whole, given), cell.fault)

    def _completion(self, turn: Turn, again: int) -> Completion:
        # Only a long reply calls a tool, so a later turn is a right one's.
        answer = 0 if turn.turn else workload.draw(self._seed, 0, turn, again).answer
        rng = random.Random(f"{self._seed} {turn} {again} text")
        tokens = rng.randint(*(_SHORT_REPLIES if answer or turn.turn else _LONG_REPLIES))
        text, usage = workload.ending(turn, answer, rng), Usage(_PROMPT_TOKENS * (1 + turn.turn), tokens)
        reasoning = f"Attempt {rng.random()} ".ljust(tokens - len(text), ".")
        if CELLS[turn.cell].uses_tools and tokens > LONG:
            call = ToolCall("1", "think", '{"thought": "Hm"}')
            return Completion("", "tool_calls", reasoning, (call,), usage)
        return Completion(text, "stop", reasoning, usage=usage)


def _streamed(completion: Completion) -> Reply:
    """With pauses, so that the model does not seem to work unseen and a stand-in is not held to a time."""
    return Reply(
        completion.text,
        completion.reasoning,
        completion.finish,
        [(call.name, call.arguments) for call in completion.tool_calls],
        completion.usage.input,
        completion.usage.output,
        model=completion.model,
        chunk_interval=_EVENT_SECONDS,
        chunk_chars=LONG // 2,
    )


def _cut(whole: Completion, size: int) -> Fault:
    """The first half of the six events that these make holds the opening and `size` bytes of reasoning."""
    begun = whole.reasoning[:size]
    return Fault("cut", doomed=Reply(reasoning=begun, chunk_chars=-(-len(begun) // 2)))
