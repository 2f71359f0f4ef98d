"""Sparse projectors in the shapes of real ones, and adapters generated for any model."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from layerdeck.base.ggml_types import BY_NAME
from layerdeck.model.gguf import TensorInfo
from layerdeck.model.model import Model
from layerdeck.model.writer import encode_value, write_sparse


class Encoder(NamedTuple):
    image: int
    patch: int
    width: int
    feed_forward: int
    blocks: int
    heads: int


# Those of SmolVLM-256M, Gemma 3, Qwen3.5-35B and Gemma 4.
ENCODERS = {
    "idefics3": Encoder(512, 16, 768, 3072, 12, 12),
    "gemma3": Encoder(896, 14, 1152, 4304, 27, 16),
    "qwen3vl_merger": Encoder(768, 16, 1152, 4304, 27, 16),
    "gemma4v": Encoder(224, 16, 1152, 4304, 27, 16),
}


def _tensor(name: str, *shape: int, kind: str = "") -> TensorInfo:
    kind = kind or ("F16" if len(shape) > 1 else "F32")
    return TensorInfo(name, shape, BY_NAME[kind], math.prod(shape) * (2 if kind == "F16" else 4))


def _with_bias(name: str, *shape: int) -> list[TensorInfo]:
    return [_tensor(f"{name}.weight", *shape), _tensor(f"{name}.bias", shape[-1])]


def _block(kind: str, encoder: Encoder, number: int) -> list[TensorInfo]:
    width = encoder.width
    shapes = {
        "ln1": (width,),
        "ln2": (width,),
        "attn_out": (width, width),
        "ffn_up": (width, encoder.feed_forward),
        "ffn_down": (encoder.feed_forward, width),
    }
    if kind == "qwen3vl_merger":
        shapes["attn_qkv"] = (width, 3 * width)
    else:
        shapes |= dict.fromkeys(("attn_q", "attn_k", "attn_v"), (width, width))
    return [
        t for stem, shape in shapes.items() for t in _with_bias(f"v.blk.{number}.{stem}", *shape)
    ]


def _ends(kind: str, encoder: Encoder, output: int) -> list[TensorInfo]:
    width = encoder.width
    patch = (encoder.patch, encoder.patch, 3, width)
    if kind == "gemma4v":
        return [
            _tensor("v.patch_embd.weight", *patch),
            _tensor("v.position_embd.weight", width, 10240, 2, kind="F32"),
            _tensor("mm.input_projection.weight", width, output),
        ]
    positions = (encoder.image // encoder.patch) ** 2
    tensors = [
        *_with_bias("v.patch_embd", *patch),
        *_with_bias("v.post_ln", width),
        _tensor("v.position_embd.weight", width, positions, kind="F32"),
    ]
    if kind == "idefics3":
        tensors.append(_tensor("mm.model.fc.weight", 16 * width, output))
    elif kind == "gemma3":
        tensors.append(_tensor("mm.input_projection.weight", output, width))
        tensors.append(_tensor("mm.soft_emb_norm.weight", width))
    else:
        tensors.append(_tensor("v.patch_embd.weight.1", *patch))
        tensors += _with_bias("mm.0", 4 * width, 4 * width) + _with_bias("mm.2", 4 * width, output)
    return tensors


def write_vision_projector(
    path: Path, kind: str, output: int, changes: dict[str, bytes] | None = None
) -> Path:
    """`output` is the width of the model that it is for. `changes` replace its metadata."""
    encoder = ENCODERS[kind]
    counts = {
        "image_size": encoder.image,
        "patch_size": encoder.patch,
        "embedding_length": encoder.width,
        "feed_forward_length": encoder.feed_forward,
        "block_count": encoder.blocks,
        "attention.head_count": encoder.heads,
        "projection_dim": output,
    }
    if kind == "idefics3":
        counts |= {"projector.scale_factor": 4, "preproc_image_size": 2048}
    encoded = {
        "general.architecture": encode_value("str", "clip"),
        "clip.projector_type": encode_value("str", kind),
        "clip.has_vision_encoder": encode_value("bool", True),
        "clip.use_gelu": encode_value("bool", True),
        "clip.vision.image_mean": encode_value("f32", [0.5] * 3),
        "clip.vision.image_std": encode_value("f32", [0.5] * 3),
        "clip.vision.attention.layer_norm_epsilon": encode_value("f32", 1e-6),
        **{f"clip.vision.{key}": encode_value("u32", count) for key, count in counts.items()},
    }
    blocks = [t for number in range(encoder.blocks) for t in _block(kind, encoder, number)]
    write_sparse(path, encoded | (changes or {}), [*_ends(kind, encoder, output), *blocks])
    return path


def write_lora(path: Path, model: Model, pattern: str, rank: int = 16) -> Path:
    """An adapter for each matrix of the model whose name matches."""
    tensors = []
    for tensor in model.tensors:
        if len(tensor.shape) > 1 and not tensor.unused and re.search(pattern, tensor.name):
            columns, rows, *experts = tensor.shape
            tensors.append(_tensor(f"{tensor.name}.lora_a", columns, rank, *experts))
            tensors.append(_tensor(f"{tensor.name}.lora_b", rank, rows, *experts))
    encoded = {
        "general.architecture": encode_value("str", model.architecture),
        "general.type": encode_value("str", "adapter"),
        "adapter.type": encode_value("str", "lora"),
        "adapter.lora.alpha": encode_value("f32", 16.0),
    }
    write_sparse(path, encoded, tensors)
    return path


def write_control_vector(path: Path, width: int, layers: range) -> Path:
    encoded = {"general.architecture": encode_value("str", "controlvector")}
    write_sparse(path, encoded, [_tensor(f"direction.{layer}", width) for layer in layers])
    return path
