"""The tiny model as a file, with other layer counts and metadata."""

from collections.abc import Mapping
from pathlib import Path

from layerdeck.base.files import write_atomically
from layerdeck.model.generated import generate
from layerdeck.model.tiny import TINY


def write_tiny_model(
    path: Path, layers: int = TINY.layers, texts: Mapping[str, str] | None = None
) -> None:
    write_atomically(path, b"".join(generate(TINY._replace(layers=layers), texts)))
