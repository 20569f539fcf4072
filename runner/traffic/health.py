"""Tells an outage from bad luck and from a few bad problems, and when to give up. Time is an argument."""

from msgspec import Struct

from runner.core.errors import Halt, ProviderError
from runner.core.records import Request
from runner.traffic.quota import LONGEST_PAUSE

_OUTAGE_TRIES = 10  # sent one after another and all failed; at 30% faults, once in 170,000 tries
_OUTAGE_PROBLEMS = 5
_OUTAGE_PROBLEMS_IN_HASTE = 32  # with no time to probe, a mistaken outage would end the run
_OUTAGE_SAMPLES = 8
_BLAMELESS_TRIES = 3
_REJECTED_PROBLEMS = 5
_REJECTED_TRIES = 64

_FIRST_PROBE = 0.25
_PROBE_GRACE = 1.0
_LONGEST_PROBE_GAP = 15.0
_LONGEST_PATIENCE = 3600.0
_PATIENCE_UNREACHED = 2.0
_PATIENCE_UNPROVEN = 20.0
_PATIENCE_LOADING = 1800.0
_PATIENCE_THROTTLED = (5.0, 90.0)  # the least; and the most before any success, to see a minute out


def patience(max_attempts: int) -> float:
    """Seconds for which an outage is waited out."""
    return min(15.0 * max(0, max_attempts - 2) ** 2, _LONGEST_PATIENCE)


class Failure(Struct, frozen=True):
    number: int  # in order of sending
    request: Request
    error: ProviderError
    sent_at: float
    ended_at: float
    is_loading: bool = False  # the server said that it is loading the model


class _Streak:
    """The failures since the last success.

    Errors come back sooner than replies do, so they are put in a row by when they were sent.
    """

    def __init__(self, now: float) -> None:
        self.began = now
        self.patience_from = now  # moved on while the server says that it is loading
        self.failures = 0
        self.longest = 0
        self.samples: set[tuple[str, int]] = set()
        self.problems: set[str] = set()
        self.has_proven_problem = False
        self.rejected: list[str] = []
        self._other_end: dict[int, int] = {}

    def add(self, number: int) -> None:
        first = self._other_end.pop(number - 1, number)
        last = self._other_end.pop(number + 1, number)
        self._other_end[first], self._other_end[last] = last, first
        self.failures += 1
        self.longest = max(self.longest, last - first + 1)

    @property
    def from_the_start(self) -> int:
        """How many of the very first tries failed."""
        return self._other_end.get(1, 0)


