import httpx
import pytest

from runner.providers.local.protocol import Prepare, Serve
from runner.providers.local.server import _environment
from runner.providers.transport import SetupError, open_transport


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"HTTPS_PROXY": "socks5://127.0.0.1:1"}, "socks5 proxy"),
        ({"https_proxy": "socks4://127.0.0.1:1", "HTTPS_PROXY": "socks5://127.0.0.1:1"}, "socks4 proxy"),
        ({"HTTPS_PROXY": "127.0.0.1:1", "SSL_CERT_FILE": "missing.pem"}, "cannot load SSL_CERT_FILE"),
    ],
)
async def test_the_transport_reads_the_environment_that_it_is_handed(env, reason):
    async with open_transport(env) as transport:
        with pytest.raises(SetupError, match=reason):
            await transport.handle_async_request(httpx.Request("GET", "https://model.invalid"))


def test_only_the_download_of_a_local_model_gets_the_token_and_the_proxy():
    env = {"HF_TOKEN": "hf_x", "https_proxy": "proxy", "OPENAI_API_KEY": "sk-x", "LD_PRELOAD": "x.so"}
    assert _environment(Prepare("o/m"), env).items() & env.items() == {
        ("HF_TOKEN", "hf_x"),
        ("https_proxy", "proxy"),
    }
    served = _environment(Serve("m.gguf", 1, None, False), env | {"LLAMA_API_KEY": "made for it"})
    assert not served.items() & env.items()
