"""The tiny sample model. It is slow to import."""

from contextlib import suppress
from pathlib import Path

from layerdeck.base.files import cache_dir, make_folder, write_atomically
from layerdeck.model.generated import Shape, generate

TINY = Shape(
    "Tiny MoE (random weights)",
    layers=8,
    width=256,
    heads=4,
    kv_heads=2,
    experts=8,
    experts_used=2,
    expert_width=256,
)


def cached_tiny_model() -> Path:
    """A copy that differs in any byte is made again, since damaged weights show nowhere else."""
    path = make_folder(cache_dir() / "samples") / "tiny-moe-random-Q8_0.gguf"
    content = b"".join(generate(TINY))
    with suppress(OSError):
        if path.stat().st_size == len(content) and path.read_bytes() == content:
            return path
        path.unlink()  # If it is a link, what it leads to is not ours to replace.
    write_atomically(path, content)
    return path
