"""What one reply or one try shows of its host. A run's caveats and `aimo probe` both go by these."""

import json
import re
from collections.abc import Collection

from runner.config.settings import Settings
from runner.core.records import Completion, Reading, Try
from runner.scoring.extraction import DOUBTFUL_RULES, read_answer

SHORT_OF_CAP = 0.9
IDENTICAL_SHARE = 0.5
SHORTEST_TELLING_REPLY = 20  # a bare boxed answer repeats for honest reasons
SHORTEST_WORKED_REPLY = 80  # and so may one sentence around it

SELDOM_REPEATED_REPLY = 200  # at an ordinary temperature, a model writes this much twice only by chance
UNREPEATABLE_REPLY = 1000  # and this much, never
_ORDINARY_TEMPERATURE = 0.5
NOTICE = "host-notice"  # the rule of a reading that is the host's words, and not the model's
UNCLOSED_BOX = "unclosed-box"

_LONG_SILENCE = 30.0
_GATEWAY_TIMEOUTS = (504, 524)
_SHORTEST_GATEWAY_LIMIT = 0.25  # a sooner timeout was not caused by the reply's length
_LONGEST_NOTICE = 500
_NOTICE = re.compile(
    r"(?i)\b(?:usage|rate|request|message|token|daily|monthly|spending) (?:limit|cap)s?\b|\bquota\b"
    r"|\b(?:try|retry)\b.{0,12}\b(?:later|in \d|after \d|tomorrow|shortly|in a (?:few|moment))"
    r"|too many requests|overloaded|(?:at|over|out of) capacity|high (?:demand|traffic)|maintenance"
    r"|(?:temporarily|currently|service|model)(?: is)? (?:unavailable|not available|busy)"
    r"|bad gateway|gateway time|upstream|\bapi[ _-]?key|insufficient (?:credit|balance|fund)|out of credit"
    r"|(?:upgrade|renew|top up) your|subscription|^\W*(?:\w+ )?error\b\W+\w|an error (?:has )?occurred"
    r"|server (?:error|is busy)|something went wrong|稍后.?试|繁忙|[额配][度额]|余额不足"
)
_CALL_CLOSES = re.compile(r"</[^<>\s]*(?:function|invoke|arg_value)>|\bto=python\b|python_tag")
_LONGEST_CALL = 50_000
_TAIL = 300
_CALL_MARKUP = re.compile(
    r"<(?:\w+:)?(?:tool_call|function_calls?)>\s*[\w{<\[]|<function=|<invoke name="
    r"|<[|｜]\s*(?:tool[_▁]call|python_tag|DSML)|\[TOOL_CALLS\]|\bto=(?:functions\.|python\b)"
    r'|\{\s*"name"\s*:\s*"\w+"\s*,\s*"(?:arguments|parameters)"\s*:'
)
# Tokenizers split text at least this finely before they look anything up.
_PIECE = re.compile(r"[!-/:-@\[-`{-~]?[^\x00-@\[-`{-\x7f\s]{1,12}|[0-9]{1,3}|[!-/:-@\[-`{-~]+")
CHARS_PER_TOKEN = 4


def broke_off(tried: Try) -> bool:
    """Whether a failed try lost a reply that the model had begun."""
    if tried.error in (None, "cancelled"):
        return False
    # Hidden reasoning and unstreamed replies show no output, so there the wait is the only evidence.
    if tried.status in _GATEWAY_TIMEOUTS:
        return tried.seconds >= _SHORTEST_GATEWAY_LIMIT
    dropped = tried.error == "cut" or (tried.error == "stalled" and tried.status is None)
    return tried.output_bytes > 0 or (dropped and tried.seconds >= _LONG_SILENCE)


def timed_out(tried: Try) -> bool:
    return tried.error == "stalled" or tried.status in _GATEWAY_TIMEOUTS


def is_notice(text: str, reading: Reading) -> bool:
    """Whether a finished reply is a gateway's message, such as "Usage limit reached", and no model's."""
    return len(text) <= _LONGEST_NOTICE and not _is_marked(reading) and _NOTICE.search(text) is not None


def _is_marked(reading: Reading) -> bool:
    return reading.stated is not None and reading.rule not in DOUBTFUL_RULES


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def ends_in_answer(text: str) -> bool:
    """Whether the text ends in a marked answer, or in one and a block of code that checks it."""
    text = text.rstrip()
    endings = (text, text[:-3].rpartition("```")[0]) if text.endswith("```") else (text,)
    return any(_is_marked(read_answer(ending[-_TAIL:], truncated=False)) for ending in endings)


def holds_call(text: str) -> bool:
    """Whether text holds a tool call as some model family writes one."""
    return _CALL_MARKUP.search(text) is not None


def ends_in_whole_call(text: str, tools: Collection[str]) -> bool:
    """Whether a reply waits on a well-formed call to a tool on offer. A malformed one is the model's."""
    if not (markup := _CALL_MARKUP.search(text)) or ends_in_answer(text):
        return False
    call = text[markup.start() :][:_LONGEST_CALL]
    if not any(re.search(rf"(?<![A-Za-z]){re.escape(name)}(?![A-Za-z])", call) for name in tools):
        return False
    try:
        return bool(
            _CALL_CLOSES.search(call) or json.JSONDecoder(strict=False).raw_decode(call, call.index("{"))
        )
    except (ValueError, RecursionError):
        return False


def said(completion: Completion) -> str:
    """All that the model wrote in a turn, but for its reasoning."""
    return completion.text + "".join(call.arguments for call in completion.tool_calls)


def fewest_tokens(text: str) -> int:
    """A low estimate that holds for any tokenizer, in any language, and for padded tables."""
    return min(len(_PIECE.findall(text)), len(text) // CHARS_PER_TOKEN)


def asked_temperature(settings: Settings) -> float | None:
    temperature = settings.extra_body.get("temperature", settings.temperature)
    return temperature if isinstance(temperature, int | float) else None


def must_vary(settings: Settings) -> bool:
    """Whether the settings ask for replies that differ, so that a long one cannot honestly repeat."""
    return (asked_temperature(settings) or 0) >= _ORDINARY_TEMPERATURE and not is_greedy(settings)


def is_greedy(settings: Settings) -> bool:
    """Whether the settings themselves ask for the same reply every time."""
    return asked_temperature(settings) == 0 or settings.extra_body.get("top_k") == 1
