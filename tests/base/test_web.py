import httpx2
import pytest

from layerdeck.base import web
from layerdeck.cli import execute
from layerdeck.engine.process.children import free_port


@pytest.mark.parametrize("command", [["builds", "install"], ["inspect", "hf:a/b"]])
@pytest.mark.parametrize(
    ("scheme", "words"), [("socks5", "your proxy is running"), ("socks", "can't be used")]
)
def test_a_socks_proxy_gets_a_message(monkeypatch, capfd, command, scheme, words):
    from huggingface_hub import close_session

    for name in ("no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{free_port()}")
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    close_session()
    try:
        assert execute(command) == 2
    finally:
        close_session()
    assert words in capfd.readouterr().err


def test_the_wait_of_a_rate_limit_is_read_from_either_header():
    assert web._retry_after(httpx2.Headers({"RateLimit": '"resolvers";r=0;t=240'})) == 240
    assert web._retry_after(httpx2.Headers({"RateLimit": '"api";r=9;t=240'})) == 0
    assert web._retry_after(httpx2.Headers({"Retry-After": "7"})) == 7
