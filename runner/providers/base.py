"""The seam between the pipeline and anything that answers prompts."""

from typing import Literal, Protocol

from msgspec import Struct

from runner.core.records import AnnouncedLimits, Completion, Request


class Meter(Struct, gc=False):
    """What only the provider can see of a try, filled in however it ends. Most fields are those of `Try`."""

    seconds: float | None = None  # if left unknown, the caller times the whole call
    first_token: float | None = None
    output_bytes: int = 0
    read_lag: float | None = None
    bytes_before_lag: int = 0
    status: int | None = None
    cut: bool = False  # it failed with CutShort
    # What its failure says of the server: the error was Absent, Crowded or Loading.
    sign: Literal["absent", "crowded", "loading"] | None = None
    # Whether the server gave a finish reason, where that tells. The caller decides on a missing one.
    finish: Literal["given", "missing"] | None = None


class Provider(Protocol):
    async def complete(
        self, request: Request, meter: Meter | None = None
    ) -> tuple[Completion, AnnouncedLimits | None]:
        """Try once, with no retry. Raises ProviderError; cancelling it abandons the request."""
