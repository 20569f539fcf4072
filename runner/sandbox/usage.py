"""What Linux says about cores and about a running process. Elsewhere, each figure has a neutral default."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container without a quota says "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_memory() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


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
