"""Whether stored runs may be continued under new settings, and finding the ones that match."""

from collections.abc import Iterator
from pathlib import Path

from runner.errors import InputError
from runner.store.entries import BatchPlanned, Released, Replied, Reserved
from runner.store.folder import RESULTS, is_complete
from runner.store.identity import SAMPLE_SETTINGS, SCORE_SETTINGS, fingerprint
from runner.store.journal import JOURNAL, JournalReader
from runner.store.lock import LOCK, Lock, read_lock


def changed_settings(earlier: Lock, lock: Lock, names: tuple[str, ...]) -> list[str]:
    kept = set(lock.defaulted) & {"rules", *earlier.defaulted}
    return [n for n in names if n not in kept and getattr(earlier.settings, n) != getattr(lock.settings, n)]


def conflicts(earlier: Lock, lock: Lock) -> list[str]:
    """What stands in the way of continuing `earlier` as `lock`, each with its old and new value."""
    before, now = earlier.settings, lock.settings
    names = changed_settings(
        earlier, lock, SAMPLE_SETTINGS if now.server_moved else (*SAMPLE_SETTINGS, "base_url")
    )
    if now.samples < before.samples:
        names.append("samples")
    found = [
        f"{name} was {_shown(getattr(before, name))} and is now {_shown(getattr(now, name))}"
        for name in names
    ]
    if not found and (now.examples or before.examples) and earlier.prompt.examples != lock.prompt.examples:
        found.append("examples now holds other examples")
    return found


def _shown(value: object) -> str:
    return "unset" if value is None else f"{list(value) if isinstance(value, tuple) else value!r:.70}"


def check_continuable(folder: Path, earlier: Lock, lock: Lock) -> None:
    if fingerprint(earlier.settings, earlier.prompt) != earlier.fingerprint:
        raise InputError(f"{folder / LOCK} was edited: its settings no longer match its fingerprint")
    if found := conflicts(earlier, lock):
        moved = (
            " If the same server has moved, add --server-moved."
            if any(f.startswith("base_url") for f in found)
            else ""
        )
        raise InputError(
            f"cannot continue {folder}, since its samples were taken under other settings: "
            f"{'; '.join(found)}. "
            f"Restore them, or use a new run folder.{moved}"
        )


def holds_paid_work(folder: Path) -> bool:
    journal = JournalReader(folder)
    if not journal.path.exists() and (folder / RESULTS).exists():
        raise InputError(
            f"{folder} has results but no {JOURNAL}, so continuing would pay for every sample again. "
            "Put the journal back, plain or gzipped, or use a new run folder"
        )
    at_risk = 0  # requests that were reserved and not released for nothing
    for _, entry in journal:
        if isinstance(entry, Replied | BatchPlanned):
            return True
        at_risk += isinstance(entry, Reserved) - (isinstance(entry, Released) and entry.lost == 0)
    return at_risk > 0 or bool(journal.damaged)


def is_same_work(earlier: Lock, lock: Lock) -> bool:
    """Whether `earlier` is this run at another time: the same samples of the same problems."""
    same_size = earlier.settings.samples == lock.settings.samples
    return same_size and earlier.dataset.sha256 == lock.dataset.sha256 and not conflicts(earlier, lock)


def stored_locks(parent: Path) -> Iterator[tuple[Path, Lock]]:
    """The readable runs directly under a folder."""
    for path in parent.glob(f"*/{LOCK}"):
        try:
            yield path.parent, read_lock(path)
        except InputError:
            continue


def newest_unfinished(parent: Path, lock: Lock) -> Path | None:
    found = [(e.created, f) for f, e in stored_locks(parent) if is_same_work(e, lock) and not is_complete(f)]
    return max(found)[1] if found else None


def is_same_config(earlier: Lock, lock: Lock) -> bool:
    return is_same_work(earlier, lock) and not changed_settings(earlier, lock, SCORE_SETTINGS)


def previous_complete(folder: Path, lock: Lock) -> Path | None:
    """The last complete run of the same config beside `folder`."""
    found = [
        (earlier.created, other)
        for other, earlier in stored_locks(folder.absolute().parent)
        if earlier.created < lock.created and is_same_config(earlier, lock) and is_complete(other)
    ]
    return max(found)[1] if found else None
