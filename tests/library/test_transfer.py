"""The transfer by itself, against a plain URL."""

import email.utils
import time

import pytest

from layerdeck.base import transfer as transfer_module
from layerdeck.base import web
from layerdeck.base.errors import CancelledError, InputError
from layerdeck.base.transfer import Remote, transfer
from layerdeck.base.web import Patience
from support.hub import Hub

CONTENT = bytes(range(251)) * 400
QUICK = Patience(pauses=(0, 0))
HANG_UP = (0, {})


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").write_bytes(CONTENT)
    hub = Hub()
    hub.add("o/r", {"a.zip": tmp_path / "served"})
    yield hub
    hub.close()


@pytest.fixture
def part(tmp_path):
    return tmp_path / "a.part"


@pytest.fixture
def fetch(server, part, tmp_path):
    url = f"http://127.0.0.1:{server.front.server_port}/o/r/resolve/main/a.zip"
    remote = Remote(url, "a.zip", len(CONTENT), server.digests[tmp_path / "served"])
    return lambda patience=QUICK, progress=lambda _: None: transfer(
        remote, part, progress, patience
    )


def test_ranges_are_bounded_and_patience_starts_afresh_with_each(server, part, fetch, monkeypatch):
    monkeypatch.setattr(transfer_module, "_RANGE_BYTES", 40_000)
    server.storage.failures = [(503, {}), HANG_UP, None, (429, {}), (502, {}), None, HANG_UP]
    fetch()
    assert part.read_bytes() == CONTENT
    assert server.ranges == ["bytes=0-39999", "bytes=40000-79999", "bytes=80000-100399"]


def test_a_server_that_ignores_ranges_is_read_once(server, part, fetch, monkeypatch):
    monkeypatch.setattr(transfer_module, "_RANGE_BYTES", 1000)
    part.write_bytes(CONTENT[:20_001])
    server.ignores_ranges = True
    fetch()
    assert (part.read_bytes(), server.starts) == (CONTENT, [0])


@pytest.mark.parametrize(
    ("failure", "words", "attempts"),
    [
        ((503, {}), "error 503", 3),
        (HANG_UP, "can't be reached", 3),
        ((200, {"Content_Type": "text/html"}), "something other than a.zip", 3),
        ((206, {"Content_Range": "bytes 0-17/18"}), "something other than a.zip", 3),
        ((404, {}), "error 404", 1),
        ((429, {"Retry_After": 86400}), "a wait of 86,400 s", 1),
        ((429, {"Retry_After": "soon"}), "error 429", 3),
    ],
)
def test_a_lasting_failure_is_named_and_costs_nothing(
    server, part, fetch, failure, words, attempts
):
    part.write_bytes(CONTENT[:10])
    server.storage.failures = [failure] * 10
    with pytest.raises(InputError, match=words):
        fetch()
    assert part.read_bytes() == CONTENT[:10]
    assert len(server.storage.failures) == 10 - attempts


@pytest.mark.parametrize("as_date", [False, True])
def test_the_servers_own_wait_is_kept_and_can_be_cancelled(server, fetch, as_date):
    after = email.utils.formatdate(time.time() + 300, usegmt=True) if as_date else 300
    server.storage.failures = [(429, {"Retry_After": after})]
    waits = []

    def cancel(_):
        raise CancelledError

    with pytest.raises(CancelledError):
        fetch(Patience(on_wait=waits.append), cancel)
    assert int(waits[0].split()[-2]) == pytest.approx(300, abs=30)


def test_a_stalled_server_is_named(server, fetch, monkeypatch):
    monkeypatch.setattr(web, "_TIMEOUT_SECONDS", 0.2)
    server.flowing.clear()
    waits = []
    with pytest.raises(InputError, match="sent nothing"):
        server.ignores_ranges = True
        fetch(Patience(pauses=(0,), on_wait=waits.append))
    assert "Trying again" in waits[0]
