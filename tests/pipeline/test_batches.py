import pytest

from runner import InputError
from testkit.commands import aimo_here, journal, question, read_json, start_aimo, write_problems
from testkit.library import KEYS, MODELS, boxed, harness
from testkit.loopback import Batch, Batching, Fault, Reply

pytestmark = pytest.mark.usefixtures("keys")
each_api = pytest.mark.parametrize("prefix", ["openai", "anthropic", "gemini"])
each_moment = pytest.mark.parametrize("moment", ["before_accept", "after_accept"])
PRICES = {"input_price": 0, "output_price": 100, "max_tokens": 2000}  # at most $0.10 an item, in a batch


@pytest.fixture(autouse=True)
def prompt_listing(monkeypatch):
    """The loopback provider lists a batch as soon as it has accepted it."""
    monkeypatch.setattr("runner.pipeline.batches.LISTING_LAG_SECONDS", 0)
    monkeypatch.setattr("runner.pipeline.batches.FIRST_POLL_SECONDS", 0.02)


@each_api
def test_shuffled_expired_and_errored_items_all_arrive_at_half_price(prefix, server, tmp_path):
    server.batching = Batching(expire=2, errored=1, polls=1)
    server.script = lambda call: Reply(boxed(10 + question(call)), output_tokens=1000)
    results = harness(server, tmp_path, range(10, 15), prefix, samples=2, batch=True, **PRICES).run()
    assert (results.outcomes, results.total_cost) == ({"correct": 10}, 0.5)
    assert len(server.batches) > 1


@each_moment
def test_a_kill_around_submission_never_submits_twice(moment, server, tmp_path):
    write_problems(tmp_path / "set.jsonl", [1, 2, 3])
    flags = ["eval", "--model", MODELS["openai"], "--base-url", server.base_url("openai"), "--batch"]
    flags += ["--dataset", "set.jsonl", "--no-verify", "--run-dir", "run"]
    flags += ["--input-price", 1, "--output-price", 1, "--max-cost", 5]

    def kill_client(batch):
        process.kill()
        process.wait()
        return Fault("reset")

    server.batching = Batching(**{moment: kill_client})
    process = start_aimo(*flags, cwd=tmp_path, env=KEYS)
    process.communicate(timeout=120)
    assert len(journal(tmp_path / "run", "batch_planned")) == 1
    assert not journal(tmp_path / "run", "batch_submitted")
    server.batching = Batching()
    aimo_here(*flags, cwd=tmp_path, env=KEYS)
    results = read_json(tmp_path / "run" / "results.json")
    assert (results["passed"], results["unsettled_cost"]) == (3, None)
    assert (len(server.batches), server.call_count) == (1, 3)


@each_api
@each_moment
def test_a_submission_that_gets_no_response_makes_one_batch(prefix, moment, server, tmp_path):
    faults = iter([Fault("reset")])
    server.batching = Batching(**{moment: lambda batch: next(faults, None)})
    assert harness(server, tmp_path, [1, 2], prefix, batch=True).run().passed == 2
    assert len(server.batches) == 1


def test_the_cap_limits_each_batch_and_holds_over_all(server, tmp_path):
    server.script = lambda call: Reply(boxed(1), output_tokens=1000)
    results = harness(server, tmp_path, [1] * 20, "openai", batch=True, max_cost=0.52, **PRICES).run()
    assert (results.complete, results.total_cost) == (False, 0.45)
    assert len(server.batches[0].item_ids) == 5


def test_results_are_verified_and_an_invalid_item_fails_alone(server, tmp_path):
    reply = "```python\nprint(2 + 3)\n```\n" + boxed(5)
    server.script = lambda call: Fault(400) if question(call) else reply
    results = harness(server, tmp_path, [5, 5], "anthropic", batch=True, verify=True).run()
    assert [(p.samples[0].outcome, p.samples[0].check) for p in results.results] == [
        ("correct", "passed"),
        ("failed", None),
    ]
    assert len(server.batches) == 1


def test_a_batch_that_fails_whole_stops_the_run_and_can_be_sent_again(server, tmp_path):
    server.batching = Batching(failure="invalid_request")
    run = harness(server, tmp_path, [1, 2], "openai", batch=True, run_dir=tmp_path / "run")
    with pytest.raises(InputError, match="invalid_request"):
        run.run()
    server.batching = Batching()
    assert run.run().passed == 2


@pytest.mark.parametrize(
    "setting", [{"tools": ["python"]}, {"early_stop": True}, {"stop_at": 3}, {"time_limit": 9}]
)
def test_what_a_batch_cannot_honour_is_refused(setting, server, tmp_path):
    with pytest.raises(InputError, match=f"batch cannot honour {next(iter(setting))}"):
        harness(server, tmp_path, [1], "openai", batch=True, **setting).run()


def test_confidence_is_refused_when_a_batch_has_no_log_probabilities(server, tmp_path):
    with pytest.raises(InputError, match="sent none"):
        harness(server, tmp_path, [1], "gemini", batch=True, select="confidence", samples=2).run()


def test_a_batch_that_is_gone_is_given_up_only_once_it_is_old(server, tmp_path, monkeypatch):
    server.batching = Batching(intercept=lambda line: Fault(404) if line.startswith("GET") else None)
    run = harness(server, tmp_path, [1], "openai", batch=True, run_dir=tmp_path / "run")
    with pytest.raises(InputError, match="could not be collected:"):
        run.run()
    monkeypatch.setattr("runner.pipeline.batches.RETENTION_DAYS", 0)
    with pytest.raises(InputError, match="too old"):
        run.run()
    server.batching = Batching()
    assert (run.run().passed, len(server.batches)) == (1, 2)


def test_a_batch_that_overfills_the_queue_is_split_and_uses_no_attempt(server, tmp_path):
    server.batching = Batching(queue_items=3)
    results = harness(server, tmp_path, [42] * 10, "openai", batch=True, max_attempts=1, max_cost=9, **PRICES)
    results = results.run()
    assert (results.complete, results.unsettled_cost, server.call_count) == (True, None, 10)


def test_a_queue_that_others_fill_is_waited_for(server, tmp_path):
    theirs = Batch("theirs", "responses", None, ["a", "b"], polls_left=4, answered=True)
    server.batches.append(theirs)
    server.batching = Batching(queue_items=2)
    assert harness(server, tmp_path, [1, 2], "openai", batch=True).run().complete
    assert [len(batch.item_ids) for batch in server.batches] == [2, 2, 1, 2]


def test_an_empty_queue_that_takes_nothing_stops_the_run(server, tmp_path):
    server.batching = Batching(queue_items=0)
    with pytest.raises(InputError, match=r"refuses a single item.*token_limit_exceeded"):
        harness(server, tmp_path, [1, 2], "openai", batch=True).run()
