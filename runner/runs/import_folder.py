"""The hidden folder in which an import is written, and clearing those that a kill left."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.core.errors import InputError, StorageError
from runner.runs.folder import CLAIM_FILES, claim, is_claimed

_PREFIX = ".aimo-import-"
_DRAFT = "run"


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A name for a folder that can be renamed into `parent`. Whatever is left of it is removed."""
    made = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    try:
        with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as scratch, claim(Path(scratch)):
            yield Path(scratch, _DRAFT)
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()  # fails once it holds the run


def abandoned(parent: Path) -> list[Path]:
    """The folders of imports that have no process."""
    return [folder for folder in sorted(parent.glob(f"{_PREFIX}????????")) if _is_abandoned(folder)]


def _is_abandoned(folder: Path) -> bool:
    try:
        names = os.listdir(folder)
    except OSError:
        return False
    is_ours = not folder.is_symlink() and all(name in (_DRAFT, *CLAIM_FILES) for name in names)
    return is_ours and not is_claimed(folder)


def remove_abandoned(parent: Path) -> None:
    for folder in abandoned(parent):
        # Under its claim, since an import that has only just made its folder looks the same.
        with suppress(InputError, StorageError), claim(folder):
            shutil.rmtree(folder, ignore_errors=True)
