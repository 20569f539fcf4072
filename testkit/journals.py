"""Runs made straight from journal records, for testing what reads them."""

from msgspec.structs import replace

from runner.config.settings import Settings
from runner.core.records import Completion, Prompt, Usage
from runner.runs.entries import Replied, encode_line, regraded
from runner.runs.identity import dataset_hash, fingerprint, problem_keys
from runner.runs.journal import JOURNAL
from runner.runs.lock import DatasetLock, Lock
from runner.runs.run import Run
from runner.scoring.extraction import GRADER_VERSION

NOBODY = {"key": "", "problem": "", "sample": 0}  # `make_run` fills these in


def reply(text, finish="stop", reasoning="", tokens=None, **fields):
    """A sample's last reply."""
    completion = Completion(text, finish, reasoning, usage=Usage(10, tokens) if tokens else None)
    return replace(regraded(Replied(**NOBODY, completion=completion, ending=finish)), **fields)


def boxed(answer, **fields):
    return reply(rf"So $\boxed{{{answer}}}$", **fields)


def make_run(folder, problems, records, created="2026-03-01T02:00:00+00:00", **settings):
    """`records(problem, sample)` gives that sample's journal records."""
    settings = Settings(**{"model": "compatible/m", "rules": "aimo3", "dataset": "set.jsonl", **settings})
    prompt = Prompt("{problem}")
    lock = Lock(
        run_id=folder.name,
        created=created,
        fingerprint=fingerprint(settings, prompt),
        asked=settings.given(),
        settings=settings,
        rules_reason="as asked",
        prompt=prompt,
        dataset=DatasetLock(settings.dataset, dataset_hash(problems), len(problems)),
        versions={"grader": str(GRADER_VERSION)},
    )
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / JOURNAL).open("wb") as journal:
        for problem, key in zip(problems, problem_keys(problems, lock.fingerprint), strict=True):
            for sample in range(settings.samples):
                for record in records(problem, sample):
                    journal.write(encode_line(replace(record, key=key, problem=problem.id, sample=sample)))
    return Run(folder, (lock, problems)).read()
