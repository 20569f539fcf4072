"""Seeded sequences of nights, edits, ports, labels, kills, lost histories and acceptances."""

import os
import random
import shutil

import pytest

from runner.gate.night import accept
from runner.runs.finder import open_stored
from testkit.commands import write_problems
from testkit.loopback import Loopback

PROBLEMS = 20  # so each is worth five points
STEPS = ("fall", "slip", "mend", "edit", "problems", "port", "label", "kill", "lose", "accept")


async def interrupted(engine):
    engine._on_begin = lambda begin=engine._on_begin: (begin(), engine.interrupt())
    return await engine.run()


@pytest.mark.parametrize("seed", range(int(os.environ.get("AIMO_GATE_SEEDS", 1))))
def test_fifteen_points_down_never_passes_until_accepted_and_a_sound_model_is_never_red(night, seed):
    chance, broken, accepted = random.Random(seed), 0, 0
    night.settings |= {"samples": 3, "margin": 0.12}
    write_problems(night.home / "set.jsonl", range(1, PROBLEMS + 1))
    cell, story = {"model": "compatible/a", "label": None}, []

    def tonight(**more):
        return night({"a": [0] * broken + [1] * 30}, [cell], **more)

    with Loopback(night.host) as elsewhere:
        tonight()
        for number in range(14):
            steps = chance.sample(STEPS, 3)
            broken = (
                accepted if "mend" in steps else min(12, broken + 3 * ("fall" in steps) + ("slip" in steps))
            )
            if "edit" in steps:
                cell[chance.choice(["max_tokens", "seed"])] = 1000 + number
            if "problems" in steps:
                write_problems(night.home / "set.jsonl", range(1, PROBLEMS + chance.randint(1, 2)))
            if "port" in steps:
                cell["base_url"] = None if cell.get("base_url") else elsewhere.base_url()
            if "label" in steps:
                cell["label"] = f"build-{number}"
            if "lose" in steps:
                shutil.rmtree(night.home / "runs" / ".history")
            if "kill" in steps and chance.random() < 0.5:  # between its history and its verdict
                (cut := tonight()).folder.joinpath("gate.json").unlink()
                done = tonight(again=cut)
            elif "kill" in steps:
                cut = tonight(drive=interrupted)
                done = tonight(again=chance.choice([cut, None]))
            else:
                done = tonight()
            story.append((steps, broken, done.gate["verdict"]))
            if broken == accepted:
                assert (done.status, done.gate["verdict"]) == (0, "pass"), story
            if broken >= accepted + 3:
                assert done.status in (1, 4), story
            if "accept" in steps:
                accept(open_stored(done.folder).runs)
                accepted = broken
