"""From settings to everything needed to reach one model, checked before anything is sent."""

import difflib
import hashlib
import importlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

from msgspec import structs

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Request
from runner.core.version import VERSION
from runner.providers.credentials import CREDENTIAL_NAME, VARIABLE, Credentials, Scrubber, with_keys_named
from runner.providers.default_caps import default_cap
from runner.providers.google_token import GoogleToken, needs_sign_in
from runner.providers.presets import PRESETS, Preset, TpmCounts
from runner.providers.wire.base import Wire

_DEFAULT_AWS_REGION = "us-east-1"
_VERTEX_MULTI_REGIONS = ("us", "eu")
_OTHER_PREFIXES = ("local", "replay")
_KNOWN_AS = {
    "google": "gemini",
    "claude": "anthropic",
    "grok": "xai",
    "hf": "local",
    "aws": "bedrock",
    "kimi": "moonshot",
    "zhipu": "zai",
}
_PLAIN_HEADERS = {
    "content-type": "application/json",
    # A compressing proxy holds events back, which would look like a stall.
    "accept-encoding": "identity",
    "user-agent": f"aimo-runner/{VERSION}",
}


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    prefix: str
    model_name: str
    base_url: str = field(repr=False)
    shown_url: str  # the same, with ${NAME} for any key in it
    max_tokens: int | None  # the cap that is really sent
    quota_id: str  # equal for models that share an address and a key
    price_provider: str | None
    tpm_counts: TpmCounts
    wire: Wire = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    shown_headers: Mapping[str, str] = field(repr=False)
    scrubber: Scrubber = field(repr=False)
    token: GoogleToken | None = field(repr=False)  # in place of a key
    unset_key: str | None  # if no key is sent, the variable to put one in
    secret_names: tuple[str, ...]  # of what is sent with each request

    def url(self, path: str) -> str:
        """`path` under the base URL, keeping the query of both."""
        return _joined(self.base_url, path)

    def preview(self, request: Request) -> dict[str, Any]:
        """The request as it would be sent, with keys hidden."""
        stream = self.wire.streams(request) and not self.wire.settings.batch
        return {
            "url": _joined(self.shown_url, self.wire.path(stream=stream)),
            "headers": dict(self.shown_headers),
            "body": self.wire.body(request, stream=stream),
        }


def _joined(base_url: str, path: str) -> str:
    base, _, base_query = base_url.partition("?")
    return base + path + (("&" if "?" in path else "?") + base_query if base_query else "")


def resolve_endpoint(settings: Settings, env: Mapping[str, str], *, need_key: bool = True) -> Endpoint:
    """The model's endpoint, or InputError. Without `need_key`, a missing key or variable is let pass."""
    prefix, model = _split_model(settings.model)
    preset = PRESETS[prefix].for_model(model)
    base_url = _base_url(preset, settings, env)
    _check_extra_body(settings.extra_body)
    cap = settings.max_tokens or chosen_cap(settings)
    wire = _wire(preset, model, structs.replace(settings, max_tokens=cap, thinking=_thinking(settings)))
    signs_in = prefix == "vertex" and needs_sign_in(base_url, settings, env)
    credentials = Credentials(
        preset, structs.replace(settings, base_url=base_url), env, need_key, signs_in=signs_in
    )
    plain = {**_PLAIN_HEADERS, **wire.fixed_headers}
    quota = "\n".join([base_url, *sorted(credentials.secrets)])
    scrubber = Scrubber(credentials.secrets)
    return Endpoint(
        prefix=prefix,
        model_name=model,
        base_url=credentials.base_url,
        shown_url=base_url,
        max_tokens=cap,
        quota_id=hashlib.sha256(quota.encode()).hexdigest()[:16],
        price_provider=preset.price_provider,
        tpm_counts=preset.tpm_counts,
        wire=wire,
        headers=plain | credentials.headers,
        shown_headers=plain | credentials.shown,
        scrubber=scrubber,
        token=GoogleToken(env, scrubber) if signs_in and need_key else None,
        unset_key=credentials.unset_key,
        secret_names=tuple(credentials.names),
    )


def chosen_cap(settings: Settings) -> int | None:
    """The cap for a run that is given none. None leaves it to the server's context."""
    prefix, _, model = str(settings.model).partition("/")
    # A spending cap needs a bound on each request, even where the context could decide.
    if prefix not in PRESETS or (PRESETS[prefix].self_hosted and settings.max_cost is None):
        return None
    return default_cap(model.strip())


def server_address(settings: Settings, env: Mapping[str, str]) -> str:
    prefix, model = _split_model(settings.model)
    return _base_url(PRESETS[prefix].for_model(model), settings, env)


def usual_addresses(settings: Settings, env: Mapping[str, str]) -> set[str]:
    """Where the model's key goes with no base_url: to its prefix's own address, or the environment's."""
    found, unset = set(), structs.replace(settings, base_url=None)
    variable = PRESETS[_split_model(settings.model)[0]].base_url_env
    for variables in (env, {name: value for name, value in env.items() if name != variable}):
        with suppress(InputError):
            found.add(server_address(unset, variables))
    return found


