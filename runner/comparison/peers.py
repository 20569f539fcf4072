"""Which cells of a sweep should behave alike, and the signs that show against them."""

import re
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean

from msgspec import structs

from runner.comparison.diagnosis import Habits, Sign, effort_without_effect, read_habits, signs
from runner.runs.identity import digest
from runner.runs.run import Run

# Past this many peers, a cell is set against a cross-section of them, which keeps a large sweep linear.
_PANEL = 32


def signs_among(runs: Sequence[Run]) -> list[list[Sign]]:
    habits = [read_habits(run) for run in runs]
    found = []
    for own, alike, same_host in zip(
        habits, _peers(habits, _recipe), _peers(habits, _but_effort), strict=True
    ):
        shown = signs(own, alike)
        if not any(sign.kind == "effort_ignored" for sign in shown):
            shown += effort_without_effect(own, same_host)
        found.append(shown)
    return found


def _peers(habits: Sequence[Habits], likeness: Callable[[Run], Hashable]) -> list[list[Habits]]:
    keys = [(own.run.lock.dataset.sha256, likeness(own.run)) for own in habits]
    groups: dict[Hashable, list[Habits]] = {}
    for key, own in zip(keys, habits, strict=True):
        groups.setdefault(key, []).append(own)
    panels = {key: _panel(group) for key, group in groups.items()}
    return [[peer for peer in panels[key] if peer is not own] for key, own in zip(keys, habits, strict=True)]


def _panel(group: list[Habits]) -> list[Habits]:
    """Evenly spread from the one that writes least to the one that writes most."""
    if len(group) <= _PANEL:
        return group
    ordered = sorted(group, key=lambda own: fmean(own.output.values() or [0]))
    return [ordered[place * (len(group) - 1) // (_PANEL - 1)] for place in range(_PANEL)]


def _recipe(run: Run) -> Hashable:
    """Equal for one model asked the same way, whichever host serves it."""
    name = re.sub(r"[^a-z0-9]", "", (run.settings.model or "").rpartition("/")[2].lower())
    return digest([name, run.lock.prompt, run.settings.thinking])


def _but_effort(run: Run) -> Hashable:
    return digest(structs.replace(run.settings, thinking=None, label=None))
