"""Whether a sweep measures hosts truly: five loopback hosts with planted errors and speeds.

Exits 1 if an error count differs from the server's own, or a median is more than 10% from what was planted.
The times are real, so run it on an idle machine.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from testkit.commands import command_line, read_json
from testkit.hosts import ROUND, five_hosts

TOLERANCE = 0.1


def measure(folder: Path, concurrency: int) -> bool:
    folder.mkdir(parents=True)
    # At 256 in flight, one round would be over in two waves.
    samples = ROUND * (1 if concurrency < 100 else 2)
    flags = ["--run-dir", "sweep", "--concurrency", str(concurrency), "--samples", str(samples)]
    with five_hosts(folder) as hosts:
        done = subprocess.run(command_line(["sweep", "hosts.toml", *flags]), cwd=folder)
    if done.returncode != 3:  # the capped host cannot give a score
        sys.exit(f"the sweep exited {done.returncode}")
    print(f"\nAt {concurrency} in flight for each host, against what was planted:")
    sound = True
    for cell in read_json(folder / "sweep" / "leaderboard.json")["cells"]:
        host, service = hosts[cell["label"]], cell["service"]
        start = service["first_token_seconds"]["p50"] / host.first_token - 1
        rate = service["tokens_per_second"]["p50"] / host.tokens_per_second - 1
        counted = (service["tries"], service["errors"]) == (host.tries, host.errors)
        sound &= counted and max(abs(start), abs(rate)) <= TOLERANCE
        errors = "equal" if counted else f"DIFFER from {host.tries} tries, {dict(host.errors)}"
        print(f"  {cell['label']:<12}first token {start:+.1%}, tokens a second {rate:+.1%}, errors {errors}")
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency", type=int, nargs="+", default=[16, 256])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave each sweep in DIR/CONCURRENCY/sweep")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        passed = [measure((arguments.keep or Path(scratch)) / str(n), n) for n in arguments.concurrency]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
