"""lock.json: what was asked for, and everything that was resolved before a run's first request.

A lock may come from anyone, so it is data and never orders. `read_lock` is the one way in.
"""

import os
from datetime import datetime
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec import Struct, structs

from runner.config.roles import Role
from runner.config.settings import DEFAULTS, FailOn, Settings, Share, Until, named
from runner.core.errors import InputError
from runner.core.files import write_file
from runner.core.records import Prompt, Rules
from runner.runs.formats import FORMAT, read_stored, upgrade_lock
from runner.runs.identity import fingerprint
from runner.scoring.behaviour import Signature
from runner.scoring.extraction import GRADER_VERSION

LOCK = "lock.json"

Keyed = dict[str, tuple[int, int]]  # right answers and samples, by a key for each problem and its gold

# The settings that a lock may hold. None names an output, a webhook or a command. Those that could
# send a secret or loosen the sandbox are records, which `planning/retake` does not act on unasked.
LOCKED_SETTINGS = frozenset((
    *named(Role.SAMPLES | Role.SCORE | Role.READING),
    "benchmark", "limit", "examples", "label", "base_url", "api_key_env", "headers",
    "margin", "check_timeout", "unconfined", "scheduler",
    "concurrency", "rpm", "tpm", "max_cost", "input_price", "output_price", "cached_price",
    "max_attempts", "timeout", "idle_timeout", "stream", "batch",
))  # fmt: skip


def lockable(settings: Settings) -> Settings:
    """The settings without those that no lock keeps."""
    return Settings(**{name: getattr(settings, name) for name in LOCKED_SETTINGS})


def check_name(name: str, what: str) -> None:
    """Raise ValueError if a name in a stored file could lead out of its folder."""
    if not 0 < len(os.fsencode(name)) <= 255 or name in (".", "..") or "/" in name or "\0" in name:
        raise ValueError(f"{what} must be a plain name inside its own folder, not {name!r:.80}")


class DatasetLock(Struct, frozen=True):
    source: str
    sha256: str  # of the problems as read, after `limit`
    problems: int
    skipped_rows: int = 0
    revision: str | None = None


class Reference(Struct, frozen=True, omit_defaults=True):
    """What a run is held to."""

    words: str  # what it is, such as "14 pooled nights"
    counts: Keyed
    figure: Share | None = None  # an `avg`, in place of counts
    changed: tuple[str, ...] = ()  # what shaped their samples otherwise, in words
    edited: tuple[str, ...] = ()  # the same by name, less a new address or build
    by_vote: bool = False  # whether the counts are of selected answers, since samples were skipped
    unlike: bool = False  # whether they are of samples, and the run's of votes: that can show only a fall
    marks: dict[str, int] = {}  # checksums of some of its last replies, which a cache would repeat
    signature: Signature | None = None
    wobble: Share | None = None
    # The rest is for a reference that is one run's folder.
    folder: str | None = None  # the name of its night's folder
    votes: Keyed | None = None  # its counts by selected answer
    complete: bool = True  # if not, its missing samples count as wrong

    def __post_init__(self) -> None:
        if self.folder is not None:
            check_name(self.folder, "a baseline's folder")


FAILING = ("fail_on", "fail_on_change", "confirm")  # the settings that say which verdicts exit non-zero


class Gating(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that a run's stopping point and its verdict depend on besides its journal and its margin."""

    baseline: str | None
    until: Until | None
    most_samples: int  # under `until`, the settings have the samples of the batches begun so far
    cells: int = 1  # gated together
    fail_on: FailOn = DEFAULTS.fail_on
    fail_on_change: bool = DEFAULTS.fail_on_change
    confirm: int = DEFAULTS.confirm
    both_ways: bool = False  # whether it also samples on while a rise is undecided
    reference: Reference | None = None
    deep: bool = False  # whether it takes enough samples to serve as a reference itself
    # These two are its history's, and let a lost one be rebuilt.
    floor: Reference | None = None  # where that is not the reference
    acceptances: int = 0


class Lock(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    run_id: str
    created: str  # ISO 8601 in UTC, so that text order is time order
    fingerprint: str
    asked: dict[str, Any] = {}  # the settings that the user gave; the rest were chosen for them
    settings: Settings
    first_model: str | None = None  # the name in the fingerprint, if the model's file has since moved
    serve_digest: str | None = None  # of the command that started its server, which itself is never kept
    served_files: dict[str, str] = {}  # digests of the weights and the program that were served
    served_steps: tuple[str, ...] = ()  # the checkpoints that the command names, such as "step-500"
    rules_reason: str
    prompt: Prompt
    dataset: DatasetLock
    versions: dict[str, str]
    gating: Gating | None = None
    inputs: tuple[str, ...] = ()  # a `place_key` for each file that the run read

    def __post_init__(self) -> None:
        if datetime.fromisoformat(self.created).tzinfo is None:
            raise ValueError("created has no time zone")

    @property
    def most_samples(self) -> int:
        return self.gating.most_samples if self.gating else self.settings.samples

    @property
    def rules(self) -> Rules:
        return cast(Rules, self.settings.rules)

    @property
    def grader(self) -> int:
        """The version of the grader that worked out its results.json."""
        version = self.versions.get("grader", "")[:9]
        return int(version) if version.isdecimal() else 0

    @property
    def has_todays_grader(self) -> bool:
        return self.grader == GRADER_VERSION

    @property
    def is_import(self) -> bool:
        return (self.settings.model or "").startswith("imported/")

    @property
    def is_replay(self) -> bool:
        return (self.settings.model or "").startswith("replay/")

    @property
    def name(self) -> str:
        model = self.settings.model or ""
        return self.settings.label or (f"replay/{Path(model).name}" if self.is_replay else model)

    @property
    def is_edited(self) -> bool:
        first = structs.replace(self.settings, model=self.first_model or self.settings.model)
        return fingerprint(first, self.prompt) != self.fingerprint


def read_lock(path: Path) -> Lock:
    lock = read_stored(path, Lock, upgrade_lock)
    if strays := (lock.settings.given().keys() | lock.asked.keys()) - LOCKED_SETTINGS:
        raise InputError(f"{path} was edited: it holds {', '.join(sorted(strays)):.200}, which no lock may")
    settings, baseline = lock.settings, lock.gating and lock.gating.baseline
    paths = (settings.model, settings.dataset, settings.examples, lock.dataset.source, baseline)
    if any("\0" in name for name in paths if name):
        raise InputError(f"{path} is damaged, or was not written by aimo: a name holds a NUL character")
    return lock


def write_json(path: Path, value: object) -> None:
    write_file(path, [msgspec.json.format(msgspec.json.encode(value)), b"\n"])
