"""What the coordinator and a worker say to each other. None of it holds a key or a gold answer."""

from typing import Any

from msgspec import Struct

from runner.config.settings import Settings
from runner.errors import Fault
from runner.records import AnnouncedLimits, Request


class Needs(Struct, frozen=True):
    """What a worker must be able to do before it is given work."""

    models: tuple[Settings, ...]
    runs_code: bool
    unconfined: bool


class Opened(Struct, frozen=True):
    station: str  # drawn by the worker, so no other process can ever answer to it
    slots: int


class Refused(Struct, frozen=True):
    reason: str
    bad_input: bool = False


class Ask(Struct, frozen=True):
    model: int  # its place in Needs.models
    request: Request


class Check(Struct, frozen=True):
    code: str
    answer: int
    timeout: float


class Cell(Struct, frozen=True):
    session: int
    code: str
    timeout: float


class CloseSession(Struct, frozen=True):
    session: int


Job = Ask | Check | Cell | CloseSession


class Done(Struct, frozen=True):
    value: Any


class TryFailed(Struct, frozen=True):
    """A ProviderError, which pickling would not bring back whole."""

    fault: Fault
    message: str
    retry_after: float | None
    maybe_billed: bool
    limits: AnnouncedLimits | None


class Broken(Struct, frozen=True):
    message: str


class Gone(Struct, frozen=True):
    """The station is closed or unknown, or it has been given this job before."""


Outcome = Done | TryFailed | Broken
