"""A run's folder is readable at every moment, and after a kill at any of them."""

import shutil
from pathlib import Path

import runner
from testkit.stored import run_command


def test_a_solvers_folder_is_whole_after_each_of_its_writes(server, monkeypatch):
    """Each rename is a moment at which a reader may come or a kill may strike, so each is copied."""
    agent = runner.Agent("compatible/m", base_url=server.base_url(), verify=False)
    rename, moments = Path.replace, []

    def rename_and_copy(source, target):
        renamed = rename(source, target)
        if Path("run/lock.json").exists():
            moments.append(shutil.copytree("run", f"moment-{len(moments)}"))
        return renamed

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_and_copy)
        with agent.solver(run_dir="run") as solver:
            for number in range(3):
                solver.solve(f"Question {number}: [[{number}]]")
    assert len(moments) >= 6
    for folder in moments:
        assert run_command("show", folder) == 0
        with agent.solver(run_dir=folder) as solver:
            assert solver.solve("Question 9: [[9]]").answer == 9
        assert not list(Path(folder).glob(".problems-????????????????"))
