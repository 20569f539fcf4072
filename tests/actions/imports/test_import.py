"""`aimo import`, on logs that the real tools wrote and on tables."""

import csv
import io
import json
import tracemalloc
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from runner.actions.imports import json_stream
from runner.core.errors import InputError
from runner.core.textfiles import MEGABYTE
from testkit.commands import aimo, aimo_here, read_json
from testkit.logs import INSPECT_JSON, LOGS, RIGHT, WRONG, completions, lines, outcomes


@pytest.mark.parametrize("name", ["sums.eval", "sums.json.gz"])
def test_inspect(take, name):
    imported = take(LOGS / name)
    run, differences = imported.run, imported.differences
    assert [problem.id for problem in run.problems] == ["q1", "q2", "q3", "q4", "q5"]
    assert outcomes(imported) == [[o] * 2 for o in ("correct", "correct", "wrong", "truncated", "failed")]
    assert (run.lock.name, run.settings.temperature, run.settings.max_tokens) == (
        "openai-api/mock/m",
        0.6,
        500,
    )
    assert (run.ledger.totals.input_tokens, run.ledger.totals.output_tokens) == (160, 1050)
    assert completions(imported)[0].reasoning == "Three and four."
    assert run.ledger.standings[-1].note == "BadRequestError('Error code: 400 - the host declined')"
    theirs = json.loads(INSPECT_JSON)["results"]["scores"][0]["metrics"]["accuracy"]["value"]
    assert differences.theirs / differences.judged == theirs
    assert differences.rows[2] == ("q2", "0", "42", "42", "correct", "6", "wrong")
    assert [row[0] for row in differences.rows] == ["q1", "q1", "q2", "q2", "q4", "q4"]


def test_inspect_samples_come_in_the_order_of_the_dataset(take):
    header = {"status": "success", "eval": {"model": "m", "dataset": {"sample_ids": ["a/2", 1]}}}
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        for name in (1, "a/2"):
            archive.writestr(
                f"samples/{name}_epoch_1.json", json.dumps({"id": name, "input": f"Find {name}."})
            )
        archive.writestr("header.json", json.dumps(header))
    assert [problem.id for problem in take(sink.getvalue()).run.problems] == ["a/2", "1"]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 50])
def test_streamed_json_does_not_depend_on_where_reads_end(size, monkeypatch):
    monkeypatch.setattr(json_stream, "MEGABYTE", size)
    text = '{"a": 1234.5e+10, "samples": [12345, {"b": "]}"} , [true]], "c": [1]}'
    found = list(json_stream.JsonStream(io.StringIO(text)).members("samples"))
    assert found == [
        ("a", 1234.5e10),
        *(("samples", item) for item in json.loads(text)["samples"]),
        ("c", [1]),
    ]


def test_lm_eval_takes_each_reply_once_whatever_the_filters(take):
    imported = take(next(LOGS.glob("samples_sums_*")))
    assert outcomes(imported)[:3] == [["correct"], ["correct"], ["wrong"]]
    assert (imported.run.lock.name, imported.run.problems[0].text) == ("m", "What is 3 + 4?")
    theirs = read_json(next(LOGS.glob("results_*")))["results"]["sums"]["exact_match,last"]
    assert (imported.differences.judged, imported.differences.theirs / 4) == (4, theirs)
    assert ("q2", "0", "42", "42", "correct", "6", "wrong") in imported.differences.rows


def test_lm_evals_summary_is_refused_with_the_name_of_the_right_file(take):
    with pytest.raises(InputError, match=r"lm-eval's summary.*samples_\*\.jsonl"):
        take(next(LOGS.glob("results_*")))


def test_lm_eval_repeats_are_samples(take):
    imported = take(next(LOGS.glob("samples_thrice_*")))
    assert outcomes(imported)[1:3] == [["correct"] * 3, ["wrong"] * 3]
    assert imported.differences.judged == 0


def test_lm_eval_falls_back_on_the_prompt(take):
    row = json.loads(next(LOGS.glob("samples_sums_*")).read_text().splitlines()[0])
    (problem,) = take(lines(row | {"doc": {"Aufgabe": "3 + 4"}})).run.problems
    assert (problem.id, problem.text, problem.answers) == ("0", "Solve this.\n\nWhat is 3 + 4?", (7,))


