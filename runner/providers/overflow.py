"""Reading an error about length: is the prompt itself too long, or only the cap that came with it?"""

import re

from msgspec import Struct

from runner.core.errors import ProviderError
from runner.core.records import Completion, Usage


def any_of(*patterns: str) -> re.Pattern[str]:
    """A pattern for any of these, in any case. `#` captures a count."""
    return re.compile("|".join(patterns).replace("#", r"(?<!\d)(\d{1,9})(?!\d)"), re.I)


_CAP = r"max_?(?:new_|completion_|output_?)?tokens"
_OVERFLOW = any_of(
    r"context_length_exceeded|exceed_context_size|model_context_window_exceeded|too_many_prompt_tokens",
    r"max(?:imum)? (?:context|model|prompt|sequence) length",
    r"(?:prompt|input|messages) (?:is |are )?too long",
    r"(?:exceed(?:s|ed)?|(?:longer|greater) than) (?:the )?(?:\w+(?:'s)? ){0,3}(?:context|token limit)",
    r"context (?:length|window|size) (?:\w+ ){0,2}exceeded",
    r"input token count .{0,40}exceeds|range of input length",
    r"reduce the length of the messages|max_tokens must be at least 1, got -",
    r"`inputs` tokens \+ `max_new_tokens`|`inputs` must have less than",
    r"prompt exceeds max(?:imum)? length",
)
_CONTEXT = any_of(
    r"(?:context|model|prompt|sequence) (?:length|window|size|limit)(?: is| of)?(?: only)?[ :(]+#(?! ?\+)",
    r"(?:must be <=|\d >|tokens >|token limit:|limit is) ?#",
    r"#[- ]token context",
)
_LIMIT_ON_INPUTS = any_of(r"max(?:imum)? (?:prompt|input) length|input token limit")
_PROMPT = any_of(
    r"# (?:tokens )?(?:in|from|of|for) (?:the |your )?(?:text )?(?:messages|input|prompt)",
    r"# (?:input|prompt|`inputs`) tokens",
    r"(?:prompt|input|request|messages)(?: length| tokens| token count)?[ :=(]+(?:length |of |is )?#",
    r"(?:contains|has|resulted in) # tokens",
    r"# \+ \d",
)
_MORE_PROMPT = any_of(r"# (?:of tool input|in the (?:functions|tools))")
_TOTAL = any_of(r"requested:? (?:about |a total of )?#(?! (?:output|completion))")
_ABOUT_THE_CAP = any_of(
    rf"{_CAP}(?! must be at least)|\b(?:completion|output)\b(?!\.)|the completion",
    r"request exceeded model token limit",  # Moonshot counts the cap in the request
)
_LARGEST_CAP = any_of(
    rf"{_CAP}: \d+ > #",
    r"at most # (?:completion|output) tokens",
    rf"{_CAP}.{{0,80}}?(?:less than or equal to|<=|at most) ?`?#",
    rf"{_CAP}.{{0,80}}?(?:\[\d{{1,2}},|between 1 and|limit of|not exceed) ?`?#",
    rf"{_CAP}=\d+ cannot be greater than [a-z_=]+#",
)
_FIRST_CAP_TOO_LARGE = any_of(rf"{_CAP}.{{0,100}} to # \(exclusive\)", rf"{_CAP}`? must be less than `?#")
_CAP_TOO_LARGE = any_of(rf"{_CAP}[^.]{{0,60}}(?:too (?:large|big|high)|exceeds|out of range|illegal)")


class Overflow(Struct, frozen=True):
    """What a server said of its limits, in tokens. None is unsaid."""

    context: int | None = None
    prompt: int | None = None
    prompt_is_exact: bool = True  # vLLM stops counting once it is past the limit
    total: int | None = None  # the prompt and the cap together
    largest_cap: int | None = None
    blames_cap: bool = False
    limits_inputs: bool = False  # `context` bounds the prompt alone
    is_of_the_cap: bool = False  # it says nothing of the prompt, which may well fit

    @property
    def is_of_the_prompt(self) -> bool:
        """Whether no cap would fit."""
        if self.context and self.prompt:
            return self.prompt >= self.context
        return not (self.blames_cap or self.total)

    @property
    def named_context(self) -> int | None:
        return None if self.limits_inputs else self.context

    def has_room_for(self, cap: int | None) -> bool:
        return bool(self.context and self.prompt and cap and self.prompt + cap < self.context)


class CapTooLarge(ProviderError):
    """The request may pass with a lower cap."""

    def __init__(self, words: str, overflow: Overflow) -> None:
        super().__init__("fatal", f"the server refuses the cap (lower max_tokens): {words}")
        self.overflow, self._words = overflow, words

    def as_truncation(self) -> Completion:
        """The outcome once no cap has turned out to fit."""
        usage, context = Usage(input=0, output=0), self.overflow.named_context
        return Completion("", "length", usage=usage, detail=self._words, context=context)


def read_overflow(text: str) -> Overflow | None:
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    if not _OVERFLOW.search(text):
        largest = _number(_LARGEST_CAP, text) or (_number(_FIRST_CAP_TOO_LARGE, text) or 1) - 1
        if not (largest or _CAP_TOO_LARGE.search(text)):
            return None
        return Overflow(largest_cap=largest or None, blames_cap=True, is_of_the_cap=True)
    prompt = _number(_PROMPT, text)
    return Overflow(
        context=_number(_CONTEXT, text),
        prompt=prompt and prompt + (_number(_MORE_PROMPT, text) or 0),
        prompt_is_exact=f"at least {prompt}" not in text,
        total=_number(_TOTAL, text),
        blames_cap=bool(_ABOUT_THE_CAP.search(text)),
        limits_inputs=bool(_LIMIT_ON_INPUTS.search(text)),
    )


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[found.lastindex or 0]) if found else None
