"""Telling that a reply was cut off, where the log does not say how it ended."""

import re

from msgspec.structs import replace

from runner.actions.imports.replies import Reply
from runner.core.records import Reading
from runner.runs.caveats.symptoms import stops_at_a_round_count

_SMALLEST_CAP = 256  # in tokens; lm-eval's default
# A whole reply ends in a stop, a closing mark or a number, or in a number and its unit.
_OPEN_END = re.compile(r"[A-Za-z,:;=+\\({\[^_/&]\Z")
_UNIT = re.compile(r"\d[$%*)}]{0,3}(?: [A-Za-z]+){1,2}\Z")
_TAIL = 60


def as_truncated(reply: Reply, cap: int | None) -> Reply | None:
    """The reply as a truncated one, if it has no finish reason and stops in mid-sentence. Otherwise None."""
    completion = reply.completion
    # No token is shorter than a byte, so a reply of fewer bytes cannot have reached the cap.
    if reply.has_finish or not completion or completion.size < (cap or _SMALLEST_CAP):
        return None
    end = (completion.text or completion.reasoning).rstrip()[-_TAIL:]
    if (_OPEN_END.search(end) and not _UNIT.search(end)) or stops_at_a_round_count(completion, Reading()):
        return replace(reply, completion=replace(completion, finish="length"))
    return None