def test_nemo_skills_has_a_file_for_each_seed(take, tmp_path):
    def row(problem, generation, **more):
        return {
            "problem": problem,
            "expected_answer": "7",
            "generation": generation,
            "symbolic_correct": False,
            **more,
        }

    (folder := tmp_path / "aime").mkdir()
    cut = row("Find y.", "So", finish_reason="length", num_generated_tokens=99)
    (folder / "output-rs2.jsonl").write_text(lines(row("Find x.", RIGHT, predicted_answer="=7"), cut))
    failed = row("Find y.", "", error="context_window_exceeded")
    (folder / "output-rs10.jsonl").write_text(lines(row("Find x.", WRONG), failed))
    imported = take(folder)
    assert outcomes(imported) == [["correct", "wrong"], ["truncated", "truncated"]]
    assert imported.run.ledger.totals.output_tokens == 99
    assert "from NeMo-Skills on 1 of 4" in imported.differences.text(folder)
    assert ",'=7," in (imported.run.folder / "differences.csv").read_text()


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows([list(rows[0]), *(row.values() for row in rows)])
    return text.getvalue()


def as_parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink := io.BytesIO())
    return sink.getvalue()


def as_xlsx(rows):
    book = openpyxl.Workbook()
    for cells in csv.reader(io.StringIO(as_csv(rows))):
        book.active.append(cells)
    book.save(sink := io.BytesIO())
    return sink.getvalue()


@pytest.mark.parametrize("save", [lambda rows: lines(*rows), json.dumps, as_csv, as_parquet, as_xlsx])
def test_a_table_with_lists_of_replies(take, save):
    details = {"finish_reasons": ["stop", "length"], "correctness": [True, True]}
    rows = [
        {"Question": f"Find x{n}.", "gt": 7, "Model Responses": [RIGHT, "So 7"], **details} for n in (1, 2)
    ]
    imported = take(save(rows))
    assert outcomes(imported) == [["correct", "truncated"]] * 2
    assert len(imported.differences.rows) == 2


@pytest.mark.parametrize(
    "naming",
    [
        lambda problem, sample: {},
        lambda problem, sample: {"id": f"p{problem}"},
        lambda problem, sample: {"id": f"p{problem}-{sample}"},
        lambda problem, sample: {"id": "same"},
        lambda problem, sample: {"sample": 10 * problem + sample},
    ],
)
def test_rows_of_one_problem_are_its_samples(take, naming):
    cells = [(p, s, reply) for s, reply in enumerate([RIGHT, WRONG, "Hmm."]) for p in range(2)]
    rows = ({"problem": f"Find x{p}.", "answer": 7, "output": reply, **naming(p, s)} for p, s, reply in cells)
    assert outcomes(take(lines(*rows))) == [["correct", "wrong", "no_answer"]] * 2


def test_one_repeated_problem_leaves_no_gaps_in_the_others(take):
    rows = ({"problem": f"Find x{n}.", "answer": 7, "response": RIGHT} for n in (1, 2, 3, 1))
    assert outcomes(take(lines(*rows))) == [["correct"]] * 4


def test_uneven_samples_can_be_cut_to_the_fewest(take, tmp_path):
    text = lines(*({"problem": f"Find x{n}.", "answer": 7, "response": [RIGHT] * n} for n in (2, 3)))
    assert "--samples 2" in take(text).warnings[0]
    assert take(text, samples=2, run_dir=str(tmp_path / "even")).run.totals.complete


def test_failed_requests_are_failed_and_no_remainder_is_taken(take):
    chat = [{"role": "user", "content": WRONG}, {"role": "assistant", "content": RIGHT}]
    cases = [{"response": None}, {"response": RIGHT, "finish_reason": "abort"}, {"response": r"\boxed{1007}"}]
    cases += [
        {"response": chat},
        {"response": None, "finish_reason": "length"},
        {"response": "\ud83d" + RIGHT},
    ]
    imported = take(lines(*({"problem": "Find x.", "answer": 7, **case} for case in cases)))
    assert outcomes(imported) == [["failed", "failed", "wrong", "correct", "truncated", "correct"]]


def test_the_models_own_answer_is_not_taken_for_the_gold(take):
    assert outcomes(take(f"problem,answer,gold,response\nFind x.,8,7,{WRONG}\n")) == [["wrong"]]


@pytest.mark.parametrize("count", ["1200", "1200.0", "1,200", "1 200", "1.200"])
def test_a_count_of_tokens_as_a_spreadsheet_shows_it(take, count):
    assert take(as_csv([GOOD | {"output_tokens": count}])).run.ledger.totals.output_tokens == 1200


def test_columns_can_be_named(take):
    rows = [{"q": "Find x.", "key": 7, "answer": RIGHT}]
    imported = take(as_parquet(rows), response="answer", problem_column="q", answer_column="key")
    assert outcomes(imported) == [["correct"]]


def test_skipped_problems_are_counted_once_each(take):
    rows = [{"problem": f"Find {answer}.", "answer": answer, "response": RIGHT} for answer in (7, "1/2")]
    imported = take(lines(*rows * 3), skip_bad_rows=True)
    assert (outcomes(imported), imported.run.lock.dataset.skipped_rows) == ([["correct"] * 3], 1)


