"""From what follows `local/` to a GGUF file on this machine.

The hub's client and the converter are slow to import, so only a model that needs them does.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

from runner.core.errors import InputError
from runner.providers.local.protocol import ModelFiles
from runner.providers.local.quantisations import choose_model, gguf_models, parts_of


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
    from runner.providers.local.cache import convert_once

    return convert_once(source, progress)


def _absolute(name: str) -> Path:
    """Links stay unresolved: in the hub's cache only the link has the name that finds a file's parts."""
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
    """llama.cpp is given the first part, and finds the others beside it."""
    first, *_ = map(source.fetch, parts_of(file))
    return first
