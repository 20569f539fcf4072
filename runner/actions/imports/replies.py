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
from runner.providers.overflow import read_overflow
from runner.providers.wire.decoding import amount_in
from runner.providers.wire.finishes import recorded_finish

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
RESPONSE_NAMES = (
    *(*_SINGULAR, *(f"{name}s" for name in _SINGULAR[:-1]), "replies", "resps", "generatedresponses"),
    *("prediction", "predictions", "predict"),  # beside one of the others, these are what was extracted
)
# As `key` spells them. Where a row holds a list of replies, each may be a list of the same length.
DETAIL_NAMES = {
    "sample": ("sample", "sampleindex", "sampleidx", "epoch", "idxanswer"),
    "model": ("model", "modelname"),
    "reasoning": ("reasoning", "reasoningcontent", "fullgeneration"),
    "finish": (
        *("finishreason", "finishreasons", "finishreason.type", "incompletedetails.reason"),
        *("stopreason", "stopreasons", "donereason", "finish"),
    ),
    "error": ("error",),
    "input": ("inputtokens", "prompttokens", "numinputtokens", "usage.prompttokens", "usage.inputtokens"),
    "output": (
        *("outputtokens", "completiontokens", "numgeneratedtokens"),
        *("usage.completiontokens", "usage.outputtokens"),
    ),
    "total": ("totaltokens", "usage.totaltokens"),
    "reasoned": ("reasoningtokens", "numreasoningtokens"),
    "seconds": ("seconds", "generationtime"),
    "verdict": ("symboliccorrect", "iscorrect", "correct", "correctness", "exactmatch", "acc"),
    "extracted": ("predictedanswer", "extractedanswer", "parsedanswer", "pred", "filteredresps"),
}
_VERDICTS = {
    **dict.fromkeys(("true", "1", "1.0", "c", "yes", "correct"), True),
    **dict.fromkeys(("false", "0", "0.0", "i", "n", "no", "incorrect", "wrong"), False),
}
_UNSAID = ("", "none", "null", "nan")
_NO_ERROR = (*_UNSAID, "false", "0")
_SUMMED = ("input", "output", "total", "reasoned", "seconds")
_WRITTEN_LIST = re.compile(r"""\[\s*(?:["'{\d]|true|false|null|True|False|None).*\]\s*""", re.DOTALL)
_OF_ANOTHER_REPLY = re.compile(r"^doc\.|judge|grader")  # a dataset's own, or a judging model's
_THOUSANDS = re.compile(r"[\s,.'’](?=\d{3}\b)")
_MAX_NOTE_CHARS = 500


class Reply(Struct, frozen=True):
    completion: Completion | None  # None if the request failed
    error: str = ""
    number: int | None = None
    model: str | None = None
    seconds: float = 0.0  # 0 is unknown, as in the journal
    verdict: bool | None = None  # the other tool's
    extracted: str = ""  # the answer that it read
    has_finish: bool = False  # whether the log says how it ended


class ReplyColumns:
    """Which of a table's columns hold its replies and their details."""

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
        """Take in more columns. A later row may be the first to have one, as with `error`."""
        self._names |= {key(name): name for name in names if name not in self.response.spellings}
        self._columns = {
            detail: name
            for detail, usual in DETAIL_NAMES.items()
            if (name := next((self._names[each] for each in usual if each in self._names), None))
        }
        # However deep a finish reason lies, it must not be missed.
        finishes = (
            name
            for usual in DETAIL_NAMES["finish"]
            for spelt, name in self._names.items()
            if f".{spelt}".endswith(f".{usual}") and not _OF_ANOTHER_REPLY.search(spelt)
        )
        self._finishes = sorted(finishes, key=lambda name: name.count("."))

    @property
    def details(self) -> set[str]:
        return {*self._columns.values(), *self._finishes}

    def number(self, cells: dict[str, Any]) -> object:
        return cells.get(self._columns.get("sample", ""))

    def replies(self, cells: dict[str, Any]) -> list[Reply]:
        value = self.response.value(cells)
        texts = _as_list(value, str)
        if texts and len(texts) == 1 and isinstance(texts[0], list):  # one request's replies, as in `resps`
            texts = texts[0]
        if texts is None or _is_chat(texts):
            texts = [texts or value]
        texts = texts or [None]
        details = {detail: cells.get(name) for detail, name in self._columns.items()}
        details["finish"] = _finishes([cells.get(name) for name in self._finishes], len(texts))
        if len(texts) > 1:  # what is given once is of the whole row, and so of no one reply
            details = {d: v if d in ("model", "error") else _as_list(v, object) for d, v in details.items()}
        return [
            _reply(_text(text), {d: _item(d, value, index, len(texts)) for d, value in details.items()})
            for index, text in enumerate(texts)
        ]


