"""lm-eval and Inspect, each in a cached environment of its own, set to the same work as `aimo eval`."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tools.benchmark.process import HERE, BenchmarkError, Cost, expect, measure
from tools.benchmark.work import DATASET, Work

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aimo-benchmark"
LM_EVAL_VERSION, INSPECT_VERSION = "0.4.13", "0.3.298"

_LM_EVAL_TASK = {
    "task": "speed",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": DATASET}},
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "{{problem}}",
    "doc_to_target": "{{answer}}",
    "generation_kwargs": {"until": [], "max_gen_toks": 4096},
    "filter_list": [
        {
            "name": "stated",
            "filter": [{"function": "regex", "regex_pattern": r"ANSWER: (\d+)"}, {"function": "take_first"}],
        }
    ],
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}


def installed(name: str, *requirements: str) -> Path:
    """The environment's bin folder. The first call installs it."""
    venv, wanted = CACHE / name, " ".join(requirements)
    marker = venv / "installed"
    if not (marker.exists() and marker.read_text() == wanted and (venv / "bin/python").exists()):
        print(f"Installing {wanted} into {venv} (once)", file=sys.stderr)
        create = [sys.executable, "-m", "venv", "--clear", str(venv)]
        install = [str(venv / "bin/pip"), "install", "-q", "--disable-pip-version-check", *requirements]
        if subprocess.call(create) or subprocess.call(install):
            raise BenchmarkError(f"Could not install {wanted}, as explained above. --no-peers skips it.")
        marker.write_text(wanted)
    return venv / "bin"


def lm_eval(work: Work, url: str, folder: Path) -> Cost:
    programs = installed("lm-eval", f"lm-eval[api]=={LM_EVAL_VERSION}")
    work.write_dataset(folder)
    (folder / "speed.yaml").write_text(json.dumps(_LM_EVAL_TASK))
    model = f"model=mock,base_url={url}/chat/completions,num_concurrent={work.in_flight},max_retries=8"
    command = [programs / "lm-eval", "run", "--model", "local-chat-completions", "--model_args", model]
    command += ["--tasks", "speed", "--include_path", folder, "--apply_chat_template"]
    cost = measure([*command, "--log_samples", "--output_path", "out"], folder)
    results = json.loads(next(folder.glob("out/*/results_*.json")).read_text())
    score = results["results"]["speed"]["exact_match,stated"]
    expect("lm-eval's correct samples", round(score * work.requests), work.correct)
    return cost


def inspect(work: Work, url: str, folder: Path) -> Cost:
    programs = installed("inspect-ai", f"inspect-ai=={INSPECT_VERSION}", "openai")
    work.write_dataset(folder)
    task = [HERE / "inspect_task.py", DATASET, url, work.in_flight, work.stream]
    cost = measure([programs / "python", *task], folder)
    score = json.loads((folder / "score.json").read_text())
    expect("Inspect's correct samples", round(score * work.requests), work.correct)
    return cost
