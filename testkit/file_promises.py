"""What the readers of stored runs, logs and configs promise for any input. They work in this folder."""

import asyncio
import functools
import http.client
import io
import json
import re
import shutil
import threading
import zipfile
from contextlib import AsyncExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from runner.actions.audit import audit
from runner.actions.imports.imported_run import import_logs
from runner.config.settings import Settings, settings_from
from runner.config.sweep import read_sweep_config
from runner.core.errors import InputError
from runner.gate.lineage import Lineage
from runner.gate.night import remember
from runner.gate.notices import gate_text, junit
from runner.gate.verdicts import judge
from runner.reports.viewer.catalogue import Catalogue
from runner.reports.viewer.server import serving
from runner.runs.entries import SampleEntry, Started, encode_line
from runner.runs.finder import open_run
from runner.runs.gate_file import read_gate
from runner.runs.index import INDEX, Block, find_entries, write_index
from runner.runs.journal import JOURNAL, JournalReader
from testkit.commands import PATIENCE, question, write_problems
from testkit.loopback import Fault, Loopback, Reply
from testkit.parser_promises import resealed
from testkit.stored import contents, run_command

RUN = Path("runs/second")
_NIGHT = "eval --model compatible/m --dataset set.jsonl --no-verify --baseline history --until verdict"
_NIGHT += " --samples 4 --margin 0.3 --max-tokens 99 --input-price 1 --output-price 1 --concurrency 1"


def _script(call):
    if call.number == 13:
        return Fault("cut")
    answer = rf"So $\boxed{{{question(call) + (call.number < 12)}}}$."
    return Reply("", answer) if call.number == 15 else Reply(f"Try {call.number}. {answer}")


def _command(*arguments):
    """What it printed, or None if it refused its input."""
    with suppress(InputError), redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        run_command(*arguments)
        return printed.getvalue()
    return None


@functools.cache
def _two_nights():
    with Loopback(_script) as server:
        write_problems(Path("set.jsonl"), [1, 2, 3])
        command = [*_NIGHT.split(), "--base-url", server.base_url()]
        for name in ("first", "second"):
            assert _command(*command, "--run-dir", f"runs/{name}")
    return command, contents("runs") | {Path("set.jsonl"): Path("set.jsonl").read_bytes()}


def lay_out_nights():
    """Two gated nights, the second worse and with caveats. Returns their command, and their files."""
    command, files = _two_nights()
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return command, files


def _strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is no JSON")

    return json.loads(text, parse_constant=refuse)


def _read_every_way():
    """A command answers or refuses, and what it calls JSON is."""
    for arguments in (("ls", "--json"), ("show", RUN, "--json")):
        _strict_json(_command(*arguments) or "null")
    _command("reproduce", RUN)
    _command("report", RUN, "--output", "page.html")
    return _command("show", RUN)


def check_lock(command, data):
    """With these bytes as its lock, a run can be planned and read in every way, or is refused."""
    (RUN / "lock.json").write_bytes(data)
    _command(*command, "--run-dir", RUN, "--dry-run")
    return _read_every_way()


def check_run_journal(data):
    """With its checksums made right, so that caveats and service figures are gathered from it."""
    (RUN / JOURNAL).write_bytes(resealed(data))
    with suppress(InputError):
        _strict_json(b"".join(open_run(RUN).results_json()))
    _command("show", RUN, "p1", "--sample", 0)
    return _read_every_way()


def check_gate(data):
    """With these bytes as its verdict, a run can be told and read in every way, or is refused."""
    (RUN / "gate.json").write_bytes(data)
    with suppress(InputError):
        gate_text(gate := read_gate(RUN))
        ElementTree.fromstring(junit(gate, "night"))
    return _read_every_way()


def check_history(command, path, data):
    """A night can be planned against it, added to it and accepted, or it is refused."""
    path.write_bytes(data)
    planned = _command(*command, "--dry-run")
    with suppress(InputError):
        remember(run := open_run(RUN), judge([run])[0], Lineage(path.name))
    _command("accept", RUN)
    return planned


def check_index(data):
    """A look-up finds what a full read does: with no index, with these bytes as one, and with a true one."""
    folder, lines = Path(), resealed(data).splitlines(keepends=True)
    Path(JOURNAL).write_bytes(b"".join(lines))
    try:
        entries = [entry for _, entry in JournalReader(folder)]
    except InputError:
        return None
    if any(isinstance(entry, SampleEntry) and entry.sample < 0 for entry in entries):
        return None  # it has no slot, so nothing looks it up
    if not all(encode_line(entry) in b"".join(lines) for entry in entries):
        return None  # a look-up relies on the writer's layout, and only a forged checksum gets round that
    wanted = [e for e in entries if isinstance(e, Started) or (isinstance(e, SampleEntry) and e.key == "k")]
    Path(INDEX).write_bytes(data)
    assert list(find_entries(folder, "k")) == wanted, "a damaged index changes what is found"
    blocks, end = [], 0
    for block in (b"".join(lines[start : start + 2]) for start in range(0, len(lines), 2)):
        blocks.append(Block.of(block, end, end := end + len(block)))
    write_index(Path(JOURNAL), blocks)
    assert list(find_entries(folder, "k")) == wanted, "the index changes what is found"
    return entries


def check_import(name, data):
    """A run that reproduces, or a refusal that leaves nothing behind."""
    home = Path("import")
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    (home / name).write_bytes(data)
    try:
        imported = import_logs([home / name], Settings(run_dir="import/run", samples=10_000))
    except InputError:
        assert list(home.iterdir()) == [home / name], "a refused import left files"
        return None
    imported.differences.text(imported.run.folder)
    assert not audit(home / "run").faults
    return imported


def check_inspect_archive(data):
    """The bytes as an archive, and their lines as the header and the samples inside a sound one."""
    header, *samples = data.split(b"\n")
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("header.json", header)
        for number, sample in enumerate(samples):
            archive.writestr(f"samples/{number}_epoch_1.json", sample)
    return check_import("log.eval", data if data.startswith(b"PK") else packed.getvalue())


def check_sweep_config(data):
    """A config expands to cells, or is refused."""
    Path("sweep.toml").write_bytes(data)
    with suppress(InputError):
        cells = [settings_from(cell.values) for cell in read_sweep_config(Path("sweep.toml"), {})]
        assert cells, "a sweep of no cells"
        return cells
    return None


@contextmanager
def own_viewer():
    """The address of a viewer of runs/, which a thread of this process serves."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    address = loop.run_until_complete(stack.enter_async_context(serving(Catalogue([]), 0)))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield urlsplit(address)
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def ask_viewer(address, data):
    """The first line is what follows the viewer's own address, and the rest is a body to post."""
    path, _, body = data.partition(b"\n")
    connection = http.client.HTTPConnection(address.hostname, address.port, timeout=PATIENCE)
    try:
        connection.request("POST" if body else "GET", address.path + quote(path, "/?&=%"), body or None)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def check_viewer(address, data):
    """No path or body gets a 5xx."""
    status, body = ask_viewer(address, data)
    assert status < 500, f"status {status}"
    return body if status == 200 else None


def first_run_id(address):
    page = check_viewer(address, b"report?run=second").decode()
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page)[1])["runs"][0]["id"]