GOOD = {"problem": "Find x.", "answer": 7, "response": RIGHT}
LIKELIHOODS = {
    "doc_id": 0,
    "doc": {},
    "resps": [["-1", "False"]],
    "arguments": {"gen_args_0": {"arg_0": "Q", "arg_1": " A"}},
}
REFUSED = {
    "holds no samples": "",
    "no column of replies among 'problem', 'answer'": "problem,answer\nFind x.,7\n",
    "no problem column": lines({"Aufgabe": "Was ist 3 + 4?", "answer": 7, "response": RIGHT}),
    "has no problem column among 'note'": lines({"note": "a", "response": RIGHT}),
    "does not say which were whole": lines(GOOD | {"response": [RIGHT] * 2, "finish_reason": "length"}),
    "1 'convos' but 0 'htmls'": '{"htmls": [], "convos": [[]]}',
    "damaged or cut off": '{"htmls": ["Correct',
    "lighteval's summary": '{"config_general": {}}',
    "line 2: not valid JSON": lines(GOOD) + '{"problem": "Find',
    "line 2: the answer 'x' is not an integer": lines(GOOD, GOOD | {"answer": "x"}),
    "is not text": lines(GOOD | {"response": [{"a": 1}]}),
    "several models": lines(GOOD | {"model": "a"}, GOOD | {"model": "b"}),
    "log-likelihoods": lines(LIKELIHOODS),
    r"cut-off Inspect log after \d samples": INSPECT_JSON[: len(INSPECT_JSON) // 2],
    r"cut-off Inspect log \(": (LOGS / "sums.eval").read_bytes()[:9000],
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_bad_log_is_refused_and_leaves_nothing(take, tmp_path, reason):
    with pytest.raises(InputError, match=reason):
        take(REFUSED[reason])
    assert [path.name for path in tmp_path.iterdir()] == ["log0"]


def test_nothing_is_overwritten_or_counted_twice(take, tmp_path):
    with pytest.raises(InputError, match="named twice"):
        take(LOGS / "sums.eval", LOGS / "sums.eval")
    folder = take(lines(GOOD)).run.folder
    before = (folder / "journal.jsonl").read_bytes()
    with pytest.raises(InputError, match="replaces nothing"):
        take(LOGS / "sums.eval")
    assert (folder / "journal.jsonl").read_bytes() == before


@pytest.mark.parametrize("inspect", [False, True])
def test_a_big_log_is_not_held_in_memory(take, tmp_path, monkeypatch, inspect):
    monkeypatch.setattr("runner.actions.imports.imported_run.write_report", lambda *_: None)
    monkeypatch.setattr("runner.actions.imports.sample_reader._HEAD_ROWS", 10)
    reply = "x" * 100_000 + RIGHT
    output = {"choices": [{"message": {"content": reply}}]}
    samples = [
        {"id": n % 10, "epoch": n // 10 + 1, "input": f"Find x{n % 10}.", "target": "7", "output": output}
        for n in range(300)
    ]
    rows = ({"problem": s["input"], "answer": 7, "response": reply} for s in samples)
    (log := tmp_path / "big").write_text(
        json.dumps({"eval": {"model": "m"}, "samples": samples}) if inspect else lines(*rows)
    )
    tracemalloc.start()
    try:
        assert take(log).run.totals.outcomes == {"correct": 300}
        assert tracemalloc.get_traced_memory()[1] < 15 * MEGABYTE
    finally:
        tracemalloc.stop()


def test_an_imported_run_serves_like_any_other_but_is_never_continued(take, tmp_path):
    def table(reply):
        return lines(*({"problem": f"Find x{n}.", "answer": 7, "responses": [reply] * 4} for n in range(20)))

    take(table(RIGHT), run_dir=str(tmp_path / "good"))
    (tmp_path / "bad.jsonl").write_text(table(WRONG))
    assert "0/20" in aimo_here("import", "bad.jsonl", "--run-dir", "bad", cwd=tmp_path).stdout
    assert "reproduces" in aimo_here("reproduce", "bad", cwd=tmp_path).stdout
    assert "20/20" in aimo_here("rescore", "good", "--rules", "mod1000", cwd=tmp_path).stdout
    assert (
        "regression" in aimo_here("compare", "good", "bad", "--gate", cwd=tmp_path, expect=1).stdout.lower()
    )
    aimo_here("export", "good", "--output", "rows.jsonl", cwd=tmp_path)
    assert len((tmp_path / "rows.jsonl").read_text().splitlines()) == 80
    assert "another tool's log" in aimo("eval", "--run-dir", "bad", cwd=tmp_path, expect=2).stderr
    assert read_json(tmp_path / "bad" / "results.json")["complete"]
    assert (tmp_path / "bad" / "report.html").stat().st_size
