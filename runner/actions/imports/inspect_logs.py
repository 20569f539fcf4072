"""Inspect's logs, as .eval archives or as JSON."""

import json
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from runner.actions.imports.json_stream import MAX_VALUE_CHARS, json_members
from runner.actions.imports.log import Log, SampleName, stand_in_ids
from runner.actions.imports.model_output import Message, Output, Tokens, output_cells, text_of, token_cells
from runner.core.errors import InputError
from runner.core.textfiles import Place, shortened, too_large
from runner.datasets.rows import BadRow, InputRow

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

Members = Iterator[tuple[str, Any]]  # the log's top-level fields, with "samples" once for each sample

_JSON_START = re.compile(rb'\W*\{\s*(?:"(?:version|status)"\s*:\s*[\w"]+\s*,\s*)*"eval"\s*:\s*\{')
_SAMPLING = ("temperature", "top_p", "max_tokens", "seed")
_SAMPLE_MEMBER = re.compile(r"samples/(.*)_epoch_\d+(?:/sample)?\.json")
_DAMAGE = (
    ValueError,
    KeyError,
    TypeError,
    EOFError,
    RuntimeError,
    OverflowError,
    zipfile.BadZipFile,
    ZstdError,
    zlib.error,
)


class _Score(Struct):
    value: Any = None
    answer: str | None = None


class _Error(Struct):
    message: str = ""


class _Sample(Struct):
    id: int | str
    input: str | list[Message]
    target: str | list[str] = ""
    epoch: int = 1
    output: Output = msgspec.field(default_factory=Output)
    scores: dict[str, _Score] | None = None
    model_usage: dict[str, Tokens] = {}
    metadata: dict[str, Any] | None = None
    attachments: dict[str, str] = {}
    error: _Error | None = None
    limit: dict[str, Any] | None = None


class _Dataset(Struct):
    name: str | None = None
    samples: int | None = None  # before any limit
    sample_ids: list[int | str] | None = None


class _Config(Struct):
    epochs: int | None = None
    limit: int | tuple[int, int] | None = None
    sample_id: Any = None


class _Eval(Struct):
    model: str
    task: str = ""
    task_id: str = ""  # a retry keeps it
    created: datetime | None = None
    dataset: _Dataset = msgspec.field(default_factory=_Dataset)
    config: _Config = msgspec.field(default_factory=_Config)
    model_generate_config: dict[str, Any] = {}


def read_inspect(path: Path, head: bytes, name: str) -> Log | None:
    """The log, or None if the file is not one of Inspect's."""
    if not (members := _members(path, head, name)):
        return None
    log = Log(name, "Inspect")
    log.rows = _rows(members, log)
    return log


def inspect_task(path: Path, head: bytes, name: str) -> tuple[str, tuple[float, bool]] | None:
    """The id that a log shares with its retries, and its rank among them. None if it has no such id."""
    status = None
    with _damage_named(name, []):
        for field, value in _members(path, head, name) or ():
            if field == "status":
                status = value
            elif field == "eval":
                spec = msgspec.convert(value, _Eval)
                began = spec.created.timestamp() if spec.created else 0.0
                return (spec.task_id, (began, status == "success")) if spec.task_id else None
    return None


def _members(path: Path, head: bytes, name: str) -> Members | None:
    if _JSON_START.match(head):
        return json_members(path, "samples")
    if head.startswith(b"PK") and (
        path.suffix == ".eval" or re.search(rb"_journal/|samples/|header\.json", head[:200])
    ):
        return _archive_members(path, name)
    return None


