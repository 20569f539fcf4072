from runner.pipeline.schedule import TimeShare


def test_unused_time_passes_to_later_problems():
    share = TimeShare(deadline=100, slots=range(4), samples=1)
    share.start(0, now=0)
    share.end(0, now=1, finished=True)
    share.start(1, now=1)
    assert share.take_overstayers(now=33) == []
    assert share.take_overstayers(now=35) == [1]
    assert share.put_off == {1}


def test_the_last_problem_may_use_all_that_is_left():
    share = TimeShare(deadline=100, slots=range(1), samples=1)
    share.start(0, now=0)
    assert share.take_overstayers(now=99) == []


def test_a_sample_of_usual_length_is_not_cut_when_time_is_short_for_all():
    share = TimeShare(deadline=30, slots=range(50), samples=1)
    share.start(0, now=0)
    assert share.take_overstayers(now=10) == []
    share.end(0, now=10, finished=True)
    share.start(1, now=10)
    assert share.take_overstayers(now=21) == []
