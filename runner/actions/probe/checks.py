"""The checks. Each changes one thing from a plain request, so that a failure names its own cause."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, Literal, NamedTuple

from runner.actions.probe.host import Host, Refused, together
from runner.config.settings import Settings
from runner.core.records import Completion, Message, ToolResult, ToolResults, Usage, UserText
from runner.core.textfiles import shortened
from runner.pipeline.attempt.tools import MalformedCall, parse_arguments
from runner.runs.caveats import remedies
from runner.runs.caveats.symptoms import (
    CHARS_PER_TOKEN,
    SHORT_OF_CAP,
    SHORTEST_TELLING_REPLY,
    fewest_tokens,
    holds_call,
    is_blank,
    is_greedy,
    is_thinking_off,
)

ProbeStatus = Literal["ok", "fails", "unknown"]
Conclusion = tuple[ProbeStatus, str]

_CAP = 1024
_TINY_CAP = 32
_LONG_CAP = 2560  # past 2,048, a common default limit
_THINKING_CAP = 3072
_SMALL_BUDGET = 1024  # the least that Anthropic takes
_SAMPLES = 4
_THINKING_SAMPLES = 2
_TOOL_TRIES = 2
_LOW_LEVELS = ("minimal", "low")
_CLEARLY_MORE = 1.5
_MUCH_THE_SAME = 1.2

_SUM = UserText("What is 17 + 25? Answer in one short sentence.")
_STORY = UserText("Make up a name for a dragon, and say in two sentences where it lives.")
_PUZZLE = UserText("How many integers from 1 to 500 are divisible by 3 or 7, but not by 5? Give the number.")
_TOOL_OUTPUT = "864197523"


class Check(NamedTuple):
    name: str
    is_needed: Callable[[Settings], bool]
    caps: Callable[[Settings], list[int]]  # of each request that it may send
    run: Callable[[Host], Awaitable[Conclusion]]
    remedy: str = ""  # for a refusal that `run` does not handle


def _capped(settings: Settings, cap: int) -> int:
    return min(cap, settings.max_tokens or cap)


def _plain(settings: Settings, cap: int = _CAP) -> dict[str, Any]:
    # Some models take a temperature only while their thinking is off, so that one level stays.
    thinking = settings.thinking if is_thinking_off(settings) else None
    return {"max_tokens": _capped(settings, cap), "thinking": thinking, "select": "majority", "tools": ()}


def _budget(settings: Settings) -> int | None:
    return int(str(settings.thinking)) if str(settings.thinking).isdecimal() else None


def _written(reply: Completion) -> int:
    counted = reply.usage.output if reply.usage else None
    return counted or len(reply.reasoning + reply.text) // CHARS_PER_TOKEN


def _count_to(last: int) -> list[Message]:
    return [UserText(f"Write out every integer from 1 to {last}, with commas between. Leave none out.")]


async def _reply(host: Host) -> Conclusion:
    settings = host.plan.settings
    reply = await host.ask([_SUM], **_plain(settings))
    if reply.finish == "refusal":
        return "fails", f"a plain sum was refused ({reply.detail}). Check the host's content filter"
    if not is_blank(reply.text):
        return "ok", f"it answered as {shortened(repr(reply.model), 80)}" if reply.model else "it answered"
    if reply.finish == "length":
        return "unknown", f"no text came within {_capped(settings, _CAP):,} tokens"
    seen = "all of it was in the reasoning field" if reply.reasoning else "it was empty"
    return "fails", f"the reply finished, but {seen}. {remedies.reasoning_parser(settings.model)}"


async def _usage(host: Host) -> Conclusion:
    usage = host.replies[0].usage or Usage()
    if usage.input and usage.output:
        return "ok", f"it counted {usage.input:,} tokens in and {usage.output:,} out"
    return "fails", (
        "it gave no token counts, so cost, a hidden cap and dropped context cannot be seen. "
        "Have the server report usage, or try --no-stream"
    )


async def _max_tokens(host: Host) -> Conclusion:
    settings = host.plan.settings
    tiny, long = _capped(settings, _TINY_CAP), _capped(settings, _LONG_CAP)
    replies = await together(
        host.ask(_count_to(200), **_plain(settings, tiny)),
        host.ask(_count_to(2000), **_plain(settings, long)),
    )
    for cap, reply in zip((tiny, long), replies, strict=True):
        written = max(_written(reply), fewest_tokens(reply.text) // 2)
        if written > _MUCH_THE_SAME * cap + 8:
            return "fails", (
                f"it wrote {written:,} tokens under a cap of {cap:,}, so --max-cost cannot be kept either. "
                "Use the host's own prefix, or put its field for the cap in --extra-body"
            )
        is_counted = reply.usage and reply.usage.output
        if reply.finish == "length" and is_counted and written < SHORT_OF_CAP * cap - 8:
            return "fails", (
                f"it truncated a reply at {written:,} tokens under a cap of {cap:,}: it has an output limit "
                f"of its own, or too small a context. {remedies.larger_context(settings.model)}"
            )
    if all(reply.finish != "length" for reply in replies):
        return "unknown", f"the model stopped by itself before a cap of {tiny:,}"
    return (
        "ok",
        f"it stopped at the cap; a limit of its own above {max(map(_written, replies)):,} would not show",
    )


async def _sampling(host: Host) -> Conclusion:
    plain = _plain(host.plan.settings)
    first = await host.ask([_STORY], **plain)  # alone, so that a cache has it for the rest
    others = await together(*(host.ask([_STORY], sample=n, **plain) for n in range(1, _SAMPLES)))
    texts = {reply.reasoning + reply.text for reply in (first, *others)}
    if len(texts) > 1:
        return "ok", f"{_SAMPLES} samples gave {len(texts)} different replies"
    if len(texts.pop()) < SHORTEST_TELLING_REPLY:
        return "unknown", f"{_SAMPLES} samples were the same, but too short to tell"
    return "fails", (
        f"{_SAMPLES} samples of an open question were the same word for word. "
        "Turn off the host's response cache, or give --seed and --temperature"
    )


def _thought(reply: Completion) -> int:
    """Reasoning tokens, however the host shows them."""
    if reply.usage and reply.usage.reasoning:
        return reply.usage.reasoning
    inline = reply.text.rpartition("</think>")[0].replace("<think>", "").strip()
    return len(reply.reasoning.strip() + inline) // CHARS_PER_TOKEN


async def _think(host: Host, thinking: int | str | None) -> list[Completion]:
    changes = _plain(host.plan.settings, _THINKING_CAP) | {"thinking": thinking}
    return await together(*(host.ask([_PUZZLE], sample=n, **changes) for n in range(_THINKING_SAMPLES)))


async def _thinking(host: Host) -> Conclusion:
    settings = host.plan.settings
    if is_thinking_off(settings):
        if thought := max(map(_thought, await _think(host, settings.thinking))):
            return "fails", f"it reasoned for {thought:,} tokens with thinking off. {remedies.EFFORT}"
        return "ok", "it showed no reasoning with thinking off"
    if budget := _budget(settings):
        return await _keeps_budget(host, min(budget, _SMALL_BUDGET))
    level = str(settings.thinking).lower()
    asked = await _think(host, level)
    other = "high" if level in _LOW_LEVELS else "low"
    try:
        contrast = await _think(host, other)
    except Refused as error:
        return "unknown", f"{level} is accepted, but {other} is not, so there is nothing to compare: {error}"
    if other == "high":
        return _compared((level, asked), (other, contrast))
    return _compared((other, contrast), (level, asked))


async def _keeps_budget(host: Host, budget: int) -> Conclusion:
    thought = max(map(_thought, await _think(host, budget)))
    seen = f"it reasoned for {thought:,} tokens under a budget of {budget:,}"
    if thought > _CLEARLY_MORE * budget:
        return "fails", f"{seen}. {remedies.EFFORT}"
    return ("ok", seen) if thought else ("unknown", "the budget is accepted, but no reasoning showed")


def _compared(
    lower: tuple[str, Sequence[Completion]], higher: tuple[str, Sequence[Completion]]
) -> Conclusion:
    shown = any(map(_thought, [*lower[1], *higher[1]]))
    is_counted = any(reply.usage and reply.usage.reasoning for reply in higher[1])
    # Reasoning that is shown may be only a summary, while the output count holds all of it.
    measure = _thought if is_counted else _written
    low, high = ([measure(reply) for reply in replies] for _, replies in (lower, higher))
    seen = f"{fmean(high):,.0f} tokens at {higher[0]}, and {fmean(low):,.0f} at {lower[0]}"
    # With no reasoning in sight, only tokens that are billed but not shown tell effort from chance.
    hidden = all(_written(reply) > len(reply.text.encode()) for reply in higher[1])
    if min(high) > max(low) and fmean(high) >= _CLEARLY_MORE * fmean(low) and (shown or hidden):
        return "ok", seen
    if any(reply.finish == "length" for reply in lower[1]):
        return "unknown", f"{seen}, where the probe's cap cut it short"
    steady = max(*low, *high) <= _CLEARLY_MORE * min(*low, *high)
    if steady and fmean(high) < _MUCH_THE_SAME * fmean(low):
        return "fails", f"the level changes nothing: {seen}. {remedies.EFFORT}"
    return "unknown", f"{seen}, which may be chance" + ("" if shown else "; no reasoning showed at either")


async def _logprobs(host: Host) -> Conclusion:
    changes = _plain(host.plan.settings)
    changes["select"] = "confidence"
    reply = await host.ask([_SUM], **changes)
    if reply.entropy is not None:
        return "ok", f"it gave them, with a mean entropy of {reply.entropy:.2f}"
    if is_blank(reply.text):
        return "unknown", "the reply had no text to give them for"
    return "fails", "it gave none, and the confidence vote needs them. Use --select majority"


async def _tools(host: Host) -> Conclusion:
    settings = host.plan.settings
    alone = _plain(settings, _THINKING_CAP) | {"tools": settings.tools}
    # Hosts refuse some features only beside tools, so those that work by themselves are sent too.
    budget = _budget(settings)
    beside = {"thinking": min(budget, _SMALL_BUDGET) if budget else settings.thinking}
    beside = {} if "thinking" in host.failed else beside
    if settings.needs_logprobs and "logprobs" not in host.failed:
        beside["select"] = settings.select
    try:
        return await _call_and_result(host, alone | beside)
    except Refused as refusal:
        if alone | beside != alone:
            with suppress(Refused):
                await _call_and_result(host, alone, tries=1)
                remedy = "try --no-stream or --select majority" if "select" in beside else "drop --thinking"
                return "fails", f"{refusal}. It takes tools, but not with these settings: {remedy}"
        return "fails", f"{refusal}. {remedies.tool_parser(settings.model)}"


async def _call_and_result(host: Host, changes: dict[str, Any], tries: int = _TOOL_TRIES) -> Conclusion:
    name = host.plan.lock.prompt.tools[0].name
    question = UserText(f"Call the {name} tool to find 7 * 123456789, then tell me what it returned.")
    for sample in range(tries):
        reply = await host.ask([question], sample=sample, **changes)
        if not (conclusion := _without_call(reply, host.plan.settings)):
            results = ToolResults(tuple(ToolResult(call, _TOOL_OUTPUT) for call in reply.tool_calls))
            await host.ask([question, reply, results], sample=sample, **changes)
            return "ok", f"it returned a call to {reply.tool_calls[0].name}, and accepted the result"
    assert conclusion
    return conclusion


def _without_call(reply: Completion, settings: Settings) -> Conclusion | None:
    remedy = remedies.tool_parser(settings.model)
    if reply.finish == "length":
        return "unknown", "the probe's cap came before any call"
    if reply.tool_calls:
        try:
            parse_arguments(reply.tool_calls[0], settings.tools)
        except MalformedCall as error:
            return "fails", f"its call was malformed: {error} {remedy}"
        return None
    if holds_call(reply.text):
        return "fails", f"its call arrived as text. {remedy}"
    if is_blank(reply.text):
        return "fails", f"its turn held neither text nor a call. {remedy}"
    return "unknown", "it answered without a call: the model may be too weak, or never be shown the tools"


def _caps(*caps: int) -> Callable[[Settings], list[int]]:
    return lambda settings: [_capped(settings, cap) for cap in caps]


# The checks of a stage run together, after those of the stage before.
STAGES = (
    (Check("reply", lambda s: True, _caps(_CAP), _reply, "Check the model's name, the address and the key"),),
    (
        Check("usage", lambda s: True, _caps(), _usage),
        Check(
            "max_tokens",
            lambda s: s.max_tokens is not None,
            _caps(_TINY_CAP, _LONG_CAP),
            _max_tokens,
            "Look for a limit on length or time in the host, or in a proxy before it",
        ),
        Check(
            "sampling",
            lambda s: s.samples > 1 and not is_greedy(s),
            _caps(*[_CAP] * _SAMPLES),
            _sampling,
            "Check the host's limit on requests at once, or give --concurrency",
        ),
        Check(
            "thinking",
            lambda s: s.thinking is not None,
            _caps(*[_THINKING_CAP] * 2 * _THINKING_SAMPLES),
            _thinking,
            remedies.EFFORT,
        ),
        Check("logprobs", lambda s: s.needs_logprobs, _caps(_CAP), _logprobs, "Use --select majority"),
    ),
    (
        Check(
            "tools",
            lambda s: bool(s.tools) and s.tool_mode == "native",
            _caps(*[_THINKING_CAP] * (_TOOL_TRIES + 3)),
            _tools,
        ),
    ),
)
