import subprocess
import sys


def test_the_soft_limit_rises_as_needed_up_to_the_hard_one_and_never_falls():
    code = """
import resource
from runner.traffic.open_files import ensure_open_files
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 200))
print(*map(ensure_open_files, (100, 10, 5000)), resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert printed.split() == ["100", "100", "200", "200"]
