"""llama-server's HTTP API, on loopback and past any proxy."""

import http.client
import json
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from layerdeck.base.errors import EngineError
from layerdeck.formats.llamacpp.parse import LOOPBACK


class ServerApi:
    """Raises OSError or HTTPException when the connection breaks, EngineError on a refusal."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._socket: socket.socket | None = None

    def is_ready(self) -> bool:
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=2)) as connection:
            try:
                connection.request("GET", "/health")
                return connection.getresponse().status == http.HTTPStatus.OK
            except (OSError, http.client.HTTPException):
                return False

    def events(self, path: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Post a streaming request, and give each event as it comes."""
        with closing(http.client.HTTPConnection(LOOPBACK, self.port)) as connection:
            payload = json.dumps(body | {"stream": True})
            connection.request("POST", path, payload, {"Content-Type": "application/json"})
            self._socket = connection.sock
            with connection.getresponse() as response:
                lines = response if response.status == http.HTTPStatus.OK else [response.read()]
                for line in lines:
                    text = line.decode(errors="replace").removeprefix("data:").strip()
                    if text.startswith("{"):
                        yield _checked(text)
                if response.status != http.HTTPStatus.OK:
                    raise EngineError(f"llama-server answered {response.status} {response.reason}.")

    def hang_up(self) -> None:
        """The server stops generating when its client goes away."""
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def _checked(text: str) -> dict[str, Any]:
    try:
        event: dict[str, Any] = json.loads(text)
    except ValueError:
        raise http.client.IncompleteRead(b"") from None
    if error := event.get("error"):
        reason = error.get("message", error) if isinstance(error, dict) else error
        raise EngineError(f"llama-server refused: {str(reason).rstrip('.')}.")
    return event
