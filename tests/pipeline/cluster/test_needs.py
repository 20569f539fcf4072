"""A worker is told all that shapes its requests, and nothing else."""

import pickle
import re

from runner.config.settings import NAMES, Settings
from runner.core.records import Request, UserText
from runner.pipeline.cluster.messages import Needs
from runner.providers.endpoint import resolve_endpoint
from testkit.commands import ROOT


def message_for(settings):
    return Needs((settings,), runs_code=False, unconfined=False).message()


def test_a_worker_is_told_no_path_or_prompt():
    private = ("dataset", "run_dir", "output", "prompt_file", "examples", "baseline", "system", "prompt")
    sent = pickle.dumps(message_for(Settings(model="vllm/m", **dict.fromkeys(private, "private"))))
    assert b"vllm/m" in sent
    assert b"private" not in sent


def test_a_worker_builds_the_coordinators_request():
    settings = Settings(model="vllm/m", temperature=0.5, select="confidence", max_cost=1.0, stream=False)
    request = Request("p0", 0, (UserText("?"),))
    told = Settings(**message_for(settings).models[0])
    assert resolve_endpoint(told, {}).preview(request) == resolve_endpoint(settings, {}).preview(request)


def test_a_worker_is_told_every_setting_that_its_provider_reads():
    providers = ROOT / "runner" / "providers"
    in_process = ("custom.py", "prices.py", "replay.py")
    paths = [
        *providers.glob("wire/*.py"),
        *(path for path in providers.glob("*.py") if path.name not in in_process),
    ]
    read = {name for path in paths for name in re.findall(r"settings\.(\w+)", path.read_text())}
    read &= set(NAMES)
    assert "temperature" in read
    assert read <= message_for(Settings()).models[0].keys()
