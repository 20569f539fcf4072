import csv

import pyarrow.parquet
import pytest

from runner.core.errors import InputError, StorageError
from runner.datasets.submission import check_submission_path, write_submission

ANSWERS = [("0e644e", 336), ("007", None), ("2024-I-3", 99_999), ("-5", 100_000), ("a b", -1)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("aimo3", [336, 0, 99_999, 0, 0]),
        ("mod1000", [336, 0, 999, 0, 999]),
        ("exact", [336, 0, 99_999, 100_000, -1]),
    ],
)
def test_every_problem_gets_a_legal_integer_under_its_own_id(tmp_path, rules, expected):
    ids = [identifier for identifier, _ in ANSWERS]
    for name in ("s.csv", "s.PARQUET"):
        write_submission(tmp_path / "new" / name, ANSWERS, rules)
    rows = [f"{identifier},{answer}" for identifier, answer in zip(ids, expected, strict=True)]
    assert (tmp_path / "new/s.csv").read_text().splitlines() == ["id,answer", *rows]
    assert pyarrow.parquet.read_table(tmp_path / "new/s.PARQUET").to_pydict() == {
        "id": ids,
        "answer": expected,
    }
    assert len(list((tmp_path / "new").iterdir())) == 2


def test_odd_ids_stay_text_in_one_cell(tmp_path):
    write_submission(tmp_path / "s.csv", [("=1+1", 1), ('a,"b"\r\n=2', 2), ("x;=3", 3)], "aimo3")
    with (tmp_path / "s.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "1"], ['a,"b"\r\n=2', "2"], ["x;=3", "3"]]
    assert '"x;=3"' in (tmp_path / "s.csv").read_text()


def test_an_answer_too_large_for_parquet_becomes_zero(tmp_path):
    write_submission(tmp_path / "s.parquet", [("a", 2**63)], "exact")
    assert pyarrow.parquet.read_table(tmp_path / "s.parquet")["answer"].to_pylist() == [0]


def test_a_hopeless_path_is_refused_beforehand(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    for name, reason in {
        "s.json": "must end in",
        "folder.csv": "is a folder",
        "file/s.csv": "not a folder you may write to",
    }.items():
        with pytest.raises(InputError, match=reason):
            check_submission_path(tmp_path / name)


def test_a_failed_write_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "s.csv"
    path.write_text("earlier")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(StorageError, match="No space left"):
        write_submission(path, ANSWERS, "aimo3")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])
