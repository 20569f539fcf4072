"""Whether stored runs may be continued under new settings, and finding the ones that match."""

import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec import structs

from runner.config.roles import Role
from runner.config.settings import DEFAULTS, Settings, changes
from runner.config.validate import model_path
from runner.core.errors import InputError
from runner.pipeline.attempt.prompts import build_prompt
from runner.planning.draft import Draft
from runner.providers.credentials import with_keys_named, without_keys
from runner.runs.entries import BatchPlanned, Released, Replied, Reserved
from runner.runs.finder import stored_under, verdicts_under
from runner.runs.folder import RESULTS, night_folder
from runner.runs.journal import JOURNAL, JournalReader
from runner.runs.lock import LOCK, Lock, read_lock
from runner.runs.run import Run

_LATE = timedelta(hours=12)


def _moved(before: Settings, now: Settings) -> list[str]:
    """The changed settings that may say no more than where the same model is."""
    old, new = model_path(before.model), model_path(now.model)
    same_kind = (before.model or "").partition("/")[0] == (now.model or "").partition("/")[0]
    moved = {"model": old and new and same_kind, "base_url": before.base_url != now.base_url}
    return [name for name, has_moved in moved.items() if has_moved]


def _as_stored_today(earlier: Lock, draft: Draft) -> Settings:
    """A lock's settings with any key in its address, as an earlier release stored it, given by name."""
    same = earlier.settings.base_url == draft.settings.base_url
    return earlier.settings if same else with_keys_named(earlier.settings, draft.inputs.env)


def conflicts(earlier: Lock, draft: Draft) -> list[str]:
    """The settings that stand in the way of continuing `earlier`."""
    before, now = _as_stored_today(earlier, draft), draft.settings
    # What was left to us is taken from the earlier lock, whatever we would choose today.
    settled = {"rules"} if now.rules == DEFAULTS.rules else set()
    if now.max_tokens is None and "max_tokens" not in earlier.asked:
        settled.add("max_tokens")
    if now.server_moved:
        settled.update(_moved(before, now))
    if (path := model_path(now.model)) and path == model_path(before.model):
        settled.add("model")
    names = [name for name in changes(before, now, Role.SAMPLES) if name not in settled]
    if before.base_url != now.base_url and "base_url" not in settled:
        names.append("base_url")
    if earlier.serve_digest != draft.serve_digest and not now.server_moved:
        names.append("serve")
    elif _has_other_weights(earlier, draft) and not now.server_moved:
        names.append("weights")
    return [*names, "samples"] if now.samples < before.samples else names


def _has_other_weights(earlier: Lock, draft: Draft) -> bool:
    """Whether a served path holds something else now. One that is gone may belong to a finished cell."""
    return any(draft.served_files.get(path, held) != held for path, held in earlier.served_files.items())


def check_continuable(folder: Path, earlier: Lock, draft: Draft) -> None:
    before, now = _as_stored_today(earlier, draft), draft.settings
    if earlier.is_edited:
        raise InputError(f"{folder / LOCK} was edited: its settings no longer match its fingerprint")
    if draft.inputs.agent is not None and not now.label:
        raise InputError(
            f"{folder} holds a run already. To continue a run of your own agent, give Harness a label, "
            "the same each time, as your word that it is the same agent"
        )
    names = conflicts(earlier, draft)
    shown = structs.replace(before, base_url=before.base_url and without_keys(before.base_url))
    found = [_conflict_text(name, earlier, shown, draft) for name in names]
    if not found and _has_other_examples(earlier, draft):
        found.append("examples now holds other examples")
    if found:
        moved = " If it is the same one and has only moved, add --server-moved."
        hint = moved if set(names) & set(_moved(before, now)) else ""
        if names in (["serve"], ["weights"]):
            hint = " If it serves the same build and weights, add --server-moved."
        raise InputError(
            f"cannot continue {folder}, since its samples were taken under other settings: "
            f"{'; '.join(found)}. Restore them, or use a new run folder.{hint}"
        )


def _conflict_text(name: str, earlier: Lock, before: Settings, draft: Draft) -> str:
    if name == "weights":
        return "the weights or the program that it was served from have been replaced"
    if name != "serve":
        was, now = (_shown(getattr(settings, name)) for settings in (before, draft.settings))
        return f"{name} was {was} and is now {now}"
    if earlier.serve_digest and draft.serve_digest:
        return "serve was another command"
    return "serve was given and is now unset" if earlier.serve_digest else "serve was unset and is now given"


