"""Choose one model among the GGUF files of a repo or folder."""

import re
from collections.abc import Iterable

from runner.core.errors import InputError

# First comes llama.cpp's own default, then those that lose less.
_PREFERRED = ("Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0", "MXFP4", "F16", "BF16", "Q4_0")
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_NOT_A_MODEL = re.compile(r"mmproj|imatrix\.gguf$", re.IGNORECASE)


def gguf_models(files: Iterable[str]) -> list[str]:
    """One name for each model: its file, or the first of its parts."""
    weights = (file for file in files if file.lower().endswith(".gguf") and not _NOT_A_MODEL.search(file))
    return sorted({parts_of(file)[0] for file in weights})


def parts_of(file: str) -> list[str]:
    part = _PART.search(file)
    if part is None:
        return [file]
    count = max(1, int(part[2]))
    return [f"{file[: part.start()]}-{index:05}-of-{part[2]}.gguf" for index in range(1, count + 1)]


def choose_model(models: list[str], wanted: str | None, source: str) -> str:
    """`wanted` is a quantisation or a file's name."""
    if wanted:
        found = _matching(models, wanted)
    else:
        found = next(filter(None, (_matching(models, quant) for quant in _PREFERRED)), models)
    if len({_PART.sub(".gguf", model) for model in found}) == 1:
        return min(found, key=len)  # some repos hold a model both whole and split
    trouble = "several GGUF files to choose from" if found else f"no GGUF file that matches {wanted}"
    raise InputError(
        f"{source} has {trouble}. Write local/{source}:QUANT or local/{source}:FILE "
        f"for one of: {', '.join(found or models)}"
    )


def _matching(models: list[str], wanted: str) -> list[str]:
    if wanted in models:
        return [wanted]
    whole_word = re.compile(rf"(?<![a-z0-9]){re.escape(wanted)}(?![a-z0-9_])", re.IGNORECASE)
    return [model for model in models if whole_word.search(model)]
