"""Telling a reply that used up the run's cap from one that the host's own limit ended."""

from runner.core.records import REPETITION, Usage
from runner.runs.caveats.stand_ins import Bar
from runner.runs.caveats.symptoms import SHORT_OF_CAP
from runner.runs.entries import Replied
from runner.runs.lock import Lock

# No current model has a smaller context or output limit of its own, so a smaller one is a server's setting.
_SMALLEST_MODEL_LIMIT = 8192
# A count of a few words more likely leaves out the reasoning than shows a limit.
_FEWEST_BELIEVED = 32
_FEWEST_BYTES = 1000
_SMALLEST_HOST_LIMIT = 256
_SMALL_CONTEXTS = frozenset(2**power + off for power in range(8, 13) for off in (-1, 0, 1))


def hosts_limit(reply: Replied, lock: Lock) -> Bar | None:
    """For a truncated reply that the host ended too soon, what a stand-in has to reach.

    A cap that the user chose is owed in full. One that we chose is generous, and a host may well have less.
    """
    completion, cap = reply.completion, lock.settings.max_tokens
    asked = cap if "max_tokens" in lock.asked else None
    usage = completion.usage or Usage()
    read, written = usage.input or 0, usage.output or 0
    if completion.context and not written:
        is_small = completion.context < SHORT_OF_CAP * max(asked or 0, _SMALLEST_MODEL_LIMIT)
        return Bar("context_too_small") if is_small else None
    if completion.finish != "length" or reply.lead or completion.detail == REPETITION:
        return None
    if not written:  # no token is shorter than a byte
        is_early = not reply.turn and _FEWEST_BYTES <= completion.size < SHORT_OF_CAP * (asked or 0)
        return Bar("hidden_token_cap", completion.size) if is_early else None
    reach = written + (read if reply.turn else 0)  # earlier turns are the model's own use of its context
    lowered = completion.lowered_cap
    fault = "cap_lowered" if lowered else "hidden_token_cap"
    if asked and _FEWEST_BELIEVED <= reach < SHORT_OF_CAP * asked:
        return Bar(fault, tokens=written)
    # A model's own limit on output is a round number, and the room that a prompt leaves is not.
    is_fitted = (
        lowered and lowered % 256 and lowered % 100 and read + written < SHORT_OF_CAP * _SMALLEST_MODEL_LIMIT
    )
    is_full = read + written in _SMALL_CONTEXTS or is_fitted
    if read and is_full and reach < SHORT_OF_CAP * (cap or _SMALLEST_MODEL_LIMIT):
        return Bar("context_too_small", tokens=written)
    owed = 0 if asked or lowered else min(cap or 0, _SMALLEST_MODEL_LIMIT)
    return Bar(fault, tokens=written) if _SMALLEST_HOST_LIMIT <= reach < SHORT_OF_CAP * owed else None
