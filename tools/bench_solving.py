"""Measure `stop_confidence` on recorded answers, and a solver's overhead and limits.

    python -m tools.bench_solving ANSWERS.jsonl

Each line of ANSWERS.jsonl is a run: {"problems": [{"gold", "answers", "tokens"}]}. Its samples are served
on loopback, each after a delay in proportion to its tokens.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

from runner import Agent
from testkit.commands import question
from testkit.library import boxed, harness
from testkit.loopback import Loopback, Reply
from testkit.loopback.script import default_script

SAMPLES = 64
TOKENS_PER_SECOND = 200_000


def stopping(server, folder, runs):
    totals = Counter()
    for problems in runs:

        def script(call, problems=problems):
            problem = problems[question(call)]
            answer, tokens = problem["answers"][call.seed], problem["tokens"][call.seed]
            totals["sent"] += tokens  # in full, even if the request is then cancelled
            text = "No idea." if answer is None else boxed(answer)
            return Reply(text, output_tokens=tokens, delay=tokens / TOKENS_PER_SECOND)

        server.script = script
        settings = {"samples": SAMPLES, "seed": 0, "concurrency": 64, "rules": "exact", "stream": False}
        golds = [problem["gold"] for problem in problems]
        totals["passed"] += harness(server, folder, golds, stop_confidence=0.95, **settings).run().passed
        for problem in problems:
            votes = Counter(answer for answer in problem["answers"][:SAMPLES] if answer is not None)
            totals["full vote"] += max(votes, key=votes.get, default=None) == problem["gold"]
            totals["tokens"] += sum(problem["tokens"][:SAMPLES])
            totals["problems"] += 1
    print(
        f"stop_confidence: {totals['passed'] / totals['problems']:.2%} of {totals['problems']} problems, "
        f"against {totals['full vote'] / totals['problems']:.2%} for the full vote, "
        f"on {totals['sent'] / totals['tokens']:.1%} of its tokens"
    )


def solving(server, folder):
    prices = {"input_price": 0, "output_price": 1000, "max_tokens": 20}
    agent = Agent("compatible/m", base_url=server.base_url(), samples=4, **prices)
    endless = Reply("word " * 1000, chunk_interval=0.05, chunk_chars=5)
    for name, script, limits in [
        ("instant replies", default_script, {}),
        ("endless replies, 10 s in all", lambda call: endless, {"time_limit": 10, "problems": 50}),
        ("a cap of $1", lambda call: Reply(boxed(1), output_tokens=19), {"max_cost": 1}),
    ]:
        server.script, began = script, time.monotonic()
        with agent.solver(run_dir=tempfile.mkdtemp(dir=folder), **limits) as solver:
            solutions = [solver.solve(f"Question {n}: [[{n}]]") for n in range(50)]
            seconds = time.monotonic() - began
        median = sorted(solution.seconds for solution in solutions)[25]
        cost = sum(solution.cost for solution in solutions)
        print(f"50 problems, {name}: {seconds:.2f} s, a median of {median * 1000:.0f} ms each, ${cost:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=Path)
    answers = parser.parse_args().answers
    recorded = [json.loads(line)["problems"] for line in answers.read_text().splitlines()]
    with Loopback() as loopback, tempfile.TemporaryDirectory() as scratch:
        solving(loopback, Path(scratch))
        stopping(loopback, Path(scratch), recorded)
