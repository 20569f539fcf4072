"""From what follows `local/` to a GGUF file on this machine."""

import fcntl
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import huggingface_hub

from runner.errors import InputError
from runner.providers.local.checkpoint import DESCRIPTION_FILES, read_checkpoint, unconvertible, weight_files
from runner.providers.local.conversion import CONVERSION_VERSION, write_gguf
from runner.providers.local.hub import HubRepo
from runner.providers.local.quantisations import choose_model, gguf_models, parts_of


class _Source(Protocol):
    name: str
    files: list[str]

    def fetch(self, file: str) -> Path: ...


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
    return _convert_once(source, progress)


def _absolute(name: str) -> Path:
    """Links stay unresolved: in the hub's cache only the link has the name that finds a file's parts."""
    return Path(os.path.expanduser(name)).absolute()


def _open_source(place: str, progress: Callable[[str], None]) -> _Source:
    if place and os.path.isdir(_absolute(place)):
        return _Folder(place)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", place) or place.endswith(".gguf"):
        raise InputError(
            f"local/{place}: there is no file or folder {_absolute(place)}. "
            "Write local/PATH (local//PATH if it is absolute), local/OWNER/REPO or local/OWNER/REPO:QUANT."
        )
    return HubRepo(place, progress)


def _fetch_parts(source: _Source, file: str) -> Path:
    """llama.cpp is given the first part, and finds the others beside it."""
    first, *_ = map(source.fetch, parts_of(file))
    return first


def _convert_once(source: _Source, progress: Callable[[str], None]) -> Path:
    if "config.json" not in source.files or not any(file.endswith(".safetensors") for file in source.files):
        raise unconvertible(source.name, "it has no GGUF file, nor safetensors weights with a config.json")
    inputs = [source.fetch(file) for file in DESCRIPTION_FILES if file in source.files]
    # The small files settle whether the large ones are worth downloading.
    checkpoint = read_checkpoint(inputs[0].parent, source.name)
    weights = [source.fetch(file) for file in weight_files(checkpoint)]

    folder = Path(huggingface_hub.constants.HF_ASSETS_CACHE, "aimo-runner", _fingerprint(inputs + weights))
    target = folder / f"{_absolute(source.name).resolve().name}-F16.gguf"
    if target.exists():
        return target
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another run may be converting the same model
        if not target.exists():
            progress(f"Converting {source.name} to GGUF, once")
            _write_atomically(target, lambda partial: write_gguf(checkpoint, weights, partial))
    return target


def _fingerprint(files: list[Path]) -> str:
    identity = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((CONVERSION_VERSION, identity)).encode()).hexdigest()[:16]


def _write_atomically(target: Path, write: Callable[[Path], None]) -> None:
    partial = target.with_name("partial")  # a fixed name, so the next try reclaims what a kill left
    try:
        write(partial)
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise InputError(f"Could not write {target}: {error}. Free some space, or set HF_HOME.") from None
    finally:
        partial.unlink(missing_ok=True)
