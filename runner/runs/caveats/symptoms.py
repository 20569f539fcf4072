"""What one reply or one try shows of its host. A run's caveats and `aimo probe` both go by these."""

import json
import re
from collections.abc import Collection

from runner.config.settings import Settings
from runner.core.records import SHORTEST_GATEWAY_LIMIT, Completion, Reading, Try
from runner.scoring.extraction import DOUBTFUL_RULES, read_answer

SHORT_OF_CAP = 0.9
IDENTICAL_SHARE = 0.5
SHORTEST_TELLING_REPLY = 20  # a bare boxed answer repeats for honest reasons
SHORTEST_WORKED_REPLY = 80  # and so may one sentence around it

SELDOM_REPEATED_REPLY = 200  # at an ordinary temperature, a model writes this much twice only by chance
UNREPEATABLE_REPLY = 1000  # and this much, never
_ORDINARY_TEMPERATURE, _ORDINARY_TOP_P = 0.5, 0.7
NOTICE = "host-notice"  # the rule of a reading that is the host's words, and not the model's
UNCLOSED_BOX = "unclosed-box"

_LONGEST_NOTICE = 500
_NOTICE = re.compile(
    r"(?i)\b(?:usage|rate|request|message|token|spending)[ _-]limit(?:s|ed)?\b"
    r"|\bquota\b.{0,20}\b(?:exceeded|exhausted)"
    r"|\b(?:exceeded|reached|hit|exhausted|used up) (?:all )?your\b.{0,30}\b(?:quota|limit|cap|credits?)\b"
    r"|\b(?:try again|retry)\b.{0,12}\b(?:later|in \d|after \d|tomorrow|shortly|in a (?:few|moment))"
    r"|too many requests|(?:server|service|model|system)s? (?:is |are )?(?:currently |temporarily )?"
    r"(?:overloaded|unavailable|not available|busy|at capacity|(?:under|down for) maintenance)"
    r"|temporarily unavailable|experiencing high|server error|bad gateway|gateway time|request timed out"
    r"|upstream (?:error|request|server|connect|provider|model)|\bapi[ _-]?key"
    r"|insufficient[ _](?:credit|quota)"
    r"|out of credits|(?:upgrade|renew|top up) your|^\W*(?:\w+ )?error(?: code)?(?:[:\]]| [45]\d\d)"
    r"|an error (?:has )?occurred|something went wrong"
    r"|稍后.?试|繁忙|余额不足|[额配][度额].{0,6}(?:不足|用[完尽])"
)
_MATHEMATICS = re.compile(r"\\[a-z(\[]|\d ?[=×] ?\d")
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


def is_notice(text: str, reading: Reading) -> bool:
    """Whether a finished reply is a gateway's message, such as "Usage limit reached", and no model's."""
    if len(text) > _LONGEST_NOTICE or (reading.rule and reading.rule not in DOUBTFUL_RULES):
        return False
    return bool(_NOTICE.search(text)) and not _MATHEMATICS.search(text)


def stops_at_a_round_count(completion: Completion, reading: Reading) -> bool:
    """Whether a reply that is called finished ends in mid-sentence, just where a limit would be."""
    written = (completion.usage.output or 0) if completion.usage else 0
    if not written or (written % 512 and written % 1000) or _is_marked(reading):
        return False
    words = (completion.text or completion.reasoning).rstrip()
    return len(words) >= written and words[-1] not in ".!?。$`}]*"


def wait_before(tried: Try | None) -> float:
    """The seconds for which a gateway may have waited on the model, before it sent something else."""
    silence = unseen_seconds(tried) if tried else 0.0
    return silence if silence >= SHORTEST_GATEWAY_LIMIT else 0.0


def unseen_seconds(tried: Try) -> float:
    """The time before any output came, which is all of an unstreamed try."""
    return tried.seconds if tried.first_token is None else tried.first_token


def _is_marked(reading: Reading) -> bool:
    return reading.stated is not None and reading.rule not in DOUBTFUL_RULES


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def ends_in_answer(text: str, any_value: bool) -> bool:
    """Whether the text ends in a marked answer, or in one and a block of code that checks it."""
    text = text.rstrip()
    endings = (text, text[:-3].rpartition("```")[0]) if text.endswith("```") else (text,)
    return any(_is_marked(read_answer(ending[-_TAIL:], any_value=any_value)) for ending in endings)


def holds_call(text: str) -> bool:
    """Whether text holds a tool call as some model family writes one."""
    return _CALL_MARKUP.search(text) is not None


def ends_in_whole_call(text: str, tools: Collection[str], any_value: bool) -> bool:
    """Whether a reply waits on a well-formed call to a tool on offer. A malformed one is the model's."""
    if not (markup := _CALL_MARKUP.search(text)) or ends_in_answer(text, any_value):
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


def written_size(completion: Completion) -> int:
    """The bytes of all that the model wrote in a turn, as a stream counts them."""
    return completion.size + sum(len(call.name) + len(call.arguments) for call in completion.tool_calls)


def fewest_tokens(text: str) -> int:
    """A low estimate that holds for any tokenizer, in any language, and for padded tables."""
    return min(len(_PIECE.findall(text)), len(text) // CHARS_PER_TOKEN)


def asked_temperature(settings: Settings) -> float | None:
    temperature = settings.extra_body.get("temperature", settings.temperature)
    return temperature if isinstance(temperature, int | float) else None


def must_vary(settings: Settings) -> bool:
    """Whether the settings ask for replies that differ, so that a long one cannot honestly repeat."""
    top_p = settings.extra_body.get("top_p", settings.top_p)
    is_narrow = is_greedy(settings) or (isinstance(top_p, int | float) and top_p < _ORDINARY_TOP_P)
    return (asked_temperature(settings) or 0) >= _ORDINARY_TEMPERATURE and not is_narrow


def is_thinking_off(settings: Settings) -> bool:
    return str(settings.thinking).lower() in ("none", "off", "0")


def is_seeded(settings: Settings) -> bool:
    return settings.seed is not None or "seed" in settings.extra_body


def is_greedy(settings: Settings) -> bool:
    """Whether the settings themselves ask for the same reply every time."""
    return asked_temperature(settings) == 0 or settings.extra_body.get("top_k") == 1
