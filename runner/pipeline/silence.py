"""Telling a host that has stopped answering from a model that is slow, when a time limit ends a run."""

from runner.core.records import Try

_SILENT_FOR = 10  # times the longest wait that output did follow
_LEAST_SECONDS = 1.0


class Silence:
    def __init__(self) -> None:
        self._heard_at: float | None = None  # when the last try with any output ended
        self._longest_wait: float | None = None  # for a first token; None if nothing was streamed
        self._unanswered: dict[str, Try] = {}  # by problem, its last try that was cancelled in silence

    def observe(self, problem: str, tried: Try) -> None:
        if tried.first_token is not None:
            self._longest_wait = max(self._longest_wait or 0.0, tried.first_token)
        if tried.error is None or tried.output_bytes:
            self._heard_at = max(self._heard_at or 0.0, tried.began + tried.seconds)
        elif tried.error == "cancelled":
            self._unanswered[problem] = tried

    @property
    def is_the_hosts(self) -> bool:
        if self._heard_at is None:
            return bool(self._unanswered)
        if self._longest_wait is None:  # unstreamed, so a long reply looks the same
            return False
        patience = max(_SILENT_FOR * self._longest_wait, _LEAST_SECONDS)
        waits = (t.began + t.seconds - self._heard_at for t in self._unanswered.values())
        # One problem alone may be one that a model thinks about without a word.
        return sum(seconds > patience for seconds in waits) > 1
