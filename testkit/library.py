"""Running the library against the loopback provider."""

from runner import Agent, AIMOBenchmark, Harness
from testkit.commands import write_problems

# A model of each wire format that takes tools and thinking.
MODELS = {
    "compatible": "compatible/m",
    "openai": "openai/gpt-5.4",
    "anthropic": "anthropic/claude-opus-4-7",
    "gemini": "gemini/gemini-3-pro-preview",
}
KEYS = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "test-key-0123456789")


def harness(server, folder, answers, prefix="compatible", **settings):
    benchmark = AIMOBenchmark(write_problems(folder / "set.jsonl", answers))
    agent = Agent(MODELS[prefix], base_url=server.base_url(prefix))
    return Harness(agent, benchmark, **{"verify": False, "concurrency": 8, **settings})


def boxed(answer):
    return f"So the answer is \\boxed{{{answer}}}."


def outcomes(results):
    return [[sample.outcome for sample in problem.samples] for problem in results.results]
