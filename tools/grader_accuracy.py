"""Measures answer extraction on labelled replies, beside math-verify where that is installed.

The file is JSON Lines of `id`, `response`, `answer` (the gold integer) and `stated` (the integer that
the reply commits to, or null). A verdict is wrong when it differs from `stated == answer`.
With `source` and `model` too, a third can be set aside by origin, to be scored once when a design is done.
"""

import argparse
import functools
import hashlib
import importlib.metadata
import json
import logging
import time
import timeit
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from runner.scoring.extraction import read_answer


class Reply(NamedTuple):
    id: str
    response: str
    answer: int
    stated: int | None
    origin: str = ""  # the repository and model that it came from


def set_aside(replies: list[Reply]) -> set[str]:
    """Whole origins, in the order of their hashes, until they hold a third of the replies."""
    sizes = Counter(reply.origin for reply in replies)
    origins: set[str] = set()
    for origin in sorted(sizes, key=lambda origin: hashlib.sha256(origin.encode()).digest()):
        if 3 * sum(sizes[taken] for taken in origins) >= len(replies):
            break
        origins.add(origin)
    return origins


class Verdict(NamedTuple):
    integer: int | None
    correct: bool


Grader = Callable[[Reply], Verdict]


def stated(reply: Reply) -> Verdict:
    integer = read_answer(reply.response).stated
    return Verdict(integer, integer == reply.answer)


def last_integer_mod_1000(reply: Reply) -> Verdict:
    integer = read_answer(reply.response).last_integer
    reduced = None if integer is None else integer % 1000
    return Verdict(reduced, reduced == reply.answer)


def math_verify_grader() -> dict[str, Grader]:
    """math-verify with its default settings, or nothing where it is not installed."""
    try:
        from math_verify import parse, verify
    except ImportError:
        return {}
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)

    def grade(reply: Reply) -> Verdict:
        found = parse(reply.response)
        return Verdict(_as_integer(found[0]) if found else None, verify(parse(str(reply.answer)), found))

    return {f"math-verify {importlib.metadata.version('math-verify')}": grade}


def _as_integer(expression: Any) -> int | None:
    try:
        value = getattr(expression, "rhs", expression).doit()
        return int(value) if value.is_number and float(value - int(value)) == 0 else None
    except (AttributeError, TypeError, ValueError, OverflowError):
        return None


def load(path: Path) -> list[Reply]:
    with path.open(encoding="utf-8-sig") as lines:
        rows = [json.loads(line) for line in lines if line.strip()]
    return [
        Reply(
            str(row["id"]),
            row["response"],
            int(row["answer"]),
            row["stated"],
            f"{row.get('source')} {row.get('model')}",
        )
        for row in rows
    ]


def timed(grader: Grader, replies: list[Reply]) -> tuple[list[Verdict], float]:
    grader(Reply("warm-up", "The answer is $\\frac{4}{2}$.", 2, 2))
    started = time.process_time()
    verdicts = [grader(reply) for reply in replies]
    return verdicts, time.process_time() - started


def accuracy(pairs: list[tuple[Reply, Verdict]]) -> str:
    wrong = sum(verdict.correct != (reply.stated == reply.answer) for reply, verdict in pairs)
    same = [verdict.integer == reply.stated for reply, verdict in pairs if reply.stated is not None]
    invented = [verdict.integer is not None for reply, verdict in pairs if reply.stated is None]
    return (
        f"{wrong} wrong verdicts of {len(pairs)}; "
        f"same integer on {sum(same)} of {len(same)} ({sum(same) / max(len(same), 1):.1%}); "
        f"an integer on {sum(invented)} of {len(invented)} that state none"
    )


def print_typical_cases() -> None:
    working = "Since $a < b$ and \\(x^2 + 3x = 10\\), each of the rows holds at most 12 tokens.\n" * 52
    check, box = "```python\nprint(answer == 6 * 7)\n```\n", "The answer is $\\boxed{42}$.\n"
    for name, text in {"a box": working + check + box, "a check": working + box + check}.items():
        run = functools.partial(read_answer, text)
        seconds = min(timeit.repeat(run, timer=time.process_time, number=500, repeat=5)) / 500
        print(f"4 KB that end in {name}: {seconds * 1e6:.0f} microseconds")


def print_worst_cases() -> None:
    """Ten times the text should take ten times as long, or less."""
    for unit in ("7", "{", "\\boxed{", "</think>", "```\n", "answer is "):
        seconds = []
        for size in (10**6, 10**7):
            text = unit * (size // len(unit))
            started = time.process_time()
            read_answer(text)
            seconds.append(time.process_time() - started)
        print(f"{unit!r} repeated: 1 MB in {seconds[0]:.3f} s, 10 MB in {seconds[1]:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("replies", type=Path, help="the labelled replies")
    parser.add_argument(
        "--part", choices=("working", "set-aside"), help="only the third that is set aside, or only the rest"
    )
    parser.add_argument("--misread", action="store_true", help="list the replies that `stated` misreads")
    parser.add_argument("--timings", action="store_true", help="also time 4 KB replies and 10 MB of noise")
    arguments = parser.parse_args()
    try:
        replies = load(arguments.replies)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read {arguments.replies} as labelled replies: {error!r}")
    if arguments.part:
        aside = set_aside(replies)
        replies = [reply for reply in replies if (reply.origin in aside) == (arguments.part == "set-aside")]

    peer = math_verify_grader()
    seconds = {}
    for name, grader in {"stated": stated, "last-integer, mod1000": last_integer_mod_1000, **peer}.items():
        verdicts, seconds[name] = timed(grader, replies)
        pairs = list(zip(replies, verdicts, strict=True))
        print(f"{name}: {seconds[name]:.3f} s of CPU")
        untagged = [pair for pair in pairs if "<answer>" not in pair[0].response]
        print(f"  all:                   {accuracy(pairs)}")
        print(f"  without <answer> tags: {accuracy(untagged)}")
    for name in peer:
        print(f"stated is {seconds[name] / max(seconds['stated'], 1e-9):.0f} times as fast as {name}")
    if not peer:
        print("math-verify is not installed, so it was not measured")
    if arguments.timings:
        print_typical_cases()
        print_worst_cases()
    if arguments.misread:
        for reply in replies:
            if (reading := read_answer(reply.response)).stated != reply.stated:
                print(f"{reply.id}: labelled {reply.stated}, read {reading.stated} by {reading.rule}")


if __name__ == "__main__":
    main()
