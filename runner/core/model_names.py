"""Telling spellings of one model's name from the names of two models."""

import re
from functools import lru_cache

_MAKER = re.compile(r"^(?:[a-z-]+\.){1,2}(?=[a-z])")  # Bedrock's "us.anthropic."
_DECORATION = re.compile(
    r"""(?: :(?:latest|free|nitro|floor|exacto|cloud) | -v\d:\d | -\d:\d | \.i?q\d\w*
        | [-_@](?: latest | instruct | it | hf | gguf | tput | versatile | ud | mlx | \dbit | \d{5}-of-\d{5}
                 | [bf]f?p?(?:4|8|16|32) | (?:nv|mx)fp4 | awq | gptq | int[48] | i?q\d\w*
                 | 20\d\d-?\d\d-?\d\d | \d\d-\d\d | \d{4} | 0\d\d )
        )$""",
    re.VERBOSE,
)
_WORD = re.compile(r"[a-z]+|\d+(?:\.\d+)*[a-z]*")
_TIERS = frozenset(
    ("mini", "nano", "lite", "small", "flash", "fast", "turbo", "air", "pro", "base", "distill")
)
_STEP = re.compile(r"(?i)^(?:replay|agent)/|step[-_]?\d\d|epoch|ckpt|checkpoint")
_NUMBERED_STEP = re.compile(r"(?i)(?:step[-_ =]?\d|(?:epoch|ckpt|checkpoint)[-_ =]?)\d+")
# What a server calls whatever it has loaded, and a snapshot's folder.
_PLACEHOLDER = re.compile(r"(?:default)?(?:model)?|tgi|ensemble|unknown|[0-9a-f]{32,}")
ROUTERS = ("auto", "modelrouter")  # these families promise no one model


@lru_cache(maxsize=1024)
def model_family(name: str) -> str:
    """A key that is equal for one model's name, whatever its host, case, date or quantisation."""
    return re.sub(r"[\W_]", "", _plain(name))


def _plain(name: str) -> str:
    name = _MAKER.sub("", name[-200:].strip().lower().rpartition("/")[2].removesuffix(".gguf"))
    while (plain := _DECORATION.sub("", name)) != name:
        name = plain
    name = re.sub(r"(?<=\d)p(?=\d)", ".", re.sub(r"(?<=-)v(?=\d+p\d)", "", name))  # Fireworks' "llama-v3p3"
    return name.removeprefix("meta-")


def checkpoint_key(model: str) -> str:
    """Its family, or all of its name where that tells one checkpoint or file from the next."""
    name = model.partition("/")[2]
    return name if (is_file(name) and is_nameless(name)) or _STEP.search(model) else model_family(model)


def steps_named(text: str) -> list[str]:
    """The points of a training run that a label, a path or a command names, such as "step-500"."""
    return _NUMBERED_STEP.findall(text)


def snapshot(name: str) -> str:
    """The date or revision in a model's name, or nothing."""
    found = re.search(r"20\d\d-?\d\d-?\d\d|(?<=-)(?:\d{4}|0\d\d)\b", name)
    return found[0].replace("-", "") if found else ""


def are_two_models(name: str, other: str) -> bool:
    """Whether they differ in family, or in a date that both give. A name with none stands for any."""
    return model_family(name) != model_family(other) or _are_two_dates(name, other)


def may_answer_as(asked: str, reported: str) -> bool:
    """Whether a host may honestly give this name for the model that was asked for."""
    if _are_two_dates(asked, reported):
        return False
    family, its_family = model_family(asked), model_family(reported)
    if family in (its_family, *ROUTERS) or is_nameless(reported):
        return True
    if not _has_digit(family) and _has_digit(its_family):  # "deepseek-chat" stands for some version
        return True
    fewer, more = sorted((_words(asked), _words(reported)), key=len)
    return fewer <= more and _TIERS.isdisjoint(more - fewer)


def is_file(name: str) -> bool:
    return name.startswith(("/", ".", "~")) or name.lower().endswith(".gguf")


def is_nameless(name: str) -> bool:
    """Whether it says nothing of which model it is, such as "weights.gguf", "/opt/ml/model" or "default"."""
    family = model_family(name)
    return bool(_PLACEHOLDER.fullmatch(family)) or (is_file(name) and not _has_digit(family))


def _words(name: str) -> set[str]:
    dotted = re.sub(r"(?<![\d.])(\d)-(\d)\b", r"\1.\2", _plain(name))  # "claude-haiku-4-5"
    return {word.removesuffix(".0") for word in _WORD.findall(dotted)}


def _are_two_dates(name: str, other: str) -> bool:
    shorter, longer = sorted((snapshot(name), snapshot(other)), key=len)
    return not longer.endswith(shorter)


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def without_address(label: str, address: str | None) -> str:
    """A cell's label without the address that a sweep added to tell it from another host's."""
    host = re.sub(r"^.*?//(?:[^/]*@)?|[/?#].*", "", address or "")
    return (
        re.sub(rf" at {re.escape(host)}(?= \(|$)|(?<=base_url=){re.escape(host)}", "", label)
        if host
        else label
    )