def _finishes(values: list[Any], count: int) -> list[str]:
    """The word for how each of a row's replies ended, or "". Of a list by turn, the last one counts."""

    def word(value: object) -> str:
        if isinstance(value, list):
            return word(value[-1]) if value else ""
        text = str(value.get("type", value) if isinstance(value, dict) else value).strip()
        return "" if text.lower() in _UNSAID else text

    given = next((value for value in values if isinstance(value, list) or word(value)), None)
    words = [word(item) for item in _as_list(given, object) or [given]]
    if count == 1 or len(words) == count:
        return words[-count:]
    if all(recorded_finish(each) == "stop" for each in words):
        return [""] * count
    raise RowError(f"there are {count:,} replies, so the finish {shown(given)} does not say which were whole")


def _as_list(value: object, kind: type) -> list[Any] | None:
    """A list, also as JSON or pandas writes one into a cell of a CSV file."""
    if isinstance(value, str) and _WRITTEN_LIST.fullmatch(value):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                items = parse(value)
                if isinstance(items, list) and (_is_chat(items) or any(isinstance(i, kind) for i in items)):
                    return items
    return value if isinstance(value, list) else None


def _item(detail: str, value: Any, index: int, count: int) -> Any:
    if not isinstance(value, list):
        return value
    if len(value) == count:
        return value[index]
    is_by_turn = count == 1 and detail in _SUMMED and value
    amounts = [amount_in(str(turn)) for turn in value] if is_by_turn else [None]
    return None if None in amounts else round(sum(filter(None, amounts)), 2)


def _is_chat(items: list[Any]) -> bool:
    """Whether these are one conversation, and not several replies that are each a message."""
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

    read, wrote, total = count("input"), count("output"), count("total")
    if wrote is None and read and total and total >= read:
        wrote = total - read
    finish, reasoning = recorded_finish(written("finish")), written("reasoning")
    error = "" if written("error").lower() in _NO_ERROR else written("error")
    if error and _is_overflow(error):
        finish, error = "length", ""
    elif finish is None:
        error = error or f"the recorded reply ended with {shown(written('finish'))}"
    elif finish == "stop" and not (text or reasoning or wrote):
        error = error or "the log holds no reply"
    usage = Usage(read, wrote, count("reasoned"))
    completion = Completion(
        text or "", finish or "stop", reasoning, usage=usage if usage != Usage() else None
    )
    return Reply(
        None if error else completion.believed(),
        shortened(error, _MAX_NOTE_CHARS),
        count("sample"),
        written("model") or None,
        round(amount_in(written("seconds").replace(",", ".")) or 0.0, 3),
        _VERDICTS.get(written("verdict").lower()),
        shortened(written("extracted"), _MAX_NOTE_CHARS),
        has_finish=bool(written("finish")) or finish != "stop",
    )


def _is_overflow(error: str) -> bool:
    """Whether the attempt ran out of context, which is the model's doing, and not a cap that was refused."""
    overflow = read_overflow(error[-_MAX_NOTE_CHARS * 4 :])
    return recorded_finish(error) == "length" or bool(overflow and overflow.is_of_the_prompt)
