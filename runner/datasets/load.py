"""From the `dataset` setting to problems."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from runner.config.catalogue import CATALOGUE, NamedDataset, named_dataset
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Problem, Rules
from runner.core.textfiles import StrPath
from runner.datasets.child_process import call_in_child
from runner.datasets.columns import NamedColumns
from runner.datasets.formats import read_table
from runner.datasets.gold import are_values
from runner.datasets.layout import find_layout
from runner.datasets.problems import to_problems
from runner.datasets.rows import BadRow, Table
from runner.datasets.sheet import Sheet
from runner.providers.credentials import hub_variables


class Dataset(Struct, frozen=True):
    problems: tuple[Problem, ...]
    source: str
    revision: str | None = None  # the commit, for a dataset on the Hugging Face hub
    skipped: int = 0
    notes: tuple[str, ...] = ()
    rules: Rules | None = None  # a named dataset's own, for when the user leaves them at auto
    bad: tuple[BadRow, ...] = ()  # the skipped rows, if it was read from its file
    non_integers: tuple[BadRow, ...] = ()  # the rows of those of its problems that only value rules take

    @property
    def warnings(self) -> tuple[str, ...]:
        if not self.bad:
            return self.notes
        count = f"{self.skipped:,} of {self.skipped + len(self.problems):,} rows"
        return *self.notes, f"skipped {count}; the first is {self.bad[0].place}: {self.bad[0].reason}"

    def under(self, rules: str, skip_bad_rows: bool) -> "Dataset":
        """The problems that these rules can grade. Any other row is skipped, or else InputError."""
        rules = (self.rules or rules) if rules == "auto" else rules
        keeps_values = rules == "value" or (
            rules == "auto" and self.non_integers and are_values([p.answers for p in self.problems])
        )
        lost = () if keeps_values else self.non_integers
        problems = (
            tuple(p for p in self.problems if str not in map(type, p.answers)) if lost else self.problems
        )
        bad = sorted(self.bad + lost, key=lambda row: row.place.number) if lost else list(self.bad)
        if bad and not (skip_bad_rows and problems):
            raise refusal(bad, any_usable=bool(problems), has_values=bool(lost))
        if not lost:
            return self
        return Dataset(problems, self.source, self.revision, len(bad), self.notes, None, tuple(bad))


def load_dataset(settings: Settings, env: Mapping[str, str] = os.environ) -> Dataset:
    """Every problem that the rules can grade, whatever `limit` says, or InputError. `env` is for the hub."""
    source = settings.dataset
    if source is None:
        raise InputError("no dataset is named; give --dataset a file, a name such as aime25, or builtin")
    named = _named(source)
    wanted = wanted_columns(settings, named)
    name = f"dataset {source}"
    revision, files, remarks = _locate(named.address(source.partition("@")[2]) if named else source, env)
    tables = [read_table(path, f"dataset {label}", wanted) for label, path in files.items()]
    problems, bad, non_integers, warnings = _interpret(tables, wanted, name)
    notes, rules = (*remarks, *warnings), named.rules if named else None
    whole = Dataset(
        tuple(problems), source, revision, len(bad), notes, rules, tuple(bad), tuple(non_integers)
    )
    dataset = whole.under(settings.rules, settings.skip_bad_rows)
    if not problems:
        raise InputError(f"{name} holds no problems")
    if named and named.rows not in (None, rows := len(problems) + len(bad)):
        raise InputError(
            f"{name} should have {named.rows} rows, but the hub gave {rows:,}; "
            f"to use them anyway, name it as {named.address(revision)}"
        )
    return dataset


def wanted_columns(settings: Settings, named: NamedDataset | None = None) -> NamedColumns:
    problem = settings.problem_column or (named.problem_column if named else None)
    answer = settings.answer_column or (named.answer_column if named else None)
    if problem and (joined := re.fullmatch(r"(.+) \+ (.+)", problem)):
        return NamedColumns(settings.id_column, joined[2], answer, context=joined[1])
    return NamedColumns(settings.id_column, problem, answer)


def at_revision(source: str, revision: str | None) -> str:
    """The source, held to the commit that it was read at."""
    if revision is None or "@" in source:
        return source
    scheme = "hf:" if source.startswith("hf:") else ""
    name, colon, split = source.removeprefix(scheme).partition(":")
    return f"{scheme}{name}@{revision}{colon}{split}"


def _named(source: str) -> NamedDataset | None:
    if os.path.isfile(source):
        return None
    if (named := named_dataset(source)) or os.path.exists(source) or not re.fullmatch(r"[\w-]+", source):
        return named
    if close := difflib.get_close_matches(source.lower(), CATALOGUE, n=1, cutoff=0.7):
        raise InputError(
            f"dataset {source} is neither a file nor a name; did you mean {close[0]}? "
            "`aimo problems --list` gives the names"
        )
    return None


def _locate(source: str, env: Mapping[str, str]) -> tuple[str | None, Mapping[str, StrPath], list[str]]:
    """The revision, if there is one, each file under the name that messages give it, and warnings."""
    if source == "builtin":
        return None, {source: Path(__file__).with_name("builtin.jsonl")}, []
    if source.startswith("hf:"):
        # In a child, because huggingface_hub takes its settings from the process's environment.
        crash = f"dataset {source} could not be fetched"
        fetch = "runner.datasets.hub:fetch"
        commit, files, warnings = call_in_child(fetch, source, env=hub_variables(env), crash=crash)
        return commit, files, warnings
    if source.startswith(("http://", "https://")):
        raise InputError("a dataset cannot be a web address; download the file, or use hf:OWNER/NAME")
    return None, {source: source}, []


def _interpret(
    tables: list[Table], wanted: NamedColumns, name: str
) -> tuple[list[Problem], list[BadRow], list[BadRow], list[str]]:
    sheet = Sheet((row for table in tables for row in table.rows), name)
    if not sheet:
        return [], [row for row in sheet.drain() if isinstance(row, BadRow)], [], []
    layout = find_layout(sheet, wanted, name)
    problems, bad, non_integers, doubts = to_problems(sheet.drain(), layout)
    warnings = [*(text for table in tables for text in table.warnings), *layout.warnings, *doubts]
    return problems, bad, non_integers, warnings


def refusal(bad: list[BadRow], *, any_usable: bool, has_values: bool = False) -> InputError:
    if not any_usable:
        remedy = "No row can be used; correct the file, or see --problem-column and --answer-column"
    elif len(bad) == 1:
        remedy = "Correct the row, or leave it out with --skip-bad-rows"
    else:
        remedy = f"Correct the {len(bad):,} rows that cannot be used, or leave them out with --skip-bad-rows"
    other = ". --rules value takes answers that are not integers" if has_values else ""
    return InputError(f"{bad[0].place}: {bad[0].reason}. {remedy}{other}")
