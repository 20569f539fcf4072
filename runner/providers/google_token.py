"""Vertex AI's access tokens, which expire within the hour. google-auth is imported only if one is needed."""

import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread

from runner.config.settings import Settings
from runner.core.errors import InputError, ProviderError, missing_extra
from runner.providers.credentials import Scrubber

_FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_REFRESH_SECONDS = 30


def needs_sign_in(base_url: str, settings: Settings, env: Mapping[str, str]) -> bool:
    """Whether a token is needed. A project's address needs one even beside GOOGLE_API_KEY."""
    own_headers = {name.lower() for name in settings.headers} & {"authorization", "x-goog-api-key"}
    if own_headers or settings.api_key_env or env.get("VERTEX_API_KEY"):
        return False
    return "/projects/" in base_url or (bool(env.get(_FILE_VARIABLE)) and not env.get("GOOGLE_API_KEY"))


class GoogleToken:
    def __init__(self, env: Mapping[str, str], scrubber: Scrubber) -> None:
        self._credentials = _load(_credentials_file(env))
        self._proxies = {"https": env.get("https_proxy") or env.get("HTTPS_PROXY") or ""}
        self._scrubber = scrubber
        self._renewing = anyio.Lock()

    async def headers(self) -> dict[str, str]:
        async with self._renewing:
            if not self._credentials.valid:
                await anyio.to_thread.run_sync(self._renew, abandon_on_cancel=True)
                self._scrubber.add(self._credentials.token)
            headers = {"authorization": f"Bearer {self._credentials.token}"}
        if project := self._credentials.quota_project_id:
            headers["x-goog-user-project"] = project
        return headers

    def refused(self, authorization: str) -> None:
        """Forget this header's token, which the server no longer takes whatever its stated expiry."""
        if authorization == f"Bearer {self._credentials.token}":
            self._credentials.token = None

    def _renew(self) -> None:
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        proxies = self._proxies if self._proxies["https"] else None
        try:
            self._credentials.refresh(partial(Request(), timeout=_REFRESH_SECONDS, proxies=proxies))
        except TransportError:
            raise ProviderError("unreachable", "cannot reach Google's token service") from None
        except GoogleAuthError as error:
            message = f"Google gave no access token: {error.args[0] if error.args else 'no reason'}"
            raise ProviderError("transient" if error.retryable else "fatal", message) from None


def _credentials_file(env: Mapping[str, str]) -> Path:
    if named := env.get(_FILE_VARIABLE):
        return Path(named).expanduser()
    folder = env.get("CLOUDSDK_CONFIG") or (env.get("HOME") and f"{env['HOME']}/.config/gcloud")
    if folder and (path := Path(folder, "application_default_credentials.json")).is_file():
        return path
    raise InputError(
        f"vertex/ needs credentials: set {_FILE_VARIABLE} to a credentials file, "
        "run `gcloud auth application-default login`, or set VERTEX_API_KEY"
    )


def _load(path: Path) -> Any:
    try:
        import google.auth
        import google.auth.transport.requests
    except ImportError:
        raise missing_extra("signing in to Vertex", "vertex", "google-auth") from None
    try:
        with warnings.catch_warnings():
            # Its warning is about files from strangers, and this is the user's own.
            warnings.simplefilter("ignore", DeprecationWarning)
            return google.auth.load_credentials_from_file(str(path), scopes=[_SCOPE])[0]  # type: ignore[no-untyped-call]
    except (google.auth.exceptions.GoogleAuthError, OSError, AttributeError) as error:
        raise InputError(f"{path} cannot be used as Google credentials: {error.args[0]}") from None
