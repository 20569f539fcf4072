"""What the pool, the fork server and its children say to each other.

The pool asks for a child by passing two sockets to the server. On the *leash* the server sends the
child's pid and later its exit code, and obeys the ORDERS; when the leash closes, it kills the
child. On the *channel* the child sends READY, then for each snippet whatever the code prints, followed
by the snippet's token and one line of JSON. The server never sees code or output, so a later child
cannot find them in the memory it inherits. To interrupt a code cell, the pool sends a blank line on
the channel and INTERRUPT on the leash.
"""

import signal
import struct
from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

NUMBER = struct.Struct("!i")
PAUSE = b"p"
RESUME = b"r"
INTERRUPT = b"i"
INTERRUPT_SIGNAL = signal.SIGUSR1
ORDERS: Mapping[bytes, int] = {PAUSE: signal.SIGSTOP, RESUME: signal.SIGCONT, INTERRUPT: INTERRUPT_SIGNAL}
CHANNEL = 3  # the child's descriptor
READY = b"ready\n"
REPORT_BYTES = 2**18

# An interrupted code cell is "undone", or a "timeout" if its process is not fit to go on.
RunEnd = Literal["finished", "assertion", "exit", "exception", "undone", "timeout"]
Lack = Literal["package", "process"]
# An integer in hexadecimal, which has no limit on digits, or an operation's name and its operands.
Value = str | list[Any]


class Launch(TypedDict):
    folder: str
    confined: bool
    import_path: list[str]
    libraries: list[str]  # the folders that code may read, besides the standard library
    hidden: list[str]  # unreadable even if they lie inside one of those


class Claim(TypedDict):
    answer: Value
    decoy: NotRequired[Value]
    keep_data: NotRequired[bool]  # spare the literals that look like the problem's own numbers


class Snippet(TypedDict):
    """A code cell or a check."""

    code: str
    claim: NotRequired[Claim]  # a check has one, a code cell does not
    seed: NotRequired[int]  # with a session's first code cell, so that a rebuilt one draws the same numbers


class Report(TypedDict):
    ending: RunEnd
    notes: str  # a check's standard error, a traceback, arithmetic warnings
    kept_data: bool  # whether `keep_data` left any literal unchanged
    reusable: bool  # whether the check left its process fit to run a decoy
    blind: bool  # whether the check is sure to do the same for any decoy
    value: NotRequired[str]  # of a check's last expression
    lack: NotRequired[Lack]  # what the code wanted and cannot have
    unsaved: NotRequired[list[str]]  # the variables that an undone code cell may have changed


OVERFLOW_WARNING = (
    "Warning: numpy overflow. A value outgrew its fixed-width type, so the result may be wrong. "
    "Use Python integers, or dtype=object."
)
INEXACT_WARNING = (
    "Warning: a float above 2**53 is too large to be exact, so its last digits may be wrong. "
    "Use integers (//, math.isqrt, pow) or fractions."
)
