"""How a reply ended. Gateways pass on each other's words, so all formats share one vocabulary."""

import re
from collections.abc import Collection, Mapping

from msgspec import structs

from runner.core.errors import CutShort, ProviderError
from runner.core.records import Completion, Finish
from runner.providers.wire.decoding import json_object, require_shallow

_WORDS: Mapping[Finish, str] = {
    "stop": """stop stopped stop_sequence stop_word stop_token stop_criteria eos eos_token end end_turn
        end_of_turn endoftext complete completed finish finished done normal success
        tool_calls tool_call tool_use function_call""",
    "continue": "pause_turn continuation",
    "length": """length max_tokens max_output_tokens max_completion_tokens max_new_tokens max_length
        model_length token_limit limit repetition model_context_window_exceeded context_length_exceeded
        context_window_exceeded""",
    "refusal": """content_filter content_filtered refusal safety sensitive guardrail_intervened recitation
        language blocklist prohibited_content spii model_armor escalation pup_limited_disabled""",
}
_MEANINGS = {word: finish for finish, words in _WORDS.items() for word in words.split()}
# A log may keep only the status of a reply that reached its cap, where a server gives the reason too.
_RECORDED: Mapping[str, Finish] = {**_MEANINGS, "": "stop", "incomplete": "length", "truncated": "length"}
_STOP_TOKEN = re.compile(r"\d+(?:\.0)?|<.+>")  # vLLM's `stop_reason` is the token that ended the reply
_LOOP_TOKENS = 30  # Ollama ends a reply at the next equal one
_LONGEST_LOOP_TOKEN = 64
_SEVERITY = list(_WORDS)
_SELF_EXPLANATORY = ("length", "max_tokens", "max_output_tokens", "pause_turn", "continuation")


class Unfinished(CutShort):
    """All of a body arrived, with no evidence that the model had finished."""

    def __init__(self, message: str, reply: Completion) -> None:
        super().__init__(message)
        self.reply = reply

    def cut_by(self, cap: int | None) -> Completion | None:
        """The reply, if its length shows that it was the cap that ended it."""
        reply = held_to_cap(self.reply, cap)
        return reply if reply.finish == "length" else None


class NoFinish(Unfinished):
    """No finish was given at all, which is normal only for a server that never gives one."""

    @property
    def is_evidently_whole(self) -> bool:
        return self.reply.finish == "refusal" or _has_whole_calls(self.reply)


def settled(reply: Completion, reasons: Collection[str]) -> Completion:
    """The reply with the finish that `reasons` add up to: the worst of all that the server gave."""
    is_plain_text = reply.text and reply.finish == "stop" and not reply.tool_calls and reply.native is None
    if is_plain_text and list(reasons) == ["stop"]:
        return reply  # as nearly every one is
    finish, reason = _worst(reply, reasons or ["stop"])
    if reply.finish == "refusal":
        finish = "refusal"
    elif finish != "stop" and reason.lower() not in _SELF_EXPLANATORY:
        reply = structs.replace(reply, detail=": ".join(filter(None, (reason, reply.detail))))
    reply = with_finish(reply, finish)
    if reply.native is not None:
        require_shallow(reply.native)
    if reply.finish == "stop" and not (reply.text or reply.reasoning or (reply.usage and reply.usage.output)):
        raise ProviderError("transient", "the reply was empty", maybe_billed=True)
    if not reasons:
        raise NoFinish("the reply came with no finish reason", reply)
    return reply


def _worst(reply: Completion, reasons: Collection[str]) -> tuple[Finish, str]:
    meanings = [(_MEANINGS.get(reason.lower()), reason) for reason in reasons]
    known = [(finish, reason) for finish, reason in meanings if finish]
    worst = max(known, key=lambda pair: _SEVERITY.index(pair[0]), default=None)
    strange = next((reason for finish, reason in meanings if not finish), None)
    # A filter's own name for a refusal is no sign of a failure.
    if worst is None or (strange is not None and worst[0] != "refusal"):
        words = ": ".join(filter(None, (strange, reply.detail)))
        raise Unfinished(f"the server gave up on the reply ({words})", reply)
    return worst


def recorded_finish(reason: str | None) -> Finish | None:
    """How a reply ended, from the word that another program recorded. None unless it is known to have."""
    word = re.sub(r"[\s-]", "_", (reason or "").strip().rstrip(".").lower().removeprefix("finishreason."))
    finish = "stop" if _STOP_TOKEN.fullmatch(word) else _RECORDED.get(word)
    return None if finish == "continue" else finish


def with_finish(reply: Completion, finish: Finish) -> Completion:
    if finish == "continue":
        return structs.replace(reply, finish=finish)
    # Servers disagree on how a turn with calls finishes, so the calls decide.
    if finish == "stop" and reply.tool_calls:
        return structs.replace(reply, finish="tool_calls")
    return structs.replace(reply, finish=finish, tool_calls=(), native=None)  # a cut call must not run


def ends_in_a_loop(text: str) -> bool:
    """Whether its last tokens are all one, spacing apart."""
    tail = text[-2 * _LOOP_TOKENS * _LONGEST_LOOP_TOKEN :]
    if len(tail) - len(tail.rstrip()) >= _LOOP_TOKENS:
        return True
    tail = "".join(tail.split())
    sizes = range(1, min(len(tail), _LONGEST_LOOP_TOKEN) + 1)
    return any(tail.endswith(tail[-size:] * _LOOP_TOKENS) for size in sizes)


def held_to_cap(reply: Completion, cap: int | None) -> Completion:
    """The reply, as truncated if it fills the cap. Some servers call such a one finished."""
    usage = reply.usage
    if not (cap and usage and usage.output) or reply.finish not in ("stop", "tool_calls"):
        return reply
    if cap not in (usage.output, usage.output - (usage.reasoning or 0)):  # xAI's cap leaves reasoning out
        return reply
    return reply if _has_whole_calls(reply) else with_finish(reply, "length")


def _has_whole_calls(reply: Completion) -> bool:
    return bool(reply.tool_calls) and all(
        call.arguments and json_object(call.arguments) is not None for call in reply.tool_calls
    )
