"""Very small GGUF files for filling a library."""

from layerdeck.model.samples import skeleton, skeleton_names
from layerdeck.model.writer import encode_value, write_sparse

_TENSORS = [min(skeleton(skeleton_names()[0]).tensors(), key=lambda t: abs(t.nbytes - 8192))]


def write_small(path, architecture="llama"):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_sparse(path, {"general.architecture": encode_value("str", architecture)}, _TENSORS)
    return path


def write_projector(path):
    return write_small(path, "clip")
