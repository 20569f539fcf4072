"""From settings to a plan. Whatever can be refused is refused here, before anything is spent or written."""

import platform
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from runner.config.settings import Settings
from runner.datasets.load import Dataset, load_dataset
from runner.errors import InputError
from runner.evaluation.continuing import check_continuable, holds_paid_work, newest_unfinished
from runner.evaluation.outputs import check_outputs
from runner.evaluation.sources import Source, resolve_source
from runner.records import Problem, Request
from runner.runs import Run, replay_journal
from runner.scoring.extraction import GRADER_VERSION
from runner.scoring.rules import resolve_rules, unreachable_golds
from runner.scoring.selection import check_strategy
from runner.solving.attempt import Attempt, Job
from runner.solving.prompts import PROMPT_SETTINGS, build_prompt
from runner.store.folder import RESULTS, RUN_FILES, RUNS, is_sweep, new_folder, timestamp
from runner.store.identity import dataset_hash, fingerprint
from runner.store.journal import JournalReader
from runner.store.ledger import check_size
from runner.store.lock import LOCK, DatasetLock, Lock, read_lock
from runner.textfiles import read_text
from runner.traffic.budget import check_cap
from runner.version import VERSION

# These say what to do with one invocation, not what the run is, so a lock does not keep them.
INVOCATION_SETTINGS = ("run_dir", "resume", "server_moved", "output", "submission", "dry_run", "baseline")


@dataclass(frozen=True)
class Plan:
    settings: Settings  # resolved, and with this invocation's own
    lock: Lock
    problems: Sequence[Problem]
    source: Source
    folder: Path
    earlier: Lock | None = None  # what the folder holds, if it is being continued
    warnings: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    def first_request(self, problem: Problem) -> Request:
        return Attempt(Job(0, "", problem.id, problem.text, 0), self.lock.prompt, self.settings).request()

    def stored_run(self, journal: JournalReader) -> Run:
        """What the folder already holds, under this plan. Refuses a plan that would drop paid samples."""
        run = replay_journal(journal, self.lock, self.problems)
        if strangers := sorted(run.ledger.strangers):
            raise InputError(
                f"cannot continue {self.folder}: dataset or limit has changed, and "
                f"{len(strangers)} problem(s) that "
                f"were sampled are now missing or reworded, such as {strangers[0]!r}. Use a new run folder"
            )
        if run.ledger.batches and not self.settings.batch:
            raise InputError(
                f"{self.folder} has batches at the provider; continue it with --batch to collect them"
            )
        if self.settings.needs_logprobs and run.lacks_entropy:
            raise InputError(
                f"select = confidence needs log-probabilities, and {self.folder} has samples without them"
            )
        return run


@dataclass(frozen=True)
class Inputs:
    """What a plan takes besides its settings."""

    env: Mapping[str, str]
    dataset: Dataset | None = None  # if it is loaded already
    agent: object = None  # the user's own
    original: Lock | None = None  # a run to take again, asked in exactly its words


def make_plan(settings: Settings, inputs: Inputs) -> Plan:
    return place(draft_plan(settings, inputs), inputs)


