from testkit.commands import aimo, model_flags, read_json, write_problems
from testkit.nights import Host


def test_batches_and_verdicts_work_on_a_cluster(shared_cluster, server, tmp_path):
    host = server.script = Host(m=0.9)
    write_problems(tmp_path / "set.jsonl", range(1, 7))
    command = ["eval", *model_flags(server), "--dataset", "set.jsonl", "--no-verify", "--margin", 0.2]
    command += ["--baseline", "history", "--until", "verdict", "--scheduler", shared_cluster.address]
    aimo(*command, "--run-dir", "first", cwd=tmp_path, env=shared_cluster.env)
    host.rates["m"] = 0.2
    aimo(*command, "--run-dir", "second", cwd=tmp_path, env=shared_cluster.env, expect=1)
    first, second = (
        read_json(tmp_path / n / "gate.json")["cells"][0]["samples"] for n in ("first", "second")
    )
    assert (first > 4, server.call_count) == (True, 6 * (first + second))
