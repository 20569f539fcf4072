"""A false alarm is a fault too."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner import Agent, AIMOBenchmark, Harness
from testkit.library import boxed
from testkit.loopback import Loopback, Reply

# A sentence, and how many of its characters a thrifty tokenizer fits in a token.
LANGUAGES = (
    ("Find the number of positive integers below the bound whose digits all differ. ", 5.0),
    (r"Let $f(x)=\frac{x^2+1}{\sqrt{2}}$, and $a_{n+1}=a_n+3$. ", 2.5),
    ("求满足条件的正整数的个数，并说明理由。", 1.6),
    ("จงหาจำนวนเต็มบวกทั้งหมดที่สอดคล้องกับเงื่อนไขนี้ ", 4.5),
    ("Найдите количество натуральных чисел, удовлетворяющих условию. ", 4.5),
    ("उन धनात्मक पूर्णांकों की संख्या ज्ञात कीजिए जो शर्त को पूरा करते हैं। ", 4.0),
    ("|" + " " * 60 + "|\n" + "-" * 62 + "\n", 20.0),
)


def sound_host(rng, sentence, density, settings):
    is_short, is_cached, reasons = (rng.random() < share for share in (0.3, 0.4, 0.5))

    def script(call):
        own = random.Random(f"{settings['temperature'] == 0 or call.seed} {call.turn} {call.prompt}")
        messages = call.body["messages"]
        calls = [c["function"]["arguments"] for m in messages for c in m.get("tool_calls", ())]
        sent = "".join([*(m["content"] or "" for m in messages), *calls])
        counted = 8 * len(messages) + int(sent.count(sentence) * len(sentence) / density)
        counted += len(sent.replace(sentence, "")) // 4
        usage = {"input_tokens": counted, "cache_read": counted * 9 // 10 * is_cached}
        working = f"{sentence * own.randrange(1, 40)}Case {own.random()}. "
        if call.tools and call.turn < settings["few_shot"] + 3 and own.random() < 0.7:
            return Reply(
                reasoning=working * reasons, tool_calls=[("think", {"thought": working[-9:]})], **usage
            )
        if own.random() < 0.1:
            return Reply(reasoning=working + boxed(3), finish="length", output_tokens=4096, **usage)
        if is_short:
            return Reply(own.choice([boxed(7)] * 4 + [boxed(8), "So the answer is \\boxed{7}"]), **usage)
        return Reply(working + own.choice([boxed(7), boxed(8), "I give up."]), working * reasons, **usage)

    return script


def sound_run(seed, server, hosts, folder):
    rng = random.Random(seed)
    sentence, density = rng.choice(LANGUAGES)
    settings = {
        "samples": rng.choice([1, 4, 6]),
        "temperature": rng.choice([None, 0, 0.6]),
        "tools": rng.choice([[], ["think"]]),
        "few_shot": rng.choice([0, 3]),
        "early_stop": rng.random() < 0.3,
        "max_tokens": rng.choice([None, 4096]),
    }
    hosts[f"m{seed}"] = sound_host(rng, sentence, density, settings)
    rows = ({"problem": f"{n}. {sentence * rng.randrange(1, 60)}", "answer": 7} for n in range(3))
    (path := folder / f"{seed}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    agent = Agent(f"compatible/m{seed}", base_url=server.base_url())
    return Harness(agent, AIMOBenchmark(path), verify=False, stream=False, seed=seed, **settings).run()


def test_forty_varied_sound_runs(tmp_path):
    hosts = {}
    with Loopback(lambda call: hosts[call.model](call)) as server, ThreadPoolExecutor(8) as threads:
        runs = list(threads.map(lambda seed: sound_run(seed, server, hosts, tmp_path), range(40)))
    assert all(results.complete for results in runs)
    assert {results.model: results.caveats for results in runs if results.caveats} == {}


@pytest.mark.parametrize(("contest", "runs"), [("aimo3", 4), ("aime24", 3), ("aime25", 3)])
def test_the_recorded_runs(contest, runs, shared_data):
    replays = sorted(
        set(shared_data.glob(f"replay/{contest}_*")) - set(shared_data.glob("replay/*_problems*"))
    )
    is_aimo = contest == "aimo3"
    problems = shared_data / (
        "problems/aimo3_reference.csv" if is_aimo else f"replay/{contest}_problems.jsonl"
    )
    settings = {"verify": False, "samples": 8 if is_aimo else 1}
    found = [Harness(Agent(f"replay/{path}"), AIMOBenchmark(problems), **settings).run() for path in replays]
    assert [results.caveats for results in found] == [[]] * runs