def _wire(preset: Preset, model: str, settings: Settings) -> Wire:
    """The preset's wire format. It is found by name, so that a run imports only its own."""
    module = importlib.import_module(f"runner.providers.wire.{preset.format}")
    wire: Wire = getattr(module, f"{preset.format.title()}Wire")(preset, model, settings)
    return wire


def _split_model(model: str | None) -> tuple[str, str]:
    if model is None:
        raise InputError("no model is named: give --model PREFIX/NAME or set AIMO_MODEL")
    prefix, slash, name = model.partition("/")
    if prefix in PRESETS:
        if not name.strip() or not name.isprintable():
            raise InputError(f"model {model!r} needs a name after the prefix, as in {prefix}/NAME")
        return prefix, name.strip()
    known = sorted([*PRESETS, *_OTHER_PREFIXES])
    close = (
        [_KNOWN_AS[prefix]] if prefix in _KNOWN_AS else difflib.get_close_matches(prefix.lower(), known, 1)
    )
    problem = f"unknown prefix {prefix!r} in model {model!r}" if slash else f"model {model!r} has no prefix"
    if close and slash:
        advice = f"Did you mean {close[0]}/{name}?"
    else:
        advice = f"Write PREFIX/NAME, such as compatible/{model} with base_url for your own server."
    raise InputError(f"{problem}. {advice} The prefixes are {', '.join(known)}")


def _thinking(settings: Settings) -> int | str | None:
    thinking = settings.thinking
    if not isinstance(thinking, str):
        return thinking
    if re.fullmatch(r"[0-9]{1,9}", thinking):
        return int(thinking)
    if not re.fullmatch(r"[A-Za-z][A-Za-z_-]*", thinking):
        raise InputError(f"thinking takes a level such as high or a number of tokens, not {thinking!r}")
    return thinking.lower()


def _check_extra_body(extra_body: dict[str, Any]) -> None:
    try:
        json.dumps(extra_body, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"extra_body must be plain JSON: {error}") from None


def _base_url(preset: Preset, settings: Settings, env: Mapping[str, str]) -> str:
    place, text = "base_url", settings.base_url
    if text is None and preset.base_url_env and env.get(preset.base_url_env, "").strip():
        place, text = preset.base_url_env, env[preset.base_url_env]
    text = text or _own_address(preset, env)
    if text is None:
        raise InputError(
            f"{settings.model} needs the server's address: give --base-url or set {preset.base_url_env}"
        )
    parts = _checked_url(text.strip(), place)
    path = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
    # Anthropic's and Google's own clients take an address without the version, whatever its path.
    unversioned = preset.format in ("messages", "gemini") and not re.search(r"/v\d\w*(/|$)", path)
    if unversioned or not path:
        path += preset.base_path
    address = parts._replace(path=path, fragment="").geturl()
    return str(with_keys_named(structs.replace(settings, base_url=address), env).base_url)


def _own_address(preset: Preset, env: Mapping[str, str]) -> str | None:
    """The preset's address, in the region or project that a cloud's own tools are set to."""
    if preset is PRESETS["vertex"] and (project := _place_name(env, "GOOGLE_CLOUD_PROJECT")):
        location = _place_name(env, "GOOGLE_CLOUD_LOCATION") or "global"
        host = "aiplatform" if location == "global" else f"{location}-aiplatform"
        if location in _VERTEX_MULTI_REGIONS:
            host = f"aiplatform.{location}.rep"
        return f"https://{host}.googleapis.com/v1/projects/{project}/locations/{location}/publishers/google"
    if preset.base_url and "{region}" in preset.base_url:
        region = _place_name(env, "AWS_REGION") or _place_name(env, "AWS_DEFAULT_REGION")
        return preset.base_url.format(region=region or _DEFAULT_AWS_REGION)
    return preset.base_url


def _place_name(env: Mapping[str, str], variable: str) -> str:
    name = env.get(variable, "").strip()
    if not re.fullmatch(r"[a-z0-9-]*", name):
        raise InputError(f"{variable} may hold only lower-case letters, digits and hyphens")
    return name


def _checked_url(text: str, place: str) -> SplitResult:
    """The address in parts, or an InputError that does not repeat it, since it may hold a key."""
    malformed = InputError(f"{place} must be an http or https address, such as http://localhost:8000/v1")
    try:
        parts = urlsplit(text)
        usable = (
            parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
        )
    except ValueError:
        raise malformed from None
    written_out = (name for name, value in parse_qsl(parts.query) if not VARIABLE.fullmatch(value))
    if "@" in parts.netloc or any(map(CREDENTIAL_NAME.search, written_out)):
        raise InputError(
            f"{place} holds a credential, which would be stored with the run. Put it in an environment "
            "variable, then name that in api_key_env or write ${NAME} in its place"
        )
    # A variable cannot stand for the host, since a run is known by its address as it is stored.
    if not usable or not text.isprintable() or re.search(r"[ {}<>\\]", parts.netloc + VARIABLE.sub("", text)):
        raise malformed
    return parts
