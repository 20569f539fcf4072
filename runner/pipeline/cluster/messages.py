"""What the coordinator and a worker say to each other. None of it holds a key or a gold answer."""

from typing import Any

from msgspec import Struct

from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.core.errors import ProviderError
from runner.core.records import AnnouncedLimits, Answer, Completion, Request
from runner.providers.base import Meter

# A Dask task's key: a name for all of one coordinator's tasks on one worker, and a number within it.
TaskKey = tuple[str, int]

# What runner.providers reads to send one try. Prompts come with each request; paths never leave.
WORKER_SETTINGS = (
    *named(Role.PROVIDER),
    *("api_key_env", "stream", "timeout", "idle_timeout"),
    "few_shot",  # says where the cached part of a prompt ends
    "select",  # says whether to ask for log-probabilities
)


class Setup(Struct, frozen=True):
    """What a worker must be able to do before it is given work."""

    models: tuple[dict[str, Any], ...]  # for each, the settings that its provider reads
    runs_code: bool
    unconfined: bool


class Opened(Struct, frozen=True):
    plugin: str  # a random name, so a worker restarted at the same address does not know it
    cores: int  # how many pieces of code it runs at once


class Unfit(Struct, frozen=True):
    reason: str
    bad_input: bool = False


class SendRequest(Struct, frozen=True):
    model: int  # an index into Setup.models
    request: Request


class RunCheck(Struct, frozen=True):
    code: str
    answer: Answer
    timeout: float


class RunCodeCell(Struct, frozen=True):
    session: int
    code: str
    timeout: float


class CloseSession(Struct, frozen=True):
    session: int


Order = SendRequest | RunCheck | RunCodeCell | CloseSession


class Done(Struct, frozen=True):
    value: Any


class TryAnswered(Struct, frozen=True):
    completion: Completion
    limits: AnnouncedLimits | None
    meter: Meter


class TryFailed(Struct, frozen=True):
    error: ProviderError
    meter: Meter


class Broken(Struct, frozen=True):
    """The worker or its sandbox failed, through no fault of the model or the provider."""

    message: str


class Gone(Struct, frozen=True):
    """The plugin is closed or unknown, or it has been given this order before."""


Response = Done | TryFailed | Broken


class Needs(Struct, frozen=True):
    """What a coordinator's runs need of a worker. `message` is the part that the worker is told."""

    models: tuple[Settings, ...]
    runs_code: bool
    unconfined: bool

    def message(self) -> Setup:
        models = tuple({name: getattr(model, name) for name in WORKER_SETTINGS} for model in self.models)
        return Setup(models, self.runs_code, self.unconfined)
