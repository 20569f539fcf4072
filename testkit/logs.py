"""Other tools' logs, and what an import made of them."""

import gzip
import json

from runner.runs.entries import Replied
from testkit.commands import ROOT

LOGS = ROOT / "tests" / "fixtures" / "logs"
INSPECT_JSON = gzip.decompress((LOGS / "sums.json.gz").read_bytes())
RIGHT, WRONG = r"So \boxed{7}", r"So \boxed{8}"


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def outcomes(imported):
    run = imported.run
    return [[sample.outcome for sample in run.graded(row)] for row in range(len(run.problems))]


def completions(imported):
    return [entry.completion for _, entry in imported.run.sample_entries() if isinstance(entry, Replied)]
