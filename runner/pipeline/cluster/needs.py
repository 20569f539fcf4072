"""What a coordinator's runs need of a worker, and the part of their settings that it is told."""

from msgspec import Struct

from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.pipeline.cluster.messages import Setup

# What runner.providers reads to send one try. Prompts come with each request; paths never leave.
WORKER_SETTINGS = (
    *named(Role.PROVIDER),
    *("api_key_env", "stream", "timeout", "idle_timeout"),
    "few_shot",  # says where the cached part of a prompt ends
    "select",  # says whether to ask for log-probabilities
)


class Needs(Struct, frozen=True):
    models: tuple[Settings, ...]
    runs_code: bool
    unconfined: bool

    def message(self) -> Setup:
        models = tuple({name: getattr(model, name) for name in WORKER_SETTINGS} for model in self.models)
        return Setup(models, self.runs_code, self.unconfined)
