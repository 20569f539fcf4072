"""A setting means the same as a flag and as a config key."""

import json
import os
import tomllib
from pathlib import Path

import pytest

from runner.config.settings import NAMES
from testkit.commands import aimo_here, write_problems
from testkit.library import KEYS

# Dry runs that between them give every setting a value.
CONFIGS = {path.name: path.read_text() for path in sorted(Path(__file__).with_name("configs").iterdir())}


def as_flag(name, value):
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, list):
        return f"--{flag}={','.join(value)}"
    return f"--{flag}={json.dumps(value) if isinstance(value, dict) else value}"


def words_of(output, folder):
    return output.replace(f"{folder}{os.sep}", "").split()


def test_the_configs_hold_every_setting():
    assert {key for text in CONFIGS.values() for key in tomllib.loads(text)} == set(NAMES)


@pytest.mark.parametrize("config", CONFIGS)
def test_settings_plan_the_same_run_as_flags_and_as_config_keys(config, tmp_path):
    settings = tomllib.loads(CONFIGS[config])
    write_problems(tmp_path / "set.jsonl", [1, 2])
    (tmp_path / "prompt.txt").write_text("Do {problem}")
    (tmp_path / "examples.jsonl").write_text('{"problem": "1 + 1?", "solution": "2"}')
    (tmp_path / "run.toml").write_text(CONFIGS[config])
    by_flags = aimo_here("eval", *(as_flag(*item) for item in settings.items()), cwd=tmp_path, env=KEYS)
    assert "Question 0" in by_flags.stdout
    by_keys = aimo_here("eval", "run.toml", cwd=tmp_path, env=KEYS)
    assert words_of(by_keys.stdout, tmp_path) == words_of(by_flags.stdout, tmp_path)
