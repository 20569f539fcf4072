"""From what follows `local/` to a GGUF file on this machine.

The hub's client and the converter are slow to import, so only a model that needs them does.
"""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from runner.core.errors import InputError
from runner.providers.local.protocol import ModelFiles

# First comes llama.cpp's own default, then those that lose less.
_PREFERRED = ("Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0", "MXFP4", "F16", "BF16", "Q4_0")
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_NOT_A_MODEL = re.compile(r"mmproj|imatrix\.gguf$", re.IGNORECASE)


class _Folder:
    def __init__(self, name: str) -> None:
        self.name = name
        self._path = _absolute(name)
        self.files = [file.name for file in self._path.iterdir() if file.is_file()]

    def fetch(self, file: str) -> Path:
        if not (self._path / file).is_file():
            raise InputError(f"{self._path / file} is missing, and the model needs it. Download it again.")
        return self._path / file


def locate_gguf(name: str, progress: Callable[[str], None]) -> Path:
    path = _absolute(name)
    if os.path.isfile(path):
        return _fetch_parts(_Folder(str(path.parent)), path.name)
    place, _, wanted = (name, "", "") if os.path.isdir(path) else name.partition(":")
    source = _open_source(place, progress)
    if models := gguf_models(source.files):
        return _fetch_parts(source, choose_model(models, wanted, place))
    if wanted:
        raise InputError(f"{place} has no GGUF files to choose {wanted} from. Write local/{place} alone.")
    from runner.providers.local.conversion import convert_once

    return convert_once(source, progress)


def _absolute(name: str) -> Path:
    """The path with links unresolved: in the hub's cache only a link's name finds a file's parts."""
    return Path(os.path.expanduser(name)).absolute()


def _open_source(place: str, progress: Callable[[str], None]) -> ModelFiles:
    if place and os.path.isdir(_absolute(place)):
        return _Folder(place)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", place) or place.endswith(".gguf"):
        raise InputError(
            f"local/{place}: there is no file or folder {_absolute(place)}. "
            "Write local/PATH (local//PATH if it is absolute), local/OWNER/REPO or local/OWNER/REPO:QUANT."
        )
    from runner.providers.local.hub import HubRepo

    return HubRepo(place, progress)


def _fetch_parts(source: ModelFiles, file: str) -> Path:
    """The first part, once all are fetched. llama.cpp finds the others beside it."""
    first, *_ = map(source.fetch, parts_of(file))
    return first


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
    """The one model that `wanted`, a quantisation or a file's name, picks; or InputError."""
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
