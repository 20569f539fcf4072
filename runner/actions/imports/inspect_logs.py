"""Inspect's logs, as .eval archives or as JSON."""

import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from runner.actions.imports.json_stream import MAX_VALUE_CHARS, JsonStream
from runner.actions.imports.log import Log
from runner.core.errors import InputError
from runner.core.textfiles import Place, opened, shortened, too_large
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
_DAMAGE = (ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, ZstdError, zlib.error)
_ATTACHMENT = "attachment://"


class _Part(Struct):
    text: str = ""
    reasoning: str = ""
    redacted: bool = False


class _Message(Struct):
    content: str | list[_Part] = ""
    role: str = "user"


class _Choice(Struct):
    message: _Message
    stop_reason: str | None = None


class _Usage(Struct):
    input_tokens: int = 0  # without the cached ones
    output_tokens: int = 0
    input_tokens_cache_read: int | None = None
    input_tokens_cache_write: int | None = None
    reasoning_tokens: int | None = None


class _Output(Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    time: float | None = None


class _Score(Struct):
    value: Any = None
    answer: str | None = None


class _Error(Struct):
    message: str = ""


class _Sample(Struct):
    id: int | str
    input: str | list[_Message]
    target: str | list[str] = ""
    epoch: int = 1
    output: _Output = msgspec.field(default_factory=_Output)
    scores: dict[str, _Score] | None = None
    model_usage: dict[str, _Usage] = {}
    metadata: dict[str, Any] | None = None
    attachments: dict[str, str] = {}
    error: _Error | None = None
    limit: dict[str, Any] | None = None


class _Dataset(Struct):
    sample_ids: list[int | str] | None = None


class _Eval(Struct):
    model: str
    dataset: _Dataset = msgspec.field(default_factory=_Dataset)
    model_generate_config: dict[str, Any] = {}


def read_inspect(path: Path, head: bytes, name: str) -> Log | None:
    """None if the file is not one of Inspect's."""
    if _JSON_START.match(head):
        members = _json_members(path)
    elif head.startswith(b"PK") and (
        path.suffix == ".eval" or re.search(rb"_journal/|samples/|header\.json", head)
    ):
        members = _archive_members(path, name)
    else:
        return None
    log = Log(name, "Inspect")
    log.rows = _rows(members, log)
    return log


def _json_members(path: Path) -> Members:
    with opened(path, "log", sys.maxsize) as stream:
        yield from JsonStream(io.TextIOWrapper(stream, "utf-8-sig")).members("samples")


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


def _rows(members: Members, log: Log) -> Iterator[InputRow | BadRow]:
    planned: set[str] = set()
    count = 0
    try:
        for field, value in members:
            if field == "samples":
                count += 1
                sample = msgspec.convert(value, _Sample)
                planned.discard(str(sample.id))
                yield InputRow(Place(log.name, "sample", count), _cells(sample, log.model))
            elif field == "eval":
                spec = msgspec.convert(value, _Eval)
                log.model, planned = spec.model, set(map(str, spec.dataset.sample_ids or ()))
                log.sampling = {name: spec.model_generate_config.get(name) for name in _SAMPLING}
            elif field == "status" and value != "success":
                status = shortened(repr(value), 20)
                log.warnings.append(f"{log.name}: Inspect did not finish it; its status is {status}")
    except InputError:
        raise
    except (*_DAMAGE, OSError) as error:
        where = f" after {count:,} samples" if count else ""
        cause = shortened(str(error), 200)
        raise InputError(
            f"{log.name} is a damaged or cut-off Inspect log{where} ({cause}); copy it again"
        ) from None
    log.absent = len(planned)


def _cells(sample: _Sample, model: str | None) -> dict[str, Any]:
    def text(content: str | list[_Part], field: str = "text") -> str:
        parts = [_Part(content)] if isinstance(content, str) else content
        pieces: list[str] = [getattr(part, field) for part in parts if not part.redacted]
        attached = (
            sample.attachments[p[len(_ATTACHMENT) :]] if p.startswith(_ATTACHMENT) else p for p in pieces
        )
        return "\n".join(filter(None, attached))

    asked = (
        [sample.input]
        if isinstance(sample.input, str)
        else [m.content for m in sample.input if m.role == "user"]
    )
    score = next(iter((sample.scores or {}).values()), _Score())
    cells: dict[str, Any] = {
        "id": sample.id,
        "problem": text(asked[-1]) if asked else None,
        "target": sample.target,
        "metadata": sample.metadata,
        "sample": sample.epoch,
        "response": None,
        "error": sample.error and _cause(sample.error.message),
        "correct": score.value,
        "predicted_answer": score.answer,
        "seconds": sample.output.time,
    }
    for choice in sample.output.choices[:1]:
        cells["response"] = text(choice.message.content)
        cells["reasoning"] = text(choice.message.content, "reasoning")
        cells["finish_reason"] = choice.stop_reason
    if sample.limit and cells.get("finish_reason") in (None, "tool_calls"):
        cells["finish_reason"] = "length"  # a limit on tokens, messages or time ended the attempt
    if usage := sample.model_usage.get(model or "") or sample.output.usage:
        cached = (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
        cells["input_tokens"] = usage.input_tokens + cached
        cells["output_tokens"], cells["reasoning_tokens"] = usage.output_tokens, usage.reasoning_tokens
    return cells


def _cause(message: str) -> str:
    """Inspect puts the whole request before the host's error."""
    return message.rpartition("\\n\\n")[2].replace("\\'", "'").removesuffix("')") or "an error"
