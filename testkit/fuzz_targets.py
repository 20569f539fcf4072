"""What tools/fuzz.py fuzzes: each target's promise, and the valid inputs that it starts from."""

import gzip
import json
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from testkit import file_promises as files
from testkit import parser_promises as parsers
from testkit.commands import ROOT
from testkit.logs import INSPECT_JSON, LOGS
from testkit.loopback import Call, Fault, Reply
from testkit.loopback.common import encode
from testkit.loopback.delivery import FORMATS
from testkit.loopback.script import settle

Target = tuple[Callable[[bytes], object], Iterable[bytes]]

_REPLIES = (
    Reply(r"So \boxed{7}.", "Hm ∑.", cost=0.25, cache_read=3, cache_write=2, logprobs=[[-0.1, -2.0]]),
    Reply("Run it.", "Hm.", tool_calls=[("python", {"code": "1"}), ("think", {"thought": "x"})]),
    Reply("So far", finish="length"),
    Reply("No.", finish="refusal"),
)
_REFUSALS = (
    b"This model's maximum context length is 4,096 tokens. However, you requested 5000 tokens "
    b"(904 in the messages, 4096 in the completion).",
    b"max_tokens: 64000 > 8192, which is the maximum allowed",
    b"prompt is too long: 210000 tokens > 200000 maximum",
    b"maxOutputTokens must be in the range from 1 (inclusive) to 8193 (exclusive)",
)
_FORMULAS = (
    rb"So $x^2 + \frac{1}{\sqrt[3]{y}} \le \binom{n}{2} \pmod 7$ and \boxed{\text{a < b}}",
    rb"\[ \sum_{\substack{a \\ b}} \left( \color{red}{x} \right) \tag{1} \operatorname{lcm} \mathbb{R} \]",
    rb"\begin{align} a &= \begin{array}{c|l} 1 & 2 \end{array} \\ b &\ne \hspace{1em} c \end{align}",
)
_GOLDS = (
    rb"$\boxed{1{,}000}$",
    b"080 or 081 (both accepted)",
    b'[7, "8.0", 9e2]',
    rb"2^{10} \cdot 3",
    b"12 metres",
)
VALUE_SEEDS = (
    rb"x = \frac{-3 \pm \sqrt[3]{17}}{2} \text{ or } x = 2\frac14 \text{ cm}^2",
    rb"\{x \mid -1 < x \le e^{\pi}\} \cup [4, \infty) \cup \mathbb{R}",
    rb"f(n) = \lfloor \log_2 n \rfloor + \binom{2n}{n} - |k - 3|! \bmod 7",
    rb"\frac12 \begin{pmatrix} 1 + i & \sin^2 30^\circ \\ 0.\overline{3} & 2^{2026} \end{pmatrix}",
    rb"2x - y + \max(a, 4) = 0, (1, 2), 3:4, z < 2y",
    rb"\text{north}",
)
_SWEEPS = (
    b"samples = 2\nmodels = ['vllm/a', {model = 'vllm/b', top_p = 0.5}]\n[matrix]\nthinking = ['low', 8]\n"
    b"[[datasets]]\nfile = 'a.csv'\nname = 'A'\nlimit = 3\n"
    b"[[datasets]]\ndataset = 'b.csv'\nthinking = 'low'\n",
    b"model = 'vllm/a'\ndatasets = {a = {path = 'a.csv', rules = 'exact'}, b = {extra_body = {x = 1}}}\n",
)
_ROW = {"id": 1, "problem": "Add 3 and 4.", "expected_answer": "7", "generation": r"\boxed{7}"}
_DETAILS = {"finish_reason": "stop", "usage": {"completion_tokens": 5}, "seconds": 1.5, "is_correct": True}
_TABLES = {
    "jsonl": [b"\n".join(json.dumps(_ROW | _DETAILS | {"sample": n}).encode() for n in range(2))],
    "csv": [b"""id,problem,gold,responses,correct\n1,Add 3 and 4.,7,"['It is 7', 'It is 8']","[1, 0]"\n"""],
}


def wire_seeds(name: str, stream: bool) -> Iterator[bytes]:
    wire, body = FORMATS[name], {"stream_options": {"include_usage": True}, "logprobs": True}
    call = Call(name, "m", body, {}, stream)
    for reply in (settle(reply, call) for reply in _REPLIES):
        yield b"".join(wire.events(call, reply)) if stream else encode(wire.whole(call, reply))
    for fault in map(Fault, (429, 503, "overflow", "quota")):
        yield wire.error_event(fault) if stream else encode(wire.error(fault)[1])


