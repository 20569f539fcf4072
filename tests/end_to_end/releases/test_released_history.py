import shutil

from testkit.commands import aimo_here, read_json


def test_a_released_run_seeds_a_history(release, server, tmp_path):
    old = shutil.copytree(release / "sweep", tmp_path / "runs" / "old")
    cell = next(path.parent for path in old.glob("*/results.json") if read_json(path)["complete"])
    flags = ["--base-url", server.base_url(), "--server-moved", "--baseline", "history", "--samples", 16]
    aimo_here("eval", cell / "lock.json", *flags, "--run-dir", "runs/new", cwd=tmp_path, expect=1)
    (verdict,) = read_json(tmp_path / "runs/new/gate.json")["cells"]
    assert (verdict["baseline"], verdict["baseline_score"], verdict["changed"]) == ("1 pooled night", 1, [])
