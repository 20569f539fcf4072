from runner.pipeline.schedule import Schedule
from runner.runs.entries import Skipped
from runner.runs.ledger import Ledger


def test_a_raised_target_brings_one_more_pass_of_whole_rounds():
    ledger = Ledger(["a", "b"], 4)
    schedule = Schedule(ledger, None, lambda: 0.0)
    for target, expected in ((1, [0, 4]), (3, [1, 5, 2, 6])):
        schedule.target = target
        assert schedule.begin_pass()
        assert list(iter(schedule.take, None)) == expected
        assert not schedule.begin_pass()
        for slot in expected:
            ledger.apply(Skipped(key="ab"[slot // 4], problem="", sample=slot % 4, reason=""), 0)


def test_a_slot_that_was_closed_while_it_waited_is_passed_over():
    ledger = Ledger(["a", "b"], 1)
    schedule = Schedule(ledger, None, lambda: 0.0)
    schedule.begin_pass()
    ledger.apply(Skipped(key="a", problem="", sample=0, reason=""), 0)
    assert list(iter(schedule.take, None)) == [1]
