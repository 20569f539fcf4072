"""A disk that can be filled: a small tmpfs where one can be mounted, and else a limit on file size."""

import errno
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
_IN_NAMESPACE = "AIMO_SOAK_NAMESPACE"
_MOUNT = ["mount", "-t", "tmpfs", "-o"]


def restart_with_private_mounts(empty_folder: Path) -> None:
    """Such a mount needs no root, is hidden from other programs, and goes when the soak does."""
    if _IN_NAMESPACE in os.environ or not shutil.which("unshare"):
        return
    trial = subprocess.run([*_UNSHARE, *_MOUNT, "size=1m", "soak", empty_folder], capture_output=True)
    if trial.returncode == 0:
        empty_folder.rmdir()
        os.execvpe(
            "unshare", [*_UNSHARE, sys.executable, *sys.orig_argv[1:]], os.environ | {_IN_NAMESPACE: "1"}
        )


class SizeLimit:
    name, error = "RLIMIT_FSIZE", os.strerror(errno.EFBIG)

    def fill(self, pid: int) -> None:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (1024, 1024))

    def free(self) -> None:
        """The limit ended with its process."""


class Tmpfs:
    name, error = "tmpfs", os.strerror(errno.ENOSPC)

    def __init__(self, folder: Path) -> None:
        self._ballast = folder / "ballast"

    def fill(self, pid: int) -> None:
        with self._ballast.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self) -> None:
        self._ballast.unlink()


@contextmanager
def fillable_disk(folder: Path, size: int) -> Iterator[Tmpfs | SizeLimit]:
    folder.mkdir()
    if os.environ.get(_IN_NAMESPACE) != "1":
        yield SizeLimit()
        return
    subprocess.run([*_MOUNT, f"size={size}", "soak", folder], check=True)
    try:
        yield Tmpfs(folder)
    finally:
        kept = shutil.copytree(folder, folder.with_suffix(".kept"))
        subprocess.run(["umount", "--lazy", folder], check=True)
        kept.replace(folder)
