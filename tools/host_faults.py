"""The real pipeline against hosts with planted faults, on recorded answers and their real lengths.

    python -m tools.host_faults ANSWERS.jsonl [faults | random-cuts | sound] [--seeds N]

Each line of ANSWERS.jsonl is a run: {"problems": [{"gold", "answers", "tokens"}]}. The host stands in for
the HTTP layer, and takes a time in proportion to each reply's tokens. A sample's first draw is the same on
every host, and the truth is the score of those draws on a sound one. A kill cuts the journal off at a
random byte, and the run is then continued. Exits 1 if complete runs are off by over a point on average,
or any bounds by over a point, or a target of the other two trials is missed.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean
from unittest import mock

from runner.actions.work import carry_out, prepare_run
from runner.core.errors import CutShort, ProviderError
from runner.core.records import Completion, ToolCall, Usage
from runner.planning.invocation import configured
from runner.planning.plan import make_plan

SAMPLES, CAP = 16, 200_000
LONG = 8000  # tokens; the faults that go by length begin here
SECONDS_A_TOKEN = 3e-7
RATES = (0.01, 0.03, 0.1, 0.3, 1.0)
FAULTS = (
    *("cut", "cut_long", "limit", "unclosed", "in_reasoning", "leak"),
    *("dropped", "cache", "fallback", "notice", "timeout"),
)
MOST_RATE = {"fallback": 0.95}  # a host that always gives another name may only have an alias for the model
SYSTEM = "Work each step out in full, and check it against the conditions of the problem. " * 30


@dataclass
class Host:
    problems: list
    seed: int
    fault: str = ""
    rate: float = 0.0
    tokens: int = 0  # generated, in all
    plain_tokens: int = 0  # up to each sample's first whole reply
    draws: Counter = field(default_factory=Counter)
    _answered: set = field(default_factory=set)

    async def complete(self, request, meter):
        name = int(request.problem_id), request.sample
        is_later_turn = len(request.messages) > 1
        self.draws[name] += not is_later_turn
        draw = (*name, self.draws[name])
        luck = random.Random(f"luck {self.seed} {draw}")
        is_hit = luck.random() < self.rate
        if self.fault == "timeout":  # a gateway's limit meets the sample on each try, as under a fixed seed
            draw = (*name, 1)
            is_hit = random.Random(f"luck {self.seed} {name}").random() < self.rate
        if self.fault == "cache" and is_hit:
            draw = (name[0], 0, 1)
        answer, tokens, calls = self._drawn(draw)
        reply = self._reply(draw, answer, tokens, calls and not is_later_turn)
        outcome = spoiled(self.fault, reply, luck) if is_hit and not is_later_turn else reply
        written = outcome if isinstance(outcome, int) else outcome.usage.output
        await asyncio.sleep(written * SECONDS_A_TOKEN)
        self.tokens += written
        self.plain_tokens += 0 if name in self._answered else written
        if isinstance(outcome, Completion):
            self._answered.add(name)
            return outcome, None
        if self.fault == "timeout":
            meter.status = 504
            raise ProviderError("transient", "HTTP 504", retry_after=0.001)
        meter.output_bytes, meter.cut = written, True
        error = CutShort("the stream broke off")
        error.retry_after = 0.001
        raise error

    def _drawn(self, draw):
        problem, luck = self.problems[draw[0]], random.Random(f"{self.seed} {draw}")
        index = luck.randrange(len(problem["answers"]))
        tokens = max(300, min(problem["tokens"][index], CAP - 1))
        return problem["answers"][index], tokens, self.fault == "leak" and tokens > LONG

    def _reply(self, draw, answer, tokens, calls):
        """A reply of one byte a token."""
        reasoning, usage = f"{draw} ".ljust(tokens - 30, "."), Usage(900, tokens)
        if calls:
            call = ToolCall("1", "think", '{"thought": "Hm"}')
            return Completion("", "tool_calls", reasoning, (call,), usage, model="m")
        text = "I could not find it." if answer is None else f"So it is \\boxed{{{answer}}}."
        return Completion(text.ljust(30), "stop", reasoning, usage=usage, model="m")


def spoiled(fault, reply, luck):
    """What a host with the fault gives in the reply's place, or the tokens after which it fails."""
    tokens, reasoning = reply.usage.output, reply.reasoning
    same = partial(Completion, finish="stop", usage=reply.usage, model=reply.model)
    match fault:
        case "cut":
            return luck.randrange(1, tokens)
        case "cut_long" | "timeout" if tokens > LONG:
            return LONG
        case "limit" if tokens > LONG:
            return Completion("", "length", reasoning[:LONG], usage=Usage(900, LONG), model=reply.model)
        case "unclosed":
            return same("So it is \\boxed{1", reasoning=reasoning)
        case "in_reasoning":
            return same("", reasoning=f"{reasoning} {reply.text}")
        case "leak" if reply.tool_calls:
            return same('<tool_call>{"name": "think", "arguments": {"thought": "Hm"}}</tool_call>')
        case "dropped":
            return same("So it is \\boxed{1}.", usage=Usage(256, tokens))
        case "fallback":
            return same("So it is \\boxed{1}.", model="small")
        case "notice":
            return same("Usage limit reached. Try again in 4 hours.", usage=Usage(0, 0))
    return reply


@dataclass(frozen=True)
class Case:
    path: Path
    seed: int
    fault: str = ""
    rate: float = 0.0
    stops_early: bool = False
    killed: bool = False


@cache
def recorded(path):
    return [json.loads(line)["problems"] for line in path.read_text().splitlines()]


