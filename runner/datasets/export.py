"""Problems as JSON Lines, in the form that reads back unchanged."""

import json
import re

from runner.core.records import Problem

# JSON leaves these bare, but terminals obey them or editors break lines at them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff]")


def problem_line(problem: Problem) -> bytes:
    answer = problem.answers[0] if len(problem.answers) == 1 else list(problem.answers) or None
    line = json.dumps({"id": problem.id, "problem": problem.text, "answer": answer}, ensure_ascii=False)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line).encode() + b"\n"
