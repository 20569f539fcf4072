import asyncio
import random

import pytest
from msgspec.structs import replace

from runner.config.settings import Settings
from runner.core.errors import Halt, InputError, ProviderError
from runner.core.records import Completion
from runner.providers.prices import find_price
from runner.traffic.budget import Budget, check_cap
from testkit.simulation import Ledger, Server, dispatcher, drive, quota, request, simulate

PRICE = find_price(Settings(input_price=1, output_price=10), None, "m")
CEILING = PRICE.ceiling(request(), 8000)


class Answers:
    def __init__(self, reply):
        self.reply = reply

    async def complete(self, request, meter=None):
        return self.reply, None


def test_one_cap_holds_over_two_runs_with_cut_requests():
    cuts, budget = [], Budget(1.0)

    async def cut(each):
        if random.random() < 0.03:
            cuts.append(CEILING)
            raise ProviderError("transient", "cut", maybe_billed=True)

    async def main():
        senders = [
            dispatcher(Server(spread=1, fault=cut), quota(256), price=PRICE, budget=budget) for _ in "ab"
        ]
        return await asyncio.gather(*(drive(sender, 1000, 256) for sender in senders))

    runs = simulate(main)
    assert cuts
    billed = sum(cuts) + sum(paid.cost for run in runs for paid in run.paid)
    assert 1 - CEILING < billed <= 1
    assert (budget.spent, budget.unsettled) == pytest.approx((billed - sum(cuts), sum(cuts)))
    assert all("--max-cost" in str(run.halt) and not run.halt.bad_input for run in runs)


def test_past_spend_counts_against_the_cap():
    budget, server = Budget(1.0), Server()
    budget.charge(1 - CEILING / 2)
    assert simulate(lambda: drive(dispatcher(server, price=PRICE, budget=budget), 5)).halt
    assert server.arrivals == []


@pytest.mark.parametrize("maybe_billed", [False, True])
def test_a_failed_try_is_released_and_charged_only_if_it_may_be_billed(maybe_billed):
    async def fail(each):
        raise ProviderError("transient", "500", maybe_billed=maybe_billed)

    budget, ledger = Budget(1.0), Ledger()
    terms = {"price": PRICE, "budget": budget, "max_attempts": 2}
    simulate(lambda: drive(dispatcher(Server(fault=fail), ledger=ledger, **terms), 1))
    assert ledger.reserved == [CEILING] * 2
    assert ledger.released == [(CEILING * maybe_billed, "server")] * 2
    assert (budget.spent, budget.unsettled) == (0, 2 * CEILING * maybe_billed)


@pytest.mark.parametrize(("after", "sent"), [(0.0005, False), (0.05, True)])
def test_a_cancelled_try_counts_in_full_once_it_is_sent(after, sent):
    budget, ledger = Budget(1.5 * CEILING), Ledger()

    async def main():
        sender = dispatcher(Server(), quota(4), ledger, price=PRICE, budget=budget)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(sender.send(request(i)) for i in range(4))), after)
        await asyncio.sleep(1)

    simulate(main)
    assert ledger.released == [(CEILING, "cancelled") if sent else (0, None)]
    assert budget.unsettled == CEILING * sent
    assert budget.try_reserve(CEILING) != sent


def test_without_a_cap_a_try_is_journalled_but_does_not_wait_for_the_disk():
    async def cut(each):
        raise ProviderError("transient", "cut", maybe_billed=True)

    ledger = Ledger()
    simulate(lambda: drive(dispatcher(Server(fault=cut), ledger=ledger, price=PRICE, max_attempts=1), 1))
    assert (ledger.reserved, ledger.released, ledger.waits) == ([CEILING], [(CEILING, "server")], 0)


@pytest.mark.parametrize(("reported", "spent"), [(None, CEILING), (0.003, 0.003), (0.0, 0.0)])
def test_a_reply_without_usage_counts_at_its_reported_cost_or_its_reservation(reported, spent):
    budget, provider = Budget(1.0), Answers(Completion("1", "stop", reported_cost=reported))
    run = simulate(lambda: drive(dispatcher(provider, price=PRICE, budget=budget), 1))
    assert (run.paid[0].cost, budget.spent + budget.unsettled) == (reported, spent)


def test_a_server_that_bills_past_the_bound_raises_later_reservations():
    budget, provider = Budget(1.0), Answers(Completion("1", "stop", reported_cost=0.3))
    run = simulate(lambda: drive(dispatcher(provider, price=PRICE, budget=budget), 10, workers=1))
    assert len(run.paid) == 3


def test_requests_queued_at_a_slow_quota_hold_no_money():
    async def main():
        terms = {"price": PRICE, "budget": Budget(20 * CEILING)}
        slow = dispatcher(Server(latency=100), quota(1), **terms)
        return await asyncio.gather(drive(slow, 30), drive(dispatcher(Server(), quota(8), **terms), 40))

    fast = simulate(main)[1]
    assert len(fast.paid) == 40
    assert fast.seconds < 1


def test_the_last_of_a_cap_goes_to_the_earliest_samples():
    async def main():
        sender = dispatcher(Server(latency=10), price=PRICE, budget=Budget(3 * CEILING))

        async def send(sample):
            await asyncio.sleep(sample / 2000)  # as workers start
            return await sender.send(replace(request(), sample=sample))

        return await asyncio.gather(*map(send, range(60)), return_exceptions=True)

    halted = [isinstance(outcome, Halt) for outcome in simulate(main)]
    assert halted == sorted(halted) and 3 < halted.count(False) < 50


def test_a_reservation_waits_for_room_and_halts_when_none_can_come():
    async def main():
        budget = Budget(1.0)
        assert budget.try_reserve(0.7)
        assert not budget.try_reserve(0.7)
        asyncio.get_running_loop().call_later(1, budget.settle, 0.7, 0.2)
        await budget.reserve(0.7)
        asyncio.get_running_loop().call_later(1, budget.settle, 0.7, 0.2)
        with pytest.raises(Halt, match=r"\$0\.4000 is spent"):
            await budget.reserve(0.7)

    simulate(main)


@pytest.mark.parametrize(
    ("cap", "price", "max_tokens", "remedy"),
    [
        (1, None, 100, "--input-price"),
        (1, PRICE, None, "--max-tokens"),
        (0.05, PRICE, 8000, "raise --max-cost"),
    ],
)
def test_a_cap_that_cannot_work_is_refused_with_the_remedy(cap, price, max_tokens, remedy):
    check_cap(None, price, request(), max_tokens)
    with pytest.raises(InputError, match=remedy):
        check_cap(cap, price, request(), max_tokens)
