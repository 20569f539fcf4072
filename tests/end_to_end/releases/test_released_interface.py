"""The flags, config keys, public names, JSON fields and library examples of a release still work."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from testkit.commands import aimo, read_json, write_problems
from testkit.library import KEYS
from testkit.released_interface import PUBLIC_NAMES, field_paths, flags_in
from testkit.released_runs import model, original_arguments

# Dry runs that between them give every setting a value.
CONFIGS = {path.name: path.read_text() for path in sorted(Path(__file__).with_name("configs").iterdir())}


@pytest.fixture
def promised(release):
    return read_json(release / "interface.json")


def python(program, cwd):
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=cwd, env=os.environ | KEYS, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_flag(name, value):
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, list):
        return f"--{flag}={','.join(value)}"
    return f"--{flag}={json.dumps(value) if isinstance(value, dict) else value}"


def words_of(output, folder):
    return output.replace(f"{folder}{os.sep}", "").split()


def test_every_command_has_its_flags(promised, tmp_path):
    for command, flags in promised["flags"].items():
        assert set(flags) <= set(flags_in(aimo(command, "--help", cwd=tmp_path).stdout)), command


def test_the_configs_hold_every_setting(promised):
    keys = {key for text in CONFIGS.values() for key in tomllib.loads(text)}
    assert {flag.replace("-", "_") for flag in promised["settings"]} <= keys


@pytest.mark.parametrize("config", CONFIGS)
def test_settings_plan_the_same_run_as_flags_and_as_config_keys(config, tmp_path):
    settings = tomllib.loads(CONFIGS[config])
    write_problems(tmp_path / "set.jsonl", [1, 2])
    (tmp_path / "prompt.txt").write_text("Do {problem}")
    (tmp_path / "examples.jsonl").write_text('{"problem": "1 + 1?", "solution": "2"}')
    (tmp_path / "run.toml").write_text(CONFIGS[config])
    by_flags = aimo("eval", *(as_flag(*item) for item in settings.items()), cwd=tmp_path, env=KEYS)
    assert "Question 0" in by_flags.stdout
    by_keys = aimo("eval", "run.toml", cwd=tmp_path, env=KEYS)
    assert words_of(by_keys.stdout, tmp_path) == words_of(by_flags.stdout, tmp_path)


def test_public_names_take_the_same_arguments(promised, tmp_path):
    today = json.loads(python(PUBLIC_NAMES, tmp_path))
    for name, parameters in promised["names"].items():
        named = [parameter for parameter in parameters if not parameter.startswith("**")]
        assert today[name][: len(named)] == named, name
        assert named == parameters or today[name][-1].startswith("**"), name


def test_documented_fields_are_still_written(promised, release, server, tmp_path):
    server.script = model
    aimo(*original_arguments("finished", server, tmp_path), "--max-cost", 1, "--concurrency", 1, cwd=tmp_path)
    assert set(promised["results"]) <= field_paths(read_json(tmp_path / "finished/results.json"))
    comparison = aimo("compare", release / "finished", "finished", "--json", cwd=tmp_path).stdout
    assert set(promised["comparison"]) <= field_paths(json.loads(comparison))


@pytest.mark.skipif("AIMO_RELEASE_FIXTURES" not in os.environ, reason="slow; scripts/check_release runs it")
def test_the_library_examples_run(promised, release, server, tmp_path):
    def on_loopback(model):
        return f"{model[0].rstrip(',')}, base_url={server.base_url(model[1])!r},"

    write_problems(tmp_path / "problems.jsonl", [42])
    aimo("init", cwd=tmp_path)
    shutil.copytree(release / "finished", tmp_path / "runs/first")
    shutil.copytree(release / "timed", tmp_path / "runs/second")
    assert promised["examples"]
    for example in promised["examples"]:
        assert python(re.sub(r'(?:(?<=Agent\()\s*|model=)"(\w+)/[^"]*",', on_loopback, example), tmp_path)
