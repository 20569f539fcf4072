import numpy as np
import pytest

from runner.config.files import read_config, read_environment
from runner.config.sweep import read_sweep_config
from runner.config.validate import checked_value
from runner.core.errors import InputError


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "c.toml").write_bytes(text.encode(encoding))
        return tmp_path / "c.toml"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_as_people_save_it(config, tmp_path, encoding):
    text = '# café\r\nMax-Tokens =\xa0"100"\r\nRules = "AIMO3"\r\ntools = "python, think"\r\n'
    text += 'dataset = "d/x.csv"\r\n'
    assert read_config(config(text, encoding)) == {
        "max_tokens": 100,
        "rules": "aimo3",
        "tools": ("python", "think"),
        "dataset": str(tmp_path / "d" / "x.csv"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1\nsampels = 2", "line 2: unknown setting 'sampels'; did you mean 'samples'"),
        ("samples = 0", "line 1: samples = 0 is not valid: expected a whole number from 1 up to"),
        ("margin = '5%'", "expected a number from 0 up to 1 .*0.05 is 5 points"),
        ("headers = 'a:b'", "headers is not valid: expected a JSON object"),
        ("temperature = nan", "temperature = nan is not valid"),
        ("rules = 'aime'", "choose from aimo3, auto, exact, mod1000"),
        ("api_key = 'sk-1'", "keys come from the environment"),
        ('prompt = "\\boxed {problem}"', "single quotes"),
        ("samples = ", "not valid TOML"),
        ("datasets = ['a']", "run `aimo sweep"),
    ],
)
def test_a_bad_config_names_the_cause_and_the_place(config, text, message):
    with pytest.raises(InputError, match=message):
        read_config(config(text))


def test_the_environment_wins_over_dotenv_and_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BOTH", "process")
    (tmp_path / ".env").write_text("BOTH=file\r\nexport ONLY_FILE='file'\r\n", encoding="utf-8-sig")
    env = read_environment()
    assert (env["BOTH"], env["ONLY_FILE"]) == ("process", "file")
    monkeypatch.chdir("/")
    assert "ONLY_FILE" not in read_environment()


def test_a_sweep_is_models_by_datasets_by_matrix(config):
    path = config(
        "datasets = ['builtin', 'hf:a/b']\nsamples = 2\n[matrix]\nthinking = ['low', 'high']\n"
        "[[models]]\nmodel = 'compatible/a'\n[[models]]\nmodel = 'compatible/b'\nthinking = 'max'\n"
        "samples = 3"
    )
    cells = [cell.values for cell in read_sweep_config(path, {"samples": 5})]
    assert sorted(
        (c["model"][-1], c["thinking"], c["samples"]) for c in cells if c["dataset"] == "builtin"
    ) == [
        ("a", "high", 5),
        ("a", "low", 5),
        ("b", "max", 5),
    ]
    assert len(cells) == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[models]]\nmax_cost = 1", "line 2: max_cost holds for the whole sweep"),
        ("[matrix]\nseed = 1", "seed must be a list"),
        ("[matrix]\nseeed = [1]", "did you mean 'seed'"),
        (f"[matrix]\nseed = {list(range(50))}\nlimit = {list(range(1, 50))}", "2,450 cells"),
    ],
)
def test_a_bad_sweep_config(config, text, message):
    with pytest.raises(InputError, match=message):
        read_sweep_config(config(text), {})


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("margin", ".1", 0.1),
        ("stop_confidence", ".95", 0.95),
        ("temperature", "1.", 1.0),
        ("rpm", "1_000", 1000.0),
        ("max_tokens", "32_768", 32768),
        ("max_tokens", "1e3", 1000),
        ("samples", "+2", 2),
        ("seed", "007", 7),
        ("label", ".5", ".5"),
        ("samples", np.int64(4), 4),
        ("temperature", np.float64(0.5), 0.5),
        ("label", np.str_("a"), "a"),
    ],
)
def test_a_number_is_read_as_python_reads_it(name, typed, value):
    read = checked_value(name, typed, "here")
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize("typed", ["nan", "inf", "-.5", "1,5", "1__0", ""])
def test_what_is_no_usable_number_is_refused(typed):
    with pytest.raises(InputError, match="temperature"):
        checked_value("temperature", typed, "here")
