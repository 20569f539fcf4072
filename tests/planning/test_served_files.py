"""A run is not continued once its served path holds other weights, or another program."""

import json
import random
import shutil
from pathlib import Path

import pytest

from runner.actions.run_files import store_plan
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.planning.draft import Inputs
from runner.planning.plan import make_plan
from runner.planning.served_files import served_files
from runner.runs.entries import encode_line
from testkit.journals import boxed

pytestmark = pytest.mark.usefixtures("here")
SERVE = "./server --model={model} --log server.log --port {port}"


def train(seed, path="weights/model.safetensors"):
    """Weights of one size and header, as a model's checkpoints have."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(b"header" * 10_000 + random.Random(seed).randbytes(500_000))


def plan(**settings):
    asked = Settings(model="vllm/weights", serve=SERVE, dataset="builtin", verify=False, **settings)
    return make_plan(asked, Inputs({}))


@pytest.fixture
def begun(here):
    train(1)
    Path("server").write_text("build 1")
    Path("server").chmod(0o755)
    Path("runs/first").mkdir(parents=True)
    store_plan(first := plan(run_dir="runs/first"))
    Path("runs/first/journal.jsonl").write_bytes(encode_line(boxed(1)))
    assert "weights" not in json.dumps(first.lock.served_files)
    return first.folder


@pytest.mark.parametrize("change", [lambda: train(2), lambda: Path("server").write_text("build 2")])
def test_a_replaced_file_is_refused_and_not_resumed(begun, change):
    change()
    with pytest.raises(InputError, match=r"have been replaced.*--server-moved"):
        plan(run_dir=str(begun))
    assert plan(resume=True).folder != begun
    store_plan(plan(run_dir=str(begun), server_moved=True))
    assert plan(resume=True).folder == begun


def test_a_fresh_copy_a_log_and_deleted_weights_are_no_change(begun):
    train(1)
    Path("server.log").write_text("started")
    Path("weights/notes.txt").write_text("best so far")
    assert plan(resume=True).folder == begun
    shutil.rmtree("weights")
    assert plan(resume=True).folder == begun


def test_a_local_models_file_is_told_apart_too():
    found = []
    for seed in (1, 2, 1):
        train(seed, "m.gguf")
        found.append(served_files(Settings(model="local/m.gguf")))
    assert found[0] == found[2] != found[1]
