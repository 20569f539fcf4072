"""Measures answer extraction on labelled replies, beside math-verify where that is installed.

The file is JSON Lines of `id`, `response`, `answer` (the gold integer) and `stated` (the integer that
the reply commits to, or null). A verdict is wrong when it differs from `stated == answer`.
With `source` and `model` too, a third can be set aside by origin, to be scored once when a design is done.
With `--values`, `answer` is any gold value and `correct` is the label, in place of `stated`.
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

from runner.datasets.gold import read_answers
from runner.datasets.rows import RowError
from runner.scoring.extraction import read_answer
from runner.scoring.values import accepted_keys, answer_key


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


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def load(path: Path) -> list[Reply]:
    return [
        Reply(
            str(row["id"]),
            row["response"],
            int(row["answer"]),
            row["stated"],
            f"{row.get('source')} {row.get('model')}",
        )
        for row in read_rows(path)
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


def by_key(response: str, gold: str) -> bool:
    answer = read_answer(response, any_value=True).stated
    try:
        return answer is not None and answer_key(answer) in accepted_keys(read_answers(gold))
    except RowError:  # a run would have refused this gold, so it counts against us if the reply is right
        return False


def value_graders() -> dict[str, Callable[[str, str], bool]]:
    if not (names := list(math_verify_grader())):
        return {"value": by_key}
    from math_verify import parse, verify

    # It finds LaTeX only between delimiters. As ours, it reads each gold once.
    gold_of = functools.cache(lambda gold: parse(gold if "$" in gold else f"${gold}$"))
    return {"value": by_key, names[0]: lambda response, gold: verify(gold_of(gold), parse(response))}


def print_value_accuracy(rows: list[dict[str, Any]], misread: bool) -> None:
    seconds = {}
    for name, grader in value_graders().items():
        grader(r"The answer is $\boxed{\sqrt{1234}}$.", r"\sqrt{4321}")
        started = time.process_time()
        wrong = [row for row in rows if grader(row["response"], str(row["answer"])) != row["correct"]]
        seconds[name] = time.process_time() - started
        right, denied = (sum(row["correct"] for row in some) for some in (rows, wrong))
        print(
            f"{name}: {len(wrong) - denied} false credits of {len(rows) - right} wrong replies, "
            f"{denied} false denials of {right} right ones; "
            f"{1000 * seconds[name] / len(rows):.2f} ms of CPU a reply"
        )
        for row in wrong if misread and grader is by_key else ():
            reading = read_answer(row["response"], any_value=True)
            print(f"  {row['id']}: gold {row['answer']}, read {reading.stated} by {reading.rule}")
    print_speeds(seconds, "value", [name for name in seconds if name != "value"])


def print_speeds(seconds: dict[str, float], ours: str, peers: list[str]) -> None:
    for name in peers:
        print(f"{ours} is {seconds[name] / max(seconds[ours], 1e-9):.0f} times as fast as {name}")
    if not peers:
        print("math-verify is not installed, so it was not measured")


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
    parser.add_argument("--values", action="store_true", help="the golds are values of any kind")
    parser.add_argument("--misread", action="store_true", help="list the replies that `stated` misreads")
    parser.add_argument("--timings", action="store_true", help="also time 4 KB replies and 10 MB of noise")
    arguments = parser.parse_args()
    try:
        if arguments.values:
            return print_value_accuracy(read_rows(arguments.replies), arguments.misread)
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
    print_speeds(seconds, "stated", list(peer))
    if arguments.timings:
        print_typical_cases()
        print_worst_cases()
    if arguments.misread:
        for reply in replies:
            if (reading := read_answer(reply.response)).stated != reply.stated:
                print(f"{reply.id}: labelled {reply.stated}, read {reading.stated} by {reading.rule}")


if __name__ == "__main__":
    main()