def draft_plan(settings: Settings, inputs: Inputs) -> Plan:
    """The plan for a new run."""
    _check_settings(settings)
    source = resolve_source(settings, inputs.env, inputs.agent)
    if settings.dataset is None and inputs.dataset is None:
        raise InputError("no dataset is named. Give --dataset FILE, hf:OWNER/NAME or builtin")
    dataset = inputs.dataset or load_dataset(settings)
    problems = dataset.problems[: settings.limit]
    check_size(len(problems), settings.samples)
    rules, reason = resolve_rules(settings.rules, dataset.problems)
    template = settings.prompt
    if settings.prompt_file and not (template := read_text(settings.prompt_file, "prompt file").strip()):
        raise InputError(f"prompt file {settings.prompt_file} is empty")
    resolved = structs.replace(source.settings, rules=rules, prompt=template, prompt_file=None)
    original = inputs.original
    if original and all(
        getattr(original.settings, name) == getattr(resolved, name) for name in PROMPT_SETTINGS
    ):
        prompt, reason = original.prompt, original.rules_reason
    else:
        prompt = build_prompt(resolved, problems)
    defaults = Settings()
    lock = Lock(
        run_id=uuid.uuid4().hex,
        created=timestamp(),
        fingerprint=fingerprint(resolved, prompt),
        settings=structs.replace(resolved, **{name: getattr(defaults, name) for name in INVOCATION_SETTINGS}),
        defaulted=tuple(n for n in ("max_tokens", "rules") if getattr(settings, n) == getattr(defaults, n)),
        rules_reason=reason,
        prompt=prompt,
        dataset=DatasetLock(
            dataset.source, dataset_hash(problems), len(problems), dataset.skipped, dataset.revision
        ),
        versions={"aimo-runner": VERSION, "grader": str(GRADER_VERSION), "python": platform.python_version()},
    )
    warnings = (*dataset.warnings, *source.warnings, *unreachable_golds(problems, rules))
    folder = Path(settings.run_dir) if settings.run_dir else new_folder()
    plan = Plan(resolved, lock, problems, source, folder, warnings=warnings, env=inputs.env)
    if source.endpoint:
        longest = max(problems, key=lambda problem: len(problem.text))
        check_cap(settings.max_cost, source.price, plan.first_request(longest), resolved.max_tokens)
    return plan


def place(plan: Plan, inputs: Inputs) -> Plan:
    """Fit a draft to its folder, as a new run or as the rest of the one that is there."""
    settings = plan.settings
    wanted = structs.replace(plan.lock, settings=settings)
    if settings.resume and not settings.run_dir:
        if not (found := newest_unfinished(RUNS, wanted)):
            return replace(
                plan, warnings=(*plan.warnings, "no unfinished run has these settings, so a new one starts")
            )
        plan = replace(plan, folder=found)
    if not (plan.folder / LOCK).exists():
        _check_vacant(plan.folder)
        return plan
    earlier = read_lock(plan.folder / LOCK)
    if not holds_paid_work(plan.folder):  # as after a mistyped model name
        return replace(plan, earlier=earlier)
    if inputs.agent is not None and not settings.label:
        raise InputError(
            f"{plan.folder} holds a run already. To continue a run of your own agent, give Harness a label, "
            "the same each time, as your word that it is the same agent"
        )
    check_continuable(plan.folder, earlier, wanted)
    return _continuing(plan, earlier, inputs)


def _continuing(plan: Plan, earlier: Lock, inputs: Inputs) -> Plan:
    kept = {"rules": earlier.settings.rules, "max_tokens": earlier.settings.max_tokens}
    settings, source = structs.replace(plan.settings, **kept), plan.source
    if settings.max_tokens != plan.settings.max_tokens:
        if settings.max_tokens is None and settings.max_cost is not None:
            raise InputError(
                f"max_cost needs max_tokens, but {plan.folder} was sampled without it; use a new run folder"
            )
        source = resolve_source(settings, inputs.env)
    # The stored prompt is kept, so that a run outlives a change in the default wording.
    lock = structs.replace(
        earlier, settings=structs.replace(plan.lock.settings, **kept), dataset=plan.lock.dataset
    )
    if lock.rules != plan.lock.rules:
        lock = structs.replace(lock, rules_reason="as when the run began")
    warnings = (*plan.warnings, *unreachable_golds(plan.problems, lock.rules))
    return replace(plan, settings=settings, lock=lock, source=source, earlier=earlier, warnings=warnings)


def _check_vacant(folder: Path) -> None:
    if is_sweep(folder):
        raise InputError(f"run_dir: {folder} holds a sweep; continue it with `aimo sweep`")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"run_dir: {folder} is a file, not a folder")
    for name in RUN_FILES:
        if (folder / name).exists():
            raise InputError(
                f"run_dir: {folder} has no {LOCK}, so it is no run, and its {name} would be overwritten"
            )


def _check_settings(settings: Settings) -> None:
    check_strategy(settings.select)
    if settings.prompt and settings.prompt_file:
        raise InputError("give either prompt or prompt_file, not both")
    if settings.batch:
        for name in ("tools", "early_stop", "stop_at", "time_limit", "scheduler"):
            if getattr(settings, name):
                raise InputError(
                    f"batch cannot honour {name}: a batch is sent whole and answered hours later"
                )
    check_outputs(settings, rewrites=RESULTS if settings.run_dir else None)
