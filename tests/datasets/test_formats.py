"""One set of problems, in every format and as people really save it."""

import csv
import gzip
import io
import json
import re
import subprocess
import sys
import zipfile
from contextlib import suppress

import openpyxl
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from runner.core.errors import InputError
from runner.core.records import MAX_ANSWER_DIGITS, Problem
from runner.datasets.child_process import call_in_child
from runner.datasets.export import problem_line

pytestmark = pytest.mark.usefixtures("without_a_child")

PROBLEMS = (
    Problem("a1", r"Let $x = \frac{1}{2}$; it’s “easy”. Find $4x$.", (2,)),
    Problem("007", 'Zoë has 1,200 "red" coins.\nHow many are left?', (21818,)),
    Problem("c3", "Compute 3 - 10 | twice.", (-7,)),
)
ROWS = [{"id": p.id, "problem": p.text, "answer": p.answers[0]} for p in PROBLEMS]
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
reusing_files = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])


def grid(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def as_jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_json(value):
    return json.dumps(value, ensure_ascii=False, indent=2)


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(grid(rows))
    return text.getvalue()


def as_parquet(rows, **options):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink, **options)
    return sink.getvalue()


def as_arrow(rows, new=pyarrow.ipc.new_stream, compression=None):
    sink, table = io.BytesIO(), pyarrow.Table.from_pylist(rows)
    with new(sink, table.schema, options=pyarrow.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return sink.getvalue()


def as_xlsx(**sheets):
    book, sink = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(sink)
    return sink.getvalue()


CSV, JSONL = as_csv(ROWS), as_jsonl(ROWS)
TEXTS = {
    "jsonl": JSONL,
    "json": as_json(ROWS),
    "csv": CSV,
    "tsv": as_csv(ROWS, delimiter="\t"),
    "semicolons": as_csv(ROWS, delimiter=";"),
    "bars": as_csv(ROWS, delimiter="|"),
}
BINARIES = {
    "parquet": as_parquet(ROWS),
    "parquet without dictionaries": as_parquet(ROWS, use_dictionary=False, row_group_size=2),
    "arrow stream": as_arrow(ROWS),
    "feather": as_arrow(ROWS, pyarrow.ipc.new_file, "lz4"),
    "xlsx": as_xlsx(Sheet=grid(ROWS)),
}
SHAPES = {
    "title rows": 'Problems\n"Exported, today"\n\n' + CSV,
    "bracketed title": "[draft] set 1\n" + CSV,
    "title in cells": "Question,,\n,,\n" + CSV,
    "sep line": "sep=;\n" + TEXTS["semicolons"],
    "decimal commas": TEXTS["semicolons"].replace(";21818", ";21818,0"),
    "header spelling": CSV.replace("id,problem,answer", " Problem ID ,QUESTION,Final_Answer (integer)"),
    "empty rows": CSV.replace("\nc3", "\n\n,,\n  \nc3") + "\n\n",
    "repeated header": CSV.replace("\nc3", "\n\ufeffid,problem,answer\nc3"),
    "totals and rules": CSV.replace("\na1", "\n--,--,--\na1") + "Total,,21813\n# the end\n",
    "padded id": CSV.replace("c3,", " c3 ,"),
    "spaces after commas": as_csv(ROWS, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "index column": as_csv([{"": index} | row for index, row in enumerate(ROWS)]),
    "fenced csv": f"```csv\n{CSV}```\n",
    "fenced json": f"```json\n{TEXTS['json']}\n```\n",
    "comments": "# three problems\n" + JSONL + "\n// the end",
    "commas after lines": JSONL.replace("}\n", "},\n"),
    "joined lines": JSONL.replace("}\n", "}", 1),
    "indented objects": "\n".join(map(as_json, ROWS)),
    "commented json": "// a set\n" + TEXTS["json"].replace("\n]", ", /* more to come */\n]"),
    "mixed case keys": JSONL.replace('"answer"', '"Answer"', 1),
    "holder": as_json({"task": "a set", "tags": ["x"], "data": {"rows": ROWS}}),
    "columns": as_json(COLUMNS),
    "pandas columns": as_json({name: dict(enumerate(values)) for name, values in COLUMNS.items()}),
    "pandas split": as_json({"columns": grid(ROWS)[0], "index": [0, 1, 2], "data": grid(ROWS)[1:]}),
    "list of lists": as_json(grid(ROWS)),
    "keyed by id": as_json({p.id: {"problem": p.text, "answer": p.answers[0]} for p in PROBLEMS}),
    "later sheet": as_xlsx(Notes=[["Read me"]], Data=[["A title"], [], *([None, *r] for r in grid(ROWS))]),
    "notes beside cells": as_xlsx(Sheet=[*grid(ROWS)[:-1], [*grid(ROWS)[-1], None, "check this"]]),
}


@pytest.mark.parametrize("name", [*TEXTS, *BINARIES, *SHAPES])
def test_every_form_gives_the_same_problems(load, name):
    content = (TEXTS | BINARIES | SHAPES)[name]
    dataset = load(content)
    assert (dataset.problems, dataset.skipped, dataset.warnings) == (PROBLEMS, 0, ())
    assert load(gzip.compress(content.encode() if isinstance(content, str) else content)).problems == PROBLEMS


@pytest.mark.parametrize("name", TEXTS)
def test_encodings_and_line_ends_change_nothing(load, name):
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"):
        for line_end in ("\n", "\r\n", "\r", "\r\r\n"):
            dataset = load(TEXTS[name].replace("\n", line_end).encode(encoding))
            assert dataset.problems == PROBLEMS, (encoding, line_end)
            assert any("cp1252" in warning for warning in dataset.warnings) == (encoding == "cp1252")


def test_nested_columns_and_chats_are_read_from_json_and_parquet(load):
    rows = [
        {
            "prompt": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": problem.text}],
            "reward_model": {"style": "rule", "ground_truth": str(problem.answers[0])},
            "extra_info": {"id": problem.id},
        }
        for problem in PROBLEMS
    ]
    for content in (as_jsonl(rows), as_parquet(rows), as_arrow(rows)):
        assert load(content).problems == PROBLEMS


def test_named_columns_work_in_every_format(load):
    flat = [{"Nr": p.id, "Aufgabe": p.text, "Lösung": p.answers[0], "answer": 0} for p in PROBLEMS]
    names = {"id_column": "nr", "problem_column": "Aufgabe", "answer_column": "lösung"}
    for content in (
        as_csv(flat, delimiter=";"),
        as_json({"x": flat}),
        as_parquet(flat),
        as_xlsx(S=grid(flat)),
    ):
        assert load(content, **names).problems == PROBLEMS
    nested = [{"id": p.id, "problem": p.text, "key": {"value": p.answers[0]}} for p in PROBLEMS]
    for content in (as_jsonl(nested), as_parquet(nested)):
        assert load(content, answer_column="key.value").problems == PROBLEMS


def test_unknown_columns_are_listed(refusal):
    rows = [{"Nr": 1, "Aufgabe": "Was ist 1?"}]
    for content in (
        as_csv(rows, delimiter=";"),
        as_json({"x": rows}),
        as_parquet(rows),
        as_xlsx(S=grid(rows)),
    ):
        assert "no problem column among 'Nr', 'Aufgabe'" in refusal(content)


def test_unquoted_tsv_keeps_its_quotation_marks(load):
    assert load('problem\tanswer\n"Odd" numbers below 4?\t2\n').problems[0].text == '"Odd" numbers below 4?'


def test_a_lone_problem_is_not_mistaken_for_the_examples_inside_it(load):
    row = ROWS[0] | {"examples": [{"question": "What is 1?", "answer": 1}]}
    assert load(as_jsonl([row])).problems == PROBLEMS[:1]


def test_several_lists_or_sheets_are_never_chosen_from_in_silence(load, refusal):
    assert "several lists of problems ('train', 'test')" in refusal(as_json({"train": ROWS, "test": ROWS}))
    book = as_xlsx(First=grid(ROWS), Second=grid(ROWS[:1]))
    assert "sheets ('First', 'Second'); name one, as in --problem-column 'First!problem'" in refusal(book)
    assert load(book, problem_column="Second!problem").problems == PROBLEMS[:1]
    assert load(as_xlsx(Key=grid(ROWS), Paper=[["problem"], ["Find x."]])).problems == PROBLEMS


@pytest.mark.parametrize(
    ("cell", "reason"), [("=1+1", "formula with no saved result"), (12345678901234567890, "rounded")]
)
def test_a_workbook_cell_that_lost_its_answer_is_refused(refusal, cell, reason):
    message = refusal(as_xlsx(Sheet=[["problem", "answer"], ["Find it.", cell]]))
    assert "sheet 'Sheet', row 2" in message
    assert reason in message


def test_other_kinds_of_file_are_named(refusal):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("set.csv", CSV)
    assert "unzip it" in refusal(archive.getvalue())
    assert "save it as xlsx" in refusal(b"\xd0\xcf\x11\xe0" + bytes(600))
    assert "Git LFS" in refusal("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    assert "not a text file" in refusal(b"\x89PNG\r\n" + bytes(range(32)) * 9)
    assert "cut-off Parquet" in refusal(BINARIES["parquet"][:-20])
    assert "cut-off xlsx" in refusal(BINARIES["xlsx"][:-20])
    assert "cut-off Arrow" in refusal(BINARIES["arrow stream"][:-40])
    assert "line 4: not valid JSON" in refusal(TEXTS["json"].replace('"a1",', '"a1"'))


def test_parquet_is_read_in_a_child_so_one_that_aborts_pyarrow_is_an_input_error(load, refusal, monkeypatch):
    monkeypatch.setattr("runner.datasets.formats.call_in_child", call_in_child)
    assert load(BINARIES["parquet"]).problems == PROBLEMS
    # In the footer's schema, the id column's type changes from BYTE_ARRAY to INT64.
    damaged, count = re.subn(rb"\x15\x0c(?=\x25\x02\x18\x02id)", b"\x15\x04", BINARIES["parquet"])
    assert count == 1
    assert "damaged" in refusal(damaged)


def test_text_files_load_no_heavy_library(tmp_path):
    (tmp_path / "set.csv").write_text(CSV, encoding="utf-8")
    script = """
import sys
from runner.config.settings import Settings
from runner.datasets import export, load, submission
load.load_dataset(Settings(dataset=sys.argv[1]))
print({"pyarrow", "openpyxl", "huggingface_hub", "charset_normalizer"} & set(sys.modules))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "set.csv"], text=True) == "set()\n"
    )


def problem_sets(characters, answers):
    texts = st.text(characters, min_size=1, max_size=40).filter(str.strip)
    ids = texts.map(str.strip).filter(lambda text: text.lower().rstrip(":") not in ("id", "total"))
    problems = st.builds(Problem, ids, texts, answers)
    return st.lists(problems, min_size=1, max_size=5, unique_by=lambda problem: problem.id).map(tuple)


ANY_CHARACTER = st.integers(0, 0xD7FF).map(chr) | st.sampled_from('"\\\n\r\x85\u2028\x1b\x9b\ufeff😀,{}[]')
SEVERAL = st.lists(st.integers(), min_size=1, max_size=3, unique=True).map(tuple)


@reusing_files
@given(problem_sets(ANY_CHARACTER, SEVERAL) | problem_sets(ANY_CHARACTER, st.just(())))
@example((Problem("a", "Find them.", (10**MAX_ANSWER_DIGITS - 1, 1 - 10**MAX_ANSWER_DIGITS, 2**53 + 1)),))
def test_exported_lines_read_back_exactly(load, problems):
    lines = [problem_line(problem) for problem in problems]
    assert load(b"".join(lines)).problems == problems
    for line in lines:
        assert not any(char < " " or "\x7f" <= char <= "\x9f" for char in line.decode()[:-1])


@reusing_files
@given(
    problem_sets(st.sampled_from("ab1 é漢\"'\\\n\t,;|{}[]#$"), st.tuples(st.integers(-(2**63), 2**63 - 1))),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_every_writer(load, problems, separator):
    rows = [{"id": p.id, "problem": p.text, "answer": p.answers[0]} for p in problems]
    for content in (as_csv(rows, delimiter=separator), as_json(rows), as_parquet(rows), as_arrow(rows)):
        assert load(content).problems == problems


@settings(reusing_files, max_examples=200)
@given(
    st.sampled_from([*TEXTS, "xlsx", *SHAPES]),
    st.floats(0, 1),
    st.integers(0, 9),
    st.binary(max_size=4) | st.text('"{}[],;\n\\', max_size=4).map(str.encode),
)
def test_a_damaged_file_gives_legal_problems_or_an_input_error(load, name, where, cut, patch):
    content = (TEXTS | BINARIES | SHAPES)[name]
    data = content.encode() if isinstance(content, str) else content
    start = int(where * len(data))
    with suppress(InputError):
        problems = load(data[:start] + patch + data[start + cut :], skip_bad_rows=True).problems
        assert load(b"".join(map(problem_line, problems))).problems == problems


@pytest.mark.parametrize("save", [pyarrow.parquet.write_table, pyarrow.feather.write_feather])
def test_answers_under_an_unknown_name_are_refused_as_in_csv(load, refusal, save):
    def saved(**columns):
        save(pyarrow.table({"problem": ["Find x.", "Find y."], **columns}), sink := io.BytesIO())
        return sink.getvalue()

    assert "--answer-column 'Antwort'" in refusal(saved(Antwort=["7", "8"]))
    assert len(load(saved(__index_level_0__=[3, 9], topic=["sums", "sums"])).problems) == 2
