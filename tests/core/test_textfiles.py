import gzip
import os
import threading
import tracemalloc

import pytest

from runner.core.errors import InputError
from runner.core.lenient_json import json_objects
from runner.core.textfiles import MEGABYTE, csv_cell, decode, read_text, shortened

TEXT = 'system = "Zoë’s café costs 3 € — “cheap”"\nsamples = 2\n'
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252"]


def json_lines(path, what):
    return ((place.number, row) for place, row in json_objects(path, what))


@pytest.fixture
def saved(tmp_path):
    def saved(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return saved


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_way_of_saving_gives_the_same_content(saved, encoding, line_end):
    rows = '{"problem": "café"}\n\n{"answer": 1.5}'
    for pack in (bytes, gzip.compress):
        assert read_text(saved(pack(TEXT.replace("\n", line_end).encode(encoding))), "config") == TEXT
        path = saved(pack(rows.replace("\n", line_end).encode(encoding)))
        assert list(json_lines(path, "replay")) == [(1, {"problem": "café"}), (3, {"answer": 1.5})]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Größe: déterminez l’aire du carré, où l’angle mesure 90°."),
        ("cp1251", "Найдите сумму всех натуральных чисел, которые меньше ста и делятся на семь."),
        ("cp1253", "Να βρείτε το άθροισμα όλων των φυσικών αριθμών που είναι μικρότεροι από το εκατό."),
        ("gbk", "求所有小于一百并且能被七整除的正整数的和，并写出计算过程。"),
        ("gbk", "设 $x$ 为 $y$ 的 $3$ 倍 $z$ 与 $w$ 之 $k$ 和 $m$ 是 $9$ 求 $x$ 的 $n$ 值"),
        ("cp1252", "Qual é a solução?\u00a0\u00a0\u00a0\u00a0\u00a0\u00a0"),
        ("cp932", "百より小さく、七で割り切れるすべての正の整数の和を求めなさい。"),
        ("cp949", "백보다 작고 칠로 나누어 떨어지는 모든 자연수의 합을 구하시오."),
    ],
)
def test_windows_code_pages_are_recognised(saved, encoding, text):
    content = f"id,problem,answer\n1,{text},735\n"
    assert read_text(saved(content.encode(encoding)), "file") == content


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("café\n".encode() + "café\n".encode("cp1252"), "line 2: damaged UTF-8"),
        (TEXT.encode("utf-16")[:-1], "damaged UTF-16"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "cut-off gzip"),
        (b"x" * 201, "limit is 200 bytes"),
        (gzip.compress(b"x" * 201, mtime=0), "limit is 200 bytes"),
    ],
    ids=["mixed", "cut utf-16", "cut gzip", "long", "long when unpacked"],
)
def test_unusable_content_is_refused(saved, data, reason):
    with pytest.raises(InputError, match=f"config .*file.*{reason}"):
        read_text(saved(data), "config", 200)


@pytest.mark.parametrize("read", [read_text, lambda path, what: list(json_lines(path, what))])
def test_unusable_paths_are_refused(tmp_path, read):
    (tmp_path / "loop").symlink_to("loop")
    cases = {
        "gone": "does not exist",
        ".": "is a folder",
        "loop": "cannot be read",
        "a\0b": "not a valid path",
    }
    for name, reason in (
        cases | {"a\0b": "not a valid path", "/dev/zero": "(too large|not a text file)"}
    ).items():
        with pytest.raises(InputError, match=f"prompt .*{reason}"):
            read(tmp_path / name, "prompt")


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[gzip.compress(TEXT.encode())])
    writer.start()
    assert read_text(pipe, "config") == TEXT
    writer.join()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("{", "not valid JSON"),
        ("[1]", "one JSON object"),
        ("[" * 1_000_000, "100 levels"),
        ("9" * 5000, "digits"),
    ],
    ids=["broken", "list", "deep", "long number"],
)
def test_a_bad_json_line_is_named(saved, line, reason):
    with pytest.raises(InputError, match=f"replay .*, line 2: .*{reason}"):
        list(json_lines(saved(f"{{}}\n{line}\n".encode()), "replay"))


