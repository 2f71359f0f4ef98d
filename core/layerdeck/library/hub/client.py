"""Requests to the hub, through huggingface_hub's client, with a sentence for each failure."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2
from huggingface_hub import constants, get_session, get_token
from huggingface_hub.errors import OfflineModeIsEnabled

from layerdeck.base.errors import InputError
from layerdeck.base.version import VERSION
from layerdeck.library.hub.names import is_safe_path

_TIMEOUT_SECONDS = 20
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REFUSALS = {
    401: "{} is private, gated or misspelt, and needs a valid token: set HF_TOKEN or type one in.",
    403: "Your account has no access to {}; accept its terms on its Hugging Face page.",
    404: "{} was not found on the hub.",
    429: "The hub is limiting your requests for {}; wait a few minutes, or use a token.",
}
_typed_tokens: dict[str, str] = {}  # They are kept by endpoint, and never written to disk.


class UnreachableError(InputError):
    """The network failed, so the hub gave no answer or only a part of one."""


class HubFile(NamedTuple):
    repository: str
    commit: str
    path: str
    size: int
    digest: str  # SHA-256, or Git's own hash for a file outside LFS

    @property
    def url(self) -> str:
        return f"{endpoint()}/{self.repository}/resolve/{self.commit}/{quote(self.path)}"


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")


def use_token(token: str) -> None:
    """Prefer this token to HF_TOKEN and the hub's own login until the program ends."""
    _typed_tokens[endpoint()] = token.strip()


def _headers(byte_range: str) -> dict[str, str]:
    headers = {"User-Agent": f"layerdeck/{VERSION}", "Accept-Encoding": "identity"}
    if byte_range:
        headers["Range"] = f"bytes={byte_range}"
    if token := _typed_tokens.get(endpoint()) or get_token():
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("The Hugging Face token has characters that no token has.")
        # The client drops this header when a redirect leaves the hub, so storage never sees it.
        headers["Authorization"] = f"Bearer {token}"
    return headers


@contextmanager
def request(url: str, subject: str, byte_range: str = "") -> Iterator[httpx2.Response]:
    """A successful response whose body has not been read yet."""
    try:
        with get_session().stream(
            "GET", url, headers=_headers(byte_range), timeout=_TIMEOUT_SECONDS
        ) as response:
            status = response.status_code
            if status in _REFUSALS:
                raise InputError(_REFUSALS[status].format(subject))
            if not response.is_success:
                raise InputError(f"The hub answered with error {status} for {subject}.")
            yield response
    except OfflineModeIsEnabled:
        raise UnreachableError(f"HF_HUB_OFFLINE is set, and {subject} is not downloaded.") from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
        raise InputError(
            "The hub's address is not an http or https URL; check HF_ENDPOINT."
        ) from None
    except httpx2.HTTPError:
        raise UnreachableError(
            f"The hub can't be reached for {subject}; check that you are online."
        ) from None


def starts_at(response: httpx2.Response, offset: int) -> bool:
    served = response.headers.get("Content-Range", "")
    return response.status_code == 206 and served.startswith(f"bytes {offset}-")


def read_range(file: HubFile, offset: int, length: int) -> bytes:
    with request(file.url, file.repository, f"{offset}-{offset + length - 1}") as response:
        if length < file.size and not starts_at(response, offset):
            raise InputError(
                f"The server ignores range requests, so {file.path} must be downloaded before "
                "it can be planned."
            )
        return next(response.iter_bytes(length), b"")


def _file(repository: str, commit: str, entry: dict[str, Any]) -> HubFile:
    digest = (entry.get("lfs") or {}).get("sha256") or entry["blobId"]
    if not (_HASH.fullmatch(commit) and _HASH.fullmatch(digest)):
        raise ValueError("The commit and the digest name files in the cache, so must be hashes.")
    return HubFile(repository, commit, entry["rfilename"], int(entry["size"]), digest)


def list_files(repository: str) -> dict[str, HubFile]:
    """The GGUF files on the main branch, by path, without any whose name is unsafe."""
    # HfApi.model_info would ask the same, but it also calls the hub for a list of AI agents to
    # report on, and would need its own translation of the failures that `request` already explains.
    with request(f"{endpoint()}/api/models/{repository}?blobs=true", repository) as response:
        response.read()
    try:
        listing = response.json()
        return {
            path: _file(repository, listing["sha"], entry)
            for entry in listing["siblings"]
            if (path := entry["rfilename"]).lower().endswith(".gguf") and is_safe_path(path)
        }
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"The hub's list of the files in {repository} can't be read.") from None
