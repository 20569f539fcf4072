"""The *_allresults.json of simple-evals, and of the evals that come with gpt-oss."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner.actions.imports.json_stream import json_members
from runner.actions.imports.log import Log
from runner.core.errors import InputError
from runner.core.textfiles import Place, shortened
from runner.datasets.rows import BadRow, InputRow
from runner.providers.wire.decoding import dig

_START = re.compile(rb'(?s)\W*\{(?:.*?[\s,])?"(?:htmls|convos)"\s*:\s*\[')
_FILE_NAME = re.compile(r"[^_]+_(?P<model>.+?)(?:_temp[\d.]+)?_\d{8}_\d{6}(?:_DEBUG)?_allresults\.json")
# Only a sample's report has its gold answer and its verdict.
_COLUMNS = {"Correct Answer": "target", "Extracted Answer": "predicted_answer", "Score": "correct"}
_RESULT = re.compile(f"({'|'.join(_COLUMNS)}): ((?:(?!</?p>|Extracted Answer: |Score: ).)*)", re.DOTALL)
_REFUSED_REQUEST = "No response (bad request)."


def read_simple_evals(path: Path, head: bytes, name: str) -> Log | None:
    """The log, or None if the file is not one of these."""
    if not _START.match(head):
        return None
    named = _FILE_NAME.match(path.name)
    return Log(name, "simple-evals", _rows(path, name), named["model"].replace("__", "/") if named else None)


def _rows(path: Path, name: str) -> Iterator[InputRow | BadRow]:
    def each(wanted: str) -> Iterator[Any]:
        return (value for field, value in json_members(path, "htmls", "convos") if field == wanted)

    try:
        results = [_results(str(report)) for report in each("htmls")]
        number = 0
        for number, conversation in enumerate(each("convos"), 1):
            if number <= len(results):
                yield _row(Place(name, "sample", number), conversation, results[number - 1])
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name} is damaged or cut off ({shortened(str(error), 200)}); copy it again"
        ) from None
    if number != len(results):
        raise InputError(f"{name} has {number:,} 'convos' but {len(results):,} 'htmls', which should pair up")


def _results(report: str) -> dict[str, str]:
    """The gold answer, their reading and their verdict. A reply may itself say "Correct Answer"."""
    tail = report[report.rfind("Correct Answer: ") :]
    return {_COLUMNS[label]: html.unescape(value.strip()) for label, value in _RESULT.findall(tail)}


def _row(place: Place, conversation: object, results: dict[str, str]) -> InputRow | BadRow:
    if not isinstance(conversation, list) or not conversation or dig(conversation[-1], "role") != "assistant":
        return BadRow(place, "the conversation does not end in a reply")
    *before, reply = conversation
    cells: dict[str, Any] = {"problem": before, "response": reply.get("content"), **results}
    if before and dig(before[-1], "role") == "assistant":  # where gpt-oss puts the reasoning
        cells["reasoning"] = before[-1].get("content")
    if cells["response"] == _REFUSED_REQUEST:
        cells["error"] = "the host refused the request"
    return InputRow(place, cells)
