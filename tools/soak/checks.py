"""Holding a bad night to its clean run, and both to the provider's script and bill.

script       A sample, a check's status, a vote, a score or a verdict is not what the provider scripted, or
             bounds leave the true score out. Each run is read after every launch. On a faulty host, the
             1% of samples that may stay in doubt beside a caveat is allowed for.
scores       On a sound host, results.json differs between the runs, apart from what cut requests add.
             Under early stop, only the score and what each vote came to must agree.
verdicts     gate.json or a history differs between the runs, apart from times, ids and cut replies.
cap          The provider's own bill, up to any launch, is above that launch's cap.
lost         A whole line that was in a journal after one launch is changed or gone after the next.
again        A turn is requested or journalled again, and was not given up for a fault of its host.
twice        One launch is sent the same whole reply twice, and has lost no worker.
unrecorded   A batch's reply is not kept, or a launch drops more replies than it can have in flight.
process      Any descendant, such as a server's daemon, or a worker's sandbox outlives its launch by 20 s.
servers      More than `max_servers` run at once, one is asked for another's model, or a death goes untold.
growth       The sweep or one of its children holds more descriptors than the work needs.
descriptors  A process holds more descriptors after its work than one that had no work.
temporary    A temporary file is left after a launch that was not killed.
files        The two folders of runs list different files once both are pruned.
prune, view  Either gives a traceback, or an error other than a full disk.
exit         A launch gives a traceback or an unexpected status.
hang         A launch journals nothing for 180 s.
unfinished   The sweep is not complete after 12 more launches.
missed       A mishap or a frequent fault never struck, or the cap was never reached.
"""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tools.soak import truth
from tools.soak.audit import Requests
from tools.soak.launch import Sweep
from tools.soak.nights import CELLS, Cell
from tools.soak.workload import REQUEST_LOG, cell_folder

_VOTED = ("complete", "total", "passed", "pass_rate")
_FREQUENT = 0.1


def requests_of(sweep: Sweep) -> Requests:
    log = sweep.stage.config.with_name(REQUEST_LOG)
    return Requests(log, {launch.number for launch in sweep.launches}, sweep.journals)


def _read(path: Path) -> dict:
    return json.loads(path.read_bytes()) if path.exists() else {}


def read_scores(sweep: Sweep, cell: str) -> dict:
    return {"results": [], "caveats": []} | _read(cell_folder(sweep.folder, cell) / "results.json")


def unscripted(sweep: Sweep) -> Iterator[str]:
    """Two runs that agree prove nothing unless one of them is right."""
    night = sweep.stage.night
    for cell in night.cells:
        if not (scores := read_scores(sweep, cell.name)).get("complete"):
            yield f"script: {cell.name} is not complete"
        else:
            yield from truth.untruths(sweep.stage.seed, sweep.evening, cell, scores)
    if (verdict := _read(sweep.folder / "gate.json").get("verdict")) != night.verdicts[sweep.evening]:
        yield f"script: the verdict is {verdict}, but was scripted as {night.verdicts[sweep.evening]}"


def waste(sweep: Sweep, requests: Requests) -> Iterator[str]:
    night, launches = sweep.stage.night, {launch.number: launch for launch in sweep.launches}
    for turn in requests.repeated:
        yield f"again: {turn} was requested after it was journalled"
    for (number, turn), times in requests.answered.items():
        draws = 1 + sweep.journals.reopened[number, turn._replace(turn=0)]
        if times > draws and not launches[number].lost_a_worker:
            yield f"twice: launch {number} was sent {turn} whole {times} times"
    for _, turn in sweep.journals.reopened:
        # A vote that a fault could have changed is taken again from sound samples too.
        if turn not in requests.spoiled and not CELLS[turn.cell].stops_early:
            yield f"again: {turn} was given up, though its host had spoiled no reply to it"
    paid = Counter(turn for _, turn in requests.answered.elements() if CELLS[turn.cell].batched)
    for turn in paid - Counter(turn for _, turn in sweep.journals.replies):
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


def idle_faults(sweep: Sweep, requests: Requests) -> Iterator[str]:
    struck = {turn.cell for turn in requests.spoiled}
    for cell in sweep.stage.night.cells:
        if cell.rate >= _FREQUENT and cell.name not in struck:
            yield f"missed: the fault of {cell.name} never struck"


def open_descriptors(sweep: Sweep, idle: Counter[str]) -> Iterator[str]:
    for launch in sweep.launches:
        # The event loop keeps one spare, of /dev/null, from its first connection on.
        if extra := launch.at_rest - idle - Counter(null=1):
            yield f"descriptors: launch {launch.number} held {dict(extra)} more than one with no work"


def differences(clean: Sweep, bad: Sweep) -> Iterator[str]:
    for cell in (cell for cell in clean.stage.night.cells if not cell.fault):
        wanted, found = (_scores_to_compare(sweep, cell) for sweep in (clean, bad))
        if names := [name for name in wanted if wanted[name] != found.get(name)]:
            yield f"scores: {cell.name} differs from the clean run in {', '.join(names)}"
    if _verdicts(clean) != _verdicts(bad):
        yield f"verdicts: gate.json differs from the clean run's on evening {clean.evening}"
    if _histories(clean) != _histories(bad):
        yield f"verdicts: the histories differ from the clean run's after evening {clean.evening}"


def _scores_to_compare(sweep: Sweep, cell: Cell) -> dict:
    scores = read_scores(sweep, cell.name)
    if not cell.stops_early:  # less what cut requests add, which rightly differs
        caveats = [caveat for caveat in scores["caveats"] if caveat["kind"] != "cut_replies"]
        return scores | {"unsettled_cost": None, "caveats": caveats}
    # Which samples were in when a vote was decided depends on timing. Its answer must not, but a
    # value is given as its first voter wrote it.
    answers = [row["passed" if cell.has_values else "answer"] for row in scores["results"]]
    return {name: scores.get(name) for name in _VOTED} | {"answers": answers}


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
