"""What one reply or one try shows of its host. A run's caveats and `aimo probe` both go by these."""

import re

from runner.config.settings import Settings
from runner.core.records import Completion, Try
from runner.scoring.extraction import DOUBTFUL_RULES, read_answer

SHORT_OF_CAP = 0.9
SHORTEST_TELLING_REPLY = 20  # a bare boxed answer repeats for honest reasons
SHORTEST_WORKED_REPLY = 80  # and so may one sentence around it

_LONG_SILENCE = 30.0
_GATEWAY_TIMEOUTS = (504, 524)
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
    dropped = tried.error == "cut" or tried.status in _GATEWAY_TIMEOUTS
    return tried.output_bytes > 0 or (dropped and tried.seconds >= _LONG_SILENCE)


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def ends_in_answer(reasoning: str) -> bool:
    reading = read_answer(reasoning[-_TAIL:], truncated=False)
    return reading.stated is not None and reading.rule not in DOUBTFUL_RULES


def holds_call(text: str) -> bool:
    """Whether text holds a tool call as some model family writes one."""
    return _CALL_MARKUP.search(text) is not None


def said(completion: Completion) -> str:
    """All that the model wrote in a turn, but for its reasoning."""
    return completion.text + "".join(call.arguments for call in completion.tool_calls)


def fewest_tokens(text: str) -> int:
    """A low estimate that holds for any tokenizer, in any language, and for padded tables."""
    return min(len(_PIECE.findall(text)), len(text) // CHARS_PER_TOKEN)


def asked_temperature(settings: Settings) -> float | None:
    temperature = settings.extra_body.get("temperature", settings.temperature)
    return temperature if isinstance(temperature, int | float) else None


def is_greedy(settings: Settings) -> bool:
    """Whether the settings themselves ask for the same reply every time."""
    return asked_temperature(settings) == 0 or settings.extra_body.get("top_k") == 1
