"""Finding keys in the environment, and keeping them out of everything that is stored or shown."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import structs

from runner.config.settings import Settings
from runner.core.errors import InputError, ProviderError
from runner.core.records import Completion
from runner.core.textfiles import printable, shortened
from runner.providers.presets import PRESETS, Preset

HIDDEN = "[hidden]"
CREDENTIAL_NAME = re.compile(
    r"auth(?!or\b)|(?<![a-z])(key|sig)$|api.?key|token$|secret|passw|credential|cookie|signature", re.I
)

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|AUTH|CREDENTIALS?)(_|\d*$)", re.I)
_HUB_NAME = re.compile(r"HF_|HUGGING|SSL_CERT_|(HTTPS?|ALL|NO)_PROXY$", re.I)
# Below this, a value that stands in a setting may as well be a name, such as a model's.
_SHORTEST_SURE_KEY = 16
_AFTER_THE_HOST = re.compile(r"(?<![:/])/(?!/).*|\?.*")
_KEY_LIKE = re.compile(rf"(?<![\w{{])[^/?&={{}}]{{{_SHORTEST_SURE_KEY},}}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CREDENTIAL_VALUE = re.compile(r"^(bearer|basic) \S|\bsk-[\w-]{8}", re.I)
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_MAX_MESSAGE = 600
_MAX_NAME = 120


class Credentials:
    """The address and headers for one endpoint, with a copy of the headers that is safe to show."""

    def __init__(
        self, preset: Preset, settings: Settings, env: Mapping[str, str], need_key: bool, *, signs_in: bool
    ) -> None:
        self._env = env
        self._need_key = need_key
        self.secrets: list[str] = []
        self.names: dict[str, None] = {}  # of the variables that are sent, or have to be
        self.unset_key: str | None = None  # the variable that would have given one
        self.headers: dict[str, str] = {}
        self.shown: dict[str, str] = {}
        self.base_url = self._expanded(settings.base_url or "", "base_url")
        for name, template in settings.headers.items():
            _check_header(name, template)
            self.headers[name.lower()] = self._expanded(template, "headers").strip()
            self.shown[name.lower()] = template
        own_headers = self.headers.keys() & {preset.key_header.lower(), "authorization"}
        if signs_in:
            self.shown["authorization"] = f"Bearer {HIDDEN}"
            self.names["your Google access token"] = None
        elif settings.api_key_env or not own_headers:
            self._add_key(preset, settings)

    def _expanded(self, template: str, setting: str) -> str:
        def value_of(reference: re.Match[str]) -> str:
            self.names[reference[1]] = None
            value = self._read(reference[1])
            if not value and self._need_key:
                raise InputError(
                    f"{setting} uses {reference[0]}, which is not set in the environment or in .env"
                )
            return value or reference[0]

        return VARIABLE.sub(value_of, template)

    def _add_key(self, preset: Preset, settings: Settings) -> None:
        chosen = settings.api_key_env
        if chosen and not _could_be_variable(chosen, self._env):
            raise InputError("api_key_env takes the name of an environment variable, not the key itself")
        names = (chosen,) if chosen else preset.key_envs
        used = next(filter(self._read, names), None)
        key = self._env[used].strip() if used else ""
        required = preset.key_required or chosen is not None
        if not key and required and self._need_key:
            raise InputError(
                f"{settings.model} needs a key: set {' or '.join(names)} in the environment or in .env"
            )
        header = preset.key_header.lower()
        scheme = "Bearer " if header == "authorization" else ""
        if key:
            self.headers.setdefault(header, scheme + key)
        else:
            self.unset_key = next(iter(names), None)
        if key or required:
            self.shown.setdefault(header, scheme + HIDDEN)
            self.names[used or names[0]] = None

    def _read(self, name: str) -> str:
        value = self._env.get(name, "").strip()
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"{name} holds a character that cannot go in an HTTP header; copy it again")
        if value:
            self.secrets.append(value)
        return value


def variables_in(*templates: str) -> list[str]:
    return [name for template in templates for name in VARIABLE.findall(template)]


def hub_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that a download from the Hugging Face hub needs."""
    return {name: value for name, value in env.items() if _HUB_NAME.match(name)}