def extraction_seeds() -> Iterator[bytes]:
    groups = tomllib.loads((ROOT / "tests/scoring/extraction/awkward_replies.toml").read_text())
    return (case[-1].encode() for group in groups.values() for case in group)


def journal_seeds() -> Iterator[bytes]:
    records = parsers.EVERY_RECORD
    yield from (records, gzip.compress(records), *records.splitlines(keepends=True))


def _small_inspect_log() -> dict:
    """Without the long parts that no reader looks at, where most mutations would be wasted."""
    log = json.loads(INSPECT_JSON)
    unread = ("events", "messages", "store")
    samples = [{name: value for name, value in s.items() if name not in unread} for s in log["samples"][:2]]
    about = {name: log["eval"][name] for name in ("model", "dataset", "model_generate_config")}
    return {"version": 2, "status": "success", "eval": about, "samples": samples}


def _import(kind: str) -> Target:
    if kind == "lm-eval":
        lines = [path.read_bytes().splitlines(keepends=True) for path in sorted(LOGS.glob("samples_*"))]
        return partial(files.check_import, "samples.jsonl"), [b"".join(some[:2]) for some in lines]
    if kind == "evalscope":
        reviews = (path.read_bytes() for path in sorted(LOGS.glob("evalscope-*/ignored/reviews/*/*")))
        return partial(files.check_import, "reviews.jsonl"), list(reviews)
    if kind == "gpt-oss":
        return partial(files.check_import, "log.json"), [next(LOGS.glob("gpt-oss/*")).read_bytes()]
    if kind in _TABLES:
        return partial(files.check_import, f"log.{kind}"), _TABLES[kind]
    log = _small_inspect_log()
    if kind == "inspect":
        return partial(files.check_import, "log.json"), [encode(log)]
    samples = log.pop("samples")
    members = b"\n".join(map(encode, [log, *samples]))
    return files.check_inspect_archive, [members, (LOGS / "sums.eval").read_bytes()]


def _stored(kind: str) -> Target:
    command, stored = files.lay_out_nights()
    (history,) = Path("runs/.history").glob("*.json")
    check, path = {
        "lock": (partial(files.check_lock, command), files.RUN / "lock.json"),
        "journal": (files.check_run_journal, files.RUN / "journal.jsonl"),
        "gate": (files.check_gate, files.RUN / "gate.json"),
        "history": (partial(files.check_history, command, history), history),
    }[kind]
    # Compact, since mutations find a value by what follows it.
    return check, [stored[path] if kind == "journal" else encode(json.loads(stored[path]))]


def _viewer_seeds(run: str) -> Iterator[bytes]:
    filters = {"runs": [run], "most": 2, "only_problem": "p1", "outcome": "", "doubtful": "", "find": "Try"}
    yield from (b"", b"progress?run=second", b"report?run=first&run=second")
    yield b"samples?run=second\n" + encode(filters)
    yield b"samples?run=second\n" + encode(filters | {"find": ""})
    yield b"transcript?run=second\n" + encode({"run": run, "problem": "p1", "sample": 0})


def _load(name: str) -> Target:
    family, _, kind = name.partition("-")
    if family in FORMATS:
        check = parsers.check_stream if kind == "stream" else parsers.check_whole
        return partial(check, parsers.wire_for(family)), wire_seeds(family, kind == "stream")
    if family in ("import", "stored"):
        return (_import if family == "import" else _stored)(kind)
    parsers.check_extraction(b"The answer is 1.")  # imports the grammar
    return {
        "extraction": (parsers.check_extraction, extraction_seeds()),
        "journal": (partial(parsers.check_journal, Path.cwd()), journal_seeds()),
        "index": (files.check_index, [parsers.EVERY_RECORD]),
        "cap-refusal": (parsers.check_cap_refusal, _REFUSALS),
        "sweep": (files.check_sweep_config, _SWEEPS),
        "maths": (parsers.check_maths, _FORMULAS),
        "value": (parsers.check_value, VALUE_SEEDS),
        "gold": (parsers.check_gold, _GOLDS),
    }[name]


@contextmanager
def loaded(name: str) -> Iterator[Target]:
    """It works in the current folder."""
    if name != "viewer":
        yield _load(name)
        return
    files.lay_out_nights()
    with files.own_viewer() as address:
        yield partial(files.check_viewer, address), _viewer_seeds(files.first_run_id(address))
