"""Holding a bad night to its clean run, and both to the provider's script and bill."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tools.soak.audit import Requests
from tools.soak.launch import Sweep
from tools.soak.nights import CELLS
from tools.soak.workload import Turn, cell_folder, scripted_outcome

_VOTED = ("complete", "total", "passed", "pass_rate")


def requests_of(sweep: Sweep) -> Requests:
    log = sweep.stage.config.with_name("requests.jsonl")
    return Requests(log, {launch.number for launch in sweep.launches}, sweep.journals)


def _read(path: Path) -> dict:
    return json.loads(path.read_bytes()) if path.exists() else {}


def read_scores(sweep: Sweep, cell: str) -> dict:
    """Less what cut requests add, which rightly differs."""
    scores = {"results": [], "caveats": []} | _read(cell_folder(sweep.folder, cell) / "results.json")
    scores.pop("unsettled_cost", None)
    return scores | {"caveats": [caveat for caveat in scores["caveats"] if caveat["kind"] != "cut_replies"]}


def unscripted(sweep: Sweep) -> Iterator[str]:
    """Two runs that agree prove nothing unless one of them is right."""
    night = sweep.stage.night
    for cell in night.cells:
        for row in read_scores(sweep, cell.name)["results"]:
            for index, sample in enumerate(row["samples"]):
                turn = Turn(cell.name, int(row["task_id"]), index, 0)
                scripted = scripted_outcome(sweep.stage.seed, sweep.evening, turn)
                if sample["outcome"] not in (scripted, *["skipped"] * night.stops_early):
                    yield f"script: {turn} is {sample['outcome']}, but was scripted as {scripted}"
    if (verdict := _read(sweep.folder / "gate.json").get("verdict")) != night.verdicts[sweep.evening]:
        yield f"script: the verdict is {verdict}, but was scripted as {night.verdicts[sweep.evening]}"


def waste(sweep: Sweep, requests: Requests) -> Iterator[str]:
    night, launches = sweep.stage.night, {launch.number: launch for launch in sweep.launches}
    for turn in requests.repeated:
        yield f"again: {turn} was requested after it was journalled"
    for (number, turn), times in requests.answered.items():
        if times > 1 and not launches[number].lost_a_worker:
            yield f"twice: launch {number} was sent {turn} whole {times} times"
    paid = Counter(turn for _, turn in requests.answered.elements() if CELLS[turn.cell].batched)
    for turn in paid - Counter(sweep.journals.written_by.keys()):
        yield f"unrecorded: a batch's reply to {turn} was paid for and not kept"
    if not night.stops_early:  # which cancels requests as it goes
        for number, count in requests.unrecorded.items():
            if count > night.workers * (1 + launches[number].lost_a_worker):
                yield f"unrecorded: launch {number} dropped {count} replies, with {night.workers} workers"


def overruns(sweep: Sweep, requests: Requests) -> Iterator[str]:
    for launch in sweep.launches:
        if launch.cap and (bill := requests.billed_by(launch.number)) > launch.cap:
            yield f"cap: ${bill:.4f} was billed by launch {launch.number}, whose cap was ${launch.cap:.4f}"
    if sweep.cap and not any(launch.reached_cap for launch in sweep.launches):
        yield "missed: the cap was never reached"


def open_descriptors(sweep: Sweep, idle: Counter[str]) -> Iterator[str]:
    for launch in sweep.launches:
        # The event loop keeps one spare, of /dev/null, from its first connection on.
        if extra := launch.at_rest - idle - Counter(null=1):
            yield f"descriptors: launch {launch.number} held {dict(extra)} more than one with no work"


def differences(clean: Sweep, bad: Sweep) -> Iterator[str]:
    for cell in clean.stage.night.cells:
        wanted, found = (_scores_to_compare(sweep, cell.name) for sweep in (clean, bad))
        if names := [name for name in wanted if wanted[name] != found.get(name)]:
            yield f"scores: {cell.name} differs from the clean run in {', '.join(names)}"
    if _verdicts(clean) != _verdicts(bad):
        yield f"verdicts: gate.json differs from the clean run's on evening {clean.evening}"
    if _histories(clean) != _histories(bad):
        yield f"verdicts: the histories differ from the clean run's after evening {clean.evening}"


def _scores_to_compare(sweep: Sweep, cell: str) -> dict:
    scores = read_scores(sweep, cell)
    if not sweep.stage.night.stops_early:
        return scores
    # Which samples were in when a vote was decided depends on timing. Its answer must not.
    return {name: scores.get(name) for name in _VOTED} | {"answers": [r["answer"] for r in scores["results"]]}


def _verdicts(sweep: Sweep) -> dict:
    gate = _read(sweep.folder / "gate.json")
    for cell in gate.get("cells", ()):
        (cell["drift"] or {}).pop("created", None)
        if cell["reason"] == "see its caveats: cut replies":  # which only a bad night has
            cell["reason"] = None
    return gate


def _histories(sweep: Sweep) -> dict[str, list[dict]]:
    return {
        path.name: [night | {"run_id": "", "created": ""} for night in _read(path)["nights"]]
        for path in sweep.folder.parent.glob(".history/*.json")
    }


def stray_files(clean: Sweep, bad: Sweep) -> Iterator[str]:
    wanted, found = ({p.relative_to(s.home) for p in s.folder.parent.rglob("*")} for s in (clean, bad))
    # A journal is indexed from a certain size on, and a bad night's is longer.
    for name in sorted(name for name in wanted ^ found if name.name != "journal.index"):
        yield f"files: only the {'clean run' if name in wanted else 'bad night'} has {name}"
