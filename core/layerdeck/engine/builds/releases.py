"""llama.cpp's releases, as GitHub lists them. It is slow to import."""

import os
import re
from collections.abc import Iterator
from functools import partial

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from layerdeck.base import web
from layerdeck.base.errors import InputError
from layerdeck.base.units import MIB

_SERVICE = "https://api.github.com/repos/ggml-org/llama.cpp/releases"
_SUBJECT = "llama.cpp's releases"
_POINTER = "nightly-tag.txt"
_RECENT = 10
_LONGEST_ANSWER = 16 * MIB
_PATIENCE = web.Patience(pauses=(0.5, 1, 2), longest=5)
TAG = re.compile(r"b[0-9]{1,9}")


class Asset(BaseModel):
    name: str
    size: int = Field(ge=0)
    browser_download_url: str
    digest: str | None = None

    @property
    def sha256(self) -> str:
        """Empty for a file from before GitHub kept digests."""
        found = re.fullmatch(r"sha256:([0-9a-f]{64})", (self.digest or "").lower())
        return found[1] if found else ""


class Release(BaseModel):
    tag_name: str
    draft: bool = False
    assets: list[Asset] = []


_LISTING: TypeAdapter[Release | list[Release]] = TypeAdapter(Release | list[Release])


def _read(url: str) -> bytes:
    body = bytearray()
    with web.request(url, _SUBJECT) as response:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > _LONGEST_ANSWER:
                break
    return bytes(body)


def _fetch(url: str) -> bytes | None:
    """None if there is no such thing."""
    try:
        return _PATIENCE.retry(partial(_read, url))
    except web.StatusError as error:
        if error.status == 404:
            return None
        if error.is_rate_limit:
            raise InputError(
                "GitHub's rate limit for this network is used up. It is lifted within an hour; "
                "try again then."
            ) from None
        if error.status == 403:
            raise InputError(f"{error} A proxy or a firewall may be blocking GitHub.") from None
        raise


def _listed(path: str) -> list[Release]:
    service = os.environ.get("LAYERDECK_RELEASES_URL") or _SERVICE
    body = _fetch(f"{service.rstrip('/')}{path}")
    try:
        found = [] if body is None else _LISTING.validate_json(body)
    except ValidationError:
        raise InputError(
            f"What came back is not the list of {_SUBJECT}; the network may want you to log in."
        ) from None
    return [one for one in (found if isinstance(found, list) else [found]) if not one.draft]


def _stable() -> list[Release]:
    """The latest release holds no programs itself, only a file that names a build."""
    latest = _listed("/latest")
    for asset in (asset for release in latest for asset in release.assets):
        if asset.name == _POINTER:
            tag = (_fetch(asset.browser_download_url) or b"").decode(errors="replace").strip()
            return _listed(f"/tags/{tag}") if TAG.fullmatch(tag) else []
    return latest


def releases(tag: str = "") -> Iterator[Release]:
    """That release alone, or else the stable one and then the newest, asked for only if needed."""
    if not tag:
        yield from (release for release in _stable() if TAG.fullmatch(release.tag_name))
        recent = _listed(f"?per_page={_RECENT}")
        yield from (release for release in recent if TAG.fullmatch(release.tag_name))
    elif TAG.fullmatch(tag) and (found := _listed(f"/tags/{tag}")) and found[0].tag_name == tag:
        yield found[0]
    else:
        raise InputError(f"llama.cpp has no release {tag}; their names are like b11480.")
