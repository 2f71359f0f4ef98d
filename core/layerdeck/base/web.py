"""Requests to any web server, and waiting out the failures that pass. It is slow to import."""

import math
import re
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx2

from layerdeck.base.errors import InputError
from layerdeck.base.version import VERSION

_TIMEOUT_SECONDS = 10
_CHECK_SECONDS = 0.1
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
Result = TypeVar("Result")


class UnreachableError(InputError):
    """The network failed, so the server gave no answer or only a part of one."""


class StatusError(InputError):
    """The server answered with an error."""

    def __init__(
        self, message: str, status: int, retry_after: float, is_rate_limit: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after  # in seconds; 0 if it didn't say
        self.is_rate_limit = is_rate_limit or status == 429


def _retry_after(headers: httpx2.Headers) -> float:
    """Retry-After holds seconds or a date. The hub gives its wait in RateLimit, as `t`."""
    if limit := re.search(r";\s*r=0\s*;\s*t=([0-9]{1,9})\b", headers.get("RateLimit", "")):
        return float(limit[1])
    header = headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        if header.isdecimal():
            return float(int(header))
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0.0)
    return 0.0


def _open_client(make: Callable[[], httpx2.Client]) -> httpx2.Client:
    try:
        return make()
    except (ValueError, httpx2.InvalidURL):
        raise InputError(
            "The proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY can't be used. Its address has to "
            "start with http://, https:// or socks5://."
        ) from None


def _why_unreachable(error: BaseException | None) -> str:
    while error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return "its certificate is not trusted, so check the clock, or set SSL_CERT_FILE"
        if isinstance(error, httpx2.ProxyError):
            return "the proxy refuses the connection"
        error = error.__cause__ or error.__context__
    has_proxy = urllib.request.getproxies().keys() & {"all", "http", "https"}
    return f"check that you are online{', and that your proxy is running' if has_proxy else ''}"


@contextmanager
def request(
    url: str,
    subject: str,
    byte_range: str = "",
    headers: Mapping[str, str] | None = None,
    shared_client: Callable[[], httpx2.Client] | None = None,
) -> Iterator[httpx2.Response]:
    """A successful response whose body has not been read yet. Messages name the subject."""
    sent = {"User-Agent": f"layerdeck/{VERSION}", "Accept-Encoding": "identity", **(headers or {})}
    if byte_range:
        sent["Range"] = f"bytes={byte_range}"
    client = _open_client(shared_client or httpx2.Client)
    try:
        with (
            nullcontext(client) if shared_client else client as session,
            session.stream(
                "GET", url, headers=sent, timeout=_TIMEOUT_SECONDS, follow_redirects=True
            ) as response,
        ):
            if not response.is_success:
                raise StatusError(
                    f"The server answered with error {response.status_code} for {subject}.",
                    response.status_code,
                    _retry_after(response.headers),
                    response.headers.get("X-RateLimit-Remaining") == "0",
                )
            yield response
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
        raise InputError(f"The address for {subject} is not an http or https URL.") from None
    except httpx2.ReadTimeout:
        raise UnreachableError(
            f"The server sent nothing of {subject} for {_TIMEOUT_SECONDS} s."
        ) from None
    except httpx2.HTTPError as error:
        raise UnreachableError(
            f"The server can't be reached for {subject}; {_why_unreachable(error)}."
        ) from None


def starts_at(response: httpx2.Response, offset: int) -> bool:
    served = response.headers.get("Content-Range", "")
    return response.status_code == 206 and served.startswith(f"bytes {offset}-")


@dataclass(frozen=True)
class Patience:
    """How long to wait for a server that is busy, and who hears of it."""

    pauses: tuple[float, ...] = (1, 2, 4, 8, 16)  # in seconds, one before each further attempt
    longest: float = 600  # A server that asks for a longer wait is given up at once.
    reconnects: bool = False  # Without it, a user who is offline is told so at once.
    on_wait: Callable[[str], object] = lambda _: None  # It is given "" when the wait is over.
    check: Callable[[], object] = lambda: None  # It is called all through a wait, and may raise.

    def retry(self, attempt: Callable[[], Result]) -> Result:
        for pause in self.pauses:
            try:
                return attempt()
            except UnreachableError as error:
                if not self.reconnects:
                    raise
                self._wait(pause, error)
            except StatusError as error:
                if error.status not in _PASSING_STATUSES:
                    raise
                if error.retry_after > self.longest:
                    asked = f"It asks for a wait of {error.retry_after:,.0f} s."
                    raise StatusError(f"{error} {asked}", error.status, error.retry_after) from None
                self._wait(max(pause, error.retry_after), error)
        return attempt()

    def _wait(self, seconds: float, reason: InputError) -> None:
        self.on_wait(f"{reason} Trying again in {math.ceil(seconds)} s.")
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, _CHECK_SECONDS))
        self.on_wait("")
