"""A whole AIMO3 notebook: vLLM serves the model, and a solver answers the gateway."""

import os
import subprocess
import time
import traceback
from functools import cache

import httpx
import pandas as pd
from kaggle_evaluation.aimo_3_inference_server import AIMO3InferenceServer

from runner import Agent

MODEL = "/kaggle/input/gpt-oss-120b"
BASE_URL = os.environ.get("BASE_URL", "http://127.0.0.1:8000/v1")
DEADLINE = time.monotonic() + 17_000

# serve() is due within 15 minutes, so the model loads while the first problem waits.
vllm = subprocess.Popen(["vllm", "serve", MODEL, "--served-model-name", "gpt-oss-120b"])


@cache
def solver():
    while vllm.poll() is None and time.monotonic() < DEADLINE:
        try:
            httpx.get(f"{BASE_URL}/models").raise_for_status()
            break
        except httpx.HTTPError:
            time.sleep(5)
    agent = Agent.from_config("configs/winners.toml", model="vllm/gpt-oss-120b", base_url=BASE_URL)
    return agent.solver(time_limit=DEADLINE - time.monotonic(), problems=50, run_dir="runs/kaggle")


def predict(id_, problem):
    """Each argument is a Series of one row. A None or an exception would void the whole submission."""
    try:
        answer = solver().solve(problem[0]).answer
    except Exception:
        traceback.print_exc()
        answer = None
    return pd.DataFrame({"id": [id_[0]], "answer": [answer or 0]})


gateway = AIMO3InferenceServer(predict)
if os.getenv("KAGGLE_IS_COMPETITION_RERUN"):
    gateway.serve()
else:
    gateway.run_local_gateway(("/kaggle/input/ai-mathematical-olympiad-progress-prize-3/test.csv",))
