"""Where a run's replies come from: a host, a server of its own, a replay file or the user's agent."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.core.errors import InputError
from runner.providers.base import Provider
from runner.providers.credentials import with_keys_named
from runner.providers.endpoint import Endpoint, resolve_endpoint, server_address
from runner.providers.presets import PRESETS
from runner.providers.prices import Price, find_price
from runner.providers.serving.command import PORT, ServeCommand, endpoint_on, served_address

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

    def served_provider(self, source: "ServedSource") -> Provider: ...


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
        if not settings.serve and PORT in (settings.base_url or ""):
            raise InputError(
                f"base_url has a {PORT}, which only serve fills, and no lock keeps that command. "
                "Give --serve, or the address of a running server as --base-url"
            )
        address = (served_address if settings.serve else server_address)(settings, env)
        return with_keys_named(replace(settings, base_url=address), env)
    _refuse(settings, ("serve",), f"a {prefix}/ model")
    if not name:
        raise InputError(f"model {model!r} needs a name or a path, as in {prefix}/FILE")
    return settings


def resolve_source(settings: Settings, env: Mapping[str, str], agent: object) -> Source:
    prefix, _, name = str(settings.model).partition("/")
    if agent is not None or prefix == "replay":
        return _InProcess(settings, env, agent)
    if settings.serve:
        return _ByCommand(settings, env)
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


class ServedSource(Source, ABC):
    """A server that is started for the run. Runs with one `quota_name` share it."""

    settings: Settings

    @abstractmethod
    def endpoint_at(self, port: int | None, key: str = "") -> Endpoint:
        """The endpoint once its port is known. `key` is one that was made for the server."""

    async def connect(self, links: Links) -> Provider:
        return links.served_provider(self)


class _ByCommand(ServedSource):
    def __init__(self, settings: Settings, env: Mapping[str, str]) -> None:
        _refuse(settings, ("batch", "scheduler"), "serve")
        command, preset = ServeCommand.of(settings), PRESETS[str(settings.model).partition("/")[0]]
        # With openai/ or the like, only the wire format is meant, and not that the vendor's key be sent.
        is_keyless = not (preset.self_hosted or settings.api_key_env)
        self._env = {**env, **dict.fromkeys(preset.key_envs, "EMPTY")} if is_keyless else env
        self.settings, self.quota_name, self.concurrency = settings, f"serve {command.digest}", None
        self.endpoint = self.endpoint_at(None)
        self.price = find_price(settings, None, command.model)
        if not shutil.which(command.argv(0)[0]):
            program = command.shown(env).split()[0]
            self.warnings = (f"serve: there is no program {program} here, and the command gets no shell",)

    def endpoint_at(self, port: int | None, key: str = "") -> Endpoint:
        return endpoint_on(self.settings, self._env, port)


class _Local(ServedSource):
    def __init__(self, settings: Settings, name: str) -> None:
        from runner.providers.local import require_local_extra

        _refuse(settings, ("base_url", "api_key_env", "batch", "scheduler"), "a local/ model")
        require_local_extra()
        if settings.max_tokens is None and settings.max_cost is not None:
            settings = replace(settings, max_tokens=_LOCAL_CAP_UNDER_A_BUDGET)
        self.settings, self.quota_name = settings, f"local/{name}"
        self.endpoint, self.price = self.endpoint_at(None), find_price(settings, None, name)
        self.concurrency = LOCAL_CONCURRENCY

    def endpoint_at(self, port: int | None, key: str = "") -> Endpoint:
        settings = replace(self.settings, model="llamacpp/local")
        return endpoint_on(settings, dict.fromkeys(PRESETS["llamacpp"].key_envs, key), port)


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
