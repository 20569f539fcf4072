"""What a journal shows of its host, gathered as each record enters the ledger."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from runner.core.records import REPETITION, Problem, Reading, Usage
from runner.runs.caveats import symptoms
from runner.runs.caveats.context import ContextWatch
from runner.runs.caveats.impostors import Impostors
from runner.runs.caveats.manners import Manners
from runner.runs.caveats.stand_ins import Bar
from runner.runs.caveats.token_limits import hosts_limit
from runner.runs.caveats.wording import Wording
from runner.runs.entries import Failed, Released, Reopened, Replied, SampleEntry, ToolsRan
from runner.runs.lock import Lock

_NO_USAGE = Usage()


class Evidence:
    def __init__(self, lock: Lock, problems: Sequence[Problem]) -> None:
        settings = lock.settings
        self._lock, self._tools = lock, [tool.name for tool in lock.prompt.tools]
        self.must_vary = symptoms.must_vary(settings) and not lock.is_replay
        self._notes_wording = settings.samples > 1 or self.must_vary
        self.context = ContextWatch(lock, problems)
        self.wording = Wording(len(problems), settings.samples)
        self.impostors = Impostors(settings.model or "", len(problems) * settings.samples)
        self.manners = Manners(len(problems) * settings.samples)
        # How each slot stands. A fault is named by its caveat's kind.
        self.spoiled: dict[int, str] = {}  # a fault in its present attempt
        self.bars: dict[int, Bar] = {}  # what it has yet to reach, through any number of attempts
        self.held_up: set[int] = set()  # unfinished, after failing or timing out
        self._turns: dict[int, int] = {}  # the next, of attempts that are under way
        # Counts over the whole journal, with attempts that were later drawn again.
        self.faults: Counter[str] = Counter()  # replies, by what spoiled them
        self.reopened: Counter[str] = Counter()
        self.cuts: Counter[int] = Counter()  # by slot, the tries that broke off
        self.cut_in_company = False  # whether one of those was sent beside others of ours
        self.ended = 0
        self.in_reasoning = 0
        self.calls_as_text = 0
        self.empty_turns = 0
        self.calls = 0
        self.malformed_calls = 0
        self.notice = ""  # the first
        self.small_context = 0  # the smallest
        self.lowered_caps: Counter[int] = Counter()
        self.truncated_at_lowered_cap = 0
        self.truncated_at: Counter[tuple[int, int]] = Counter()  # the others, by input and output tokens
        self.overflowed = 0  # prompts that left no room for a reply
        self.out_of_turns = 0
        self.longest_output = 0  # of replies that finished
        self.longest_exchange = 0  # the same with their input

    def see(self, slot: int, entry: SampleEntry) -> None:
        match entry:
            case Replied():
                self._replied(slot, entry)
            case ToolsRan():
                self.context.tools_ran(slot, entry)
                self.calls += len(entry.results)
                self.malformed_calls += entry.malformed
            case Released(tried=tried) if tried:
                if tried.timed_out:
                    self.held_up.add(slot)
                if tried.broke_off:
                    self.cuts[slot] += 1
                    self.cut_in_company |= tried.in_flight > 1
                    silence = 0.0 if tried.output_bytes else tried.seconds
                    self._raise_bar(
                        slot,
                        Bar("cut_replies", tried.output_bytes, 0, silence, turn=self._turns.get(slot, 0)),
                    )
            case Failed():
                self.held_up.add(slot)
            case Reopened():
                if entry.fault == "echoed_replies" and not self.reopened[entry.fault]:
                    # Drawing some again removes the marks by which the rest were known.
                    self.spoiled |= dict.fromkeys(
                        self.wording.condemn(symptoms.SELDOM_REPEATED_REPLY), entry.fault
                    )
                self.reopened[entry.fault] += 1
                self._turns.pop(slot, None)
                self.spoiled.pop(slot, None)
                self.wording.forget(slot)
                self.impostors.forget(slot)

    def is_in_doubt(self, slot: int) -> bool:
        """Whether its own records show it to be no fair draw. Copies show only beside the other samples."""
        return slot in self.spoiled or slot in self.bars

    def fault_in(self, slot: int) -> str | None:
        """What is wrong with a sample's own replies, as far as those so far show."""
        if fault := self.spoiled.get(slot):
            return fault
        if slot in self.impostors:
            return "model_name_changed"
        is_copy = self.must_vary and self.wording.is_repeat(slot, symptoms.SELDOM_REPEATED_REPLY)
        return "identical_replies" if is_copy else None

    def _replied(self, slot: int, reply: Replied) -> None:
        completion = reply.completion
        self.manners.note(slot, reply)
        if self._notes_wording:
            self.wording.note(slot, reply)
        if completion.model:
            self.impostors.note(slot, completion.model)
        if completion.lowered_cap:
            self.lowered_caps[completion.lowered_cap] += 1
        fault = None
        if reply.ending == "stop":
            fault = self._finished(reply)
        elif reply.ending == "length":
            fault = self._truncated(reply)
        if self.context.replied(slot, reply):
            fault = Bar("context_dropped")  # so nothing that it wrote says what the model would have
        if reply.ending:
            self.ended += 1
            self.held_up.discard(slot)
            self._turns.pop(slot, None)
            fault = Bar("echoed_replies") if self.wording.is_condemned(slot) else fault
        else:
            self._turns[slot] = reply.turn + 1
        if not fault and slot not in self.spoiled and slot in self.impostors and self.impostors.own:
            # A router may fall back after a wait. Unstreamed, that is lost in the fallback's own time.
            streamed = reply.tried if reply.tried and reply.tried.first_token else None
            fault = Bar("model_name_changed", seconds=symptoms.wait_before(streamed))
        if fault:
            self.faults[fault.fault] += 1
            if slot not in self.spoiled:  # what follows a fault says nothing of the model's own attempt
                self.spoiled[slot] = fault.fault
                if (bar := replace(fault, turn=reply.turn)) != Bar(fault.fault):
                    self._raise_bar(slot, bar)
        elif slot in self.bars and not self.fault_in(slot) and self.bars[slot].is_cleared_by(reply):
            del self.bars[slot]

    def _raise_bar(self, slot: int, bar: Bar) -> None:
        self.bars[slot] = bar.raised_by(self.bars.get(slot))

    def _finished(self, reply: Replied) -> Bar | None:
        completion, reading = reply.completion, reply.reading or Reading()
        usage = completion.usage or _NO_USAGE
        if reading.rule == symptoms.NOTICE:
            self.notice = self.notice or reply.graded_text
            return Bar("host_notices", seconds=symptoms.wait_before(reply.tried))
        if written := usage.output:
            self.longest_output = max(self.longest_output, written)
            self.longest_exchange = max(self.longest_exchange, written + (usage.input or 0))
        is_live = reply.tried and not self._lock.is_replay  # a recording may not say how its reply ended
        if reading.rule == symptoms.UNCLOSED_BOX or (
            is_live and symptoms.stops_at_a_round_count(completion, reading)
        ):
            return Bar("unfinished_replies", completion.size)
        is_blank, is_lost = symptoms.is_blank(reply.text), False
        words = completion.reasoning if is_blank else reply.text
        if self._tools and symptoms.holds_call(words):
            self.calls_as_text += 1
            is_lost = symptoms.ends_in_whole_call(words, self._tools, reply.any_value)
        elif is_blank and not symptoms.is_blank(reply.graded_text):
            self.in_reasoning += 1
        elif is_blank and self._tools:
            self.empty_turns += 1
            is_lost = True
        return Bar("leaked_tool_calls", has_call=True) if is_lost else None

    def _truncated(self, reply: Replied) -> Bar | None:
        completion, fault = reply.completion, hosts_limit(reply, self._lock)
        usage = completion.usage or _NO_USAGE
        if fault and fault.fault == "context_too_small":
            context = completion.context or (usage.input or 0) + fault.tokens
            self.small_context = min(self.small_context or context, context)
        elif completion.finish != "length":
            self.out_of_turns += 1
        elif completion.lowered_cap:
            self.truncated_at_lowered_cap += 1
        elif not (usage.output or completion.text or completion.reasoning):
            self.overflowed += 1
        elif usage.output and not reply.lead and completion.detail != REPETITION:
            self.truncated_at[usage.input or 0, usage.output] += 1
        return fault
