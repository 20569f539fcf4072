"""The behaviour test on a real llama.cpp server."""

import json

import pytest

from testkit import real_servers
from testkit.commands import aimo_here

pytestmark = pytest.mark.model

RESTARTS = 20
# The model's own template, but for the system prompt that it adds.
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def test_restarts_raise_no_alarm_and_a_changed_template_is_named(tmp_path):
    rows = ({"id": str(n), "problem": f"What is {n} + {n + 3}?", "answer": 2 * n + 3} for n in range(16))
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def behaviour_of(name, samples, *server_flags):
        with real_servers.llama_server(tmp_path, "--ctx-size", 2048, "--parallel", 4, *server_flags) as url:
            aimo_here(
                *("eval", "--model", "llamacpp/smol", "--base-url", url, "--dataset", "sums.jsonl"),
                *("--prompt", "{problem} Answer briefly.", "--no-verify", "--temperature", 0.7),
                *("--samples", samples, "--max-tokens", 24, "--run-dir", name),
                cwd=tmp_path,
            )
        if name != "base":
            return json.loads(aimo_here("compare", "base", name, "--json", cwd=tmp_path).stdout)["behaviour"]

    behaviour_of("base", 8)
    again = [behaviour_of(f"again-{n}", 2) for n in range(RESTARTS)]
    assert [behaviour["changes"] for behaviour in again] == [[]] * RESTARTS
    assert sum(behaviour["verdict"] == "same" for behaviour in again) > RESTARTS / 2
    changed = behaviour_of("changed", 2, "--jinja", "--chat-template", TEMPLATE)
    assert changed["verdict"] == "changed"
    assert any("chat template" in change["message"] for change in changed["changes"])