def secrets_in(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that are named like keys, but for those that say where one is kept."""
    named_so = {name: value.strip() for name, value in env.items() if _SECRET_NAME.search(name)}
    return {
        name: value for name, value in named_so.items() if not value.startswith(("/", "http://", "https://"))
    }


def _keys_of(settings: Settings, env: Mapping[str, str]) -> dict[str, str]:
    """By variable, the keys that these settings use, and then any others that are long enough."""
    preset = PRESETS.get((settings.model or "").partition("/")[0], Preset())
    names = (settings.api_key_env or "", *preset.key_envs, *variables_in(*settings.headers.values()))
    others = {name: key for name, key in sorted(secrets_in(env).items()) if len(key) >= _SHORTEST_SURE_KEY}
    return {name: env[name].strip() for name in names if name in env} | others


def with_keys_named(settings: Settings, env: Mapping[str, str]) -> Settings:
    """The settings with ${NAME} for each key that a shell or .env wrote into the address or a header."""
    keys = _keys_of(settings, env) if settings.base_url or settings.headers else {}
    if not (names := {key: name for name, key in reversed(keys.items()) if _is_distinctive(key)}):
        return settings
    written = re.compile("|".join([VARIABLE.pattern, *map(re.escape, sorted(names, key=len, reverse=True))]))

    def hidden(text: str) -> str:
        return written.sub(lambda found: found[0] if found[1] else f"${{{names[found[0]]}}}", text)

    address = settings.base_url and _AFTER_THE_HOST.sub(lambda rest: hidden(rest[0]), settings.base_url)
    headers = {name: hidden(value) for name, value in settings.headers.items()}
    return structs.replace(settings, base_url=address, headers=headers)


def without_keys(address: str) -> str:
    """A stored address with anything like a key hidden, since that may have left the environment."""
    return _AFTER_THE_HOST.sub(lambda rest: _KEY_LIKE.sub(HIDDEN, rest[0]), address)


def refuse_written_keys(settings: Settings, env: Mapping[str, str]) -> None:
    """Raises InputError for a key that could not be put as ${NAME}, since settings are stored and shown."""
    sent = json.dumps([settings.base_url, settings.headers, settings.extra_body], default=str)
    for name, key in _keys_of(settings, env).items():
        if len(key) >= _SHORTEST_SURE_KEY and any(spelling in sent for spelling in _spellings(key)):
            raise InputError(
                f"base_url, headers or extra_body holds the value of {name}, which would be stored with the "
                f"run. Write ${{{name}}} in a header, or in the address's path or query"
            )


def _could_be_variable(name: str, env: Mapping[str, str]) -> bool:
    """False for what is more likely a pasted key, which an error message must not repeat."""
    return name in env or bool(re.fullmatch(r"[A-Z_][A-Z0-9_]*|[A-Za-z_]{1,30}", name))


def _check_header(name: str, template: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        raise InputError("headers has a name that HTTP does not allow; use letters, digits and hyphens")
    if name.lower() in _FRAMING_HEADERS:
        raise InputError(f"headers cannot set {name}, which is worked out for each request")
    if not (template.isascii() and template.isprintable()):
        raise InputError(f"headers: the value of {name} must be printable ASCII on one line")
    is_credential = CREDENTIAL_NAME.search(name) or _CREDENTIAL_VALUE.search(template)
    if template and is_credential and not VARIABLE.search(template):
        raise InputError(
            f"headers: {name} holds a credential, which would be stored with the run. "
            "Put it in an environment variable and write ${NAME} in its place"
        )


class Scrubber:
    """Hides secrets in whatever a server sends back."""

    def __init__(self, secrets: Iterable[str]) -> None:
        # A variable may hold "Bearer KEY" while the server echoes only the key.
        values = {
            part for secret in secrets for part in (secret, re.sub(r"(?i)^(bearer|basic) +", "", secret))
        }
        spellings = {spelling for value in values if _is_distinctive(value) for spelling in _spellings(value)}
        self._distinctive = sorted(spellings, key=len, reverse=True)
        words = [re.escape(value) for value in values if len(value) > 3 and not _is_distinctive(value)]
        self._words = re.compile(rf"(?<!\w)({'|'.join(words)})(?!\w)") if words else None

    def add(self, token: str) -> None:
        """Also hide a token that was issued during the run."""
        self._distinctive = sorted({*self._distinctive, *_spellings(token)}, key=len, reverse=True)

    def text(self, text: str) -> str:
        """A message with secrets hidden: even a short key, where it stands as a word."""
        text = self._reply_text(text)
        return self._words.sub(HIDDEN, text) if self._words else text

    def error(self, error: ProviderError) -> ProviderError:
        """A copy with a one-line message and no chain of causes."""
        return ProviderError(
            error.fault,
            self.brief(str(error)),
            retry_after=error.retry_after,
            maybe_billed=error.maybe_billed,
            limits=error.limits,
        )

    def completion(self, reply: Completion) -> Completion:
        if reply.detail:
            reply = msgspec.structs.replace(reply, detail=self.brief(reply.detail))
        if reply.upstream or reply.fingerprint:
            upstream, fingerprint = self._name(reply.upstream), self._name(reply.fingerprint)
            reply = msgspec.structs.replace(reply, upstream=upstream, fingerprint=fingerprint)
        if not self._distinctive:
            return reply
        encoded = msgspec.json.encode(reply)
        if not any(secret.encode() in encoded for secret in self._distinctive):
            return reply
        return msgspec.convert(self._within(msgspec.to_builtins(reply)), Completion)

    def _name(self, name: str | None) -> str | None:
        return (name and self.brief(name, _MAX_NAME)) or None

    def brief(self, message: str, most: int = _MAX_MESSAGE) -> str:
        """The message on one short line, with secrets hidden."""
        # Shortened only after scrubbing, or half a key could be left.
        words = self.text(message)[: most * 4].split()
        return shortened(printable(" ".join(words)), most)

    def _reply_text(self, text: str) -> str:
        for secret in self._distinctive:
            text = text.replace(secret, HIDDEN)
        return text

    def _within(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._reply_text(value)
        if isinstance(value, dict):
            return {self._within(key): self._within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._within(item) for item in value]
        return value


def _is_distinctive(secret: str) -> bool:
    """False for a placeholder such as "x", "EMPTY" or "12345678", which a reply may hold by chance."""
    if secret.isdigit():
        return len(secret) >= 20
    return len(secret) >= (10 if secret.isalpha() else 6)


def _spellings(secret: str) -> set[str]:
    escaped = json.dumps(secret)[1:-1]
    return {secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="")}
