"""From settings to a plan: find the folder, take what its lock has settled, and resolve the rest once.

Whatever can be refused is refused here, before anything is spent or written.
"""

import platform
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.core.errors import InputError
from runner.core.model_names import steps_named
from runner.core.records import Problem, Prompt, Request, Rules
from runner.core.version import VERSION
from runner.pipeline.attempt.attempt import Attempt, Job
from runner.pipeline.attempt.prompts import build_prompt
from runner.planning.continuation import (
    check_continuable,
    holds_paid_work,
    late_top_up,
    newest_unfinished,
    on_stored_problems,
    refuse_if_reread,
)
from runner.planning.draft import Draft, Inputs, make_draft
from runner.planning.sources import Source, resolve_source
from runner.runs.folder import PROBLEMS, RUNS, new_folder, timestamp
from runner.runs.formats import FORMAT
from runner.runs.guard import check_run_folder, place_key
from runner.runs.identity import fingerprint
from runner.runs.journal import ended_at_cap
from runner.runs.lock import LOCK, DatasetLock, Lock, lockable, read_lock
from runner.runs.run import Run
from runner.sandbox.packages import package_versions
from runner.scoring.extraction import GRADER_VERSION
from runner.scoring.rules import resolve_rules, unreachable_golds
from runner.traffic.budget import check_cap


