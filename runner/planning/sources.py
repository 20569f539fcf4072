"""Where a run's replies come from: an HTTP endpoint, a local model, a replay file or the user's agent."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.core.errors import InputError
from runner.providers.base import Provider
from runner.providers.credentials import with_keys_named
from runner.providers.endpoint import Endpoint, resolve_endpoint, server_address
from runner.providers.presets import PRESETS
from runner.providers.prices import Price, find_price

if TYPE_CHECKING:
    from runner.providers.local.protocol import LocalServer

LOCAL_CONCURRENCY = 4
REPLAY_CONCURRENCY = 64
_LOCAL_CAP_UNDER_A_BUDGET = 32_768  # memory is taken for all of a cap at the start
NO_MODEL = (
    "no model is named. Give --model PREFIX/NAME, put model in the config, or set AIMO_MODEL. For example:\n"
    "  --model compatible/NAME --base-url http://localhost:8000/v1    your own server\n"
    "  --model anthropic/NAME                                         with ANTHROPIC_API_KEY set\n"
    "  --model local/HuggingFaceTB/SmolLM2-135M-Instruct              free, on this machine"
)


class Links(Protocol):
    """The ways out of this process, which its runs share."""

    async def provider_at(self, endpoint: Endpoint, settings: Settings) -> Provider: ...

    async def local_server(self, model: str) -> "LocalServer": ...


class Source(Protocol):
    endpoint: Endpoint | None  # None where no HTTP is involved
    price: Price | None
    quota_name: str  # equal for runs that share their limits
    concurrency: int | None  # if the user gives none; None adapts
    warnings: tuple[str, ...] = ()

    async def connect(self, links: Links) -> Provider: ...


def identified(settings: Settings, env: Mapping[str, str], agent: object) -> Settings:
    """The settings with the model's name and address in full, wherever those were given."""
    if agent is not None:
        from runner.providers.custom import CustomProvider

        _refuse(settings, named(Role.PROVIDER), "your own agent")
        return replace(settings, model=f"agent/{settings.label or CustomProvider(agent, settings, env).name}")
    model = settings.model or env.get("AIMO_MODEL", "").strip()
    if not model:
        raise InputError(NO_MODEL)
    settings = replace(settings, model=model)
    prefix, _, name = model.partition("/")
    if prefix == "agent":
        raise InputError(f"{model} was a Python agent, so only the program that holds it can run it")
    if prefix == "imported":
        raise InputError(f"{model} came from another tool's log, so it cannot be sampled further")
    if prefix not in ("replay", "local"):
        return with_keys_named(replace(settings, base_url=server_address(settings, env)), env)
    if not name:
        raise InputError(f"model {model!r} needs a name or a path, as in {prefix}/FILE")
    return settings


def resolve_source(settings: Settings, env: Mapping[str, str], agent: object) -> Source:
    prefix, _, name = str(settings.model).partition("/")
    if agent is not None or prefix == "replay":
        return _InProcess(settings, env, agent)
    return _Local(settings, name) if prefix == "local" else _Hosted(settings, env)


def _refuse(settings: Settings, names: tuple[str, ...], what: str) -> None:
    if given := [name for name in settings.given() if name in names]:
        raise InputError(f"{', '.join(given)} cannot be used with {what}")


class _Hosted(Source):
    def __init__(self, settings: Settings, env: Mapping[str, str]) -> None:
        # A cluster's workers read keys from their own environment.
        endpoint = resolve_endpoint(settings, env, need_key=not settings.dry_run and not settings.scheduler)
        if settings.batch:
            from runner.providers.batch import check_batch_support

            check_batch_support(endpoint)
        self.endpoint, self.quota_name, self.concurrency = endpoint, endpoint.quota_id, None
        self.price = find_price(settings, endpoint.price_provider, endpoint.model_name)
        self._settings = settings

    async def connect(self, links: Links) -> Provider:
        assert self.endpoint
        return await links.provider_at(self.endpoint, self._settings)


class _Local(Source):
    def __init__(self, settings: Settings, name: str) -> None:
        from runner.providers.local import require_local_extra

        _refuse(settings, ("base_url", "api_key_env", "batch", "scheduler"), "a local/ model")
        require_local_extra()
        if settings.max_tokens is None and settings.max_cost is not None:
            settings = replace(settings, max_tokens=_LOCAL_CAP_UNDER_A_BUDGET)
        self._settings, self.quota_name = settings, f"local/{name}"
        self.endpoint, self.price = self._endpoint("http://127.0.0.1/v1"), find_price(settings, None, name)
        self.concurrency = LOCAL_CONCURRENCY

    def _endpoint(self, address: str, key: str = "") -> Endpoint:
        settings = replace(self._settings, model="llamacpp/local", base_url=address)
        return resolve_endpoint(settings, dict.fromkeys(PRESETS["llamacpp"].key_envs, key))

    async def connect(self, links: Links) -> Provider:
        endpoint = self._endpoint(*await links.local_server(self.quota_name))
        return await links.provider_at(endpoint, self._settings)


class _InProcess(Source):
    """A replay file, or the user's own agent."""

    def __init__(self, settings: Settings, env: Mapping[str, str], agent: object) -> None:
        self.endpoint, self.price, self.quota_name = None, None, str(settings.model)
        if settings.needs_logprobs:
            lacking = "a replay file does not hold" if agent is None else "your own agent does not give"
            raise InputError(f"select = confidence needs token log-probabilities, which {lacking}")
        self._provider = self._replay(settings) if agent is None else self._custom(settings, env, agent)

    def _replay(self, settings: Settings) -> Provider:
        from runner.providers.replay import ReplayProvider

        _refuse(settings, ("batch",), "a replay")
        if settings.tools and settings.tool_mode == "fenced":
            raise InputError("a replay holds one reply a sample, so it cannot take tool turns")
        path, self.concurrency = self.quota_name.removeprefix("replay/"), REPLAY_CONCURRENCY
        provider = ReplayProvider(Path(path))
        if (held := provider.samples) > settings.samples:
            self.warnings = (f"{path} holds {held} samples a problem; add --samples {held} to use them all",)
        return provider

    def _custom(self, settings: Settings, env: Mapping[str, str], agent: object) -> Provider:
        from runner.providers.custom import CustomProvider

        provider = CustomProvider(agent, settings, env)
        self.concurrency = provider.concurrency
        return provider

    async def connect(self, links: Links) -> Provider:
        return self._provider
