"""`replay/FILE`: recorded replies in place of a model."""

from pathlib import Path
from typing import Annotated

import msgspec

from runner.core.errors import InputError, ProviderError
from runner.core.lenient_json import json_objects
from runner.core.records import Completion, Request, Usage
from runner.providers.base import Meter
from runner.providers.wire.finishes import recorded_finish


class _RecordedReply(msgspec.Struct):
    problem_id: str | int
    response: str | None
    sample: int | None = None
    reasoning: str | None = None
    finish_reason: str | None = None
    total_tokens: Annotated[int, msgspec.Meta(ge=0, lt=10**15)] | None = None


class ReplayProvider:
    def __init__(self, path: Path) -> None:
        self._rows: dict[tuple[str, int], _RecordedReply] = {}
        for place, fields in json_objects(path, "replay file"):
            try:
                row = msgspec.convert(
                    {k.strip().lower(): v for k, v in fields.items()}, _RecordedReply, strict=False
                )
            except (msgspec.ValidationError, UnicodeError) as error:
                raise InputError(f"{place}: {error}") from None
            name = (str(row.problem_id), row.sample or 0)
            if name in self._rows:
                raise InputError(f"{place}: a second reply for problem {name[0]!r}, sample {name[1]}")
            self._rows[name] = row

    @property
    def samples(self) -> int:
        return 1 + max((sample for _, sample in self._rows), default=0)

    async def complete(self, request: Request, meter: Meter | None = None) -> tuple[Completion, None]:
        row = self._rows.get((request.problem_id, request.sample))
        if row is None:
            raise ProviderError("rejected", "the replay file has no reply for this sample")
        if (finish := recorded_finish(row.finish_reason)) is None:
            raise ProviderError("rejected", f"the recorded reply ended with {row.finish_reason!r}")
        # The file does not split its total; nearly all of it is output.
        usage = None if row.total_tokens is None else Usage(output=row.total_tokens)
        return Completion(row.response or "", finish, row.reasoning or "", usage=usage), None
