"""Thirty real nights of `aimo sweep` against a loopback host, each checked against what the host did.

    python -m tools.gate_nights [FOLDER]

One model takes a step down, one slides, and there are a dead night, kills and edits to the config.
Exits 1 if a night's verdict is wrong. The runs are kept if a folder is given.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from testkit.commands import PATIENCE, aimo, kill, read_json, start_aimo, wait_until
from testkit.loopback import Loopback
from testkit.nights import Host, write_config

RATES = [1.0] * 19 + [0.95] * 3 + [0.8, 0.8, 0.55, 0.3, 0.05, 0.0, 0.0, 1.0]
DEAD, STEP, ACCEPTED, SLIDE, KILLED = 5, 8, 10, 16, (1, 3, 8, 20)
ADDED, RELABELLED, REMOVED, CAP_LOWERED, WARMED = 6, 12, 13, 14, 17


class SeededHost(Host):
    def draw(self, model: str, problem: int) -> float:
        return random.Random(f"{model} {problem} {self.asked[model, problem]}").random()


def drop(model: str, night: int) -> float:
    return {"step": 0.12 * (night >= STEP), "slide": 0.008 * max(0, night - SLIDE + 1)}.get(model, 0.0)


def models(night: int) -> list[dict[str, Any]]:
    steady = {
        "label": "steady" if night < RELABELLED else "renamed",
        "temperature": 0.6 + 0.4 * (night >= WARMED),
    }
    others = ["step", "slide", *["added"] * (ADDED <= night < REMOVED)]
    return [
        steady | {"model": "compatible/steady"},
        *({"label": m, "model": f"compatible/{m}"} for m in others),
    ]


def right_verdicts(label: str, night: int) -> set[str]:
    if night == DEAD:
        return {"incomplete"}
    if night == (ADDED if label == "added" else 1):
        return {"ungated"}
    if label == "step" and night > ACCEPTED:
        return {"pass", "ungated"} if night == ACCEPTED + 1 else {"pass"}
    # Within the margin either is right, and just past it the gate may miss about one time in twenty.
    lost = drop(label, night)
    return {"pass"} if not lost else {"pass", "regression"} if lost < 0.06 else {"regression"}


def faults(night: int, cells: list[dict[str, Any]], status: int) -> Iterator[str]:
    for cell in cells:
        label = cell["label"]
        if cell["verdict"] not in right_verdicts(label, night):
            yield f"{label} is {cell['verdict']}"
        lost = drop(label, night) * (label != "step" or night <= ACCEPTED)
        if (cell["drift"] and not lost) or (lost >= 0.05 and not cell["drift"]):
            yield f"{label} has drift {cell['drift']}"
        if bool(cell["changed"]) != (night in (RELABELLED, WARMED) and label == "renamed"):
            yield f"{label} has changes {cell['changed']}"
    if status != (3 if night == DEAD else any(cell["verdict"] == "regression" for cell in cells)):
        yield f"it exits {status}"


def sweep(home: Path, server: Loopback, night: int) -> int:
    most = 128 if night < CAP_LOWERED else 96
    write_config(home, server, models(night), len(RATES), baseline="history", until="verdict", samples=most)
    command = ["sweep", "sweep.toml", "--run-dir", f"runs/night-{night:02}"]
    if night in KILLED:
        process, enough = start_aimo(*command, cwd=home), server.call_count + 400
        wait_until(lambda: server.call_count >= enough)
        kill(process)
        command[2:] = ["--resume"]
    process = start_aimo(*command, cwd=home)
    process.communicate(timeout=PATIENCE)
    return int(process.returncode)


def run(home: Path) -> int:
    host, wrong, mean = SeededHost(), 0, sum(RATES) / len(RATES)
    with Loopback(host, keep_calls=False) as server:
        for night in range(1, 31):
            for model in ("steady", "step", "slide", "added"):
                scale = 1 - drop(model, night) / mean
                host.rates[model] = None if night == DEAD else [rate * scale for rate in RATES]
            status, folder = sweep(home, server, night), home / f"runs/night-{night:02}"
            cells = read_json(folder / "gate.json")["cells"]
            found = list(faults(night, cells, status))
            wrong += bool(found)
            print(f"{night:2} exit {status}", *map(described, cells), *found, sep=" | ", flush=True)
            if night == ACCEPTED:
                aimo("accept", folder / "step--set", cwd=home)
    print(f"{wrong} of 30 nights were wrong; {server.call_count:,} requests")
    return int(wrong > 0)


def described(cell: dict[str, Any]) -> str:
    drift = f", drift since {cell['drift']['since']}" if cell["drift"] else ""
    return f"{cell['label']} {cell['verdict']} at {cell['samples']}{drift}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="where to keep the runs")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(parser.parse_args().folder or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        sys.exit(run(folder))
