from runner.pipeline.schedule import Schedule
from runner.runs.entries import Skipped
from runner.runs.ledger import Ledger


def test_one_pass_gives_every_slot_in_rounds():
    schedule = Schedule(Ledger(["a", "b"], 3), None, lambda: 0.0)
    assert schedule.begin_pass()
    assert list(iter(schedule.take, None)) == [0, 3, 1, 4, 2, 5]
    assert not schedule.begin_pass()


def test_a_slot_that_was_closed_while_it_waited_is_passed_over():
    ledger = Ledger(["a", "b"], 1)
    schedule = Schedule(ledger, None, lambda: 0.0)
    schedule.begin_pass()
    ledger.apply(Skipped(key="a", problem="", sample=0, reason=""), 0)
    assert list(iter(schedule.take, None)) == [1]
