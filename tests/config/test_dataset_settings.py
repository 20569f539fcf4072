from pathlib import Path

import pytest

from runner.config.sweep import read_sweep_config
from runner.core.errors import InputError


def read(tmp_path, text, **flags):
    (tmp_path / "sweep.toml").write_text(f"samples = 4\n{text}")
    return read_sweep_config(tmp_path / "sweep.toml", flags)


def shown(cells, *names):
    return [(Path(cell.values["dataset"]).name, *map(cell.values.get, names)) for cell in cells]


@pytest.mark.parametrize(
    "text",
    [
        "datasets = [{dataset = 'a.jsonl', samples = 32}, 'builtin']",
        "[[datasets]]\ndataset = 'a.jsonl'\nsamples = 32\n[[datasets]]\nname = 'builtin'",
        "[[datasets]]\nname = 'A'\npath = 'a.jsonl'\nsamples = 32\n[[datasets]]\nsource = 'builtin'",
        "[datasets.'a.jsonl']\nsamples = 32\n[datasets.builtin]",
        "[datasets.A]\nfile = 'a.jsonl'\nsamples = 32\n[datasets.builtin]",
    ],
)
def test_the_ways_to_write_it_mean_the_same(tmp_path, text):
    cells = read(tmp_path, text)
    assert shown(cells, "samples") == [("a.jsonl", 32), ("builtin", 4)]
    assert cells[0].values["dataset"] == str(tmp_path / "a.jsonl")
    assert cells[0].dataset_label == ("A" if "A" in text else None)


def test_a_dataset_beats_the_matrix_and_gives_way_to_a_model_or_a_flag(tmp_path):
    text = "datasets = [{dataset = 'a', seed = 9, samples = 32}, 'b']\nmatrix = {seed = [1, 2]}\n"
    assert shown(read(tmp_path, text), "seed") == [("a", 9), ("b", 1), ("b", 2)]
    assert shown(read(tmp_path, text + "[[models]]\nseed = 5"), "seed") == [("a", 5), ("b", 5)]
    assert shown(read(tmp_path, text, samples=1, seed=0), "samples") == [("a", 1), ("b", 1)]
    assert shown(read(tmp_path, text, dataset=str(tmp_path / "a")), "samples") == [("a", 32)]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("samples = 2", "needs one dataset"),
        ("dataset = 'a'\nsampels = 2", "line 4: unknown setting 'sampels'"),
        ("dataset = 'a'\nmax_cost = 2", "holds for the whole sweep"),
        ("dataset = 'a'\nmodel = 'openai/m'", "belongs in"),
        ("dataset = 3", "not valid"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, table, said):
    with pytest.raises(InputError, match=f"sweep.toml.*{said}"):
        read(tmp_path, f"[[datasets]]\n{table}")
