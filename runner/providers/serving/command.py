"""What the `serve` setting stands for: its arguments, its address, and what of it may be shown or stored."""

import dataclasses
import hashlib
import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from runner.config.settings import Settings
from runner.config.validate import command_words
from runner.core.errors import InputError
from runner.providers.credentials import CREDENTIAL_NAME, Scrubber, secrets_in
from runner.providers.endpoint import Endpoint, resolve_endpoint, server_address

MODEL, PORT = "{model}", "{port}"
DEFAULT_ADDRESS = f"http://127.0.0.1:{PORT}/v1"
_ANY_PORT = 65535  # stands in while settings are checked

_PLACEHOLDER = re.compile(r"\{(model|port)\}")
_FLAG_AND_VALUE = re.compile(r"""(?<![\w-])(-[\w-]+(?=\s)|[\w-]+(?==))(?=[=\s]\s*['"]?([^\s'"]+))""")


class ServeCommand(NamedTuple):
    text: str  # as the user wrote it
    model: str

    @classmethod
    def of(cls, settings: Settings) -> "ServeCommand":
        return cls(str(settings.serve), str(settings.model).partition("/")[2].strip())

    def _filled(self, port: object) -> list[str]:
        """Its arguments, filled in one pass and after splitting, so that any name stays one argument."""
        values = {MODEL: self.model, PORT: str(port)}
        return [_PLACEHOLDER.sub(lambda found: values[found[0]], word) for word in command_words(self.text)]

    def argv(self, port: int) -> list[str]:
        return [os.path.expanduser(word) for word in self._filled(port)]

    @property
    def digest(self) -> str:
        """A hash that is equal for cells that need the same server, and all that a lock knows of it."""
        return hashlib.sha256(json.dumps(self._filled(PORT)).encode()).hexdigest()[:16]

    def shown(self, env: Mapping[str, str]) -> str:
        scrubber = Scrubber(keys_near(self.text, env))
        quoted = (shlex.quote(scrubber.text(word)) for word in self._filled(PORT))
        return " ".join(quoted).replace(f"'{PORT}'", PORT)


def keys_near(command: str, env: Mapping[str, str]) -> list[str]:
    """The keys that a command or its log may hold: the environment's, and those after flags like --key."""
    pairs = _FLAG_AND_VALUE.findall(" ".join(command_words(command)))
    return [*secrets_in(env).values(), *(value for name, value in pairs if CREDENTIAL_NAME.search(name))]


def _at_port(settings: Settings, port: int) -> Settings:
    address = settings.base_url or DEFAULT_ADDRESS
    return replace(settings, base_url=address.replace(f":{PORT}", f":{port}", 1))


def endpoint_on(settings: Settings, env: Mapping[str, str], port: int | None) -> Endpoint:
    """The endpoint once the port is known. With None, it is only to be checked and shown."""
    endpoint = resolve_endpoint(_at_port(settings, port or _ANY_PORT), env, need_key=not settings.dry_run)
    return endpoint if port else dataclasses.replace(endpoint, shown_url=settings.base_url or DEFAULT_ADDRESS)


def served_address(settings: Settings, env: Mapping[str, str]) -> str:
    """The address in full, with {port} left in it so that it is the same from run to run."""
    has_port = PORT in (settings.base_url or DEFAULT_ADDRESS)
    if has_port and PORT not in str(settings.serve):
        raise InputError(
            f"serve has no {PORT}, so the server cannot know where to listen. Add it, as in --port {PORT}, "
            "or give the server's own address as base_url"
        )
    if not has_port and PORT in str(settings.serve):
        raise InputError(
            f"serve has a {PORT} and base_url has none, so requests would not reach that server. "
            f"Leave base_url out, or write it like {DEFAULT_ADDRESS}"
        )
    address = server_address(_at_port(settings, _ANY_PORT), env)
    return address.replace(f":{_ANY_PORT}", f":{PORT}", 1) if has_port else address


def fixed_port(settings: Settings) -> int | None:
    """The port that base_url gives a server, or None if it is to get a free one."""
    address = settings.base_url or DEFAULT_ADDRESS
    return None if PORT in address else urlsplit(address).port or 80


def short_names(commands: Collection[str], env: Mapping[str, str]) -> dict[str, str]:
    """For labels, a name for each command: the words and parts of paths that not all of them have."""
    hidden = {text: Scrubber(keys_near(text, env)).text(" ".join(command_words(text))) for text in commands}
    parts = {text: re.findall(r"[^\s/]+", words) for text, words in hidden.items()}
    uses = Counter(part for own in parts.values() for part in set(own))
    names = {text: " ".join(p for p in own if uses[p] < len(parts)) or "plain" for text, own in parts.items()}
    if len(set(names.values())) == len(names):
        return names
    return {text: f"#{ServeCommand(text, MODEL).digest[:6]}" for text in names}
