"""What a plain run leaves unloaded. tools/benchmark measures the time."""

import subprocess
import sys

from testkit.commands import model_flags

_RUN = """
import sys
from runner.cli.main import main
assert main() == 0
print("loaded:", sorted({"numpy", "tenacity", "sympy", "rich"} & set(sys.modules)))
"""


def test_a_plain_run_loads_no_library_that_it_does_not_use(server, tmp_path):
    flags = ["eval", "--dataset", "builtin", "--limit", "1", "--no-verify", *map(str, model_flags(server))]
    done = subprocess.run([sys.executable, "-c", _RUN, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("loaded: []\n"), done.stderr
