"""What the user asked for, with the files that it names read. No default is chosen here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec import structs

from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.core.textfiles import read_text
from runner.datasets.load import Dataset, load_dataset
from runner.planning.integer_part import integer_predecessor
from runner.planning.outputs import check_outputs
from runner.planning.served_files import served_files
from runner.planning.sources import identified
from runner.providers.credentials import refuse_written_keys
from runner.providers.serving.command import ServeCommand
from runner.runs.folder import RESULTS
from runner.runs.guard import input_keys, stored_input_keys
from runner.runs.identity import dataset_hash
from runner.runs.ledger import check_size
from runner.runs.lock import Lock
from runner.scoring.selection import check_strategy


@dataclass(frozen=True)
class Inputs:
    """What a plan takes besides its settings."""

    env: Mapping[str, str] = field(repr=False)
    dataset: Dataset | None = None  # if it is loaded already
    agent: object = None  # the user's own
    original: Lock | None = None  # a run to take again, asked in exactly its words
    config: Path | None = None  # the file that the settings came from
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Draft:
    """Checked settings and their problems, before a folder is chosen."""

    settings: Settings
    inputs: Inputs
    dataset: Dataset
    warnings: Sequence[str]
    input_keys: frozenset[str]  # of the files that it reads

    @cached_property
    def problems(self) -> Sequence[Problem]:
        return self.dataset.problems[: self.settings.limit]

    @cached_property
    def dataset_hash(self) -> str:
        return dataset_hash(self.problems)

    @cached_property
    def serve_digest(self) -> str | None:
        return ServeCommand.of(self.settings).digest if self.settings.serve else None

    @cached_property
    def served_files(self) -> dict[str, str]:
        return served_files(self.settings)


def make_draft(settings: Settings, inputs: Inputs, in_sweep: Settings | None = None) -> Draft:
    """The checked draft. `in_sweep` are a cell's settings with those of its sweep, such as the folder."""
    check_strategy(settings.select)
    if settings.prompt and settings.prompt_file:
        raise InputError("give either prompt or prompt_file, not both")
    if settings.batch and (names := ", ".join(settings.given(Role.NO_BATCH))):
        raise InputError(f"batch cannot honour {names}: a batch is sent whole and answered hours later")
    if settings.until:
        _check_until(settings)
    settings = identified(settings, inputs.env, inputs.agent)
    read = input_keys(settings, inputs.config)
    original = (
        stored_input_keys(inputs.config.parent, inputs.original) if inputs.config and inputs.original else ()
    )
    check_outputs(settings, {*read, *original}, rewrites=[RESULTS] if settings.run_dir else ())
    if settings.prompt_file:
        if not (template := read_text(settings.prompt_file, "prompt file").strip()):
            raise InputError(f"prompt file {settings.prompt_file} is empty")
        settings = structs.replace(settings, prompt=template, prompt_file=None)
    refuse_written_keys(settings, inputs.env)
    dataset = inputs.dataset or load_dataset(settings, inputs.env)
    dataset, notes = _gradable(dataset, in_sweep or settings)
    draft = Draft(settings, inputs, dataset, [*inputs.warnings, *dataset.warnings, *notes], frozenset(read))
    check_size(len(draft.problems), settings.samples)
    if settings.until and not any(problem.answers for problem in draft.problems):
        raise InputError(f"until = {settings.until} needs gold answers, and {dataset.source} has none")
    return draft


def _gradable(dataset: Dataset, settings: Settings) -> tuple[Dataset, list[str]]:
    """The part of a mixed set that this run scores, and a note if a stored run decided that."""
    if not dataset.non_integers:
        return dataset, []
    if settings.rules == "auto" and (earlier := integer_predecessor(settings, dataset)):
        note = f"only integer answers are scored, as in {earlier}; a new run with --rules value takes all"
        return dataset.under("exact", skip_bad_rows=True), [note]
    return dataset.under(settings.rules, settings.skip_bad_rows), []


def _check_until(settings: Settings) -> None:
    # The settings that a batch API cannot honour and that change the score are those that skip samples.
    if names := [name for name in settings.given(Role.NO_BATCH) if name in named(Role.SCORE)]:
        raise InputError(f"until needs every sample of each batch, so it cannot go with {', '.join(names)}")
    if settings.until == "verdict" and not settings.baseline:
        raise InputError("until = verdict needs a baseline to decide against, such as --baseline history")
