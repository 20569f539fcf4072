"""Sampling in batches under a cost cap, which always leaves a score."""

import anyio
import pytest

from runner.actions.audit import audit
from testkit.commands import journal, question, read_json
from testkit.loopback import Fault, Reply

RANKED = {"until": "ranked", "baseline": None, "margin": 0.01}


@pytest.fixture
def night(night):
    """A request reserves $0.10, and a reply costs $0.01, so one sample of each problem costs $0.06."""
    night.server.script = lambda call: Reply(night.host(call), output_tokens=100)
    night.settings |= {"samples": None, "max_tokens": 1000, "input_price": 0, "output_price": 100}
    return night


def board(night):
    return {cell["label"]: cell for cell in read_json(night.folder / "leaderboard.json")["cells"]}


def test_no_batch_is_begun_that_the_cap_would_cut_short(night):
    capped = night({"a": 0.5, "b": 0.5, "c": 0.5}, max_cost=3, **RANKED)
    cells = board(capped).values()
    assert [(cell["complete"], cell["samples"]) for cell in cells] == [(True, 15)] * 3  # 8, 12, and not 18
    assert (capped.status, night.server.call_count) == (3, 3 * 6 * 15)
    assert all("short of a rank" in cell["caveats"][0]["message"] for cell in cells)
    assert "--samples" not in capped.said


def test_a_batch_that_is_cut_short_is_paid_for_once_and_scored_when_it_is_whole(night):
    def script(call):  # dearer from the second batch on, where one request also breaks off
        if call.number == 110:
            return Fault("cut")
        return Reply(night.host(call), output_tokens=100 if call.number < 96 else 500)

    night.server.script = script
    settings = RANKED | {"samples": 12, "max_attempts": 3}
    capped = night({"a": 0.5, "b": 0.5}, max_cost=2.5, **settings)
    sent, whole = night.server.call_count, read_json(capped.folder / "leaderboard.json")
    assert all(cell["complete"] for cell in whole["cells"])
    assert (
        8 < max(cell["samples"] for cell in whole["cells"]) < 12
    )  # whole rounds after the first batch count
    assert whole["total_cost"] == pytest.approx(0.96 + 0.05 * (sent - 97)) and whole["unsettled_cost"] == 0.1
    assert all(
        c["service"]["cost_per_correct"] * c["outcomes"]["correct"]
        == pytest.approx(0.48 + 0.3 * (c["samples"] - 8))
        for c in whole["cells"]
    )
    assert audit(capped.folder / "a--set").faults == []
    assert (
        night({"a": 0.5, "b": 0.5}, again=capped, max_cost=2.5, **settings).status,
        night.server.call_count,
    ) == (3, sent)
    done = night({"a": 0.5, "b": 0.5}, again=capped, max_cost=9, **settings)
    assert (done.status, night.server.call_count, "raise --samples" in done.said) == (0, 2 * 6 * 12 + 1, True)


def test_a_first_batch_that_is_cut_short_is_scored_on_its_whole_rounds(night):
    capped = night({"a": 0.5}, until="precise", baseline=None, margin=0.01, max_cost=0.245, concurrency=1)
    cell = board(capped)["a"]
    assert (capped.status, cell["complete"], cell["samples"], cell["total_cost"]) == (3, True, 2, 0.15)


def test_cells_that_stop_apart_do_not_count_on_the_same_money(night):
    capped = night({"a": 0.5, "b": 0.5}, until="precise", baseline=None, margin=0.1, max_cost=2.2)
    assert all(cell["complete"] for cell in board(capped).values())
    assert night.server.call_count == 6 * sum(cell["samples"] for cell in board(capped).values()) > 180


def test_a_cell_that_waits_for_the_others_spending_is_not_left_waiting(night):
    async def patiently(engine):
        with anyio.fail_after(60):
            return await engine.run()

    async def script(call):  # `quick` waits for `slow`, and meanwhile the cap cuts `dear` short
        records = night.home / "runs" / "1" / "dear--set"
        while (call.model, question(call)) == ("slow", 0) and not journal(records, "stopped"):
            await anyio.sleep(0.01)
        late = {"quick": 0, "dear": 0.02, "slow": 0.05}[call.model]
        return Reply(night.host(call), output_tokens=900 if call.model == "dear" else 10, delay=late)

    night.server.script = script
    rates = dict.fromkeys(("quick", "dear", "slow"), 0.5)
    models = [
        {"label": m, "model": f"compatible/{m}", "max_tokens": 1000 if m == "dear" else 20} for m in rates
    ]
    settings = {"until": "precise", "baseline": None, "margin": 0.01, "max_cost": 1.05, "concurrency": 6}
    capped = night(rates, models, drive=patiently, **settings)
    assert [cell["complete"] for cell in board(capped).values()] == [True] * 3


def test_failed_counts_no_sample_that_was_never_sent(night):
    capped = night({"a": 1}, baseline=None, samples=8, max_cost=0.195)
    text = (capped.folder / "leaderboard.md").read_text()
    assert "| 0 | $0.10" in text and "38 samples still to take" in text
    assert journal(capped.folder / "a--set", "failed") == []
