"""Which doubtful samples to draw again, and when a run plainly cannot end with a score. It does no I/O."""

from collections import Counter

from runner.core.errors import Halt
from runner.runs.caveats.fates import TOLERANCE
from runner.runs.run import Run

# Replies that a limit ended still give a score at that limit, and they come last in any wave of requests.
_LIMITS = ("hidden_token_cap", "cap_lowered")
# These last until the server is set up otherwise.
_LASTING = ("context_dropped", "context_too_small", "echoed_replies")
_FROM_THE_START = 6  # spoiled replies, with no sound one before them
_AT_A_LIMIT_FROM_THE_START = 20
_IN_A_ROW = 16
_TRIAL = 16  # samples that show whether drawing again helps
_WIDESPREAD = 0.2  # of the samples that have ended


class Redraws:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._inherited = set(run.fates.doubts)  # whose host may have been mended since
        self._rounds_left = max(1 if self._inherited else 0, run.settings.max_attempts - 1)
        self._draws: Counter[int] = Counter()
        self._ended = self._streak = 0
        self._has_sound_reply, self._last_fault = False, ""
        self._has_varied = False  # whether replies still differed once each problem had some
        self._stand_ins = self._fair = 0
        self._in_doubt: dict[int, bool] = {}  # of this process's samples, with whether drawing again may help

    def saw(self, slot: int) -> Halt | None:
        """Take in a sample that has ended. Gives the reason to stop, if more would be wasted."""
        evidence = self._run.evidence
        own = evidence.fault_in(slot)
        fault = own or (evidence.bars[slot].fault if slot in evidence.bars else None)
        self._ended += 1
        if slot in self._draws or slot in evidence.cuts:
            self._stand_ins += 1
            self._fair += fault is None
        if fault is None:
            self._has_sound_reply, self._streak = True, 0
            self._has_varied |= self._ended > 2 * len(self._run.problems)
            self._in_doubt.pop(slot, None)
            return None
        if own:
            self._streak, self._last_fault = self._streak + 1, own
        if fault not in _LIMITS:
            self._in_doubt[slot] = self._may_mend(slot, fault)
        if not ((own and self._is_constant(own)) or self._is_widespread()):
            return None
        if fault not in self._run.fates.doubts.values():  # beside all the others, it is the model's own
            self._streak, self._in_doubt = 0, {}
            return None
        message = f"the host cannot give a score; see the caveat on {fault.replace('_', ' ')}"
        return Halt(message, bad_input=False, reason="host_fault")

    def _is_constant(self, fault: str) -> bool:
        if fault in _LIMITS:
            return not self._has_sound_reply and self._streak >= _AT_A_LIMIT_FROM_THE_START
        return self._streak >= (_IN_A_ROW if self._has_sound_reply else _FROM_THE_START)

    def _is_widespread(self) -> bool:
        """Whether far more samples will stay in doubt than a score can bear."""
        doubts = len(self._in_doubt)
        if (
            self._run.grading.stops_early
            or self._draws
            or doubts < max(2 * _TRIAL, _WIDESPREAD * self._ended)
        ):
            return False
        mendable = sum(self._in_doubt.values())
        tolerated = TOLERANCE * len(self._run.ledger.standings)
        return doubts - mendable + mendable * self._share_to_stay() > 2 * tolerated + _TRIAL

    def _share_to_stay(self) -> float:
        """Of the samples in doubt, the share that the rounds to come would leave so, by the luck so far."""
        return (1 - (self._fair + 1) / (self._stand_ins + 2)) ** self._rounds_left

    def _may_mend(self, slot: int, fault: str) -> bool:
        evidence = self._run.evidence
        if self._run.lock.is_replay:
            return False
        if slot in self._inherited:
            return True
        if fault in _LIMITS:  # as behind a router, where only some upstreams have the limit
            return slot in evidence.bars and evidence.longest_output > evidence.bars[slot].tokens
        if fault == "leaked_tool_calls":
            return evidence.calls > 0
        if fault == "identical_replies":
            return self._has_varied
        if fault == "model_name_changed":
            return evidence.impostors.own is not None
        return fault not in _LASTING

    def next_round(self) -> dict[int, str]:
        """By slot, the faults of the samples to draw again now: only as many as a score needs."""
        run, fates = self._run, self._run.fates
        if not (fates.excess and self._rounds_left) or any(s.is_open for s in run.ledger.standings):
            return {}
        if self._streak >= _FROM_THE_START and self._last_fault not in _LIMITS:  # the fault is still on
            return {}
        mendable = [slot for slot, fault in fates.doubts.items() if self._may_mend(slot, fault)]
        spare = len(mendable) - fates.excess
        if spare < 0 or (self._stand_ins >= _TRIAL and len(mendable) * self._share_to_stay() > 2 * spare + 2):
            return {}
        is_proven = self._fair and self._stand_ins >= _TRIAL
        self._rounds_left -= bool(is_proven or self._draws or len(mendable) <= _TRIAL)  # a trial is no round
        most = 2 * fates.excess + 1 if is_proven else min(2 * fates.excess + 1, _TRIAL)
        chosen = sorted(mendable, key=self._draws.__getitem__)[:most]
        self._draws.update(chosen)
        return {slot: fates.doubts[slot] for slot in chosen}
