"""Small files that stand for huge ones, at the real limits."""

import io
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.textfiles import MEGABYTE
from runner.datasets.load import load_dataset
from runner.datasets.rows import MAX_CELLS, MAX_FILE_BYTES, MAX_ROWS


def parquet(column, **options):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"problem": column}), sink, compression="zstd", **options)
    return sink.getvalue()


def arrow(column, batches=1):
    sink, table = io.BytesIO(), pyarrow.table({"problem": column})
    options = pyarrow.ipc.IpcWriteOptions(compression="zstd")
    with pyarrow.ipc.new_stream(sink, table.schema, options=options) as writer:
        for _ in range(batches):
            writer.write_table(table)
    return sink.getvalue()


def repeated(count):
    """One text of 100 KB, stored once and used `count` times."""
    return pyarrow.DictionaryArray.from_arrays([0] * count, ["x " * 50_000])


def workbook(**members):
    source, sink = io.BytesIO(), io.BytesIO()
    openpyxl.Workbook().save(source)
    with (
        zipfile.ZipFile(source) as old,
        zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            new.writestr(name, members.get(name.rpartition("/")[2].removesuffix(".xml")) or old.read(name))
    return sink.getvalue()


def sheet(rows):
    namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    header = '<row><c t="inlineStr"><is><t>problem</t></is></c></row>'
    return f'<worksheet xmlns="{namespace}"><sheetData>{header}{rows}</sheetData></worksheet>'


BOMBS = {
    "json values": lambda: "[" + "{}," * MAX_CELLS + "{}]",
    "csv lines": lambda: "problem\n" + "x\n" * MAX_ROWS,
    "json lines": lambda: "{}\n" * (MAX_ROWS + 1),
    "parquet rows": lambda: parquet(pyarrow.nulls(MAX_ROWS + 1, pyarrow.string())),
    "parquet pages": lambda: parquet(
        pyarrow.chunked_array([pyarrow.array(["x" * MEGABYTE])] * 257),
        use_dictionary=False,
        write_batch_size=1,
    ),
    "parquet dictionary": lambda: parquet(repeated(50_000), store_schema=False),
    "parquet list": lambda: parquet(
        pyarrow.ListArray.from_arrays([0, 50_000], repeated(50_000)), store_schema=False
    ),
    "arrow buffers": lambda: arrow(pyarrow.array(["x" * MEGABYTE]), batches=257),
    "arrow dictionary": lambda: arrow(repeated(50_000)),
    "arrow rows": lambda: arrow(pyarrow.nulls(MAX_ROWS + 1)),
    "xlsx member": lambda: workbook(sheet1=sheet(" " * 65 * MEGABYTE)),
    "xlsx far cells": lambda: workbook(sheet1=sheet('<row><c r="XFD2"/></row>' * 1000)),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused(refusal, name, request):
    if name not in ("parquet dictionary", "parquet list", "arrow dictionary"):  # 5 GB, were they let by
        request.getfixturevalue("without_a_child")
    assert "too large: the limit is" in refusal(BOMBS[name]())


def test_an_oversized_file_is_refused(tmp_path):
    path = tmp_path / "sparse.jsonl"
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 256 MB"):
        load_dataset(Settings(dataset=str(path)))


def test_an_endless_stream_is_refused():
    with pytest.raises(InputError, match="the limit is 256 MB"):
        load_dataset(Settings(dataset="/dev/zero"))


def test_a_long_problem_is_well_within_the_limits(load):
    text = "word " * 400_000
    assert load(f"problem,answer\n{text},1\n").problems[0].text == text


def test_an_oversized_problem_or_id_is_a_bad_row(refusal):
    assert "line 2: the problem is longer than 10,000,000" in refusal("problem\n" + "x" * 10_000_001)
    assert "line 2: the id is longer than 1,000" in refusal("problem,id\nFind x.," + "x" * 1001)
