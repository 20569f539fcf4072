"""The part of the file system that code may read: Python and its libraries."""

import os
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/dev/urandom")


class View(NamedTuple):
    listable: list[str]  # importing needs the names in a folder, even if some of its files are hidden
    readable: list[str]


def of_libraries(libraries: Iterable[str], hidden: Iterable[str]) -> View:
    """The view of Python and these libraries. Not all of sys.prefix, which may be the project's folder."""
    standard = Path(os.__file__).parent
    # The standard library's parent holds the shared objects of conda, pyenv and uv builds.
    python = (str(standard), str(standard.parent), sysconfig.get_config_var("DESTSHARED") or str(standard))
    roots = _existing([*libraries, *python, *_SYSTEM])
    secrets = _existing(hidden) - roots
    readable = {part for root in roots for part in _parts_outside(root, secrets)}
    return View(_outermost(roots), _outermost(readable))


def _parts_outside(path: Path, secrets: set[Path]) -> Iterator[Path]:
    """The largest parts of the path that hold no secret, since access can be granted but not denied."""
    if any(path in secret.parents for secret in secrets):
        with suppress(PermissionError):
            for entry in path.iterdir():
                if not entry.is_symlink():
                    yield from _parts_outside(entry, secrets)
    elif path not in secrets:
        yield path


def _existing(paths: Iterable[str]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}


def _outermost(paths: set[Path]) -> list[str]:
    return sorted(str(path) for path in paths if paths.isdisjoint(path.parents))
