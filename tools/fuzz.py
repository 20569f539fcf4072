"""Fuzz our own parsers with atheris, one at a time. Exits 1 if any breaks a promise.

python -m tools.fuzz                           every target, for a minute each
python -m tools.fuzz journal --seconds 600
python -m tools.fuzz journal --replay FILE     one input that an earlier run kept
"""

import argparse
import contextlib
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from testkit.commands import ROOT
from testkit.fuzz_names import TARGETS, TEXT_TARGETS

_LIMITS = ["-len_control=0", "-timeout=10", "-rss_limit_mb=2048", "-entropic_scale_per_exec_time=1"]
_CHATTER = ("#", "INFO", "WARNING")

_SCALAR = re.compile(rb'"(?:[^"\\]|\\.)*"|\x27[^\x27\n]*\x27|-?\d[\d.eE+-]*|true|false|null|\[\]|\{\}')
# Flipping bytes seldom leaves valid JSON, so half of the mutations swap one value for one of these.
_NUMBERS = [
    *b"0 -1 -0.0 0.5 1e-400 9e14 1e15 1e300 1e308 -1e308 1e999 NaN Infinity -Infinity".split(),
    *(str(number).encode() for number in (2**63, 2**64, -(2**64), 10**400)),
    b"9" * 5000,
]
_VALUES = [
    *rb'null true "" "7" [] {} [null] [[]] [{}] {"a":NaN} {"a":1e999} "\ud800" "\u0000" {"\udc00":1}'.split(),
    b"[" * 150 + b"]" * 150,
    b"[" * 950 + b"]" * 950,
    b"[" * 3000 + b"]" * 3000,
    b'"\xff"',
]
_KEYS = (
    b"cost is_byok cost_details cost_in_usd_ticks reasoning_tokens x_groq error extra_content text thought "
    b"reasoning_details continuationToken promptFeedback blockReason stop_details retryDelay logprob"
).split()
_PHRASES = [
    *rb"\boxed{ } { $ \frac{1}{0} ^ ^{9999} ! \binom{ \sqrt{ \cdot \pmod{0} \text{ e99 . = ```".split(),
    *(phrase.encode() for phrase in ("The answer is ", "<think>", "</think>", "```python\n")),
    *(sign.encode() for sign in "²٣½−９İ\u2028"),
    *rb"& < > \\ \color{ \operatorname{ \char \hspace{ \begin{array}{ \left &lt &#0;".split(),
    b"\0",
    b"9" * 4400,
    b"0" * 4400,
    b"(" * 1200,
    b"-" * 1200,
    b"\\boxed{" * 400,
]


def with_odd_value(data: bytes, rng: random.Random) -> bytes:
    found = list(_SCALAR.finditer(data))
    values = [value for value in found if data[value.end() : value.end() + 1] != b":"]
    if not values:
        return data
    if rng.random() < 0.2:  # a field that only some servers send
        old = rng.choice(values)
        return data[: old.end()] + b"," + b'"%s":1' % rng.choice(_KEYS) + data[old.end() :]
    numbers = [value for value in values if value[0][-1:].isdigit()]
    if numbers and rng.random() < 0.4:
        old, new = rng.choice(numbers), rng.choice(_NUMBERS)
    else:
        old, new = rng.choice(values), rng.choice([*_NUMBERS, *_VALUES, *[rng.choice(values)[0]] * 8])
    return data[: old.start()] + new + data[old.end() :]


def with_odd_phrase(data: bytes, rng: random.Random) -> bytes:
    position = rng.randint(0, len(data))
    return data[:position] + rng.choice(_PHRASES) + data[position:]


def fuzz_here(target: str, flags: list[str]) -> None:
    """Never returns. The corpus and any finding go in the working folder."""
    import atheris

    opened = contextlib.ExitStack()  # it lasts as long as the process
    with atheris.instrument_imports(include=["runner"], enable_loader_override=False):
        from testkit.fuzz_targets import loaded

        check, seeds = opened.enter_context(loaded(target))
        Path("corpus").mkdir()
        for number, data in enumerate(seeds):
            check(data)  # so that what it imports lazily is instrumented too
            Path("corpus", f"seed-{number}").write_bytes(data)
    change = with_odd_phrase if target in TEXT_TARGETS else with_odd_value

    def mutate(data: bytes, size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        return change(data, rng)[:size] if rng.random() < 0.5 else atheris.Mutate(data, size)

    atheris.Setup([target, "corpus", *_LIMITS, *flags], check, custom_mutator=mutate)
    atheris.Fuzz()


def fuzz(target: str, flags: list[str]) -> bool:
    folder = Path(tempfile.mkdtemp(prefix=f"aimo-fuzz-{target}-"))
    # libFuzzer ends its process, so each target has its own.
    code = f"import os, tools.fuzz as f; os.chdir({str(folder)!r}); f.fuzz_here{target, flags}"
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); {code}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if done.returncode:
        lines = (line[:200] for line in done.stdout.splitlines() if not line.startswith(_CHATTER))
        print(f"{target}: FAILED; the input is kept in {folder}", *list(lines)[-30:], sep="\n", flush=True)
        return False
    runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", done.stdout)[-1]
    print(f"{target}: {int(runs):,} inputs, {int(edges):,} edges, no finding", flush=True)
    shutil.rmtree(folder)
    return True


def replay(target: str, data: bytes) -> None:
    from testkit.fuzz_targets import loaded

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), loaded(target) as (check, _):
        check(data)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--max-bytes", type=int, default=16_384, help="shorter inputs run faster")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    options = parser.parse_args()
    if set(options.targets) - set(TARGETS) or (options.replay and len(options.targets) != 1):
        parser.error(f"name targets from {', '.join(TARGETS)}; with --replay, exactly one")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    if options.replay:
        replay(options.targets[0], options.replay.read_bytes())
        return 0
    flags = [f"-max_total_time={options.seconds}", f"-seed={options.seed}", f"-max_len={options.max_bytes}"]
    passed = [fuzz(target, flags) for target in options.targets or TARGETS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
