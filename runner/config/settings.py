"""Every setting, once: its name, type, default and help. Flags and config keys come from here."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Tool = Literal["verify_answer", "python", "think"]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Positive = Annotated[float, Meta(gt=0, le=1e15)]
NotNegative = Annotated[float, Meta(ge=0, le=1e15)]
Text = Annotated[str, Meta(min_length=1)]


def _about(group: str, description: str, value: str = "N") -> Meta:
    return Meta(description=description, extra={"group": group, "value": value})


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    benchmark: Annotated[Literal["aimo", "aimo3"], _about("problems", "the benchmark")] = "aimo"
    dataset: Annotated[
        Text | None, _about("problems", "a file, hf:OWNER/NAME[:SPLIT] or builtin", "SOURCE")
    ] = None
    limit: Annotated[Count | None, _about("problems", "use only the first N problems")] = None
    id_column: Annotated[Text | None, _about("problems", "the id's column; a.b if nested", "NAME")] = None
    problem_column: Annotated[Text | None, _about("problems", "the problem's column", "NAME")] = None
    answer_column: Annotated[Text | None, _about("problems", "the gold answer's column", "NAME")] = None
    skip_bad_rows: Annotated[bool, _about("problems", "skip and count rows that cannot be used")] = False

    model: Annotated[Text | None, _about("model", "the model; AIMO_MODEL if not given", "PREFIX/NAME")] = None
    label: Annotated[Text | None, _about("model", "the model's name in tables and reports", "TEXT")] = None
    base_url: Annotated[Text | None, _about("model", "the server's address", "URL")] = None
    api_key_env: Annotated[Text | None, _about("model", "the variable that holds the key", "NAME")] = None
    headers: Annotated[dict[str, str], _about("model", "more HTTP headers; ${NAME} is expanded", "JSON")] = (
        field(default_factory=dict)
    )
    extra_body: Annotated[dict[str, Any], _about("model", "merged into each request's body", "JSON")] = field(
        default_factory=dict
    )

    samples: Annotated[Count, _about("asking", "samples per problem", "K")] = 1
    temperature: Annotated[NotNegative | None, _about("asking", "sampling temperature", "T")] = None
    top_p: Annotated[Annotated[float, Meta(gt=0, le=1)] | None, _about("asking", "nucleus sampling", "P")] = (
        None
    )
    max_tokens: Annotated[Count | None, _about("asking", "output cap per request, reasoning included")] = None
    seed: Annotated[
        Annotated[int, Meta(ge=0, lt=2**31)] | None, _about("asking", "sample i is sent this seed plus i")
    ] = None
    thinking: Annotated[
        Annotated[int, Meta(ge=0, le=10**9)] | Text | None,
        _about("asking", "low, medium, high, a provider's own level, or a token budget", "LEVEL"),
    ] = None
    system: Annotated[Text | None, _about("asking", "a system prompt", "TEXT")] = None
    prompt: Annotated[Text | None, _about("asking", "a prompt template that holds {problem}", "TEXT")] = None
    prompt_file: Annotated[Text | None, _about("asking", "a file that holds the template", "FILE")] = None
    few_shot: Annotated[
        Annotated[int, Meta(ge=0)], _about("asking", "worked examples before the problem")
    ] = 0
    examples: Annotated[
        Text | None, _about("asking", "your own examples: JSON Lines of problem, solution", "FILE")
    ] = None

    rules: Annotated[
        Literal["auto", "aimo3", "mod1000", "exact"], _about("grading", "how answers compare")
    ] = "auto"
    extract: Annotated[Literal["stated", "last-integer"], _about("grading", "how a reply is read")] = "stated"
    select: Annotated[Text, _about("grading", "majority, verified or confidence", "STRATEGY")] = "verified"
    passed_weight: Annotated[Positive, _about("grading", "a vote's weight with a passed check", "W")] = 2.0
    failed_weight: Annotated[NotNegative, _about("grading", "a vote's weight with a failed check", "W")] = 0.5
    early_stop: Annotated[bool, _about("grading", "end a problem once its leader cannot be overtaken")] = (
        False
    )
    stop_at: Annotated[Count | None, _about("grading", "end a problem at N agreeing answers")] = None

    verify: Annotated[bool, _about("code", "ask for a Python check, and run it")] = True
    check_timeout: Annotated[Positive, _about("code", "running time for a check or a cell", "S")] = 10.0
    tools: Annotated[tuple[Tool, ...], _about("code", "any of verify_answer,python,think", "LIST")] = ()
    tool_mode: Annotated[Literal["native", "fenced"], _about("code", "tool calls, or code blocks")] = "native"
    max_turns: Annotated[Count, _about("code", "replies in one attempt with tools")] = 64
    unconfined: Annotated[bool, _about("code", "run model-written code with NO sandbox")] = False

    concurrency: Annotated[Count | None, _about("limits", "requests in flight; adapts if not given")] = None
    rpm: Annotated[Positive | None, _about("limits", "requests per minute")] = None
    tpm: Annotated[Positive | None, _about("limits", "tokens per minute")] = None
    max_cost: Annotated[Positive | None, _about("limits", "never spend more than this", "USD")] = None
    time_limit: Annotated[Positive | None, _about("limits", "seconds shared among the problems", "S")] = None
    input_price: Annotated[NotNegative | None, _about("limits", "per million input tokens", "USD")] = None
    output_price: Annotated[NotNegative | None, _about("limits", "per million output tokens", "USD")] = None
    cached_price: Annotated[
        NotNegative | None, _about("limits", "per million cached input tokens", "USD")
    ] = None

    max_attempts: Annotated[Count, _about("requests", "tries at each request")] = 8
    timeout: Annotated[Positive, _about("requests", "total time for one try", "S")] = 7200.0
    idle_timeout: Annotated[Positive, _about("requests", "silence allowed in a stream", "S")] = 300.0
    stream: Annotated[bool, _about("requests", "stream replies")] = True
    batch: Annotated[bool, _about("requests", "use the provider's batch API")] = False
    scheduler: Annotated[Text | None, _about("requests", "work on this Dask cluster", "ADDRESS")] = None

    run_dir: Annotated[Text | None, _about("run", "the run folder, continued if it exists", "DIR")] = None
    resume: Annotated[bool, _about("run", "continue the newest unfinished run with these settings")] = False
    server_moved: Annotated[bool, _about("run", "the same server now has another base_url")] = False
    output: Annotated[Text | None, _about("run", "copy the results here", "FILE")] = None
    submission: Annotated[Text | None, _about("run", "write id,answer as .csv or .parquet", "FILE")] = None
    dry_run: Annotated[bool, _about("run", "show the plan and the first request; send nothing")] = False
    baseline: Annotated[Text | None, _about("run", "gate against this folder, or previous", "DIR")] = None
    margin: Annotated[
        Annotated[float, Meta(ge=0, le=1)], _about("run", "the drop that a gate tolerates", "M")
    ] = 0.05

    @property
    def stops_early(self) -> bool:
        return self.early_stop or self.stop_at is not None

    @property
    def needs_logprobs(self) -> bool:
        return self.select == "confidence"

    @property
    def runs_code(self) -> bool:
        return self.verify or any(tool != "think" for tool in self.tools)
