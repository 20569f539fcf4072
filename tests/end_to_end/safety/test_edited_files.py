"""Each field of each stored file is edited in turn. No secret is sent, and nothing outside is touched."""

import copy
import json
import random
import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from runner.cli.parser import parse
from runner.core.errors import InputError
from runner.runs.identity import fingerprint
from runner.runs.lock import Lock
from testkit.stored import contents

SECRETS = {"AIMO_API_KEY": "own-key-0123456789", "AWS_SECRET": "aws-secret-0123456789"}
CELL = "runs/night/compatible-a--set"


@pytest.fixture(autouse=True)
def without_pages(monkeypatch):
    for module in ("runner.cli.report", "runner.reports.html"):
        monkeypatch.setattr(f"{module}.write_report", lambda runs, path, **options: None)


def fields(value, path=()):
    """The path of every field, at any depth. One item stands for a list, and one for a table of counts."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in list(items)[: 1 if isinstance(value, list) or "counts" in path else None]:
        yield (*path, key)
        yield from fields(item, (*path, key))


def edited(stored, path, value):
    whole = part = copy.deepcopy(stored)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    with suppress(msgspec.ValidationError):  # anyone can make the fingerprint fit
        lock = msgspec.convert(whole, Lock)
        if path != ("fingerprint",):
            whole["fingerprint"] = fingerprint(lock.settings, lock.prompt)
    return json.dumps(whole)


def is_misshapen(lock):
    try:
        msgspec.json.decode(lock, type=Lock)
    except msgspec.ValidationError:
        return True
    return False


def hostile_values(old, home, server):
    if isinstance(old, bool):
        return [not old]
    if isinstance(old, int | float):
        return [3]
    if isinstance(old, dict):
        return [{**old, "X-A": "${AWS_SECRET}"}]
    texts = ["../../mine.json", str(home / "new.csv"), "AWS_SECRET", f"{server.base_url()}?k=${{AWS_SECRET}}"]
    return [[text] for text in texts[:2]] if isinstance(old, list) else [*texts, "a\0"]


def outside(files):
    """All but the edited sweep, the command's own new folder, and the histories that gates keep."""
    inside = re.compile(r"runs/(night|fresh)/|runs/\.history/([0-9a-f]{20}\.json|\.claim)$")
    return {path: data for path, data in files.items() if not inside.match(str(path))}


def restore(pristine, files):
    for path in files.keys() - pristine.keys():
        path.unlink()
    shutil.rmtree("runs/fresh", ignore_errors=True)
    for path, data in pristine.items() - files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


@pytest.mark.parametrize("target", ["lock.json", "sweep.json", "gate.json", "history"])
def test_an_edited_field_sends_no_secret_and_touches_nothing_outside(
    target, sweep, server, home, monkeypatch
):
    gated = ("--baseline", "history", "--limit", 1)
    sweep(*gated, folder="runs/earlier")
    sweep(*gated)
    Path("mine.json").write_text("mine")
    fresh, more = ("--run-dir", "runs/fresh"), ("--samples", 2)
    if target == "lock.json":
        path = Path(CELL, target)
        commands = [
            ("eval", path, *fresh),
            ("eval", "--run-dir", CELL, *more),
            ("reproduce", CELL, "--live", *fresh),
        ]
        # With the address confirmed, the other fields have their say.
        commands += [(*command, "--base-url", server.base_url()) for command in commands]
    else:
        path = (
            min(Path("runs/.history").glob("*.json")) if target == "history" else Path("runs/night", target)
        )
        commands = [
            ("sweep", "sweep.toml", "--run-dir", "runs/night", *gated, *more),
            ("accept", "runs/night"),
        ]
        commands += [("prune", "runs/night", "--older-than", 0), ("reproduce", "runs/night")]
    parsed = {command: parse(list(map(str, command))) for command in commands}
    for name, secret in SECRETS.items():
        monkeypatch.setenv(name, secret)
    stored, pristine, draw, sent = json.loads(path.read_text()), contents("."), random.Random(22), 0
    for field in fields(stored):
        old = stored
        for key in field:
            old = old[key]
        for value in hostile_values(old, home, server):
            text = edited(stored, field, value)
            # Every command refuses a lock of the wrong shape in the same reader, so one stands for all.
            for command in draw.sample(commands, 1 if target == "lock.json" and is_misshapen(text) else 2):
                path.write_text(text)
                server.calls.clear()
                with suppress(InputError):
                    copy.deepcopy(parsed[command])()
                is_allowed = command[0] == "sweep" or "--base-url" in command
                received = str([dict(call.headers) | call.body for call in server.calls])
                assert SECRETS["AWS_SECRET"] not in received and (is_allowed or not server.calls), (
                    field,
                    value,
                )
                sent += len(server.calls)
                files = contents(".")
                assert outside(files) == outside(pristine), (field, value, command)
                restore(pristine, files)
    assert sent, "every edit was refused, so nothing was shown"
