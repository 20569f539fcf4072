"""Digests of the weights and the program behind a served model, to tell when a path holds others."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from runner.config.settings import Settings
from runner.config.validate import model_path
from runner.providers.serving.command import ServeCommand
from runner.runs.identity import digest

# Other files that a command names, such as its log, may change while the model stays the same.
_WEIGHTS = (".gguf", ".safetensors", ".bin", ".pt", ".pth", ".onnx", ".engine")
# Weights are too large to read whole, and a copy of them has a new date. Training changes nearly every block.
_BLOCKS, _BLOCK_BYTES = 32, 4096


def served_files(settings: Settings) -> dict[str, str]:
    """A digest of what each path in `serve` or a local/ name holds. The paths are hashed too."""
    named: dict[str, list[Path]] = {}
    if settings.serve:
        program, *words = ServeCommand.of(settings).argv(0)
        values = (word.rpartition("=")[2] if word.startswith("-") else word for word in words)
        named = {value: _weights_at(value) for value in values if value}
        named[program] = [Path(found)] if (found := shutil.which(program)) else []
    elif str(settings.model).startswith("local/") and (path := model_path(settings.model)):
        named[path] = _weights_at(path)
    return {
        digest(name)[:16]: digest(list(map(_sampled, files)))[:16] for name, files in named.items() if files
    }


def _weights_at(name: str) -> list[Path]:
    """The file, or those directly in the folder, that hold weights."""
    path = Path(os.path.expanduser(name))
    files = sorted(path.glob("*")) if os.path.isdir(path) else [path]
    return [file for file in files if file.suffix.lower() in _WEIGHTS and os.path.isfile(file)]


def _sampled(path: Path) -> str:
    """A hash of the file's size and of evenly spaced blocks. The server reports one that cannot be read."""
    found = hashlib.sha256()
    with suppress(OSError), path.open("rb", buffering=0) as file:
        found.update(b"%d" % (size := file.seek(0, os.SEEK_END)))
        for start in range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)):
            file.seek(start)
            found.update(file.read(_BLOCK_BYTES))
    return found.hexdigest()