@dataclass(frozen=True)
class Plan:
    """One run that is ready to begin or to go on."""

    settings: Settings  # resolved, and with this invocation's own
    lock: Lock
    problems: Sequence[Problem]
    source: Source
    folder: Path
    earlier: Lock | None = None  # what the folder holds, if it is being continued
    warnings: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def is_stale(self) -> bool:
        """Whether another process has changed the folder since this plan was made."""
        return stored_lock(self.folder) != self.earlier

    @property
    def outdates_verdict(self) -> bool:
        """Whether a verdict that the folder holds will be out of date. Ask before the run begins."""
        earlier = self.earlier
        if not (earlier and earlier.has_todays_grader and Run(self.folder).is_complete) or ended_at_cap(
            self.folder
        ):
            return True
        return (
            earlier.most_samples != self.lock.most_samples
            or earlier.dataset.sha256 != self.lock.dataset.sha256
        )

    def at_samples(self, samples: int) -> "Plan":
        """The plan for one batch. Under `until`, a run is thus complete wherever it stops."""
        settings = structs.replace(self.lock.settings, samples=samples)
        return replace(self, lock=structs.replace(self.lock, settings=settings))

    def first_request(self, problem: Problem) -> Request:
        return Attempt(Job(0, "", problem.id, problem.text, 0), self.lock.prompt, self.settings).request()

    def longest_request(self) -> Request:
        return self.first_request(max(self.problems, key=lambda problem: len(problem.text)))

    def stored_run(self) -> Run:
        """What the folder already holds, under this plan. Refuses a plan that would drop paid samples."""
        run = Run(self.folder, (self.lock, self.problems))
        if strangers := sorted(run.ledger.strangers):
            raise InputError(
                f"cannot continue {self.folder}: dataset or limit has changed, and "
                f"{len(strangers)} problem(s) that "
                f"were sampled are now missing or reworded, such as {strangers[0]!r}. Use a new run folder, "
                f"or continue it on the problems that it stored with {on_stored_problems(self.folder)}"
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


def make_plan(settings: Settings, inputs: Inputs) -> Plan:
    draft = make_draft(settings, inputs)
    folder = Path(settings.run_dir) if settings.run_dir else None
    if settings.resume and not (folder := folder or newest_unfinished(RUNS, draft)):
        refuse_if_reread(RUNS, draft)
        fresh = "no unfinished run has these settings, so a new one starts"
        draft = replace(draft, warnings=[*draft.warnings, fresh])
    return plan_in(folder or new_folder(), draft)


def plan_in(folder: Path, draft: Draft, shared_cap: int | None = None) -> Plan:
    """A new run, or the rest of the one that is there. `shared_cap` replaces a new run's default cap."""
    check_run_folder(folder)
    earlier = stored_lock(folder)
    if (
        earlier
        and place_key(folder / PROBLEMS) in draft.input_keys
        and earlier.dataset.sha256 != draft.dataset_hash
    ):
        raise InputError(
            f"dataset: {folder / PROBLEMS} is the run's own, and would be rewritten; use a copy of it"
        )
    # A run with no reply, as after a mistyped model name, settles nothing.
    continued = earlier if earlier and holds_paid_work(folder) else None
    if continued:
        check_continuable(folder, continued, draft)
    rules, reason = _rules(draft, continued)
    cap = _cap(draft, continued, folder) or (None if continued else shared_cap)
    settings = structs.replace(draft.settings, rules=rules, max_tokens=cap)
    source = resolve_source(settings, draft.inputs.env, draft.inputs.agent)
    if source.endpoint and not continued:
        settings = structs.replace(settings, max_tokens=source.endpoint.max_tokens)
    lock = _lock(draft, settings, reason, continued)
    warnings = (*draft.warnings, *source.warnings, *unreachable_golds(draft.problems, rules))
    warnings += late_top_up(folder, continued, settings) if continued else ()
    plan = Plan(settings, lock, draft.problems, source, folder, earlier, warnings, draft.inputs.env)
    if source.endpoint:
        check_cap(settings.max_cost, source.price, plan.longest_request(), settings.max_tokens)
    return plan


def stored_lock(folder: Path) -> Lock | None:
    return read_lock(folder / LOCK) if (folder / LOCK).exists() else None


def _rules(draft: Draft, continued: Lock | None) -> tuple[Rules, str]:
    original, asked = draft.inputs.original, draft.settings.rules
    # A stored run holds only the problems within its limit, while `auto` goes by the whole file.
    same_file = original and draft.inputs.dataset and asked in ("auto", original.rules)
    if settled := continued or (original if same_file else None):
        return settled.rules, settled.rules_reason
    if asked == "auto" and draft.dataset.rules:
        return draft.dataset.rules, f"those of {draft.dataset.source}"
    return resolve_rules(asked, draft.dataset.problems)


def _cap(draft: Draft, continued: Lock | None, folder: Path) -> int | None:
    """The token cap, or None for the model's default."""
    asked, original = draft.settings, draft.inputs.original
    if not continued:
        same_model = original and original.settings.model == asked.model
        return asked.max_tokens or (original.settings.max_tokens if original and same_model else None)
    if continued.settings.max_tokens is None and asked.max_cost is not None and asked.base_url:
        raise InputError(
            f"max_cost needs max_tokens, but {folder} was sampled without it; use a new run folder"
        )
    return continued.settings.max_tokens


def _prompt(draft: Draft, settings: Settings) -> Prompt:
    original = draft.inputs.original
    if original and original.settings.given(Role.PROMPT) == settings.given(Role.PROMPT):
        return original.prompt
    return build_prompt(settings, draft.problems)


def _lock(draft: Draft, settings: Settings, rules_reason: str, continued: Lock | None) -> Lock:
    dataset = draft.dataset
    asked, settings = lockable(draft.settings), lockable(settings)
    locked = DatasetLock(
        dataset.source, draft.dataset_hash, len(draft.problems), dataset.skipped, dataset.revision
    )
    earlier = continued or draft.inputs.original
    inputs = tuple(sorted({*draft.input_keys, *(earlier.inputs if earlier else ())}))
    steps = tuple(steps_named(draft.settings.serve or ""))
    if continued:
        # The stored prompt and fingerprint stay, so that a run outlives a change in the default wording.
        first_model = continued.first_model or continued.settings.model
        left_to_us = set(named(Role.SAMPLES)) - continued.asked.keys()
        return structs.replace(
            continued,
            format=FORMAT,
            asked={name: value for name, value in asked.given().items() if name not in left_to_us},
            settings=settings,
            first_model=None if first_model == settings.model else first_model,
            serve_digest=draft.serve_digest,
            served_files=continued.served_files | draft.served_files,
            served_steps=steps,
            dataset=locked,
            versions=continued.versions | {"grader": str(GRADER_VERSION)},
            gating=None,
            inputs=inputs,
        )
    lock = new_lock(asked, settings, _prompt(draft, settings), locked, rules_reason)
    return structs.replace(
        lock,
        serve_digest=draft.serve_digest,
        served_files=draft.served_files,
        served_steps=steps,
        inputs=inputs,
    )


def new_lock(asked: Settings, settings: Settings, prompt: Prompt, dataset: DatasetLock, why: str) -> Lock:
    """The lock of a new run. `why` is the reason for its rules."""
    return Lock(
        run_id=uuid.uuid4().hex,
        created=timestamp(),
        fingerprint=fingerprint(settings, prompt),
        asked=asked.given(),
        settings=settings,
        rules_reason=why,
        prompt=prompt,
        dataset=dataset,
        versions=_versions(settings),
    )


def _versions(settings: Settings) -> dict[str, str]:
    ours = {"aimo-runner": VERSION, "grader": str(GRADER_VERSION), "python": platform.python_version()}
    # On a cluster, model code imports the workers' packages, not this machine's.
    return ours | dict(package_versions()) if settings.runs_code and not settings.scheduler else ours
