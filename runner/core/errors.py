"""The failures that cross package boundaries."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from runner.core.records import AnnouncedLimits, StopReason

Fault = Literal[
    "throttled",  # a rate limit: slow down, then retry
    "unreachable",  # no connection could be made: a wrong address, or an outage
    "stalled",  # the idle or total timeout ran out
    "transient",  # 5xx, a reset, a cut stream, an error inside a 200, an empty reply
    "rejected",  # this request can never succeed, but others may
    "fatal",  # no request can succeed: bad key, unknown model, exhausted quota
]


class InputError(ValueError):
    """Bad input, config or credentials. The message names the cause and the place."""


def missing_extra(what: str, extra: str, packages: str) -> InputError:
    """The error for something that needs an optional part of the installation."""
    return InputError(
        f"{what} needs the '{extra}' extra ({packages} not found). Install aimo-runner again with it: "
        f"pip install '.[{extra}]' in its checkout, or with its wheel's path in place of the dot"
    )


class StorageError(Exception):
    """The run folder cannot be written. What it already holds is safe."""


class SandboxError(Exception):
    """The sandbox itself broke, so the code it was given has no result."""


class Halt(Exception):
    """No more requests can be made for this model. The run can be continued later."""

    def __init__(self, message: str, *, bad_input: bool, reason: "StopReason" = "provider") -> None:
        super().__init__(message)
        self.bad_input = bad_input
        self.reason: StopReason = "bad_input" if bad_input else reason


class ProviderError(Exception):
    """One try at a request failed. The message never holds a key."""

    def __init__(
        self,
        fault: Fault,
        message: str,
        *,
        retry_after: float | None = None,
        maybe_billed: bool = False,
        limits: "AnnouncedLimits | None" = None,
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.retry_after = retry_after
        self.maybe_billed = maybe_billed
        self.limits = limits

    def __reduce__(self) -> tuple[object, ...]:
        # A cluster's workers send it back, and plain pickling would keep only the message.
        return ProviderError, (self.fault, str(self)), vars(self)


class CutShort(ProviderError):
    """The connection or the stream ended before the reply did."""

    def __init__(self, message: str) -> None:
        super().__init__("transient", message, maybe_billed=True)
