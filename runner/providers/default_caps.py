"""The output cap of a model for which none is given. It goes by the model's name, whoever serves it."""

import re

# Too high a cap is refused and then lowered, while too low a one silently costs right answers.
GENEROUS_CAP = 128_000

_MAKER = r"(?:ft:|(?:[a-z-]+\.){1,2})?"  # a fine-tune's mark, or Bedrock's "us.anthropic."
_NO_REASONING = r"(?!.*(?:think|reason|r1|nemotron))"
# The first pattern that the name starts with decides.
_KNOWN = (
    (r"gpt-3\.?5|gpt-4($|-)|gpt-4o-2024-05", 4096),
    (r"(chat)?gpt-4o|gpt-4\.5|gpt-\d.*-chat", 16_384),
    (r"gpt-4\.1|o1-preview", 32_768),
    (r"o1-mini|gpt-oss", 65_536),
    (r"gpt-\d|o\d($|-)", 100_000),
    (r"claude-3-(haiku|sonnet|opus)", 4096),
    (r"claude-3[-.]5", 8192),
    (r"claude-opus-4($|[-.][01]\b|[-@]2025)", 32_000),
    (r"claude", 64_000),
    (rf"{_NO_REASONING}(gemini-(1\.|2\.0)|gemma-?[123](?!\d)|grok-2|(meta-)?llama-?4)", 8192),
    (rf"{_NO_REASONING}(meta-)?llama-?v?3", 32_768),
    (r"gemini|deepseek-r1", 65_536),
)


def default_cap(model: str) -> int:
    name = model.rpartition("/")[2].lower()
    return next((cap for start, cap in _KNOWN if re.match(f"{_MAKER}(?:{start})", name)), GENEROUS_CAP)
