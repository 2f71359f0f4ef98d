"""Ollama keeps weights in blobs named by their hash; its manifests hold the names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from layerdeck.library.local.moved import read_json_object

_DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")


class Manifest(NamedTuple):
    name: str
    model: Path
    projector: Path | None


def _blob(store: Path, layers: object, kind: str) -> Path | None:
    for layer in layers if isinstance(layers, list) else ():
        if (
            isinstance(layer, dict)
            and layer.get("mediaType") == f"application/vnd.ollama.image.{kind}"
            and (digest := _DIGEST.fullmatch(str(layer.get("digest"))))
        ):
            return store / "blobs" / f"sha256-{digest[1]}"
    return None


def manifests(store: Path) -> Iterator[Manifest]:
    top = store / "manifests"
    for path in sorted(Path(at, name) for at, _, names in os.walk(top) for name in names):
        layers = read_json_object(path).get("layers")
        if model := _blob(store, layers, "model"):
            name = path.parent.relative_to(top).as_posix()
            name = name.removeprefix("registry.ollama.ai/").removeprefix("library/")
            yield Manifest(f"{name}:{path.name}", model, _blob(store, layers, "projector"))


def blob_name(path: Path) -> str | None:
    """What Ollama calls this file, if it is one of its blobs."""
    if path.parent.name != "blobs" or not _DIGEST.fullmatch(path.name):
        return None
    return next((m.name for m in manifests(path.parent.parent) if m.model.name == path.name), None)
