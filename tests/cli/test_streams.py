"""What the command does with its standard streams."""

import os

import pytest

from testkit.commands import aimo, model_flags, read_json, write_problems


@pytest.fixture
def flags(server, tmp_path):
    write_problems(tmp_path / "set.jsonl", [1, 2])
    return ["eval", *model_flags(server), "--dataset", "set.jsonl", "--no-verify", "--output", "out.json"]


@pytest.mark.parametrize("closed", [[1], [0, 1, 2]], ids=str)
def test_a_run_completes_with_closed_streams(flags, tmp_path, closed):
    done = aimo(*flags, cwd=tmp_path, preexec_fn=lambda: [os.close(descriptor) for descriptor in closed])
    assert sum(read_json(tmp_path / "out.json")["outcomes"].values()) == 2
    assert ("runs/" in done.stderr, bool(done.stdout)) == (2 not in closed, 1 not in closed)


def test_each_file_in_a_code_page_gets_one_warning(flags, tmp_path):
    (tmp_path / "prompt.txt").write_text("Résous ce problème : {problem}", "cp1252")
    (tmp_path / "set.jsonl").write_text('{"problem": "Find 3 × 4.", "answer": 12}', "cp1252")
    (tmp_path / ".env").write_text("# Zoë’s keys for the project\n", "cp1252")
    done = aimo(*flags, "--prompt-file", "prompt.txt", "--dry-run", cwd=tmp_path)
    assert "Résous ce problème : Find 3 × 4." in done.stdout
    warnings = [line for line in done.stderr.splitlines() if "was read as cp1252" in line]
    assert sorted(line.split()[:2] for line in warnings) == [
        ["warning:", what] for what in (".env", "dataset", "prompt")
    ]
