"""The replies in a row of a table, and what the table says of each."""

import ast
import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from msgspec import Struct

from runner.core.errors import InputError
from runner.core.records import Completion, Usage
from runner.core.textfiles import shortened
from runner.datasets.columns import InputColumn, column_named, columns_called, key
from runner.datasets.rows import RowError, is_blank, listed, shown
from runner.providers.replay import recorded_finish
from runner.providers.wire.decoding import amount_in

_SINGULAR = (
    "response",
    "modelresponse",
    "generation",
    "completion",
    "output",
    "modeloutput",
    "generatedtext",
    "reply",
)
RESPONSE_NAMES = (*_SINGULAR, *(f"{name}s" for name in _SINGULAR[:-1]), "replies")
# As `key` spells them. Where a row holds a list of replies, each may be a list of the same length.
DETAIL_NAMES = {
    "sample": ("sample", "sampleindex", "sampleidx", "epoch", "idxanswer"),
    "model": ("model", "modelname"),
    "reasoning": ("reasoning", "reasoningcontent", "fullgeneration"),
    "finish": ("finishreason", "finishreasons", "stopreason", "finish"),
    "error": ("error",),
    "input": ("inputtokens", "prompttokens", "numinputtokens", "usage.prompttokens", "usage.inputtokens"),
    "output": (
        *("outputtokens", "completiontokens", "numgeneratedtokens"),
        *("usage.completiontokens", "usage.outputtokens", "totaltokens"),
    ),
    "reasoned": ("reasoningtokens", "numreasoningtokens"),
    "seconds": ("seconds", "generationtime"),
    "verdict": ("symboliccorrect", "iscorrect", "correct", "correctness", "exactmatch"),
    "extracted": ("predictedanswer", "extractedanswer", "parsedanswer", "pred"),
}
_VERDICTS = {
    **dict.fromkeys(("true", "1", "1.0", "c", "yes", "correct"), True),
    **dict.fromkeys(("false", "0", "0.0", "i", "n", "no", "incorrect", "wrong"), False),
}
_NO_ERROR = ("", "false", "0", "none", "null", "nan")
_WRITTEN_LIST = re.compile(r"""\[\s*(?:["'{\d]|true|false|null|True|False|None).*\]\s*""", re.DOTALL)
_THOUSANDS = re.compile(r"[\s,.'’](?=\d{3}\b)")
_MAX_NOTE_CHARS = 500


class Reply(Struct, frozen=True):
    completion: Completion | None  # None if the request failed
    error: str = ""
    number: int | None = None
    model: str | None = None
    seconds: float = 0.0
    verdict: bool | None = None  # the other tool's
    extracted: str = ""  # the answer that it read


class ReplyColumns:
    def __init__(self, names: list[str], response: str | None, log: str) -> None:
        usual = columns_called(RESPONSE_NAMES, names)
        found = column_named(response, names) if response else usual[0] if usual else None
        if found is None:
            lacking = f"column {shown(response)}" if response else "column of replies"
            raise InputError(f"{log} has no {lacking} among {listed(names)}; name it with --response-column")
        self.response: InputColumn = found
        self._names: dict[str, str] = {}
        self.learn(names)

    def learn(self, names: list[str]) -> None:
        """A later row may be the first to have a column, as with `error`."""
        self._names |= {key(name): name for name in names if name not in self.response.spellings}
        self._columns = {
            detail: name
            for detail, usual in DETAIL_NAMES.items()
            if (name := next((self._names[each] for each in usual if each in self._names), None))
        }

    def replies(self, cells: dict[str, Any]) -> list[Reply]:
        value = self.response.value(cells)
        texts = _as_list(value, str)
        if texts is None or _is_chat(texts):
            texts = [texts or value]
        details = {detail: cells.get(name) for detail, name in self._columns.items()}
        if len(texts) > 1:  # what is given once is of the whole row, and so of no one reply
            details = {d: v if d in ("model", "error") else _as_list(v, object) for d, v in details.items()}
        return [
            _reply(_text(text), {d: _item(value, index, len(texts)) for d, value in details.items()})
            for index, text in enumerate(texts or [None])
        ]


def _as_list(value: object, kind: type) -> list[Any] | None:
    """A list, also as JSON or pandas writes one into a cell of a CSV file."""
    if isinstance(value, str) and _WRITTEN_LIST.fullmatch(value):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                items = parse(value)
                if isinstance(items, list) and (_is_chat(items) or any(isinstance(i, kind) for i in items)):
                    return items
    return value if isinstance(value, list) else None


def _item(value: Any, index: int, count: int) -> Any:
    if not isinstance(value, list):
        return value
    return value[index] if len(value) == count else None


def _is_chat(items: list[Any]) -> bool:
    """One conversation, as against several replies that are each a message."""
    return any(isinstance(item, dict) and item.get("role") not in (None, "assistant") for item in items)


def _text(value: object) -> str | None:
    if isinstance(value, list):
        said = [
            item
            for item in value
            if not isinstance(item, dict) or item.get("role", "assistant") == "assistant"
        ]
        return _text(said[-1]) if said else None
    if isinstance(value, dict) and (field := next((f for f in ("content", "text") if f in value), None)):
        return _text(value[field])
    if isinstance(value, str):
        return value
    if is_blank(value):
        return None
    if isinstance(value, int | float | Decimal):  # a spreadsheet makes a number of the reply "42"
        return str(value)
    raise RowError(f"the reply {shown(value)} is not text")


def _reply(text: str | None, details: dict[str, Any]) -> Reply:
    def written(detail: str) -> str:
        return "" if is_blank(value := details.get(detail)) else str(value).strip()

    def count(detail: str) -> int | None:
        number = amount_in(_THOUSANDS.sub("", written(detail)))
        return None if number is None else int(number)

    finish = recorded_finish(written("finish"))
    error = "" if written("error").lower() in _NO_ERROR else written("error")
    if finish is None:
        error = error or f"the recorded reply ended with {shown(written('finish'))}"
    elif text is None and not written("finish") and not written("reasoning"):
        error = error or "the log holds no reply"
    usage = Usage(count("input"), count("output"), count("reasoned"))
    completion = Completion(
        text or "", finish or "stop", written("reasoning"), usage=usage if usage != Usage() else None
    )
    return Reply(
        None if error else completion,
        shortened(error, _MAX_NOTE_CHARS),
        count("sample"),
        written("model") or None,
        amount_in(written("seconds").replace(",", ".")) or 0.0,
        _VERDICTS.get(written("verdict").lower()),
        shortened(written("extracted"), _MAX_NOTE_CHARS),
    )
