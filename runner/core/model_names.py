"""Telling spellings of one model's name from the names of two models."""

import re
from functools import lru_cache

_MAKER = re.compile(r"^(?:[a-z-]+\.){1,2}(?=[a-z])")  # Bedrock's "us.anthropic."
_DECORATION = re.compile(
    r"""(?: :(?:latest|free|nitro|floor|exacto|cloud) | -v\d:\d | -\d:\d
        | [-_@](?: latest | instruct | it | hf | gguf | tput | versatile
                 | [bf]f?p?(?:4|8|16|32) | (?:nv|mx)fp4 | awq | gptq | int[48] | i?q\d\w*
                 | 20\d\d-?\d\d-?\d\d | \d\d-\d\d | \d{4} | 0\d\d )
        )$""",
    re.VERBOSE,
)


@lru_cache(maxsize=1024)
def model_family(name: str) -> str:
    """A key that is equal for one model's name, whatever its host, case, date or quantisation."""
    name = _MAKER.sub("", name[-200:].strip().lower().rpartition("/")[2].removesuffix(".gguf"))
    while (plain := _DECORATION.sub("", name)) != name:
        name = plain
    name = re.sub(r"(?<=\d)p(?=\d)|(?<=-)v(?=\d+p\d)|^meta-", "", name)  # Fireworks' "llama-v3p3"
    return re.sub(r"[\W_]", "", name)


def snapshot(name: str) -> str:
    """The date in a model's name, or nothing."""
    found = re.search(r"20\d\d-?\d\d-?\d\d|(?<=-)\d{4}\b", name)
    return found[0].replace("-", "") if found else ""


def are_two_models(name: str, other: str) -> bool:
    """Whether they differ in family, or in a date or step that both give. A name with none stands for any."""
    return model_family(name) != model_family(other) or len({snapshot(name), snapshot(other)} - {""}) > 1
