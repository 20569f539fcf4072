"""Which of a lock's settings would send a secret where this command does not."""

import json
import re
import shlex
from collections.abc import Collection, Mapping

from runner.config.settings import Settings
from runner.config.validate import flag_of
from runner.providers.credentials import variables_in
from runner.providers.endpoint import Endpoint, usual_addresses
from runner.providers.presets import PRESETS

# A gateway or a CDN may pass a request on, key and all, to a host that a header or the body names.
_ROUTING_HEADER = re.compile(r"host|forward|proxy|target|upstream|provider|config|url|base", re.I)


def lacking_consent(
    settings: Settings, endpoint: Endpoint, flags: Collection[str], env: Mapping[str, str]
) -> str | None:
    """What would be sent, and the flags that allow it. None if no secret goes on the lock's word alone."""
    own_keys = PRESETS[endpoint.prefix].key_envs
    # A cluster's workers may have a key that this machine lacks.
    secrets = endpoint.secret_names or (own_keys if settings.scheduler else ())
    if not secrets:
        return None
    doubtful = {
        "base_url": settings.base_url not in usual_addresses(settings, env),
        "api_key_env": settings.api_key_env not in (None, *own_keys),
        "headers": any(
            variables_in(value) or "://" in value or _ROUTING_HEADER.search(name)
            for name, value in settings.headers.items()
        ),
        "extra_body": "://" in json.dumps(settings.extra_body),
    }
    if not (names := [name for name, is_doubtful in doubtful.items() if is_doubtful and name not in flags]):
        return None
    return (
        f"would send {' and '.join(secrets)} to {settings.base_url}, which is not for a stored run to say. "
        f"To allow it, add:\n  {' '.join(_as_flag(name, getattr(settings, name)) for name in names)}"
    )


def _as_flag(name: str, value: object) -> str:
    return f"{flag_of(name)} {shlex.quote(value if isinstance(value, str) else json.dumps(value))}"
