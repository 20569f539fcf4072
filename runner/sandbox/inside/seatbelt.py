"""Confinement on macOS.

`sandbox-exec` applies a profile and then starts a program, which would lose the warm libraries. A
forked child calls the function behind it instead.
"""

import ctypes
import json
from collections.abc import Sequence

from runner.sandbox.inside.view import View

_SYSTEM_LIBRARIES = ("/System/Library", "/System/Volumes/Preboot/Cryptexes")


def profile(view: View, writable: str) -> str:
    return f"""(version 1)
(deny default)
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "kern.os") (sysctl-name "kern.version")
  (sysctl-name "kern.hostname"))
(allow signal (target self))
(allow file-read-metadata)
(allow file-read-data (require-all (vnode-type DIRECTORY) (require-any {_subpaths(view.listable)})))
(allow file-read* file-map-executable {_subpaths([*view.readable, *_SYSTEM_LIBRARIES])})
(allow file-read* file-write* {_subpaths([writable])})
(allow file-read* file-write-data (literal "/dev/null"))
"""


def restrict(view: View, writable: str) -> None:
    message = ctypes.c_char_p()
    library = ctypes.CDLL("/usr/lib/libSystem.dylib")
    if library.sandbox_init(profile(view, writable).encode(), ctypes.c_uint64(0), ctypes.byref(message)):
        raise OSError(f"macOS refused the sandbox profile: {(message.value or b'').decode(errors='replace')}")


def _subpaths(paths: Sequence[str]) -> str:
    return " ".join(f"(subpath {json.dumps(path, ensure_ascii=False)})" for path in paths)
