"""Calls into the C library that Python does not wrap."""

import ctypes
import os


class Libc:
    def __init__(self) -> None:
        self._library = ctypes.CDLL(None, use_errno=True)
        for name in ("capset", "prctl"):
            hasattr(self._library, name)  # looks it up once, not in each child

    def call(self, name: str, *arguments: object) -> int:
        # Variadic functions read whole registers, and ctypes would fill only half of one with an int.
        widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
        result: int = getattr(self._library, name)(*widened)
        if result < 0:
            number = ctypes.get_errno()
            raise OSError(number, f"{name}: {os.strerror(number)}")
        return result