def is_old(lock: Lock) -> bool:
    return datetime.now(UTC) - datetime.fromisoformat(lock.created) >= _LATE


def late_top_up(folder: Path, earlier: Lock, now: Settings) -> tuple[str, ...]:
    """The warning for adding samples to an old run. Raises InputError if that run is a baseline."""
    if now.samples <= earlier.most_samples or not is_old(earlier):
        return ()
    night = night_folder(folder)
    if gated := [later for later, cell in verdicts_under(night.parent) if cell.baseline_folder == night.name]:
        raise InputError(
            f"{folder} began on {earlier.created[:10]} and is the baseline of {gated[0].name}. "
            "Samples of the model as it is today would hide a change; take them in a new folder"
        )
    return (
        f"{folder} began on {earlier.created[:10]}, and is now topped up from the model as it is today. "
        "If that has changed, the run mixes the two, and as a baseline it would hide the change",
    )


def _has_other_examples(earlier: Lock, draft: Draft) -> bool:
    files = {earlier.settings.examples, draft.settings.examples}
    if files == {None} or (len(files) == 1 and draft.inputs.original):
        return False
    # In the stored wording, since the default one may have changed.
    settings = structs.replace(draft.settings, prompt=earlier.prompt.template, rules=earlier.rules)
    return build_prompt(settings, draft.problems).examples != earlier.prompt.examples


def _shown(value: object) -> str:
    return "unset" if value is None else f"{list(value) if isinstance(value, tuple) else value!r:.70}"


def holds_paid_work(folder: Path) -> bool:
    journal = JournalReader(folder)
    if not journal.path.exists() and (folder / RESULTS).exists():
        raise InputError(
            f"{folder} has results but no {JOURNAL}, so continuing would pay for every sample again. "
            "Put the journal back, plain or gzipped, or use a new run folder"
        )
    at_risk = 0  # reservations not released for nothing; only a cap has to remember them
    for _, entry in journal:
        if isinstance(entry, Replied | BatchPlanned):
            return True
        at_risk += isinstance(entry, Reserved) - (isinstance(entry, Released) and entry.lost == 0)
    return bool(journal.damaged) or (at_risk > 0 and read_lock(folder / LOCK).settings.max_cost is not None)


def can_continue(earlier: Lock, draft: Draft) -> bool:
    return earlier.dataset.sha256 == draft.dataset_hash and not conflicts(earlier, draft)


def is_same_work(earlier: Lock, draft: Draft) -> bool:
    """Whether `earlier` is this run at another time: the same samples of the same problems."""
    return earlier.most_samples == draft.settings.samples and can_continue(earlier, draft)


def stored_locks(parent: Path) -> dict[str, Lock]:
    """The locks of the readable runs directly under a folder, by their folders' names."""
    return {run.folder.name: run.lock for run in stored_under(parent) if isinstance(run, Run)}


def newest_unfinished(parent: Path, draft: Draft) -> Path | None:
    runs = (stored for stored in stored_under(parent) if isinstance(stored, Run))
    return next((run.folder for run in runs if is_same_work(run.lock, draft) and not run.is_finished), None)


def refuse_if_reread(parent: Path, draft: Draft) -> None:
    """Raises InputError if an earlier release left this work unfinished, and read its file otherwise."""
    golds = [problem.answers for problem in draft.problems]
    for run in stored_under(parent):
        if not isinstance(run, Run) or run.lock.has_todays_grader or conflicts(run.lock, draft):
            continue
        is_reread = (
            run.lock.dataset.source == draft.dataset.source and run.lock.dataset.sha256 != draft.dataset_hash
        )
        if is_reread and not run.is_finished and [problem.answers for problem in run.problems] == golds:
            raise InputError(
                f"{run.folder} is unfinished, but {draft.dataset.source} now reads otherwise. Continue it on "
                f"the problems that it stored with {on_stored_problems(run.folder)}, or leave out --resume"
            )


def on_stored_problems(folder: Path) -> str:
    return f"`aimo eval --run-dir {shlex.quote(str(folder))}` and no --dataset"
