"""lock.json: everything that was resolved before a run's first request."""

from pathlib import Path
from typing import TypeVar, cast

import msgspec
from msgspec import Struct

from runner.config.settings import Settings
from runner.errors import InputError
from runner.files import write_file
from runner.records import Prompt, Rules
from runner.textfiles import read_text

FORMAT = 1
LOCK = "lock.json"

T = TypeVar("T")


class DatasetLock(Struct, frozen=True):
    source: str
    sha256: str  # of the problems as read, after `limit`
    problems: int
    skipped_rows: int = 0
    revision: str | None = None


class Lock(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    run_id: str
    created: str  # ISO 8601 in UTC, so that text order is time order
    fingerprint: str
    settings: Settings
    defaulted: tuple[str, ...] = ()  # settings that were chosen for the user; a continued run keeps them
    rules_reason: str
    prompt: Prompt
    dataset: DatasetLock
    versions: dict[str, str]

    @property
    def rules(self) -> Rules:
        return cast(Rules, self.settings.rules)

    @property
    def is_replay(self) -> bool:
        return (self.settings.model or "").startswith("replay/")

    @property
    def name(self) -> str:
        model = self.settings.model or ""
        return self.settings.label or (f"replay/{Path(model).name}" if self.is_replay else model)


class _Versioned(Struct):
    format: int


def read_versioned(path: Path, shape: type[T]) -> T:
    text = read_text(path, "lock")
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
            raise InputError(
                f"{path} has format {found}, but this version reads {FORMAT}; upgrade aimo-runner"
            )
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or was not written by aimo: {error}") from None


def read_lock(path: Path) -> Lock:
    return read_versioned(path, Lock)


def write_json(path: Path, value: object) -> None:
    write_file(path, [msgspec.json.format(msgspec.json.encode(value)), b"\n"])
