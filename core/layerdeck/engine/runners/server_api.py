"""The HTTP API of a llama-server that we started, reached past any proxy."""

import http.client
import json
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Self

from layerdeck.base.errors import EngineError
from layerdeck.plan.settings import LOOPBACK, Settings

if TYPE_CHECKING:
    from layerdeck.engine.runners.server_events import Event

_EVERY_INTERFACE = {"0.0.0.0": LOOPBACK, "::": "::1"}


class ServerApi:
    """Raises OSError or HTTPException when the connection breaks, EngineError on a refusal."""

    def __init__(self, host: str = LOOPBACK, port: int = 0, key: str = "") -> None:
        self._host, self._port = host, port
        self._headers = {"Authorization": f"Bearer {key}".encode()} if key else {}
        self._socket: socket.socket | None = None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """For the server that we start with these settings, by its first address and key."""
        host = settings.host.split(",")[0].strip()
        if host.endswith(".sock"):
            raise EngineError("Layerdeck can't talk to a server on a socket file; use an address.")
        reachable = _EVERY_INTERFACE.get(host, host)
        return cls(reachable, settings.port or 0, settings.api_key.split(",")[0])

    @property
    def address(self) -> str:
        host = f"[{self._host}]" if ":" in self._host else self._host
        return f"http://{host}:{self._port}/v1"

    def is_ready(self) -> bool:
        with closing(http.client.HTTPConnection(self._host, self._port, timeout=2)) as connection:
            try:
                connection.request("GET", "/health", headers=self._headers)
                return connection.getresponse().status == http.HTTPStatus.OK
            except (OSError, http.client.HTTPException):
                return False

    def events(self, path: str, body: dict[str, Any] | None = None) -> "Iterator[Event]":
        """Give each event of a stream as it comes. With a body, the request is a POST."""
        with closing(http.client.HTTPConnection(self._host, self._port)) as connection:
            if body is None:
                connection.request("GET", path, headers=self._headers)
            else:
                headers = {"Content-Type": b"application/json", **self._headers}
                connection.request("POST", path, json.dumps(body | {"stream": True}), headers)
            self._socket = connection.sock
            with connection.getresponse() as response:
                if response.headers.get_content_type() == "text/html":
                    raise EngineError(
                        f"A web page came from {self.address} in place of llama-server's reply "
                        f"(status {response.status})."
                    )
                lines = response if response.status == http.HTTPStatus.OK else [response.read()]
                for line in lines:
                    text = line.decode(errors="replace").removeprefix("data:").strip()
                    if text.startswith("error:"):  # as older builds report one in mid-stream
                        text = f'{{"error": {text.removeprefix("error:")}}}'
                    if text.startswith("{"):
                        yield _checked(text)
                if response.status != http.HTTPStatus.OK:
                    raise EngineError(f"llama-server answered {response.status} {response.reason}.")

    def load_progress(self) -> Iterator[float]:
        """The fraction loaded, until the load ends. Builds that print dots refuse the request."""
        for event in self.events("/models/sse"):
            if event.data and event.data.progress:
                yield event.data.progress.fraction
            elif event.data and event.data.status != "loading":
                return

    def hang_up(self) -> None:
        """The server stops generating when its client goes away."""
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def _checked(text: str) -> "Event":
    from layerdeck.engine.runners.server_events import Event  # slow to import

    try:
        event: dict[str, Any] = json.loads(text)
    except ValueError:
        raise http.client.IncompleteRead(b"") from None
    if error := event.get("error"):
        reason = error.get("message", error) if isinstance(error, dict) else error
        raise EngineError(f"llama-server refused: {str(reason).rstrip('.')}.")
    try:
        return Event.model_validate(event)
    except ValueError:
        raise EngineError("llama-server's reply is not in a form that Layerdeck knows.") from None
