"""Keep each converted model, so that it is made once and never seen half written."""

import fcntl
import hashlib
from collections.abc import Callable
from pathlib import Path

from huggingface_hub.constants import HF_ASSETS_CACHE

from runner.core.errors import InputError, StorageError
from runner.core.files import replacing
from runner.providers.local.checkpoint import DESCRIPTION_FILES, read_checkpoint, unconvertible, weight_files
from runner.providers.local.conversion import CONVERSION_VERSION, write_gguf
from runner.providers.local.protocol import ModelFiles


def convert_once(source: ModelFiles, progress: Callable[[str], None]) -> Path:
    if "config.json" not in source.files or not any(file.endswith(".safetensors") for file in source.files):
        raise unconvertible(source.name, "it has no GGUF file, nor safetensors weights with a config.json")
    inputs = [source.fetch(file) for file in DESCRIPTION_FILES if file in source.files]
    # The small files settle whether the large ones are worth downloading.
    checkpoint = read_checkpoint(inputs[0].parent, source.name)
    weights = [source.fetch(file) for file in weight_files(checkpoint)]

    folder = Path(HF_ASSETS_CACHE, "aimo-runner", _fingerprint(inputs + weights))
    target = folder / f"{Path(source.name).expanduser().resolve().name}-F16.gguf"
    if target.exists():
        return target
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another run may be converting the same model
        if not target.exists():
            progress(f"Converting {source.name} to GGUF, once")
            try:
                with replacing(target) as draft:
                    write_gguf(checkpoint, weights, Path(draft.name))
            except StorageError as error:
                raise InputError(f"{error}. Free some space, or set HF_HOME.") from None
    return target


def _fingerprint(files: list[Path]) -> str:
    identity = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((CONVERSION_VERSION, identity)).encode()).hexdigest()[:16]
