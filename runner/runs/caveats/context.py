"""Noticing a server that silently drops part of a conversation, from the input tokens that it counts."""

from collections.abc import Sequence

from msgspec import Struct

from runner.core.records import Problem
from runner.runs.caveats.symptoms import CHARS_PER_TOKEN, fewest_tokens, said
from runner.runs.entries import Replied, ToolsRan
from runner.runs.lock import Lock
from runner.scoring.extraction import without_reasoning

# The share of our estimate below which a count is too low, and by how many tokens at least.
_TOLERANCE = (0.6, 200)
_CLOSE_TOLERANCE = (0.9, 16)  # for Ollama, which is known to drop messages, and for a count like a context
_CONTEXT_SIZES = frozenset(2**power for power in range(8, 21))
_HOSTS_DIFFER = 0.1  # a router may give each turn to another host, whose template counts otherwise


class _Conversation(Struct, gc=False):
    turn: int  # the next
    sent: int  # the fewest tokens that it can take
    added: int  # of those, since the server last counted
    counted: int

    def missing(self, counted: int, share: float, gap: int) -> int:
        """The tokens that the server's next count lacks, or 0 if it is within tolerance."""
        if counted < share * self.sent and self.sent - counted >= gap:
            return self.sent - counted
        # A conversation only grows, so a count that does not is the finer test.
        shortfall = self.counted + self.added - counted
        stalled = counted <= self.counted and shortfall >= max(gap, _HOSTS_DIFFER * counted)
        return shortfall if stalled else 0


class ContextWatch:
    def __init__(self, lock: Lock, problems: Sequence[Problem]) -> None:
        prompt, settings = lock.prompt, lock.settings
        examples = (f"{example.question} {example.reply}" for example in prompt.examples)
        self._preamble = " ".join([prompt.system or "", *examples, prompt.template.replace("{problem}", "")])
        self._problems, self._samples = problems, settings.samples
        model = settings.model or ""
        self._is_ollama = model.startswith("ollama/")
        self._is_ours = not model.startswith("agent/")  # the user's own agent may word its own prompt
        self._openings: dict[int, int] = {}
        self._open: dict[int, _Conversation] = {}
        self.short_counts = 0
        self.worst = (0, 0)  # the tokens that were missing, and those that were counted

    def replied(self, slot: int, reply: Replied) -> bool:
        """Whether the server's count shows that it dropped part of this reply's prompt."""
        usage, row = reply.completion.usage, slot // self._samples
        counted = (usage.input or 0) if usage and self._is_ours else 0
        earlier = self._open.pop(slot, None)
        if not counted:
            return False
        share, gap = _CLOSE_TOLERANCE if self._is_ollama or counted in _CONTEXT_SIZES else _TOLERANCE
        if reply.turn == 0:
            characters = len(self._preamble) + len(self._problems[row].text)
            most = (characters + 1) // CHARS_PER_TOKEN
            if reply.ending and (counted * CHARS_PER_TOKEN >= share * characters or most - counted < gap):
                return False  # nearly every reply leaves here, with no text looked at
            earlier = _Conversation(0, self._opening(row), 0, 0)
        if earlier is None or earlier.turn != reply.turn:
            return False
        if missing := earlier.missing(counted, share, gap):
            self.short_counts += 1
            self.worst = max(self.worst, (missing, counted))
        if not reply.ending:
            added = fewest_tokens(without_reasoning(said(reply.completion)))  # many templates leave that out
            self._open[slot] = _Conversation(reply.turn + 1, earlier.sent + added, added, counted)
        return bool(missing)

    def tools_ran(self, slot: int, ran: ToolsRan) -> None:
        if conversation := self._open.get(slot):
            added = sum(fewest_tokens(result.output) for result in ran.results)
            conversation.sent += added
            conversation.added += added

    def _opening(self, row: int) -> int:
        if row not in self._openings:
            self._openings[row] = fewest_tokens(f"{self._preamble} {self._problems[row].text}")
        return self._openings[row]
