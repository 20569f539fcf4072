"""What lm-eval writes under --log_samples."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.actions.imports.log import Log, stand_in_ids, summary_at
from runner.core.errors import InputError
from runner.datasets.columns import NamedColumns, roles_among
from runner.datasets.rows import BadRow, InputRow, shown
from runner.providers.wire.decoding import count, dig, name_in

_SAMPLES_FILE = re.compile(r"samples_(?P<task>.*)_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl(?:\.gz)?")
_OF_A_REPLY = ("doc_id", "doc_hash", "resps")  # the same under every filter


def is_lm_eval(row: InputRow | BadRow) -> bool:
    return isinstance(row, InputRow) and isinstance(row.cells.get("doc"), dict) and "resps" in row.cells


def read_lm_eval(path: Path, rows: Iterable[InputRow | BadRow], wanted: NamedColumns, name: str) -> Log:
    # Only the results file beside the samples names the model, and counts the documents.
    named = _SAMPLES_FILE.fullmatch(path.name)
    summary = summary_at(path.with_name(f"results_{named['time']}.json")) if named else None
    log = Log(name, "lm-eval", model=name_in(dig(summary, "model_name")), task=named["task"] if named else "")
    # `effective` takes no account of --samples, so it serves only in releases that have no other count.
    scored = count(summary, "results", log.task, "sample_len")
    log.rows = _rows(rows, wanted, log, scored or count(summary, "n-samples", log.task, "effective") or 0)
    return log


def _rows(
    rows: Iterable[InputRow | BadRow], wanted: NamedColumns, log: Log, documents: int
) -> Iterator[InputRow | BadRow]:
    """Each reply once, though it is logged again for every filter. Older logs do not name the filters."""
    first_filter = None
    seen: set[int] = set()
    found = 0
    for row in rows:
        if isinstance(row, InputRow) and not is_lm_eval(row):
            row = BadRow(row.place, "lm-eval's 'doc' and 'resps' are missing")
        if isinstance(row, InputRow):
            first_filter = first_filter or row.cells.get("filter")
            mark = 0 if first_filter else hash(repr([row.cells.get(n) for n in _OF_A_REPLY]))
            if row.cells.get("filter") != first_filter or (mark and mark in seen):
                continue
            seen.add(mark)
            if first_filter not in (None, "none"):
                log.tool = f"lm-eval's filter {shown(first_filter)}"
            row = InputRow(row.place, _cells(row, wanted))
        found += 1
        yield row
    log.expect((absent, 0) for absent in stand_in_ids(documents - found))


def _cells(row: InputRow, wanted: NamedColumns) -> dict[str, Any]:
    logged, doc = row.cells, row.cells["doc"]
    prompt, options = _request(logged.get("arguments"))
    if isinstance(options, str):
        raise InputError(f"{row.place}: this task scores log-likelihoods, so it has no replies to grade")
    requests = logged["resps"] if isinstance(logged["resps"], list) else [logged["resps"]]
    replies = [reply for item in requests for reply in (item if isinstance(item, list) else [item])]
    roles = wanted.roles()
    own = {
        name: value for name, value in doc.items() if roles_among([name], roles) or isinstance(value, dict)
    }
    found = roles_among(doc, roles)
    cells = {**own, "doc": doc, "response": replies}
    if wanted.answer is None:  # the target is what lm-eval graded against
        cells = {name: value for name, value in cells.items() if "answer" not in roles_among([name], roles)}
    cells.setdefault("target", logged.get("target"))
    if "id" not in found:
        cells["id"] = logged.get("doc_id")
    if "problem" not in found:
        cells["problem"] = prompt
    if len(replies) == 1:  # of several, lm-eval scores only the one that its filter picks
        metrics = logged.get("metrics")
        metric = metrics[0] if isinstance(metrics, list) and metrics else "exact_match"
        cells["correct"] = logged.get(str(metric))
        if (filtered := logged.get("filtered_resps")) != replies:
            cells["predicted_answer"] = filtered
    return cells


def _request(arguments: Any) -> tuple[Any, Any]:
    """The prompt, and either the options of a generation or the continuation to score."""
    match arguments:
        case {"gen_args_0": {"arg_0": prompt, "arg_1": options}} | [[prompt, options], *_]:
            with suppress(ValueError, TypeError, LookupError, RecursionError):
                # A chat is logged as JSON inside a list.
                return json.loads(prompt[0]) if isinstance(prompt, list) else prompt, options
            return prompt, options
    return None, None
