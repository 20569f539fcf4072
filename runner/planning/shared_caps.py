"""One output cap for a sweep's hosts of one model, so that none is compared under a lower one."""

from collections.abc import Mapping
from pathlib import Path

from runner.core.model_names import model_family
from runner.planning.continuation import holds_paid_work, stored_locks
from runner.planning.draft import Draft
from runner.providers.endpoint import chosen_cap
from runner.runs.folder import is_sweep


def shared_caps(folder: Path, drafts: Mapping[str, Draft]) -> dict[str, int]:
    """By cell's folder, the cap for those that were given none and have a peer with one."""
    families: dict[str, list[str]] = {}
    for cell, draft in drafts.items():
        prefix, _, name = str(draft.settings.model).partition("/")
        if draft.settings.max_tokens is None and prefix != "replay":
            families.setdefault(model_family(name), []).append(cell)
    groups = [cells for cells in families.values() if len(cells) > 1]
    stored = stored_locks(folder) if groups and is_sweep(folder) else {}
    caps: dict[str, int] = {}
    for cells in groups:
        # A cell with samples keeps its cap, so one that joins later takes that and not today's default.
        kept = (stored[c].settings.max_tokens for c in cells if c in stored and holds_paid_work(folder / c))
        usual = (chosen_cap(drafts[cell].settings) for cell in cells)
        if cap := max(filter(None, kept), default=0) or max(filter(None, usual), default=0):
            caps |= dict.fromkeys(cells, cap)
    return caps