def _archive_members(path: Path, name: str) -> Members:
    with zipfile.ZipFile(path) as archive:

        def read(member: str) -> Any:
            if archive.getinfo(member).file_size > MAX_VALUE_CHARS:
                raise too_large(f"{member} in {name}", MAX_VALUE_CHARS)
            return json.loads(archive.read(member))

        names = dict.fromkeys(archive.namelist())  # a sample that was taken again is stored again
        header = read("header.json" if "header.json" in names else "_journal/start.json")
        yield from ({"status": "started"} | header).items()
        # Samples are stored as they finish. In the dataset's order, two logs of one set hash alike.
        planned = msgspec.convert(header["eval"], _Eval).dataset.sample_ids or ()
        order = {str(sample_id): position for position, sample_id in enumerate(planned)}
        members = filter(None, map(_SAMPLE_MEMBER.fullmatch, names))
        for member in sorted(members, key=lambda member: order.get(member[1], len(order))):
            yield "samples", read(member[0])


@contextmanager
def _damage_named(name: str, read: Sequence[SampleName]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, OSError) as error:
        where = f" after {len(read):,} samples" if read else ""
        cause = shortened(str(error), 200)
        raise InputError(
            f"{name} is a damaged or cut-off Inspect log{where} ({cause}); copy it again"
        ) from None


def _rows(members: Members, log: Log) -> Iterator[InputRow | BadRow]:
    spec = _Eval("")
    logged: list[SampleName] = []
    with _damage_named(log.name, logged):
        for field, value in members:
            if field == "samples":
                sample = msgspec.convert(value, _Sample)
                logged.append((str(sample.id), sample.epoch))
                yield InputRow(Place(log.name, "sample", len(logged)), _cells(sample, spec.model))
            elif field == "eval":
                spec = msgspec.convert(value, _Eval)
                log.model, log.task = spec.model, f"{spec.task} {spec.dataset.name or ''}".strip()
                log.sampling = {name: spec.model_generate_config.get(name) for name in _SAMPLING}
            elif field == "status" and value != "success":
                status = shortened(repr(value), 20)
                log.unfinished = f"its status is {status}; finish it with `inspect eval-retry`"
        is_counted = spec.dataset.sample_ids or (spec.dataset.samples and not spec.config.sample_id)
        if log.unfinished and not is_counted:
            raise log.unbounded()
        ids, epochs = dict.fromkeys(_planned_ids(spec, logged)), range(1, (spec.config.epochs or 1) + 1)
        log.expect(((str(name), epoch) for name in ids for epoch in epochs), set(logged))


def _planned_ids(spec: _Eval, logged: Sequence[SampleName]) -> Sequence[object]:
    """The ids of the problems that it was given. Older logs only count them."""
    if spec.dataset.sample_ids:
        return spec.dataset.sample_ids
    limit, known = spec.config.limit, dict.fromkeys(name for name, _ in logged)
    chosen = slice(*limit) if isinstance(limit, tuple) else slice(limit)
    count = 0 if spec.config.sample_id else len(range(spec.dataset.samples or 0)[chosen])
    return [*known, *stand_in_ids(count - len(known))]


def _cells(sample: _Sample, model: str) -> dict[str, Any]:
    output, attachments = sample.output, sample.attachments
    asked = (
        [sample.input]
        if isinstance(sample.input, str)
        else [m.content for m in sample.input if m.role == "user"]
    )
    score = next(iter((sample.scores or {}).values()), _Score())
    cells: dict[str, Any] = {
        "id": sample.id,
        "problem": text_of(asked[-1], attachments) if asked else None,
        "target": sample.target,
        "metadata": sample.metadata,
        "sample": sample.epoch,
        "correct": score.value,
        "predicted_answer": score.answer,
        **output_cells(output, attachments),
    }
    if sample.error:
        cells["error"] = _cause(sample.error.message)
    if (scored := text_of(output.completion, attachments)) and scored != cells["response"]:
        cells["response"] = scored
    elif sample.limit and cells.get("finish_reason") in (None, "tool_calls"):
        cells["finish_reason"] = "length"  # a limit on tokens, messages or time ended the attempt
    if usage := sample.model_usage.get(model) or output.usage:
        cells |= token_cells(usage)
        cells["input_tokens"] += (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
    return cells


def _cause(message: str) -> str:
    """The host's error, without the request that Inspect puts before it."""
    return message.rpartition("\\n\\n")[2].replace("\\'", "'").removesuffix("')") or "an error"
