import gzip
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Completion, Problem, Prompt
from runner.runs.entries import Replied, decode_line, encode_line
from runner.runs.identity import dataset_hash, fingerprint, problem_keys
from runner.runs.journal import JournalReader


def reply(sample, text="text"):
    return Replied(key="k", problem="p", sample=sample, completion=Completion(text, "stop"), ending="stop")


LINES = [encode_line(reply(sample)) for sample in range(3)]
WHOLE = b"".join(LINES)


def samples(reader):
    return [entry.sample for _, entry in reader]


@given(st.text())
def test_any_text_comes_back_from_one_line(text):
    line = encode_line(reply(0, text))
    assert line.count(b"\n") == 1
    assert decode_line(line) == reply(0, text)


def test_half_a_surrogate_pair_does_not_lose_the_reply():
    assert decode_line(encode_line(reply(0, "a\ud83db"))) == reply(0, "a?b")


def test_a_cut_at_any_byte_costs_only_the_torn_record(tmp_path):
    path = tmp_path / "journal.jsonl"
    for size in range(len(WHOLE) + 1):
        path.write_bytes(WHOLE[:size])
        reader = JournalReader(tmp_path)
        kept = samples(reader)
        assert kept == list(range((size + 1) // len(LINES[0])))
        reader.prepare_for_appending()
        assert path.read_bytes() == b"".join(LINES[: len(kept)])


def test_damage_at_any_byte_of_a_middle_line_is_reported_and_costs_only_that_record(tmp_path):
    for position in range(len(LINES[0]), 2 * len(LINES[0])):
        (tmp_path / "journal.jsonl").write_bytes(WHOLE[:position] + b"\0" + WHOLE[position + 1 :])
        reader = JournalReader(tmp_path)
        assert (samples(reader), reader.damaged) == ([0, 2], [2])


@pytest.mark.parametrize("name", ["journal.jsonl.gz", "journal.jsonl"])
def test_a_gzipped_journal_is_read_and_unpacked_to_continue(name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(WHOLE))
    reader = JournalReader(tmp_path)
    assert samples(reader) == [0, 1, 2]
    reader.prepare_for_appending()
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("journal.jsonl", WHOLE)]


@pytest.mark.parametrize("way", ["opened", "seekable"])
def test_a_reader_finds_a_journal_that_a_prune_has_just_packed(way, tmp_path):
    (tmp_path / "journal.jsonl").write_bytes(WHOLE)
    reader = JournalReader(tmp_path)
    (tmp_path / "journal.jsonl.gz").write_bytes(gzip.compress(WHOLE))
    (tmp_path / "journal.jsonl").unlink()
    with getattr(reader, way)() as file:
        file.seek(0)
        assert file.read() == WHOLE


def test_keys_follow_content_and_not_row_id_or_gold():
    one, twin, other = Problem("a", "same", (1,)), Problem("b", "same", (1,)), Problem("c", "other")
    keys = problem_keys([one, twin, other], "salt")
    assert len(set(keys)) == 3
    assert problem_keys([Problem("z", "other", (9,)), twin, one], "salt") == keys[::-1]


def test_the_hash_recipes_are_fixed():
    settings = Settings(model="compatible/m", rules="aimo3", concurrency=9, samples=4)
    salt = fingerprint(settings, Prompt("{problem}"))
    assert problem_keys([Problem("a", "text")], salt) == ["80410f407ab37fcb6490"]
    assert dataset_hash([Problem("a", "text", (1,))]).startswith("bbb0d92e800d9dd6")


@pytest.mark.parametrize(
    "fields", [b'"type":"audited"}', b'"type":"stopped","time":1.0,"reason":"moon"}', b'"type":"failed"}']
)
def test_a_sound_line_of_an_unknown_kind_is_newer_and_not_damaged(fields, tmp_path):
    (tmp_path / "journal.jsonl").write_bytes(LINES[0] + b'{"crc":"%08x",%s\n' % (zlib.crc32(fields), fields))
    with pytest.raises(InputError, match="line 2: written by a newer release"):
        list(JournalReader(tmp_path))
