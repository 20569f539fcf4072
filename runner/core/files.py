"""Writing files so that a kill or a full disk never leaves half of one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from runner.core.errors import InputError, StorageError

_STANDARD_OUTPUT = ("/dev/stdout", "/dev/fd/1")


def _is_stream(path: Path) -> bool:
    named = str(path).startswith(("/dev/std", "/dev/fd/"))
    return named or (path.exists() and not path.is_file())


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from None


def draft_of(path: Path) -> Path:
    """Where `path` is written first. The name is fixed, so the next write clears away what a kill left."""
    return path.with_name(f".{path.name}.part")


def new_file(path: Path) -> BinaryIO:
    """An empty file. A link of that name is removed, not followed."""
    path.unlink(missing_ok=True)
    return path.open("xb")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    with storage_errors(path):
        if _is_stream(path):
            # Through the descriptor, since opening a log again by name would empty it.
            with open(os.dup(1) if str(path) in _STANDARD_OUTPUT else path, "ab") as file:
                yield file
            return
        path = Path(os.path.realpath(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_of(path)
        with new_file(draft) as file:
            made = os.fstat(file.fileno())
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if not _is_still(draft, made):  # or we would publish half of the other's
                    raise StorageError(f"cannot write {path}: another process is writing it")
                file.close()
                draft.replace(path)
            finally:
                if _is_still(draft, made):
                    draft.unlink()


def _is_still(path: Path, made: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.lstat(), made)
    except FileNotFoundError:
        return False


def write_file(path: Path, chunks: Iterable[bytes]) -> None:
    with replacing(path) as file:
        file.writelines(chunks)


def check_writable(path: Path, what: str) -> None:
    """Refuse an output file before any work is done for it."""
    if path.is_dir():
        raise InputError(f"{what}: {path} is a folder; name a file")
    if not _is_stream(path):
        check_creatable(path, what)


def check_creatable(path: Path, what: str) -> None:
    """Refuse a file or folder whose nearest existing parent cannot be written to."""
    parent = next(folder for folder in Path(os.path.realpath(path)).parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"{what}: cannot write {path}, since {parent} is not a folder you may write to")
