"""Sound GGUF files that the engine can't run, by a word of the reason that users are given."""

from pathlib import Path

from layerdeck.base.ggml_types import BY_NAME, type_by_id
from layerdeck.model.writer import encode_value, write_sparse
from support.fuzzing import small_parts

FORK = type_by_id(144)
UNUSUAL = ("fork", "architecture", "vocabulary", "projector", "LoRA")


def write_unusual(cause: str, folder: Path) -> tuple[str, int]:
    """The path, and the bytes of its weights."""
    encoded, tensors = small_parts()
    tensors = [t._replace(type=BY_NAME["F32"], nbytes=256) for t in tensors]
    match cause:
        case "fork":
            tensors = [t._replace(type=FORK) if "exps" in t.name else t for t in tensors]
        case "architecture":
            encoded["general.architecture"] = encode_value("str", "novel")
        case "vocabulary":
            tensors = []
        case "projector":
            encoded = {"general.architecture": encode_value("str", "clip")}
            tensors = [t._replace(name=f"v.{t.name}") for t in tensors]
        case "LoRA":
            encoded["general.type"] = encode_value("str", "adapter")
            tensors = [t._replace(name=f"{t.name}.lora_a") for t in tensors[3:]]
    path = folder / "unusual.gguf"
    write_sparse(path, encoded, tensors)
    return str(path), sum(tensor.nbytes for tensor in tensors)
