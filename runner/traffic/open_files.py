"""The limit on open files, usually 256 or 1,024. Every request in flight holds one."""

import resource


def ensure_open_files(needed: int) -> int:
    """Raise the soft limit to `needed`, or as near as the system allows. Returns the limit in force."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return needed
    wanted = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    while wanted > soft:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, OverflowError, ValueError):
            # macOS reports no hard limit, yet refuses anything past a kernel maximum.
            wanted = (wanted + soft) // 2
        else:
            return wanted
    return soft
