"""List and download a repo on the Hugging Face hub, or use its cached copy when the hub is out of reach."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, IncompleteSnapshotError
from huggingface_hub.utils.tqdm import tqdm

from runner.core.errors import InputError

_PROGRESS_SECONDS = 10.0
_WORTH_MENTIONING_BYTES = 10e6


class HubRepo:
    def __init__(self, name: str, progress: Callable[[str], None]) -> None:
        self.name = name
        self._progress = progress
        self._online = False
        try:
            info = huggingface_hub.model_info(name, timeout=30)
        except HFValidationError:
            raise InputError(f"local/{name} is no file, folder or hub repo (OWNER/REPO).") from None
        except Exception as error:  # the hub's client lets its HTTP library's own errors through
            self.files = self._cached_files()
            if not self.files:
                raise self._refusal(error) from None
            progress(f"The hub did not list {name}, so its cached copy is used")
        else:
            self._online = True
            self.files = [file.rfilename for file in info.siblings or ()]

    def fetch(self, file: str) -> Path:
        try:
            path = huggingface_hub.hf_hub_download(
                self.name,
                file,
                local_files_only=not self._online,
                tqdm_class=_reporting_bar(file, self._progress),
            )
        except Exception as error:
            raise self._refusal(error) from None
        return Path(path)

    def _cached_files(self) -> list[str]:
        try:
            snapshot = Path(huggingface_hub.snapshot_download(self.name, local_files_only=True))
        except IncompleteSnapshotError as error:  # usually just one quantisation of many is wanted
            snapshot = Path(error.snapshot_path)
        except OSError:
            return []
        return [str(file.relative_to(snapshot)) for file in snapshot.rglob("*") if file.is_file()]

    def _refusal(self, error: Exception) -> InputError:
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if status in (401, 403, 404):
            return InputError(
                f"local/{self.name} is no file or folder, and the hub refused it (HTTP {status}). "
                "Check the name; a gated or private model needs HF_TOKEN."
            )
        cause = str(error).partition("\n")[0] or type(error).__name__
        return InputError(
            f"Could not download {self.name} from the hub: {cause}. Try again, or name a file or folder."
        )


def _reporting_bar(file: str, progress: Callable[[str], None]) -> type[tqdm]:
    """A tqdm class that calls `progress`, since the hub's client reports in no other way."""

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]
            self.due = time.monotonic()

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if (self.total or 0) > _WORTH_MENTIONING_BYTES and time.monotonic() >= self.due:
                self.due = time.monotonic() + _PROGRESS_SECONDS
                progress(f"Downloading {file}: {self.n / 1e6:,.0f} of {self.total / 1e6:,.0f} MB")

    return Bar
