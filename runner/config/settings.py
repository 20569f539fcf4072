"""Every setting, once: its name, type, default, help and roles. Flags and config keys come from here."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from runner.config.roles import Role as R
from runner.config.roles import about

Tool = Literal["verify_answer", "python", "think"]
Until = Literal["verdict", "ranked", "precise"]
FailOn = Literal["regression", "inconclusive"]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Whole = Annotated[int, Meta(ge=0, le=10**9)]
Seed = Annotated[int, Meta(ge=0, lt=2**31)]
Positive = Annotated[float, Meta(gt=0, le=1e15)]
NotNegative = Annotated[float, Meta(ge=0, le=1e15)]
Share = Annotated[float, Meta(ge=0, le=1)]
PositiveShare = Annotated[float, Meta(gt=0, le=1)]
Text = Annotated[str, Meta(min_length=1)]

MOST_SAMPLES = 128

_READ = R.READING | R.RESCORE
_SENT = R.SAMPLES | R.PROVIDER
_WORDED = R.SAMPLES | R.PROMPT
_GRADED = R.SCORE | R.RESCORE
_STOPS = R.SCORE | R.NO_BATCH
_MACHINE = R.OF_MACHINE | R.SWEEP | R.LIVE
_SERVED = R.OF_MACHINE | R.LIVE
_RESULT = R.INVOCATION | R.OUTPUT | R.RESCORE
_COMMAND = R.INVOCATION | R.SWEEP | R.COMMAND


# fmt: off
class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    benchmark: Annotated[Literal["aimo", "aimo3"], about(
        "problems", "the benchmark; both names mean AIMO")] = "aimo"
    dataset: Annotated[Text | None, about(
        "problems", "a file, a name such as aime25, hf:OWNER/NAME[:SPLIT] or builtin",
        R.INPUT | _READ, "SOURCE")] = None
    limit: Annotated[Count | None, about("problems", "use only the first N problems")] = None
    id_column: Annotated[Text | None, about(
        "problems", "the column of ids; a.b for a nested field", _READ, "NAME")] = None
    problem_column: Annotated[Text | None, about("problems", "the column of problems", _READ, "NAME")] = None
    answer_column: Annotated[Text | None, about(
        "problems", "the column of gold answers", _READ, "NAME")] = None
    skip_bad_rows: Annotated[bool, about(
        "problems", "skip and count rows that cannot be used", _READ)] = False

    model: Annotated[Text | None, about(
        "model", "the model, as in vllm/qwen; AIMO_MODEL if not given", _SENT, "PREFIX/NAME")] = None
    label: Annotated[Text | None, about(
        "model", "the model's name in tables and reports", R.OF_MODEL, "TEXT")] = None
    base_url: Annotated[Text | None, about(
        "model", "the server's address", R.PROVIDER | R.OF_HOST | R.LIVE, "URL")] = None
    api_key_env: Annotated[Text | None, about(
        "model", "the environment variable that holds the key", R.OF_HOST | R.LIVE, "NAME")] = None
    headers: Annotated[dict[str, str], about(
        "model", "extra HTTP headers; ${NAME} is read from the environment",
        R.PROVIDER | R.OF_HOST | R.LIVE, "JSON")] = {}
    extra_body: Annotated[dict[str, Any], about(
        "model", "extra fields for each request's body, such as top_k", _SENT | R.LIVE, "JSON")] = {}
    serve: Annotated[Text | None, about(
        "model", "the command that starts the server; it may hold {model} and {port}",
        _SERVED | R.PROVIDER, "COMMAND")] = None
    serve_timeout: Annotated[Positive, about(
        "model", "seconds to wait for a started server", _SERVED, "S")] = 1800.0
    max_servers: Annotated[Count, about(
        "model", "the most servers that a sweep runs at once", R.OF_MACHINE | R.SWEEP)] = 1

    samples: Annotated[Count, about("asking", "samples per problem", R.SCORE, "K")] = 1
    temperature: Annotated[NotNegative | None, about("asking", "sampling temperature", _SENT, "T")] = None
    top_p: Annotated[PositiveShare | None, about(
        "asking", "the probability mass for nucleus sampling", _SENT, "P")] = None
    max_tokens: Annotated[Count | None, about(
        "asking", "the most output tokens in a reply, reasoning included", _SENT | R.RESCORE)] = None
    seed: Annotated[Seed | None, about(
        "asking", "the sampling seed; sample i is sent the seed plus i", _SENT)] = None
    thinking: Annotated[Whole | Text | None, about(
        "asking", "reasoning effort: low, medium, high, a provider's own level, or a number of tokens",
        _SENT, "LEVEL")] = None
    system: Annotated[Text | None, about("asking", "a system prompt", _WORDED, "TEXT")] = None
    prompt: Annotated[Text | None, about(
        "asking", "a prompt template that holds {problem}", _WORDED, "TEXT")] = None
    prompt_file: Annotated[Text | None, about(
        "asking", "a file that holds the prompt template", R.INPUT, "FILE")] = None
    few_shot: Annotated[Whole, about("asking", "worked examples to show before the problem", _WORDED)] = 0
    examples: Annotated[Text | None, about(
        "asking", "your own worked examples, as JSON Lines with problem and solution",
        R.INPUT | R.PROMPT, "FILE")] = None

    rules: Annotated[Literal["auto", "aimo3", "mod1000", "exact", "value"], about(
        "grading", "how answers are compared", _WORDED | R.RESCORE)] = "auto"
    extract: Annotated[Literal["stated", "last-integer"], about(
        "grading", "how the answer is read from a reply", _GRADED)] = "stated"
    select: Annotated[Text, about(
        "grading", "how a problem's answer is chosen: majority, verified or confidence",
        _GRADED, "STRATEGY")] = "verified"
    passed_weight: Annotated[Positive, about(
        "grading", "the weight of a vote whose check passed", _GRADED, "W")] = 2.0
    failed_weight: Annotated[NotNegative, about(
        "grading", "the weight of a vote whose check failed", _GRADED, "W")] = 0.5
    early_stop: Annotated[bool, about(
        "grading", "end a problem once its leading answer cannot be overtaken", _STOPS)] = False
    stop_at: Annotated[Count | None, about("grading", "end a problem once N answers agree", _STOPS)] = None
    stop_confidence: Annotated[Annotated[float, Meta(gt=0.5, lt=1)] | None, about(
        "grading", "end a problem once its leading answer is the model's commonest with probability P",
        _STOPS, "P")] = None

    verify: Annotated[bool, about("code", "ask the model for a Python check, and run it", _WORDED)] = True
    check_timeout: Annotated[Positive, about(
        "code", "seconds that a check or a code cell may run", value="S")] = 10.0
    tools: Annotated[tuple[Tool, ...], about(
        "code", "tools that the model may call: verify_answer, python, think",
        _WORDED | R.PROVIDER | R.NO_BATCH, "LIST")] = ()
    tool_mode: Annotated[Literal["native", "fenced"], about(
        "code", "tools as native calls or as fenced code blocks", _WORDED)] = "native"
    max_turns: Annotated[Count, about("code", "the most replies in one attempt with tools", R.SAMPLES)] = 64
    unconfined: Annotated[bool, about("code", "run model-written code with NO sandbox", _MACHINE)] = False

    concurrency: Annotated[Count | None, about(
        "limits", "requests in flight; adapts to the host if not given", R.LIVE)] = None
    rpm: Annotated[Positive | None, about("limits", "the most requests a minute", R.LIVE)] = None
    tpm: Annotated[Positive | None, about("limits", "the most tokens a minute", R.LIVE)] = None
    max_cost: Annotated[Positive | None, about(
        "limits", "the most to spend, in US dollars", R.SWEEP | R.PROVIDER | R.LIVE, "USD")] = None
    time_limit: Annotated[Positive | None, about(
        "limits", "seconds for the whole run, shared among the problems", _STOPS, "S")] = None
    input_price: Annotated[NotNegative | None, about(
        "limits", "dollars per million input tokens", R.OF_MODEL, "USD")] = None
    output_price: Annotated[NotNegative | None, about(
        "limits", "dollars per million output tokens", R.OF_MODEL, "USD")] = None
    cached_price: Annotated[NotNegative | None, about(
        "limits", "dollars per million cached input tokens", R.OF_MODEL, "USD")] = None

    max_attempts: Annotated[Count, about("requests", "the most tries at each request")] = 8
    timeout: Annotated[Positive, about("requests", "seconds allowed for one try", value="S")] = 7200.0
    idle_timeout: Annotated[Positive, about(
        "requests", "seconds of silence allowed in a stream", value="S")] = 300.0
    stream: Annotated[bool, about("requests", "stream replies")] = True
    batch: Annotated[bool, about("requests", "use the provider's batch API", R.PROVIDER)] = False
    scheduler: Annotated[Text | None, about(
        "requests", "the address of a Dask cluster to work on",
        _MACHINE | R.PROVIDER | R.NO_BATCH, "ADDRESS")] = None

    run_dir: Annotated[Text | None, about(
        "run", "the run folder, continued if it exists", R.INVOCATION | R.SWEEP | R.OUTPUT | R.LIVE, "DIR"
    )] = None
    resume: Annotated[bool, about(
        "run", "continue the newest unfinished run with these settings", _COMMAND)] = False
    server_moved: Annotated[bool, about(
        "run", "continue a run on the same model at another address, path or command", R.INVOCATION)] = False
    output: Annotated[Text | None, about(
        "run", "also write the results to this file", _RESULT | R.SWEEP, "FILE")] = None
    submission: Annotated[Text | None, about(
        "run", "write a Kaggle submission, as .csv or .parquet", _RESULT, "FILE")] = None
    keep_order: Annotated[bool, about(
        "run", "list a sweep's cells in its config's order, not by score", _COMMAND)] = False
    dry_run: Annotated[bool, about(
        "run", "show the plan and the first request; send nothing", _COMMAND)] = False

    baseline: Annotated[Text | None, about(
        "gate", "what to gate against: history, previous, a run, a reference file or a figure such as 79%",
        _COMMAND | R.INPUT, "WHAT")] = None
    margin: Annotated[Share, about(
        "gate", "the drop in accuracy that the gate tolerates; 0.05 is 5 points", R.SWEEP, "M")] = 0.05
    until: Annotated[Until | None, about(
        "gate", f"sample in batches until this is reached; samples is the most, {MOST_SAMPLES} unless given",
        _COMMAND)] = None
    fail_on: Annotated[FailOn, about(
        "gate", "the mildest verdict that exits non-zero", _COMMAND)] = "inconclusive"
    fail_on_change: Annotated[bool, about(
        "gate", "exit 1 if the replies' behaviour has changed", _COMMAND)] = False
    confirm: Annotated[Count, about(
        "gate", "nights in a row that must show a regression before it fails", _COMMAND)] = 1
    junit: Annotated[Text | None, about(
        "gate", "write a JUnit file, with a test case for each cell", _COMMAND | R.OUTPUT, "FILE")] = None
    notify: Annotated[Text | None, about(
        "gate", "a webhook that gets the verdicts unless all pass; ${NAME} is read from the environment",
        _COMMAND, "URL")] = None

    @property
    def needs_logprobs(self) -> bool:
        return self.select == "confidence"

    @property
    def runs_checks(self) -> bool:
        return self.verify or "verify_answer" in self.tools

    @property
    def runs_code(self) -> bool:
        return self.verify or any(tool != "think" for tool in self.tools)

    def given(self, role: R | None = None) -> dict[str, Any]:
        """The settings that are not at their default, of those with any of these roles."""
        values = ((name, getattr(self, name)) for name in (NAMES if role is None else named(role)))
        return {name: value for name, value in values if value != getattr(DEFAULTS, name)}
# fmt: on


NAMES: tuple[str, ...] = Settings.__struct_fields__
DEFAULTS = Settings()


def settings_from(values: Mapping[str, Any]) -> Settings:
    """Checked values as settings, with the default that depends on another setting."""
    return Settings(**{"samples": MOST_SAMPLES, **values} if values.get("until") else values)


@functools.cache
def named(role: R) -> tuple[str, ...]:
    """The settings that have any of these roles."""
    hints = Settings.__annotations__
    return tuple(name for name in NAMES if hints[name].__metadata__[-1].extra["role"] & role)


def defaults(role: R) -> dict[str, Any]:
    return {name: getattr(DEFAULTS, name) for name in named(role)}


def changes(
    old: Settings | Mapping[str, Any], new: Settings | Mapping[str, Any], role: R | None = None
) -> dict[str, tuple[Any, Any]]:
    """Each name whose value differs, with both values. `role` narrows it to the settings of those roles."""
    before, after = (structs.asdict(one) if isinstance(one, Settings) else one for one in (old, new))
    pairs = (
        (name, (before.get(name), after.get(name))) for name in (named(role) if role else {**after, **before})
    )
    return {name: pair for name, pair in pairs if pair[0] != pair[1]}
