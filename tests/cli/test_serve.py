import socket

import openai
import psutil
import pytest

from layerdeck.cli import execute
from layerdeck.engine.process.children import free_port
from layerdeck.serve.serving import set_usual_port
from support.serving import served

HELLO = {"model": "any", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}


def test_the_address_is_the_same_each_time(tiny_path):
    set_usual_port(port := free_port())
    for _ in range(2):
        with (
            served(tiny_path) as (app, address),
            openai.OpenAI(base_url=address, api_key="x") as client,
        ):
            assert address == f"http://127.0.0.1:{port}/v1"
            assert client.chat.completions.create(**HELLO).usage.completion_tokens == 3
            assert "wrote 3 at" in app.stderr.readline()


def test_the_key_and_the_alias_hold(tiny_path):
    flags = ("--port", free_port(), "--api-key", "s3cret", "--alias", "mine")
    with served(tiny_path, "--", *flags) as (_, address):
        with openai.OpenAI(base_url=address, api_key="s3cret") as client:
            assert client.chat.completions.create(**HELLO).model == "mine"
        with (
            openai.OpenAI(base_url=address, api_key="wrong") as client,
            pytest.raises(openai.AuthenticationError),
        ):
            client.chat.completions.create(**HELLO)


def test_a_port_in_use_is_said(tiny_path, capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert execute(["serve", str(tiny_path), "--", "--port", str(port)]) == 1
    assert f"Port {port} is in use" in capfd.readouterr().err


def test_an_engine_without_a_server_names_the_remedy(tiny_path, capfd, monkeypatch):
    monkeypatch.setattr("layerdeck.engine.build._compiled_server", lambda: "")
    assert execute(["serve", str(tiny_path)]) == 1
    assert "layerdeck builds install" in capfd.readouterr().err


def test_a_server_may_grow_only_into_the_memory_that_is_there(tiny_path):
    with served(tiny_path, "--device", "CPU=2G") as (app, _):
        commands = [child.cmdline() for child in psutil.Process(app.pid).children(recursive=True)]
    command = next(words for words in commands if "--cache-ram" in words)
    assert command[command.index("--cache-ram") + 1] == "1024"
