"""The folders that code may write in: measuring them and removing them."""

import errno
import fcntl
import os
import secrets
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from runner.sandbox import limits


def new_root_name() -> Path:
    return Path(tempfile.gettempdir()).resolve() / f"{_prefix()}{secrets.token_hex(8)}"


def create_root(root: Path) -> None:
    """Make a fork server's folder, locked for as long as the calling process lives."""
    while not root.exists():  # until it is locked, another server may take it for abandoned
        root.mkdir(mode=0o700)
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(os.open(root, os.O_RDONLY), fcntl.LOCK_EX)


def remove_abandoned_roots(parent: Path) -> None:
    """Clean up after a pool and its server that were killed together, as with a whole container."""
    for root in parent.glob(f"{_prefix()}{'[0-9a-f]' * 16}"):
        with suppress(OSError):
            descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(root)
            finally:
                os.close(descriptor)


def _prefix() -> str:
    """How this host's folders are named. On a shared disk, one host cannot see another's locks."""
    return f"aimo-sandbox-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"


def is_overfull(folder: str) -> bool:
    size = entries = 0
    pending = [folder]
    while pending:
        try:
            with os.scandir(pending.pop()) as listing:
                for entry in listing:
                    entries += 1
                    with suppress(FileNotFoundError):
                        size += entry.stat(follow_symlinks=False).st_size
                    if size > limits.SCRATCH_BYTES or entries > limits.SCRATCH_ENTRIES:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            # A folder that is unreadable, or too deep to name, could hide anything.
            return error.errno in (errno.EACCES, errno.ENAMETOOLONG)
    return False


def remove(folder: str | Path) -> None:
    """Remove a folder. Unlike shutil.rmtree, this copes with any depth and with missing permissions."""
    with suppress(OSError):
        os.rmdir(folder)  # most code writes nothing
        return
    with suppress(OSError):
        folder = Path(folder)
        pending = [folder]
        while pending:
            for path in list(pending.pop().iterdir()):
                if path.is_symlink() or not path.is_dir():
                    path.unlink(missing_ok=True)
                else:
                    path.chmod(0o700)
                    pending.append(path.rename(folder / secrets.token_hex(8)))
        for emptied in list(folder.iterdir()):
            emptied.rmdir()
        folder.rmdir()
