"""What lm-eval writes under --log_samples."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.actions.imports.log import Log
from runner.core.errors import InputError
from runner.core.textfiles import read_text
from runner.datasets.columns import NamedColumns, roles_among
from runner.datasets.rows import BadRow, InputRow, shown

_SAMPLES_FILE = re.compile(r"samples_.*_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl(?:\.gz)?")


def is_lm_eval(row: InputRow | BadRow) -> bool:
    return isinstance(row, InputRow) and {"doc", "resps"} <= row.cells.keys()


def read_lm_eval(path: Path, rows: Iterable[InputRow | BadRow], wanted: NamedColumns, name: str) -> Log:
    log = Log(name, "lm-eval", model=_model(path))
    log.warnings.append(
        "lm-eval logs no finish reasons, so a reply that was cut off is read as a finished one"
    )
    log.rows = _rows(rows, wanted, log)
    return log


def _model(path: Path) -> str | None:
    """Only the results file beside the samples names it."""
    with suppress(InputError, ValueError, KeyError, TypeError, RecursionError):
        if stamp := _SAMPLES_FILE.fullmatch(path.name):
            return str(json.loads(read_text(path.with_name(f"results_{stamp[1]}.json"), "log"))["model_name"])
    return None


def _rows(rows: Iterable[InputRow | BadRow], wanted: NamedColumns, log: Log) -> Iterator[InputRow | BadRow]:
    first_filter = None
    for row in rows:
        if isinstance(row, BadRow):
            yield row
        elif not (isinstance(row.cells.get("doc"), dict) and isinstance(row.cells.get("resps"), list)):
            yield BadRow(row.place, "lm-eval's 'doc' and 'resps' are missing")
        else:
            # Each reply is logged again for every filter.
            first_filter = first_filter or row.cells.get("filter")
            if row.cells.get("filter") == first_filter:
                log.tool = (
                    f"lm-eval's filter {shown(first_filter)}"
                    if first_filter not in (None, "none")
                    else log.tool
                )
                yield InputRow(row.place, _cells(row, wanted))


def _cells(row: InputRow, wanted: NamedColumns) -> dict[str, Any]:
    logged, doc = row.cells, row.cells["doc"]
    prompt, options = _request(logged.get("arguments"))
    if isinstance(options, str):
        raise InputError(f"{row.place}: this task scores log-likelihoods, so it has no replies to grade")
    replies = [reply for item in logged["resps"] for reply in (item if isinstance(item, list) else [item])]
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