def evaluate(host, folder, stops_early):
    rows = ({"id": str(i), "problem": f"Q{i}", "answer": p["gold"]} for i, p in enumerate(host.problems))
    (dataset := folder / "set.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = {
        "model": "compatible/m",
        "base_url": "http://127.0.0.1:1/v1",
        "dataset": str(dataset),
        "samples": SAMPLES,
        "max_tokens": CAP,
        "temperature": 0.7,
        "system": SYSTEM,
        "rules": "exact",
        "verify": False,
        "concurrency": 32,
        "run_dir": str(folder / "run"),
        **({"tools": ("think",)} if host.fault == "leak" else {}),
        **({"stop_at": 4} if stops_early else {}),
    }
    connect = mock.AsyncMock(return_value=host)
    with (
        mock.patch("runner.actions.resources.SharedResources.provider_at", connect),
        mock.patch("runner.traffic.health.patience", return_value=1.0),  # minutes, on this host's clock
    ):
        work = prepare_run(make_plan(*configured(None, flags)))
        return asyncio.run(carry_out(work, print, page=False)).ended[0].run.totals


def take(case):
    """The case's totals, with its host."""
    runs = recorded(case.path)
    host = Host(runs[case.seed % len(runs)], case.seed, case.fault, case.rate)
    with tempfile.TemporaryDirectory() as scratch:
        totals = evaluate(host, Path(scratch), case.stops_early)
        if case.killed:
            journal = Path(scratch, "run", "journal.jsonl")
            journal.write_bytes(
                journal.read_bytes()[: random.Random(case.seed).randrange(journal.stat().st_size)]
            )
            # The draws that the journal lost are made again, so that the truth stays the same.
            host.draws = _draws_in(journal)
            totals = evaluate(host, Path(scratch), case.stops_early)
    return totals, host.tokens, host.plain_tokens


def _draws_in(journal):
    records = map(json.loads, journal.read_bytes().split(b"\n")[:-1])
    tries = (r for r in records if r["type"] in ("reply", "released") and not r.get("turn"))
    return Counter(
        (int(r["problem"]), r["sample"]) for r in tries if r.get("try", {}).get("error") != "cancelled"
    )


def score(totals, stops_early):
    return totals.bounds if stops_early else totals.avg_bounds


def faults(pool, path, seeds):
    modes = list(product((False, True), repeat=2))
    cases = [
        Case(path, number * seeds + seed, fault, min(rate, MOST_RATE.get(fault, 1)), *mode)
        for number, (fault, rate) in enumerate(product(FAULTS, RATES))
        for mode in modes
        for seed in range(seeds)
    ]
    sound = list({Case(path, case.seed, stops_early=case.stops_early) for case in cases})
    truths = {
        (c.seed, c.stops_early): score(t[0], c.stops_early)[0]
        for c, t in zip(sound, pool.map(take, sound), strict=True)
    }
    errors, misses = defaultdict(list), defaultdict(list)
    for case, (totals, *_) in zip(cases, pool.map(take, cases), strict=True):
        (low, high), truth = score(totals, case.stops_early), truths[case.seed, case.stops_early]
        if totals.complete:
            errors[case.fault, case.stops_early].append(100 * (low - truth))
        else:
            misses[case.fault, case.stops_early].append(100 * max(0, low - truth, truth - high))
    print("Fault         Early stop  Complete  Mean error  Incomplete  Bounds miss  By at most")
    for stops_early, table in product((False, True), (errors, misses)):
        table["all", stops_early] = [one for fault in FAULTS for one in table[fault, stops_early]]
    for key in product((*FAULTS, "all"), (False, True)):
        own, missed = errors[key], misses[key]
        print(
            f"{key[0]:14}{key[1]!s:10}{len(own):10}{fmean(own or [0]):+12.2f}{len(missed):12}"
            f"{sum(miss > 1e-9 for miss in missed):13}{max(missed, default=0):12.2f}"
        )
    # Under early stop one problem is 3.3 points, so a single fault's mean is too noisy to be held to one.
    return all(
        abs(fmean(errors["all", mode])) <= 1 and max(misses["all", mode]) <= 1 for mode in (False, True)
    )


def random_cuts(pool, path, seeds):
    taken = list(pool.map(take, [Case(path, seed, "cut", 0.03) for seed in range(seeds)]))
    complete = sum(totals.complete for totals, *_ in taken)
    extra = sum(one[1] for one in taken) / sum(one[2] for one in taken) - 1
    print(f"3% cut at random: {complete} of {seeds} complete, on {extra:.2%} more tokens than plain retakes")
    return complete >= 0.99 * seeds and extra <= 0.02


def sound(pool, path, seeds):
    taken = list(pool.map(take, [Case(path, seed, stops_early=seed % 3 == 0) for seed in range(seeds)]))
    blamed = sum(bool(totals.caveats) or not totals.complete for totals, *_ in taken)
    print(f"Sound hosts: {blamed} of {seeds} are incomplete or have a caveat")
    return not blamed


TRIALS = {"faults": (faults, 4), "random-cuts": (random_cuts, 110), "sound": (sound, 100)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("answers", type=Path)
    parser.add_argument("trial", nargs="?", choices=TRIALS)
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    chosen = [TRIALS[options.trial]] if options.trial else TRIALS.values()
    with ProcessPoolExecutor(4) as workers:  # some cases wait out an outage
        met = [trial(workers, options.answers, options.seeds or seeds) for trial, seeds in chosen]
    sys.exit(not all(met))
