import gc

import pytest


@pytest.fixture(scope="session")
def sdks():
    """The official SDKs, which take seconds to import. Every worker collects, but only one need pay that."""
    from testkit.loopback import sdks

    gc.freeze()  # as after collection
    return sdks


@pytest.fixture
def one_thread(tmp_path_factory, monkeypatch):
    """Local servers take one thread. Left to measure, each waits up to 10 s for other tests to fall idle."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(
        "import sys\n"
        "if any('\"Serve\"' in argument for argument in sys.orig_argv):\n"
        "    from runner.providers.local import cores\n"
        "    cores.measure_threads = lambda: 1\n"
    )
    monkeypatch.syspath_prepend(folder)  # which a child is given as its PYTHONPATH
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