class Health:
    """What one run's tries say about its server."""

    def __init__(self, max_attempts: int) -> None:
        self.down = False
        self.probe_at = 0.0
        self._max_attempts = max_attempts
        self._patience = patience(max_attempts)
        self._probes = 0
        self._time_to_fail = 0.0
        self._sent = 0
        self._newest_success = 0
        self._answered = False
        self._proven: set[str] = set()
        self._first_failure: dict[str, int] = {}
        self._streak: _Streak | None = None

    @property
    def failing(self) -> bool:
        return self.down or (self._streak is not None and self._streak.longest >= _BLAMELESS_TRIES)

    def next_number(self) -> int:
        self._sent += 1
        return self._sent

    def succeeded(self, number: int, request: Request) -> None:
        self.down, self._streak, self._answered = False, None, True
        self._newest_success = max(self._newest_success, number)
        self._proven.add(request.problem_id)
        self._first_failure.pop(request.problem_id, None)

    def failed(self, failure: Failure) -> bool:
        """Note a failed try. Returns whether it is excused, so uses none of the request's attempts."""
        number, request, error, now = failure.number, failure.request, failure.error, failure.ended_at
        streak = self._streak = self._streak or _Streak(now)
        streak.add(number)
        self._answered |= error.fault not in ("unreachable", "stalled")
        if error.fault == "rejected":
            streak.rejected.append(request.problem_id)
            return False
        if failure.is_loading and self._patience:
            streak.patience_from = now
            self.down = self.down or streak.longest >= _BLAMELESS_TRIES
            self._plan_probe(streak, failure)
            return True
        # A problem that went on failing while later requests succeeded is itself the likely cause.
        suspect = self._first_failure.setdefault(request.problem_id, number) < self._newest_success
        if error.fault == "throttled" and not self.down:
            shut_out = streak.failures > 1 if self._proven else streak.longest >= _OUTAGE_TRIES
            return shut_out and not suspect and self._patience > 0
        if not suspect:
            streak.samples.add((request.problem_id, request.sample))
            streak.problems.add(request.problem_id)
            streak.has_proven_problem |= request.problem_id in self._proven
        self.down = self.down or self._is_outage(streak, error)
        self._plan_probe(streak, failure)
        return self.down and self._patience > 0

    def _plan_probe(self, streak: _Streak, failure: Failure) -> None:
        now = failure.ended_at
        self.probe_at = now + min(max(_FIRST_PROBE, (now - streak.began) / 2), _LONGEST_PROBE_GAP)
        self._probes, self._time_to_fail = 0, now - failure.sent_at

    def probing(self, now: float) -> None:
        """A reply can take many minutes, so more probes follow, ever sooner, while none has failed."""
        self._probes += 1
        self.probe_at = now + max(_PROBE_GRACE, 2 * self._time_to_fail) / self._probes

    def halt_after(self, failure: Failure, *, others_in_flight: bool) -> Halt | None:
        """Whether the run must stop, after `failed` has noted this error."""
        streak, error = self._streak, failure.error
        if streak is None:
            return None
        if error.fault == "rejected":
            return self._all_rejected(streak, error)
        waited = failure.ended_at - streak.began
        if failure.is_loading and self._patience:
            if waited >= max(self._patience, _PATIENCE_LOADING) and not others_in_flight:
                return Halt(f"the model is still loading after {waited:.0f} s: {error}", bad_input=False)
        elif error.fault == "unreachable" and not self._answered:
            if streak.from_the_start and waited >= min(self._patience, _PATIENCE_UNREACHED):
                return Halt(f"{error}. Check --base-url, and that the server is running", bad_input=True)
        elif not others_in_flight and self._out_of_patience(streak, error, failure.ended_at):
            return Halt(f"every request has failed for {waited:.0f} s; the last: {error}", bad_input=False)
        return None

    def _is_outage(self, streak: _Streak, error: ProviderError) -> bool:
        if error.fault == "unreachable":
            return streak.longest >= (_BLAMELESS_TRIES if self._patience else _OUTAGE_TRIES)
        if streak.longest < _OUTAGE_TRIES:
            return False
        if not self._patience:
            return len(streak.problems) >= _OUTAGE_PROBLEMS_IN_HASTE
        many_samples = streak.has_proven_problem and len(streak.samples) >= _OUTAGE_SAMPLES
        return many_samples or len(streak.problems) >= _OUTAGE_PROBLEMS

    def _out_of_patience(self, streak: _Streak, error: ProviderError, now: float) -> bool:
        waited = now - streak.patience_from
        if error.fault == "throttled":
            least, unproven = _PATIENCE_THROTTLED
            limit = self._patience if self._proven else min(self._patience, unproven)
            return streak.failures > self._max_attempts and waited >= max(limit, least)
        limit = self._patience if self._proven else min(self._patience, _PATIENCE_UNPROVEN)
        return self.down and waited >= limit

    def _all_rejected(self, streak: _Streak, error: ProviderError) -> Halt | None:
        count = len(streak.rejected)
        if self._proven or streak.from_the_start < _REJECTED_PROBLEMS:
            return None
        if count < _REJECTED_TRIES and len(set(streak.rejected)) < _REJECTED_PROBLEMS:
            return None
        return Halt(f"the server rejected {count} requests and accepted none: {error}", bad_input=True)


def hopeless(error: ProviderError) -> Halt | None:
    """The halt that this one error calls for, whatever came before it."""
    if error.fault == "fatal":
        return Halt(str(error), bad_input=True)
    if error.retry_after is not None and error.retry_after > LONGEST_PAUSE:
        return Halt(
            f"the server asks for a wait of {error.retry_after / 60:,.0f} minutes (Retry-After), "
            f"so continue the run after that: {error}",
            bad_input=False,
        )
    return None
