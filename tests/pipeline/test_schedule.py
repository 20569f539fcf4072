from runner.pipeline.schedule import LongestFirst, Schedule
from runner.runs.entries import Skipped
from runner.runs.ledger import Ledger


def test_one_pass_gives_every_slot_in_rounds():
    schedule = Schedule(Ledger(["a", "b"], 3), None, lambda: 0.0)
    assert schedule.begin_pass()
    assert list(iter(schedule.take, None)) == [0, 3, 1, 4, 2, 5]
    assert not schedule.begin_pass()


def test_a_few_quick_samples_go_among_the_long_ones_so_that_concurrency_can_rise():
    schedule = Schedule(Ledger(["quick", "long"], 250), None, lambda: 0.0, LongestFirst([1, 2], 1024))
    schedule.begin_pass()
    slots = list(iter(schedule.take, None))
    assert sorted(slots) == list(range(500))
    assert [place for place, slot in enumerate(slots[:250]) if slot < 250] == [1, 120, 240]


def test_a_slot_that_was_closed_while_it_waited_is_passed_over():
    ledger = Ledger(["a", "b"], 1)
    schedule = Schedule(ledger, None, lambda: 0.0)
    schedule.begin_pass()
    ledger.apply(Skipped(key="a", problem="", sample=0, reason=""), 0)
    assert list(iter(schedule.take, None)) == [1]
