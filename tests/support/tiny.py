"""The tiny model as a file, with other layer counts and metadata."""

from collections.abc import Mapping
from pathlib import Path

from layerdeck.base.files import write_atomically
from layerdeck.model.tiny import LAYERS, encode_tiny_model


def write_tiny_model(
    path: Path, layers: int = LAYERS, texts: Mapping[str, str] | None = None
) -> None:
    write_atomically(path, encode_tiny_model(layers, texts))
