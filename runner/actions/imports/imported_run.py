"""Writing the logs' samples as a run folder, which appears whole or not at all."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from runner.actions.imports.collection import Collection
from runner.actions.imports.differences import Differences, find_differences
from runner.actions.imports.log_files import log_files
from runner.actions.imports.replies import Reply
from runner.actions.run_files import end_folder
from runner.config.roles import Role
from runner.config.settings import Settings, defaults
from runner.config.validate import checked_values
from runner.core.errors import InputError
from runner.core.files import check_creatable, storage_errors, write_file
from runner.core.records import PROBLEM, Problem, Prompt
from runner.core.version import VERSION
from runner.datasets.export import problem_line
from runner.pipeline.attempt.attempt import Attempt, Job
from runner.planning.plan import new_lock
from runner.reports.html import write_report
from runner.runs.entries import Entry, Failed, Started, Stopped, encode_line
from runner.runs.folder import PROBLEMS, REPORT, new_folder
from runner.runs.guard import place_key
from runner.runs.identity import dataset_hash, problem_keys, scoring_hash
from runner.runs.import_folder import draft_folder
from runner.runs.journal import JOURNAL
from runner.runs.ledger import check_size
from runner.runs.lock import LOCK, DatasetLock, Lock, write_json
from runner.runs.run import Run
from runner.scoring.rules import resolve_rules, unreachable_golds


@dataclass(frozen=True)
class Imported:
    run: Run
    differences: Differences
    warnings: list[str]


def import_logs(paths: Sequence[Path], asked: Settings, response_column: str | None = None) -> Imported:
    """The run that the logs become. `asked.samples` is the most that are kept of each problem."""
    folder = Path(asked.run_dir) if asked.run_dir else new_folder()
    _check_vacant(folder)
    (files, passed_over), target = log_files(paths), folder.resolve()
    check_creatable(folder, "run_dir")
    with (
        storage_errors(folder),
        draft_folder(target.parent) as draft,
        tempfile.TemporaryFile(dir=draft.parent) as spool,
    ):
        collection = Collection(files, asked, response_column, spool)
        lock = structs.replace(
            _lock(collection, asked, paths), inputs=tuple(sorted(map(place_key, [*files, *passed_over])))
        )
        imported = _write(draft, collection, lock)
        _check_vacant(folder)
        draft.rename(target)  # this too fails rather than replace a folder that holds anything
    run = Run(folder)
    run.ledger = imported.run.ledger  # which saves reading the journal again
    write_report([run], folder / REPORT)
    notes = [f"log {file} is left out: {reason}" for file, reason in passed_over.items()]
    return replace(imported, run=run, warnings=[*notes, *imported.warnings])


def _check_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"run_dir: {folder} is there already, and an import replaces nothing; name a new folder"
        )


def _lock(collection: Collection, asked: Settings, paths: Sequence[Path]) -> Lock:
    problems, prompt = collection.numbering.problems, Prompt(PROBLEM)
    samples = min(collection.numbering.samples, asked.samples)
    check_size(len(problems), samples)
    rules, reason = resolve_rules(asked.rules, problems)
    if asked.rules == "auto" and rules != "value":
        rules, reason = "exact", "other tools take no remainder"
    model = collection.model or paths[0].resolve().name.partition(".")[0]
    given = structs.replace(
        asked,
        model=f"imported/{model}",
        label=asked.label or model,
        samples=samples,
        verify=False,
        **defaults(Role.INVOCATION | Role.READING),
        **checked_values(collection.sampling, collection.logs[0].name),
    )
    settings = structs.replace(given, rules=rules)
    source = str(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
    dataset = DatasetLock(source, dataset_hash(problems), len(problems), collection.left_out)
    return new_lock(given, settings, prompt, dataset, reason)


def _write(folder: Path, collection: Collection, lock: Lock) -> Imported:
    problems = collection.numbering.problems

    def kept() -> Iterator[tuple[int, int, Reply]]:
        return (sample for sample in collection.samples() if sample[1] < lock.settings.samples)

    write_json(folder / LOCK, lock)
    write_file(folder / PROBLEMS, map(problem_line, problems))
    write_file(folder / JOURNAL, map(encode_line, _entries(lock, problems, kept())))
    end_folder(run := Run(folder))
    _check_unfinished(collection, run)
    differences = find_differences(run, kept(), collection.logs[0].tool)
    if differences.judged:
        differences.write(folder)
    return Imported(
        run, differences, [*collection.warnings, *unreachable_golds(problems, lock.rules), *_gaps(run)]
    )


def _check_unfinished(collection: Collection, run: Run) -> None:
    """Refuse an unfinished log that shows no gap, unless `--samples` has cut that away."""
    is_cut = run.settings.samples < collection.numbering.samples
    for log in (log for log in collection.logs if log.unfinished):
        if run.totals.complete and not is_cut:
            raise log.unbounded()
        collection.warnings.insert(0, f"{log.name} is unfinished: {log.unfinished}")


def _entries(
    lock: Lock, problems: Sequence[Problem], samples: Iterator[tuple[int, int, Reply]]
) -> Iterator[Entry]:
    keys = problem_keys(problems, lock.fingerprint)
    yield Started(time=time.time(), version=VERSION, scoring=scoring_hash(lock.settings))
    for row, number, reply in samples:
        job = Job(0, keys[row], problems[row].id, problems[row].text, number)
        if reply.completion is None:
            yield Failed(**job.address, error=reply.error)
        else:
            entry = Attempt(job, lock.prompt, lock.settings).reply_entry(reply.completion, None, None)
            yield structs.replace(entry, seconds=reply.seconds)
    yield Stopped(time=time.time(), reason="finished", detail="its log holds no more")


def _gaps(run: Run) -> list[str]:
    ledger = run.ledger
    gaps = [slot for slot, standing in enumerate(ledger.standings) if standing.state == "pending"]
    if not gaps:
        return []
    fewest = min(slot % ledger.samples for slot in gaps)
    remedy = f"; --samples {fewest} keeps as many as every problem has" if fewest else ""
    first = run.problems[gaps[0] // ledger.samples].id
    share = f"{len(gaps):,} of {len(ledger.standings):,} samples"
    return [f"the logs lack {share}, the first of problem {first!r}{remedy}"]
