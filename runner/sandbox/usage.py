"""What Linux says about a running process. Elsewhere, each figure is 0."""

import os
from contextlib import suppress


def own_memory(pid: int) -> int:
    """The bytes that ending the process would free, so not those shared with its fork server."""
    return 1024 * _field(pid, "smaps_rollup", b"Private_Dirty:", 0)


def seconds_queued(pid: int) -> float:
    """How long the process has been ready to run while others had the cores."""
    return _field(pid, "schedstat", b"", 1) / 1e9


def threads(pid: int) -> int:
    with suppress(OSError):
        return os.stat(f"/proc/{pid}/task").st_nlink - 2  # a folder for each, besides "." and ".."
    return 0


def bytes_written(pid: int) -> int:
    return _field(pid, "io", b"wchar:", 0)


def _field(pid: int, file: str, label: bytes, index: int) -> int:
    try:
        source = os.open(f"/proc/{pid}/{file}", os.O_RDONLY)
        try:
            text = os.read(source, 4096)
        finally:
            os.close(source)
        return int(text[text.index(label) + len(label) :].split()[index])
    except (OSError, ValueError, IndexError):
        return 0
