"""Reaching a scheduler, and deciding which of its workers may be used."""

import socket
import sys

import pytest
from distributed import Security

from runner import InputError
from testkit.cluster import KEY, Cluster
from testkit.commands import PATIENCE, journal, model_flags, read_json
from testkit.library import harness

OLD_VERSION = "import runner.core.version; runner.core.version.VERSION = '0.0.1'"
NO_CONFINEMENT = """
from runner.sandbox import forkserver, pool
pool.ForkServer = lambda confined: forkserver.ForkServer(confined=False)
"""


def test_unfit_workers_are_refused_and_nothing_is_spent(cluster, server, tmp_path, monkeypatch, caplog):
    workers = [
        cluster.start_worker(preload=OLD_VERSION),
        cluster.start_worker(preload=NO_CONFINEMENT, key=None),
    ]
    for worker in workers:
        cluster.wait_for(worker)
    monkeypatch.setenv("AIMO_WORKER_WAIT", "0.2")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    with pytest.raises(InputError, match=r"on worker tcp://127\.0\.0\.1:\d+.* set OPENAI_API_KEY"):
        harness(server, tmp_path, [1], "openai", scheduler=cluster.address).run()

    run = tmp_path / "run"
    settings = {"verify": True, "scheduler": cluster.address, "run_dir": str(run)}
    assert not harness(server, tmp_path, [1], **settings).run().complete
    for words in ("it has aimo-runner 0.0.1", "self-test failed", "waiting up to 0.2 s", "no usable worker"):
        assert words in caplog.text
    assert (server.call_count, journal(run, "released")) == (0, [])

    assert harness(server, tmp_path, [1], unconfined=True, **settings).run().passed == 1


def test_tls(server, tmp_path):
    security, env = Security.temporary(), {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    (certificate := tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (key := tmp_path / "key.pem").write_text(security.tls_client_key)
    env["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"] = str(certificate)
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        env[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(certificate)
        env[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = str(key)
    with Cluster(tmp_path / "cluster", workers=1, protocol="tls", env=env) as cluster:
        assert cluster.address.startswith("tls://")
        flags = ["eval", "--dataset", "builtin", *model_flags(server), "--no-verify", "--limit", 3]
        flags += ["--output", "out.json"]
        (process := cluster.start_aimo(*flags, cwd=tmp_path)).join(PATIENCE)
        assert process.exitcode == 0, process.log.read_text()
        with pytest.raises(InputError, match="same TLS settings"):
            harness(server, tmp_path, [1], scheduler=cluster.address).run()
    assert (read_json(tmp_path / "out.json")["complete"], server.call_count) == (True, 3)


@pytest.mark.parametrize("listening", [False, True], ids=["nothing there", "a silent server"])
def test_a_wrong_address_is_bad_input(listening, server, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("runner.pipeline.cluster.connection._CONNECT_SECONDS", 0.2)
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        if listening:
            other.listen()
        address = f"127.0.0.1:{other.getsockname()[1]}"
        with pytest.raises(InputError, match=f"cannot connect to a Dask scheduler at {address}"):
            harness(server, tmp_path, [1], scheduler=address, run_dir=str(tmp_path / "run")).run()
    assert not (tmp_path / "run").exists()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "http://127.0.0.1:1/status", "tcp://127.0.0.1:x", "tcp://["]
)
def test_a_malformed_address_is_bad_input(address, server, tmp_path):
    with pytest.raises(InputError, match="such as tcp://HOST:8786"):
        harness(server, tmp_path, [1], scheduler=address).run()


def test_a_missing_extra_says_how_to_install_it(server, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install '\.\[cluster\]'"):
        harness(server, tmp_path, [1], scheduler="tcp://127.0.0.1:1").run()
