import csv
import io
import json
import re
from collections import Counter

from runner.actions.progress import _live
from runner.pipeline.pipeline import Snapshot
from testkit.commands import aimo, aimo_here, read_json
from testkit.hosts import five_hosts
from testkit.pages import data_of, words

NAMED = {
    "sound": "best of the complete runs",
    "slow-start": "slow to start",
    "flaky": "flaky",
    "cheap": "6.0 points worse than sound",
    "capped": "hidden token cap",
}


def test_one_sweep_names_each_of_five_hosts_and_compare_says_the_same(tmp_path):
    with five_hosts(tmp_path, speed=4) as hosts:
        hosts["slow-start"].first_token = 2  # so that it stands out on a busy machine too
        flags = ("--run-dir", "s", "--concurrency", 240, "--keep-order")
        terminal = aimo("sweep", "hosts.toml", *flags, cwd=tmp_path, expect=3).stdout
    found = read_json(tmp_path / "s" / "leaderboard.json")
    cells = {cell["label"]: cell for cell in found["cells"]}
    rows = {
        r["label"]: r for r in csv.DictReader((tmp_path / "s" / "leaderboard.csv").read_text().splitlines())
    }
    markdown = (tmp_path / "s" / "leaderboard.md").read_text()
    for label, named in NAMED.items():
        for text in (terminal.replace("\n  ", " "), markdown):
            assert any(named in line.partition(f"{label}: ")[2] for line in text.splitlines())
        assert named in " ".join(rows[label][column] for column in ("comparison", "traits", "caveats"))
        assert named in json.dumps([cells[label][field] for field in ("comparison", "traits", "caveats")])
        service = cells[label]["service"]
        assert (service["tries"], service["errors"]) == (hosts[label].tries, hosts[label].errors)
    assert max(map(len, terminal.splitlines())) <= 80
    advice = found["datasets"]["problems"]["recommendation"]
    assert advice["candidates"] == ["sound", "flaky", "slow-start"]
    assert (advice["cheapest"]["label"], advice["most_reliable"]["among"]) == (
        "sound",
        ["sound", "slow-start"],
    )
    assert (
        cells["capped"]["avg_bounds"][0] < cells["sound"]["metrics"]["avg"] < cells["capped"]["avg_bounds"][1]
    )
    assert cells["flaky"]["unsettled_cost"] == found["unsettled_cost"] > 0

    page = (tmp_path / "s" / "report.html").read_text()
    (board,) = data_of(page)["nights"][0]["boards"]
    assert [entrant["name"] for entrant in board["entrants"] if entrant["firstToken"]] == list(hosts)
    said = words(page)
    assert re.search(r"cheap 6.0 points worse than .* capped incomplete, between .* hidden token cap", said)
    assert re.search(r"Cheapest sound .* flaky flaky \d+ [\d.]+% \d+ cut, \d+ server 0.0%", said)

    assert json.loads(aimo_here("compare", "s", "--keep-order", "--json", cwd=tmp_path).stdout) == found
    three = [f"s/{cells[label]['cell']}" for label in ("cheap", "sound", "flaky")]
    assert "cheap: 6.0 points worse than sound" in aimo_here("compare", *three, cwd=tmp_path).stdout
    assert "is one run" in aimo("compare", three[0], cwd=tmp_path, expect=2).stderr


def test_the_live_display_has_cost_and_fits_80_columns(monkeypatch):
    for name, value in {"COLUMNS": "80", "FORCE_COLOR": "1", "NO_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    run = Snapshot(
        name="together/openai/gpt-oss-120b (thinking=high)",
        folder="",
        state="working",
        planned=32_000,
        outcomes=Counter(correct=12_000, failed=1_234),
        share_right=1.0,
        done_before=0,
        seconds=9_000,
        in_flight=1_024,
        checks_due=0,
        retries=12_345,
        tokens=123_456_789,
        cost=123.45,
        trouble=None,
    )
    screen = io.StringIO()
    with _live(screen) as show:
        show([run])
    row = next(line for line in screen.getvalue().splitlines() if "$123.45" in line).partition("\x1b")[0]
    assert row.split()[-8:] == [
        "13234/32000",
        "1.2k",
        "100.0%",
        "1.0k",
        "12.3k",
        "123.5M",
        "$123.45",
        "3:32:42",
    ]
    assert len(row) <= 80
