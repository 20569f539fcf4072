import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import httpx
import pytest

from runner.core.errors import InputError
from runner.providers.local import prepare_local, serve_local
from runner.providers.local.checkpoint import read_checkpoint
from runner.providers.local.conversion import write_gguf
from runner.providers.local.model_file import choose_model, gguf_models, locate_gguf
from testkit.tiny_model import write_checkpoint

pytestmark = pytest.mark.usefixtures("one_thread")

REPO = [
    "README.md",
    "mmproj-F16.gguf",
    "m-BF16.gguf",
    "m-f16.gguf",
    "m-Q4_K_M.gguf",
    "m-Q6_K.gguf",
    "m-Q6_K_L.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
]


@pytest.mark.parametrize(
    ("files", "wanted", "chosen"),
    [
        (REPO, None, "m-Q4_K_M.gguf"),
        (REPO, "q6_k", "m-Q6_K.gguf"),
        (REPO, "F16", "m-f16.gguf"),
        (REPO, "Q8_0", "Q8_0/m-Q8_0-00001-of-00002.gguf"),
        (REPO, "m-Q6_K_L.gguf", "m-Q6_K_L.gguf"),
        (["only.gguf", "imatrix.gguf"], None, "only.gguf"),
        (["m-q8_0-00001-of-00002.gguf", "m-q8_0.gguf", "m-q2_k.gguf"], None, "m-q8_0.gguf"),
    ],
)
def test_choice_of_file(files, wanted, chosen):
    assert choose_model(gguf_models(files), wanted, "o/r") == chosen


@pytest.mark.parametrize(("files", "wanted"), [(REPO, "Q4"), (["m-Q6_K.gguf", "other-Q6_K.gguf"], None)])
def test_no_guess_is_made_among_files(files, wanted):
    with pytest.raises(InputError, match=r"local/o/r:QUANT.*m-Q6_K\.gguf"):
        choose_model(gguf_models(files), wanted, "o/r")


@pytest.mark.parametrize("name", ["", "models/absent.gguf", "./absent", "/absent/folder", "bare-name"])
def test_a_missing_path_is_not_sought_on_the_hub(name):
    with pytest.raises(InputError, match="there is no file or folder"):
        locate_gguf(name, [].append)


class HubHandler(BaseHTTPRequestHandler):
    """The two routes of the hub that a download uses, for the one repo owner/repo."""

    def do_GET(self):
        folder, route = self.server.folder, self.path.partition("?")[0]
        if route == "/api/models/owner/repo":
            files = [{"rfilename": file.name} for file in folder.iterdir()]
            body = json.dumps({"id": "owner/repo", "siblings": files}).encode()
        elif route.startswith("/owner/repo/resolve/"):
            file = folder / route.rpartition("/")[2]
            self.server.asked.add(file.name)
            body = file.read_bytes()
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.folder, server.asked = tmp_path / "repo", set()
        server.folder.mkdir()
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_ASSETS_CACHE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def split_in_parts(source, target):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, "llama", split_max_tensors=12)
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.anyio
async def test_a_hub_checkpoint_is_converted_once_and_then_works_offline(hub, monkeypatch):
    write_checkpoint(hub.folder)
    online, offline = [], []
    path = await prepare_local("owner/repo", online.append)
    assert gguf.GGUFReader(path).tensors
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert await prepare_local("owner/repo", offline.append) == path
    assert online == ["Converting owner/repo to GGUF, once"]
    assert offline == ["The hub did not list owner/repo, so its cached copy is used"]


@pytest.mark.anyio
async def test_only_the_parts_of_the_chosen_quantisation_are_downloaded(hub, tmp_path):
    write_checkpoint(tmp_path)
    write_gguf(read_checkpoint(tmp_path, "m"), [tmp_path / "model.safetensors"], tmp_path / "m.gguf")
    split_in_parts(tmp_path / "m.gguf", hub.folder / "m-F16.gguf")
    (hub.folder / "m-Q4_K_M.gguf").write_bytes(b"not wanted")
    path = await prepare_local("owner/repo:f16", [].append)
    async with serve_local(path, concurrency=1, max_tokens=4, notify=[].append) as server:
        url = f"http://127.0.0.1:{server.port}/v1/models"
        models = httpx.get(url, headers={"x-api-key": server.key}, trust_env=False, timeout=60)
    assert models.json()["data"][0]["meta"]["n_params"]
    assert hub.asked == {"m-F16-00001-of-00002.gguf", "m-F16-00002-of-00002.gguf"}


@pytest.mark.anyio
async def test_weights_that_cannot_be_used_are_not_downloaded(hub):
    write_checkpoint(hub.folder, "GPT2LMHeadModel")
    with pytest.raises(InputError, match="GGUF build"):
        await prepare_local("owner/repo", [].append)
    assert "model.safetensors" not in hub.asked


@pytest.mark.anyio
async def test_an_unknown_repo_is_explained(hub):
    with pytest.raises(InputError, match=r"HTTP 404.*HF_TOKEN"):
        await prepare_local("owner/absent", [].append)
