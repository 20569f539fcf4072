"""A night that the cost cap ends before its verdict."""

from runner.gate.verdicts import verdict_faults
from runner.runs.run import Run
from runner.runs.status import status_at
from testkit.loopback import Reply


def test_it_never_passes_and_is_left_to_be_resumed(night):
    night.server.script = lambda call: Reply(night.host(call), output_tokens=100)
    night.settings |= {"until": "verdict", "samples": 64, "margin": 0.2, "fail_on": "regression"}
    night.settings |= {"max_tokens": 200, "input_price": 0, "output_price": 100}
    night({"a": 0.5})
    capped = night({"a": 0.32}, max_cost=0.9)
    cell = capped.folder / "a--set"
    assert (capped.status, capped.verdicts, capped.gate["fails"]) == (3, {"a": "incomplete"}, True)
    assert "--max-cost" in capped.cells["a"]["reason"] and capped.file("a", "results.json")["complete"]
    assert (verdict_faults(Run(cell)), Run(cell).is_finished) == ([], False)
    listed = status_at(capped.folder)
    assert (listed.state, listed.cells[0].stopped.reason) == ("incomplete", "cost_cap") and listed.avg
    assert night({"a": 0.32}, again=capped, max_cost=9).verdicts != {"a": "incomplete"}
    assert (Run(cell).is_finished, len(night.histories()[0]["nights"])) == (True, 2)
    assert status_at(capped.folder).state == "complete"
