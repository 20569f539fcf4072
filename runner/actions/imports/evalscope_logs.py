"""evalscope's reviews, with what the predictions and the report of the same run add to them."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from runner.actions.imports.log import Log, SampleName, summary_at
from runner.actions.imports.model_output import Output, output_cells
from runner.core.errors import InputError
from runner.core.textfiles import numbered_lines, opened
from runner.datasets.rows import BadRow, InputRow
from runner.providers.wire.decoding import amount_in, count, dig

# Before it logged messages, it wrote the whole prompt as Markdown.
_LAST_QUESTION = re.compile(r"(?s)(?=\*\*)(?:.*\n)?\*\*User\*\*: ?\n?")
_PROGRESS = re.compile(
    r"INFO: (?:Start evaluating benchmark: (?P<dataset>\S+)|Evaluating subset: (?P<subset>.*\S)"
    r"|Processing (?P<samples>\d{1,9}) samples)"
)


class _Prediction(Struct):
    index: int
    model_output: Output | None = None


def is_evalscope(row: InputRow | BadRow) -> bool:
    if not isinstance(row, InputRow):
        return False
    if "index" in row.cells and isinstance(dig(row.cells, "model_output", "choices"), list):
        raise InputError(
            f"{row.place.source} is evalscope's predictions, which hold no gold answers; import the run's "
            "folder. If it has no reviews/, the run is unfinished; finish it with --use-cache"
        )
    return isinstance(dig(row.cells, "sample_score", "score"), dict)


def read_evalscope(path: Path, rows: Iterable[InputRow | BadRow], name: str) -> Log:
    log = Log(name, "evalscope", task=path.stem, last_wins=True)
    predictions, requested = None, 0
    if (folder := path.resolve().parent).parent.name == "reviews":  # RUN/reviews/MODEL/DATASET_SUBSET.jsonl
        run, log.model = folder.parent.parent, folder.name
        predictions = run / "predictions" / folder.name / path.name
        requested = _requested(run, run / "reports" / folder.name, log)
    log.rows = _rows(rows, predictions if predictions and predictions.is_file() else None, requested, log)
    return log


def _requested(run: Path, reports: Path, log: Log) -> int:
    """How many samples were planned, or 0 if nothing says. Raises InputError for a run that never ended."""
    named = [file for file in reports.glob("*.json") if log.task.startswith(f"{file.stem}_")]
    if not named:
        if (run / "configs").is_dir():
            raise InputError(f"{log.name} has no report, so it is unfinished; finish it with --use-cache")
        return 0
    report = max(named, key=lambda file: len(file.stem))
    subset = log.task.removeprefix(f"{report.stem}_")
    requested = count(summary_at(report), "execution_summary", "subsets", subset, "requested")
    return requested or _announced(run / "logs" / "eval_log.log", (report.stem, subset))


def _announced(diary: Path, wanted: tuple[str, str]) -> int:
    """The samples of a dataset's subset, from its progress messages. Older reports leave out what failed."""
    dataset = subset = ""
    for _, line in numbered_lines(diary, "log", warn=False) if diary.is_file() else ():
        if said := _PROGRESS.search(line):
            dataset, subset = said["dataset"] or dataset, said["subset"] or subset
            if said["samples"] and (dataset, subset) == wanted:
                return int(said["samples"])
    return 0


def _rows(
    rows: Iterable[InputRow | BadRow], predictions: Path | None, requested: int, log: Log
) -> Iterator[InputRow | BadRow]:
    logged: set[SampleName] = set()
    repeats = 1
    with ExitStack() as stack:
        outputs = (
            _Outputs(stack.enter_context(opened(predictions, "log", sys.maxsize))) if predictions else None
        )
        for row in rows:
            if isinstance(row, BadRow):
                yield row
            elif not isinstance(dig(row.cells, "sample_score", "score"), dict):
                yield BadRow(row.place, "evalscope's 'sample_score' is missing")
            else:
                index, group = _number(row.cells, "index"), _number(row.cells, "sample_score", "group_id")
                cells = _cells(row.cells, outputs.of(index) if outputs else None)
                if index is not None and group is not None:
                    cells |= {"id": group, "sample": index}
                    logged.add((str(group), index))
                    # Indices run through each problem's repeats in turn.
                    repeats, requested = max(repeats, index // (group + 1) + 1), max(requested, index + 1)
                yield InputRow(row.place, cells)
    if logged:
        log.expect(((str(index // repeats), index) for index in range(requested)), logged)


def _number(review: dict[str, Any], *keys: str) -> int | None:
    return count(amount_in(str(dig(review, *keys))))


def _cells(review: dict[str, Any], output: Output | None) -> dict[str, Any]:
    score, asked = review["sample_score"]["score"], review.get("input") or review.get("messages")
    if isinstance(asked, str) and (lead := _LAST_QUESTION.match(asked)):
        asked = asked[lead.end() :]
    values = score["value"] if isinstance(score.get("value"), dict) else {}
    cells = {
        "problem": asked,
        "target": review.get("target"),
        "metadata": review["sample_score"].get("sample_metadata"),
        "correct": values.get(str(score.get("main_score_name")), next(iter(values.values()), None)),
        "predicted_answer": score.get("extracted_prediction"),
        **output_cells(output or Output(), {}),
    }
    return cells | {"response": score.get("prediction") or cells["response"]}


class _Outputs:
    """The predictions by their index, left on disk. Like evalscope, it passes over a damaged line."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._offsets, offset = file, {}, 0
        for line in file:
            if prediction := _prediction(line):
                self._offsets[prediction.index] = offset
            offset += len(line)

    def of(self, index: int | None) -> Output | None:
        if index not in self._offsets:
            return None
        self._file.seek(self._offsets[index])
        prediction = _prediction(self._file.readline())
        return prediction.model_output if prediction else None


def _prediction(line: bytes) -> _Prediction | None:
    try:
        return msgspec.convert(json.loads(line), _Prediction)
    except (ValueError, RecursionError):
        return None
