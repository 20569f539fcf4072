"""The notebook in docs/solving.md, behind a stand-in for Kaggle's gateway."""

import os
import re
import shutil
import subprocess
import sys

from testkit.commands import PATIENCE, ROOT
from testkit.loopback import Fault, Reply
from testkit.loopback.script import default_script

VLLM_ADDRESS = "http://127.0.0.1:8000/v1"
GATEWAY = """
import pandas as pd

class AIMO3InferenceServer:
    def __init__(self, predict):
        self.predict = predict

    def serve(self):
        print("serving")
        for name, text in enumerate(["[[7]]", "no answer", "bad key", " "]):
            print(*self.predict(pd.Series([name]), pd.Series([text])).iloc[0])
"""


def test_every_problem_gets_an_integer_whatever_goes_wrong(server, tmp_path):
    (tmp_path / "kaggle_evaluation").mkdir()
    (tmp_path / "kaggle_evaluation" / "aimo_3_inference_server.py").write_text(GATEWAY)
    (tmp_path / "vllm").symlink_to(shutil.which("true"))
    [notebook] = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs" / "solving.md").read_text())
    assert VLLM_ADDRESS in notebook
    (tmp_path / "kaggle_notebook.py").write_text(notebook.replace(VLLM_ADDRESS, server.base_url()))
    troubles = {"no answer": Reply("Hm.", logprobs=[-0.1]), "bad key": Fault(401)}
    server.script = lambda call: next(
        (trouble for words, trouble in troubles.items() if words in call.prompt),
        Reply(default_script(call), logprobs=[-0.1]),
    )
    env = {"KAGGLE_IS_COMPETITION_RERUN": "1"}
    env["PATH"] = os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])
    command = [sys.executable, "kaggle_notebook.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.stdout.splitlines()[-5:] == ["serving", "0 7", "1 0", "2 0", "3 0"], done.stderr
