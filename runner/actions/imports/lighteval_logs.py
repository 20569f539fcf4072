"""What lighteval writes under --save-details."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from runner.actions.imports.log import Log, summary_at
from runner.core.errors import InputError
from runner.datasets.rows import BadRow, InputRow
from runner.providers.wire.decoding import count, dig, name_in

LIGHTEVAL_COLUMNS = ("doc", "model_response", "metric", "metrics")
_SAMPLING = {"temperature": "temperature", "top_p": "top_p", "max_tokens": "max_new_tokens", "seed": "seed"}
_MEAN_OF_SAMPLES = re.compile(r"avg@|pass@(?:k[:_]k=)?1(?!\d)")


def is_lighteval(row: InputRow | BadRow) -> bool:
    return (
        isinstance(row, InputRow)
        and dig(row.cells, "doc", "query") is not None
        and isinstance(dig(row.cells, "model_response", "text"), list)
    )


def read_lighteval(path: Path, rows: Iterable[InputRow | BadRow], name: str) -> Log:
    config = dig(_summary(path.resolve()), "config_general")
    asked = dig(config, "model_config", "generation_parameters")
    log = Log(name, "lighteval", model=name_in(dig(config, "model_name")))
    log.sampling = {ours: dig(asked, theirs) for ours, theirs in _SAMPLING.items()}
    log.rows = _rows(rows, count(asked, "max_new_tokens"))
    return log


def _summary(path: Path) -> Any:
    """The results/MODEL/results_TIME.json of details/MODEL/TIME/*.parquet. MODEL may have slashes."""
    if not (top := next((folder for folder in path.parents[1:] if folder.name == "details"), None)):
        return None
    model = path.parents[1].relative_to(top)
    return summary_at(top.with_name("results") / model / f"results_{path.parent.name}.json")


def _rows(rows: Iterable[InputRow | BadRow], cap: int | None) -> Iterator[InputRow | BadRow]:
    for row in sorted(rows, key=_dataset_order):
        if isinstance(row, BadRow):
            yield row
        elif not is_lighteval(row):
            yield BadRow(row.place, "lighteval's 'doc' and 'model_response' are missing")
        elif dig(row.cells, "model_response", "logprobs") and not dig(row.cells, "model_response", "text"):
            raise InputError(f"{row.place}: this task scores log-likelihoods, so it has no replies to grade")
        else:
            yield InputRow(row.place, _cells(row.cells, cap))


def _dataset_order(row: InputRow | BadRow) -> tuple[int, str]:
    """A key that undoes lighteval's shuffle. Its ids are the rows' numbers."""
    number = str(dig(row.cells, "doc", "id")) if isinstance(row, InputRow) else ""
    return len(number), number


def _cells(detail: dict[str, Any], cap: int | None) -> dict[str, Any]:
    doc, reply = detail["doc"], detail["model_response"]
    choices, right = _listed(doc.get("choices")), _listed(doc.get("gold_index"))
    cells = {
        "id": doc.get("id"),
        "problem": doc["query"],
        "target": [choice for index, choice in enumerate(choices) if index in right],
        "response": reply["text"],
        "reasoning": reply.get("reasonings"),
        "correct": _verdicts(detail.get("metric", detail.get("metrics")), len(reply["text"])),
    }
    if len(reply["text"]) == 1:  # of several, it keeps only what it read from the last
        cells["predicted_answer"] = _listed(dig(doc, "specific", "extracted_predictions"))[:1]
    # A model that it runs itself leaves the ids of its tokens.
    if lengths := [len(ids) for ids in _listed(reply.get("output_tokens")) if isinstance(ids, list)]:
        cells["output_tokens"] = lengths
        if cap := cap or count(doc, "generation_size"):
            cells["finish_reason"] = ["length" if length >= cap else "stop" for length in lengths]
    return cells


def _verdicts(metrics: object, samples: int) -> list[Any] | None:
    """The problem's score for each of its samples, which is a verdict only where all are alike."""
    for name, value in metrics.items() if isinstance(metrics, dict) else ():
        if samples == 1 or (_MEAN_OF_SAMPLES.search(name) and f"n={samples}&" in f"{name}&"):
            return [value] * samples
    return None


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
