"""Where a run's replies come from: an HTTP endpoint, a local model, a replay file or the user's agent."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.errors import InputError
from runner.providers.base import Provider
from runner.providers.endpoint import Endpoint, resolve_endpoint, server_address
from runner.traffic.prices import Price, find_price

LOCAL_CONCURRENCY = 4
REPLAY_CONCURRENCY = 64
NO_MODEL = (
    "no model is named. Give --model PREFIX/NAME, put model in the config, or set AIMO_MODEL. For example:\n"
    "  --model compatible/NAME --base-url http://localhost:8000/v1    your own server\n"
    "  --model anthropic/NAME                                         with ANTHROPIC_API_KEY set\n"
    "  --model local/HuggingFaceTB/SmolLM2-135M-Instruct              free, on this machine"
)


@dataclass(frozen=True)
class Source:
    endpoint: Endpoint | None = None
    price: Price | None = None
    provider: Provider | None = None  # where no HTTP is involved
    local_model: str | None = None
    concurrency: int | None = None  # if the user gives none; None adapts
    warnings: tuple[str, ...] = ()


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
    if prefix not in ("replay", "local"):
        return replace(settings, base_url=server_address(settings, env))
    if not name:
        raise InputError(f"model {model!r} needs a name or a path, as in {prefix}/FILE")
    return settings


def resolve_source(settings: Settings, env: Mapping[str, str], agent: object) -> Source:
    if agent is not None:
        return _custom(settings, env, agent)
    prefix, _, name = str(settings.model).partition("/")
    if prefix == "replay":
        return _replay(settings, Path(name))
    if prefix == "local":
        return _local(settings, name)
    # A cluster's workers read keys from their own environment.
    endpoint = resolve_endpoint(settings, env, need_key=not settings.dry_run and not settings.scheduler)
    if settings.batch:
        from runner.providers.batch import check_batch_support

        check_batch_support(endpoint)
    return Source(endpoint, find_price(settings, endpoint.price_provider, endpoint.model_name))


def local_endpoint(settings: Settings, base_url: str) -> Endpoint:
    return resolve_endpoint(replace(settings, model="llamacpp/local", base_url=base_url), {})


def _refuse(settings: Settings, names: tuple[str, ...], what: str) -> None:
    if given := [name for name in settings.given() if name in names]:
        raise InputError(f"{', '.join(given)} cannot be used with {what}")


def _local(settings: Settings, name: str) -> Source:
    from runner.providers.local import require_local_extra

    _refuse(settings, ("base_url", "api_key_env", "batch", "scheduler"), "a local/ model")
    require_local_extra()
    endpoint = local_endpoint(settings, "http://127.0.0.1/v1")
    price = find_price(settings, None, name)
    return Source(endpoint, price, local_model=name, concurrency=LOCAL_CONCURRENCY)


def _replay(settings: Settings, path: Path) -> Source:
    from runner.providers.replay import ReplayProvider

    _refuse(settings, ("batch",), "a replay")
    if settings.needs_logprobs:
        raise InputError(
            "select = confidence needs token log-probabilities, which a replay file does not hold"
        )
    if settings.tools and settings.tool_mode == "fenced":
        raise InputError("a replay holds one reply a sample, so it cannot take tool turns")
    provider = ReplayProvider(path)
    unused = (
        f"{path} holds {provider.samples} samples a problem; add --samples {provider.samples} to use them all"
    )
    warnings = (unused,) if provider.samples > settings.samples else ()
    return Source(provider=provider, concurrency=REPLAY_CONCURRENCY, warnings=warnings)


def _custom(settings: Settings, env: Mapping[str, str], agent: object) -> Source:
    from runner.providers.custom import CustomProvider

    if settings.needs_logprobs:
        raise InputError(
            "select = confidence needs token log-probabilities, which your own agent does not give"
        )
    provider = CustomProvider(agent, settings, env)
    return Source(provider=provider, concurrency=provider.concurrency)