def test_half_a_surrogate_pair_is_replaced(saved):
    path = saved(rb'{"a": "\ud83d\ude00 \ud83d"}')
    assert list(json_lines(path, "replay")) == [(1, {"a": "😀 \ufffd"})]


def test_json_lines_are_not_all_held_in_memory(saved):
    path = saved((b'{"response": "' + b"x" * 20_000 + b'"}\n') * 500)
    tracemalloc.start()
    try:
        assert sum(1 for _ in json_lines(path, "replay")) == 500
        assert tracemalloc.get_traced_memory()[1] < 5 * MEGABYTE
    finally:
        tracemalloc.stop()


def test_formulas_are_defused_and_ordinary_cells_untouched():
    for text in ("=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", "\t1", "\r1", "＝1"):
        assert csv_cell(text) == "'" + text
    for text in ("", "0e644e", "2024-I-3", "-5", "-0.25", "a=b"):
        assert csv_cell(text) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_late_first_accent_is_read_right(saved, encoding):
    text = '{"a": "Find the sum of the digits."}\n' * 20_000 + '{"a": "3 × 4 at the café"}\n'
    path = saved(text.encode(encoding))
    assert read_text(path, "prompt file") == text
    assert list(json_lines(path, "replay"))[-2:] == [
        (20_000, {"a": "Find the sum of the digits."}),
        (20_001, {"a": "3 × 4 at the café"}),
    ]


def test_another_encoding_after_the_first_megabyte_of_a_stream_is_refused_by_its_line(saved):
    text = '{"a": "Find the sum of the digits."}\n' * 40_000 + '{"a": "3 × 4 at the café"}\n'
    with pytest.raises(InputError, match="line 40001: damaged UTF-8 text; save it again as UTF-8"):
        list(json_lines(saved(text.encode("cp1252")), "replay"))


@pytest.mark.parametrize("before", range(MEGABYTE - 11, MEGABYTE - 6))
def test_a_first_symbol_that_straddles_the_first_megabyte_is_read_right(saved, caplog, before):
    text = "x" * before + "≤ 3"
    assert list(json_lines(saved(f'{{"a": "{text}"}}'.encode()), "replay")) == [(1, {"a": text})]
    assert not caplog.messages


def test_utf8_with_stray_bytes_is_never_read_without_a_warning(saved, caplog):
    read_text(saved("x ≤ 3 × 4 in the café\n".encode() * 40 + "“hi”".encode("cp1252")), "prompt file")
    assert "is not UTF-8 and was read as" in caplog.text


def test_a_shortened_text_keeps_to_its_limit():
    assert [shortened(text, 4) for text in ("abcd", "abcde")] == ["abcd", "abc…"]


@pytest.mark.parametrize("text", ["Ã©", "a\0\0\0\0\0\0,é\n", "+AGE- ~{ab~}", "\ufffd"])
def test_valid_utf8_is_never_taken_for_anything_else(saved, caplog, text):
    assert (read_text(saved(text.encode()), "prompt file"), caplog.messages) == (text, [])


@pytest.mark.parametrize("read", [read_text, lambda path, what: list(json_lines(path, what))])
@pytest.mark.parametrize(
    ("encoding", "guessed"), [("cp1252", True), ("utf-16-le", True), ("utf-16", False), ("utf-8-sig", False)]
)
def test_a_guessed_encoding_is_named_in_one_warning(saved, caplog, read, encoding, guessed):
    read(saved(('{"problem": "The angle at the corner is 90°."}\n' * 3).encode(encoding)), "examples file")
    assert [f"read as {encoding};" in message for message in caplog.messages] == ([True] if guessed else [])


@pytest.mark.parametrize(
    "text", ["BMO 2019: 3 × 4", "ID3,problem", "MZ", "Put it in \x08oxed{}.", "a\x0crac"]
)
@pytest.mark.parametrize("ending", [b"", b"\x1a", b"\0" * 30])
def test_text_that_resembles_a_binary_format_is_read(text, ending):
    assert decode(text.encode() + ending, "file") == (text, None)
