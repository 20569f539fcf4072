import subprocess
import sys

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Completion, Request, ToolCall, ToolResult, ToolResults, Usage, UserText
from runner.providers.prices import find_price
from runner.providers.tokens import input_bound


def reply(*counts):
    return Completion("", "stop", usage=Usage(*counts))


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("provider_id", ["openai", "anthropic", "google", "x-ai", "groq"])
def test_costs_agree_with_genai_prices_and_stay_under_the_ceiling(provider_id, batch):
    provider = next(each for each in get_snapshot().providers if each.id == provider_id)
    compared = 0
    for model in provider.models[::3]:
        price = find_price(Settings(batch=batch), provider_id, model.id)
        has_batch_price = any("processing" in variant.when for variant in model.price_variants or ())
        if price is None or (batch and not has_batch_price):
            continue
        for sent in (5000, 400_000):
            usage = genai_prices.Usage(
                input_tokens=sent, output_tokens=900, cache_read_tokens=1000, cache_write_tokens=500
            )
            context = {"processing": "batch"} if batch else None
            listed = genai_prices.calc_price(usage, model.id, provider_id=provider_id, price_context=context)
            cost = price.cost(reply(sent, 900, None, 1000, 500))
            assert cost == pytest.approx(float(listed.total_price)), model.id
            assert cost <= price.ceiling(Request("p", 0, (UserText("x" * sent),)), 900)
            compared += 1
    assert compared or (batch and provider_id in ("x-ai", "groq"))


def test_overrides_win_and_are_halved_in_a_batch():
    given = {"input_price": 2, "output_price": 10, "cached_price": 0.5}
    used = reply(1_000_000, 100_000, 50_000, 400_000)
    assert find_price(Settings(**given), "openai", "gpt-4o").cost(used) == pytest.approx(2.4)
    assert find_price(Settings(**given, batch=True), None, "m").cost(used) == pytest.approx(1.2)


def test_a_cached_price_alone_changes_only_that_rate():
    listed, free_reads = (find_price(Settings(cached_price=c), "openai", "gpt-4o") for c in (None, 0))
    assert free_reads.cost(reply(1000, 10, None, 600)) == pytest.approx(listed.cost(reply(400, 10)))


@pytest.mark.parametrize(
    ("given", "remedy"),
    [("input_price", "--output-price"), ("output_price", "--input-price"), ("cached_price", "--input-price")],
)
def test_part_of_a_price_is_refused(given, remedy):
    with pytest.raises(InputError, match=f"add {remedy}"):
        find_price(Settings(**{given: 1}), None, "m")


def test_unknown_is_none():
    for provider_id, model in [(None, "gpt-4o"), ("openai", "no-such-model"), ("no-such-host", "gpt-4o")]:
        assert find_price(Settings(), provider_id, model) is None
    price = find_price(Settings(input_price=1, output_price=1), None, "m")
    assert price.cost(Completion("", "stop")) is None
    assert price.cost(reply(10, None)) is None


def test_the_input_bound_covers_bytes_tool_turns_and_hidden_reasoning():
    call = ToolCall("id", "python", "a" * 1000)
    turn = Completion("", "tool_calls", tool_calls=(call,), usage=Usage(1, 20_000), native=[])
    messages = (UserText("数" * 1000), turn, ToolResults((ToolResult(call, "b" * 1000),)))
    assert input_bound(Request("p", 0, messages, system="s" * 1000)) > 3000 + 1000 + 20_000 + 1000 + 1000


def test_the_price_list_is_not_imported_unless_it_is_needed():
    code = """
import sys
import runner.traffic.dispatch
from runner.config.settings import Settings
from runner.providers.prices import find_price
find_price(Settings(), None, "m")
find_price(Settings(input_price=1, output_price=1), "openai", "gpt-4o")
sys.exit("genai_prices" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
