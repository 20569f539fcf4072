"""The work as a task, run in Inspect's environment: inspect_task.py DATASET URL IN_FLIGHT STREAM."""

import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import pattern
from inspect_ai.solver import generate


def main(dataset: str, url: str, in_flight: str, stream: str) -> None:
    task = inspect_ai.Task(
        dataset=json_dataset(dataset, FieldSpec(input="problem", target="answer", id="id")),
        solver=generate(),
        scorer=pattern(r"ANSWER: (\d+)"),
    )
    (log,) = inspect_ai.eval(
        task,
        model="openai-api/mock/mock",
        model_base_url=url,
        model_args={"api_key": "unused", "stream": stream == "True"},
        max_connections=int(in_flight),
        display="none",
    )
    if log.status != "success":
        sys.exit(f"Inspect ended with {log.status}: {log.error}")
    Path("score.json").write_text(str(log.results.scores[0].metrics["accuracy"].value))


if __name__ == "__main__":
    main(*sys.argv[1:])
